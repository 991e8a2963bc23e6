"""Tests the device that JAX finds, times training on it, and writes the tables as Markdown.

It needs no network and no extra, and ends within `--seconds`. On a CPU it takes the accelerator's code paths.
The exit code is 1 if a row failed, but not if the budget left no time for it.
"""

import argparse
import re
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from scripts.benchmarks.accelerator import checks, speed
from scripts.benchmarks.accelerator.worker import Item, Outcome, Worker, describe_device

ITEM_SECONDS = 120  # so that one which hangs leaves time for the others
LEAST_SECONDS = 5  # in which anything is begun
TESTS_END, TIMINGS_END = 0.4, 0.85  # as shares of the budget, so that what follows them has time too


def markdown(title: str, columns: tuple[str, ...], outcomes: dict[str, Outcome]) -> str:
    lines = [f"## {title}", "", f"| {' | '.join(columns)} | seconds |", "|---" * (len(columns) + 1) + "|"]
    for name, (_, cells, seconds) in outcomes.items():
        padded = [name, *cells, *[""] * (len(columns) - 1 - len(cells)), f"{seconds:.0f}"]
        lines.append(f"| {' | '.join(padded)} |")
    return "\n".join(lines)


def run_items(items: list[Item], worker: Worker, deadline: float) -> dict[str, Outcome]:
    """The outcome of each item, or a note that its turn came after the `deadline`, by `time.monotonic`."""
    outcomes = {}
    for item in items:
        if (left := deadline - time.monotonic()) < LEAST_SECONDS:
            outcomes[item.name] = Outcome(False, ("not run: no time was left",), 0)
        else:
            outcome = worker.run(item, min(left, ITEM_SECONDS))
            # One that the budget cut short has not failed.
            outcomes[item.name] = outcome._replace(failed=outcome.failed and time.monotonic() < deadline)
        print(f"{item.name}: {', '.join(outcomes[item.name].cells)}", file=sys.stderr, flush=True)
    return outcomes


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m scripts.benchmarks.accelerator", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("accelerator.md"), metavar="FILE")
    parser.add_argument("--seconds", type=float, default=570, help="the budget for everything")
    parser.add_argument("--only", type=re.compile, default="", metavar="REGEX", help="the rows to run")
    parser.add_argument("--small", action="store_true", help="tiny timed runs, to try the command")
    arguments, began = parser.parse_args(argv), time.monotonic()
    tests, timings, sweeps = (
        [item for item in items if arguments.only.search(item.name)]
        for items in (checks.ITEMS, speed.training_items(arguments.small), speed.sweep_items(arguments.small))
    )
    if not tests + timings + sweeps:
        parser.error(f"no row's name matches --only {arguments.only.pattern}. Leave it out to run them all.")
    try:
        arguments.out.touch()
    except OSError as error:
        parser.error(f"cannot write {arguments.out}: {error.strerror}. Choose another --out.")
    end = began + arguments.seconds
    with tempfile.TemporaryDirectory() as folder, closing(Worker(folder)) as worker:
        device = worker.run(Item("device", describe_device), min(arguments.seconds, ITEM_SECONDS))
        tested = run_items(tests, worker, began + TESTS_END * arguments.seconds if timings + sweeps else end)
        timed = run_items(timings, worker, began + TIMINGS_END * arguments.seconds if sweeps else end)
        swept = run_items(sweeps, worker, end)
    tables = [
        ("Device tests", checks.COLUMNS, tested),
        (f"Training\n\n{speed.describe(arguments.small)}", speed.TRAINING_COLUMNS, timed),
        ("Sweeps", speed.SWEEP_COLUMNS, swept),
    ]
    parts = ["# Device tests and benchmark", f"{device.cells[0]} It took {time.monotonic() - began:.0f} s."]
    text = "\n\n".join(parts + [markdown(*table) for table in tables if table[2]]) + "\n"
    arguments.out.write_text(text, "utf-8")
    print(text)
    return int(any(x.failed for x in [device, *tested.values(), *timed.values(), *swept.values()]))


if __name__ == "__main__":
    sys.exit(main())
