"""Both agents' defaults beside sb3-contrib's: `python -m scripts.benchmarks.defaults`.

Every run is a process on a core of its own. A peer is evaluated after as many seconds as our whole PPO
command took on the same task and seed, from an empty compilation cache. On the first seed it also goes on to
as many steps as a run of ours.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path

from scripts.benchmarks import peers
from scripts.benchmarks.measuring import Figures, header, on_cores, ours, rate, row

STEPS, SEEDS = 100_000, (20, 21)
PEER_STEPS = {"MaskablePPO": STEPS, "RecurrentPPO": STEPS // 4}  # the second makes about 200 a second
SHORT, LONG = 1000, 100  # episodes to evaluate, by their length
TASKS = {
    "Echo86": ("env=examples/tasks.py:Echo86", LONG),
    **{x: (f"env=examples/tasks.py:{x}", SHORT) for x in ("Cards85", "TwentyOne", "Jobs", "Signal15")},
    "Pairs": ("env=builtin/Pairs", SHORT),
    "Battleship": ("env=builtin/Battleship env_kwargs.size=5 env_kwargs.ships=[3,2]", SHORT),
    **{x: (f"env=builtin/{x}", LONG) for x in ("CartPole", "CartPoleNoVelocity")},
}


def compared(task: str, seed: int, peer: list[str]) -> dict[str, Figures]:
    words, episodes = TASKS[task]

    def trained(agent: str, steps: int) -> Figures:
        settings = f"{words} agent={agent} total_steps={steps} seed={seed} eval.episodes={episodes}"
        with tempfile.TemporaryDirectory() as cache:
            return rate(ours(*settings.split()), cache)

    found, first = {agent: trained(agent, STEPS) for agent in ("ppo", "c51")}, seed == SEEDS[0]
    found["ppo, short"] = trained("ppo", PEER_STEPS["RecurrentPPO"]) if first else {}
    for model, steps in PEER_STEPS.items():
        flags = f"--began {time.time()} --seconds {found['ppo']['process_seconds']} --steps {steps * first}"
        found[model] = rate([*peer, model, task, *f"{flags} --episodes {episodes} --seed {seed}".split()])
    return found


def cell(runs: list[dict[str, Figures]], who: str, name: str) -> str:
    values = [run[who][name] for run in runs if name in run[who]]
    if "return" in name:
        return ", ".join(f"{x:.3g}" for x in values)
    return f"{statistics.mean(values):,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--peers", type=Path, default=".peers", help="where the peers' environments are")
    arguments = parser.parse_args()

    peer = peers.command(arguments.peers, "sb3", "sb3_defaults")
    found = on_cores(compared, [(task, seed, peer) for task in arguments.tasks for seed in SEEDS])
    own = itertools.product(("ppo", "c51", "ppo, short"), ("eval_return_mean", "process_seconds"))
    theirs = itertools.product(
        PEER_STEPS, ("timed_return", "timed_steps", "stepped_return", "stepped_seconds")
    )
    columns = [*own, *theirs]
    header("task", *(f"{who}: {name}" for who, name in columns))
    for task in arguments.tasks:
        runs = [next(found) for _ in SEEDS]
        row(task, *(cell(runs, *x) for x in columns))


if __name__ == "__main__":
    main()
