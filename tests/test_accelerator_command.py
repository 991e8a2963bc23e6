"""The command that tests and times a device."""

import os
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from scripts.benchmarks.accelerator import __main__ as command
from scripts.benchmarks.accelerator import checks
from scripts.benchmarks.accelerator.worker import Item, Worker


@pytest.mark.slow
def test_it_writes_its_tables_and_says_that_they_are_a_cpus(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert command.main(["--small", "--only", "masks|log-prob|nothing", "--out", "table.md"]) == 0
    text = Path("table.md").read_text("utf-8")
    assert "Run on a CPU" in text and text.count("| passed |") == 2 and "| nothing | " in text


@pytest.mark.slow
def test_a_row_that_fails_crashes_or_hangs_costs_only_itself(tmp_path):
    failing, passing = (Item(str(x), partial(checks.at_most, 1, partial(float, x))) for x in ("nan", 1))
    with closing(Worker(str(tmp_path))) as worker:
        items = [Item("crash", partial(os._exit, 1)), failing, passing]
        outcomes = command.run_items(items, worker, time.monotonic() + 600)
        assert [x.failed for x in outcomes.values()] == [True, True, False]
        assert "process died" in outcomes["crash"].cells[0] and "nan" in outcomes["nan"].cells[0]
        assert worker.run(Item("hang", partial(time.sleep, 600)), 0.1).cells == ("stopped: out of time",)
        assert "not run" in command.run_items([passing], worker, time.monotonic())["1"].cells[0]
