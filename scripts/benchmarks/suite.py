"""The defaults on tasks of many kinds: `python -m scripts.benchmarks.suite`.

Only the environment and `total_steps` are set. A score is 0 for random play, and 1 for the best known play.
It needs the `test` and `minigrid` extras. With the same `--out` it makes only the runs that are missing.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from scipy import stats

from jaxrl_masked.system.run_files import new_folder
from scripts.benchmarks.measuring import header, on_cores, row

ROOT = Path(__file__).parents[2]


class Task(NamedTuple):
    env: str  # with any env_kwargs
    steps: int
    random: float  # the mean return of random legal play
    best: float  # the highest of a script, the optimum, and the best tuned or published result
    episodes: int  # of the final evaluation
    agents: tuple[str, ...] = ("ppo", "c51")


BOARD = "env_kwargs.size=5 env_kwargs.ships=[3,2]"
TUNED_ON = {
    "CartPole": Task("CartPole-v1", 100_000, 22, 500, 50),
    "CartPoleNoVelocity": Task("builtin/CartPoleNoVelocity", 300_000, 22, 500, 50),
    "Echo86": Task("examples/tasks.py:Echo86", 300_000, 0.28, 1, 100),
    "Taxi": Task("Taxi-v4", 300_000, -189, 7.93, 200),
    "Cards85": Task("examples/tasks.py:Cards85", 500_000, 3.97, 5.11, 5000),
    "Jobs": Task("examples/tasks.py:Jobs", 500_000, 3.59, 6.99, 1000),
    "Battleship": Task(f"builtin/Battleship {BOARD}", 500_000, 4.3, 11.6, 1000),
    "RepeatPreviousEasy": Task("popgym-RepeatPreviousEasy-v0", 500_000, -0.5, 1, 100),
}
HELD_OUT = {
    "Acrobot": Task("Acrobot-v1", 300_000, -499, -77.3, 50),
    "Pendulum": Task("examples/pendulum.py:without_velocity", 300_000, -1214, -187, 200, ("ppo",)),
    "HigherLowerEasy": Task("popgym-HigherLowerEasy-v0", 500_000, 0, 0.527, 500),
    "MemoryS7": Task("examples/minigrid_memory.py:without_mission", 500_000, 0.14, 0.98, 100),
    "TicTacToe": Task("pgx/tic_tac_toe self_play.opponent=random", 500_000, 0, 0.96, 2000),
    "CountRecallEasy": Task("popgym-CountRecallEasy-v0", 1_000_000, -0.927, 1, 200),
    "MineSweeperEasy": Task("popgym-MineSweeperEasy-v0", 1_000_000, -0.224, 0.726, 1000),
    "Knapsack": Task("jumanji/Knapsack-v1", 1_000_000, 13.54, 20.13, 1000),
}
TASKS = TUNED_ON | HELD_OUT


def final_return(name: str, agent: str, seed: int, out: Path, checkout: Path) -> float:
    """The mean greedy return of a run's last policy. The run is made, unless `out` has it already."""
    task, folder = TASKS[name], out.resolve() / f"{name}-{agent}-seed{seed}"
    if not (folder / "summary.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        keys = f"env={task.env} agent={agent} total_steps={task.steps} seed={seed} quiet=true"
        keys += f" eval.episodes={task.episodes} eval.every=off checkpoint.seconds=off"
        command = [sys.executable, "-P", "-m", "jaxrl_masked.train", *keys.split(), f"out={folder}"]
        subprocess.run(
            command, check=True, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(checkout.resolve())}
        )
    return json.loads((folder / "summary.json").read_text())["eval_return_mean"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--agents", nargs="+", choices=("ppo", "c51"), default=["ppo", "c51"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[30, 31, 32])
    parser.add_argument("--out", type=Path, help="the folder that keeps the runs")
    parser.add_argument("--checkout", type=Path, default=ROOT, help="another version to train with")
    arguments = parser.parse_args()

    out, seeds = arguments.out or new_folder("suite"), arguments.seeds
    pairs = [x for x in itertools.product(arguments.tasks, arguments.agents) if x[1] in TASKS[x[0]].agents]
    found = on_cores(
        final_return, [(*pair, seed, out, arguments.checkout) for pair in pairs for seed in seeds]
    )
    print(f"The runs are kept in {out}.")
    header("task", "agent", "returns", "mean score")
    held_out: dict[str, list[float]] = {}
    for name, agent in pairs:
        task, returns = TASKS[name], [next(found) for _ in seeds]
        scores = [(x - task.random) / (task.best - task.random) for x in returns]
        row(name, agent, ", ".join(f"{x:.3g}" for x in returns), f"{sum(scores) / len(scores):.2f}")
        if name in HELD_OUT:
            held_out.setdefault(agent, []).extend(scores)
    for agent, scores in held_out.items():
        middle = stats.trim_mean(scores, 0.25)
        print(f"\n{agent}: the interquartile mean of {len(scores)} held-out runs is {middle:.2f}.")


if __name__ == "__main__":
    main()
