"""The `train` command as a user types it: `python -m scripts.benchmarks.command`. Leave the machine idle."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from scripts.benchmarks.measuring import header, row, spread
from scripts.benchmarks.workloads import PLAIN

CARDS = "env=examples/tasks.py:Cards85"
CORES = sorted(os.sched_getaffinity(0))
AGENTS = {"PPO": ["total_steps=50_000"], "C51": ["agent=c51", "total_steps=20_000", "c51.warmup=512"]}


@contextmanager
def training(cache: str, *words: str, cores: list[int] = CORES) -> Iterator[tuple[subprocess.Popen, Path]]:
    """The running command, and its run folder."""
    with tempfile.TemporaryDirectory() as out:
        keys = [*words, "eval.episodes=1", "quiet=true", f"out={out}"]
        command = [sys.executable, "-m", "jaxrl_masked.train", *keys]
        env = os.environ | {"XDG_CACHE_HOME": cache}
        with subprocess.Popen(command, env=env, preexec_fn=lambda: os.sched_setaffinity(0, cores)) as run:
            yield run, Path(out)
        if run.returncode:
            raise subprocess.CalledProcessError(run.returncode, command)


def speed(cache: str, *words: str, cores: list[int] = CORES) -> float:
    with training(cache, *words, cores=cores) as (run, out):
        return 0 if run.wait() else json.loads((out / "summary.json").read_text())["steps_per_second"]


def print_pairs(name: str, pairs: list[list[float]]) -> None:
    rates = [spread(side, ",.0f") for side in zip(*pairs, strict=True)]
    row(name, *rates, spread([a / b for a, b in pairs], ".2f"))


def defaults(repeats: int) -> None:
    """The defaults, beside the plainer settings with which we are timed against the peers."""
    header("agent", "steps/s at the defaults", f"with {PLAIN}", "ratio")
    with tempfile.TemporaryDirectory() as cache:
        for agent, words in AGENTS.items():
            pairs = [[speed(cache, CARDS, *words, *x) for x in ([], [PLAIN])] for _ in range(repeats)]
            print_pairs(agent, pairs)


@contextmanager
def busy_cores() -> Iterator[None]:
    """A block in which an endless loop competes for each core."""
    loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in CORES]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def cores(repeats: int) -> None:
    header("machine", "steps/s on all cores", "on one", "ratio")
    with tempfile.TemporaryDirectory() as cache:
        for name, machine in {"idle": nullcontext, "every core busy": busy_cores}.items():
            with machine():
                pairs = [
                    [speed(cache, CARDS, *AGENTS["PPO"], cores=x) for x in (CORES, CORES[:1])]
                    for _ in range(repeats)
                ]
            print_pairs(name, pairs)


def start(repeats: int) -> None:
    def first_update(cache: str) -> float:
        began = time.perf_counter()
        with training(cache, CARDS, "total_steps=1000") as (run, out):
            while run.poll() is None and not (out / "metrics.csv").exists():
                time.sleep(0.01)
            return time.perf_counter() - began

    seconds = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as cache:
            seconds.append([first_update(cache), first_update(cache)])
    header("seconds to the first update, with an empty cache", "with a warm one")
    row(*(spread(x, ".1f") for x in zip(*seconds, strict=True)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (defaults, cores, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.only:
        parts[name](arguments.repeats)
