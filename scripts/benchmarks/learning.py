"""Returns beside their targets: `python -m scripts.benchmarks.learning`.

The example tasks raise on an illegal action, so a run that finishes played none. Exits with 1 if a target
is missed.
"""

import argparse
import math
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from scipy import stats

from jaxrl_masked.system.run_files import new_folder
from scripts.benchmarks import measuring
from scripts.benchmarks.measuring import Figures, column, ours, rate


class Row(NamedTuple):
    config: str  # in configs/
    settings: str = ""
    low: float = -math.inf
    high: float = math.inf
    figure: str = "eval_return_mean"  # which `low` and `high` are for
    episodes: int = 2000
    seeds: range = range(3)
    averaged: bool = False  # whether the target is for the mean of the seeds, and not for each
    sampled: bool = False  # whether sampled play is reported too


BESIDE_PUBLISHED = {"seeds": range(20, 23), "averaged": True, "sampled": True}
LONG = BESIDE_PUBLISHED | {"episodes": 100}
SAMPLED = BESIDE_PUBLISHED | {"figure": "sampled_return_mean"}  # as the published training returns are
DUELING = "agent=c51 c51.dueling=true"
SMALL_BOARD = "env_kwargs.size=5 env_kwargs.ships=[3,2] total_steps=500_000 eval.max_steps=100"

ROWS = {
    "ppo-CartPoleNoVelocity": Row("ppo_cartpole_no_velocity", low=500, **LONG),
    "ppo-CartPoleNoVelocity-no-action": Row(
        "ppo_cartpole_no_velocity", "network.prev_action_input=false", **LONG
    ),
    "c51-CartPoleNoVelocity": Row("c51_cartpole_no_velocity", low=475, **LONG),
    "Battleship": Row("battleship_10x10", low=25, **SAMPLED),
    "RepeatPreviousEasy": Row("repeat_previous_easy", low=0.99, **SAMPLED | {"episodes": 500}),
    "RepeatPreviousMedium": Row("repeat_previous_medium", low=0.9, **SAMPLED | {"episodes": 500}),
    "RepeatPreviousHard": Row("repeat_previous_hard", low=0.9, episodes=200, seeds=range(20, 23)),
    "MineSweeperEasy": Row("minesweeper_easy", low=0.7, **SAMPLED),
    "CountRecallEasy": Row("count_recall_easy", low=0.7, **SAMPLED | {"episodes": 500}),
    "5x5": Row("battleship_10x10", SMALL_BOARD, **SAMPLED),
    "5x5-no-memory": Row("battleship_10x10", f"{SMALL_BOARD} network.memory=none", **SAMPLED),
    "5x5-no-mask": Row("battleship_10x10", f"{SMALL_BOARD} mask=none", **SAMPLED),
    "5x5-neither": Row("battleship_10x10", f"{SMALL_BOARD} mask=none network.memory=none", **SAMPLED),
    "ppo-Signal15": Row("signal15", low=0.98),
    "ppo-Signal15-no-memory": Row("signal15", "network.memory=none", high=0.45),
    "ppo-Echo86": Row("echo86", low=0.95),
    "ppo-TwentyOne": Row("twenty_one_lstm", low=-5.7),
    "ppo-Jobs-dict": Row("jobs", low=5.6),
    "ppo-Jobs-tuple": Row("jobs", "env_kwargs.form=tuple mask=obs.0", low=5.6),
    "ppo-Jobs-flat": Row("jobs", "env_kwargs.form=flat mask=obs[41:51]", low=5.6),
    "ppo-Cards85": Row("cards85", low=4.4),
    "ppo-Jobs-rows": Row("jobs_rows", low=6.7),
    "ppo-Taxi": Row("taxi", low=7),
    "ppo-Pendulum": Row("pendulum", low=-218, episodes=1000, averaged=True),
    "ppo-tic-tac-toe": Row("tic_tac_toe", high=10, figure="eval_losses", episodes=1000),
    "ppo-Connect-Four": Row("connect_four", low=900, figure="eval_wins", episodes=1000),
    "c51-Signal15": Row("signal15", f"{DUELING} num_envs=16", low=0.95),
    "c51-Signal15-no-memory": Row("signal15", f"{DUELING} num_envs=16 network.memory=none", high=0.45),
    "c51-TwentyOne": Row("twenty_one", DUELING, low=-5.7),
    "c51-Cards85": Row("cards85", DUELING, low=4.4),
    "c51-Cards85-ids": Row("cards85_ids", low=5, episodes=20_000),
    "c51-CartPole": Row("c51_cartpole", low=492, **LONG),
    "c51-Acrobot": Row("c51_acrobot", low=-86, **LONG),
}


def summary(name: str, seed: int, out: Path) -> Figures:
    row = ROWS[name]
    evaluation = [f"eval.episodes={row.episodes}", "eval.every=off"] + ["--sampled"] * row.sampled
    settings = [f"configs/{row.config}.yaml", *row.settings.split(), f"seed={seed}", *evaluation]
    with tempfile.TemporaryDirectory() as cache:
        return rate(ours(*settings, "--keep", str(out / f"{name}-seed{seed}")), cache)


def listed(returns: list[float]) -> str:
    """Their mean, its 95% interval by Student's t, and each."""
    reach = stats.t.ppf(0.975, len(returns) - 1) * stats.sem(returns)
    return f"{statistics.mean(returns):.4g} ± {reach:.2g} ({', '.join(f'{x:.4g}' for x in returns)})"


def report(name: str, summaries: list[Figures]) -> bool:
    """Print a row of the table, and tell whether its target is met."""
    row = ROWS[name]
    returns = column(summaries, row.figure)
    met = all(row.low <= x < row.high for x in ([statistics.mean(returns)] if row.averaged else returns))
    sampled = listed(column(summaries, "sampled_return_mean")) if row.sampled else ""
    steps, seconds = (statistics.mean(column(summaries, x)) for x in ("env_steps", "wall_seconds"))
    greedy = listed(column(summaries, row.figure.replace("sampled", "eval")))
    measuring.row(name, f"{steps:,.0f}", greedy, sampled, f"{seconds:.0f}", "met" if met else "MISSED")
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    arguments = parser.parse_args()

    out = new_folder("results")
    calls = [(name, seed, out) for name in arguments.rows for seed in ROWS[name].seeds]
    print(f"The runs are kept in {out}.")
    measuring.header("row", "steps", "greedy", "sampled", "seconds", "target")
    found = measuring.on_cores(summary, calls)
    met = [report(name, [next(found) for _ in ROWS[name].seeds]) for name in arguments.rows]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
