"""Signals and failing workers, in real processes."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import jaxrl_masked as jm
from tests.helpers import TINY, Counter, checkpoints_of, fit, lines, until

STALLING = """
import os, time, gymnasium as gym

class Stalling(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        if os.path.exists("stall"):
            open("stalled", "w").close()
            time.sleep(1e6)
        return 0, 1.0, False, False, {}
"""


@pytest.fixture
def command():
    """An endless run with two workers, once it has reported, and those workers."""
    Path("stalling.py").write_text(STALLING)
    Path("tiny.yaml").write_text(json.dumps(TINY))
    words = ["tiny.yaml", "env=stalling.py:Stalling", "workers=2", "total_steps=1e12", "out=run"]
    with subprocess.Popen(
        [sys.executable, "-m", "jaxrl_masked.train", *words],
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            until(Path("run/metrics.csv").exists)
            yield process, psutil.Process(process.pid).children()
        finally:
            process.kill()


def gone(workers):
    assert len(workers) == 2
    return until(lambda: not any(x.is_running() and x.status() != "zombie" for x in workers), seconds=30)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_job_saves_and_exits(command, number):
    process, workers = command
    with pytest.raises(jm.UsageError, match="Another process is training"):
        jm.fit(out="run", resume=True)
    os.killpg(process.pid, number)
    said = process.communicate(timeout=120)[0]
    (saved,) = checkpoints_of("run")
    assert process.returncode == 128 + number and f"To go on from step {int(saved.name):,}" in said
    assert gone(workers) and jm.load("run").act(0, None)[0] in (0, 1)


@pytest.mark.slow
def test_workers_that_hang_end_with_a_killed_run(command):
    process, workers = command
    Path("stall").touch()
    until(Path("stalled").exists)
    process.kill()
    assert gone(workers)


@pytest.mark.slow
def test_a_worker_that_hangs_stops_the_run_and_the_state_is_saved():
    Path("stalling.py").write_text(STALLING)
    workers = []

    def stall(report):
        workers[:] = [x for x in psutil.Process().children() if "envs.gym.workers" in str(x.cmdline())]
        if report.env_steps == 64:
            Path("stall").touch()

    with pytest.raises(jm.UsageError, match=r"Worker 0 gave no answer in 10 s.*\nRaise worker_timeout"):
        fit(env="stalling.py:Stalling", workers=2, worker_timeout=10, out="run", callback=stall)
    assert [path.name for path in checkpoints_of("run")] == ["64"]
    assert gone(workers)


def test_ctrl_c_saves_the_run_after_its_step_and_it_goes_on_from_there(fake_trainer, no_evaluation):
    def interrupt(report):
        if report.env_steps == 200_000:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        fit(env=Counter, out="run", total_steps=400_000, callback=interrupt)
    assert [path.name for path in checkpoints_of("run")] == ["200000"]
    assert not Path("run/summary.json").exists()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    jm.fit(out="run", resume=True)
    assert [int(line["env_steps"]) for line in lines("run")] == [100_000, 200_000, 300_000, 400_000]


def test_a_second_ctrl_c_stops_at_once_and_a_programs_own_handler_stays(fake_trainer):
    def impatient(report):
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        time.sleep(1e3)

    heard = []
    usual = signal.signal(signal.SIGTERM, lambda *_: heard.append(1))
    try:
        with pytest.raises(KeyboardInterrupt):
            fit(env=Counter, out="run", total_steps=1_000_000, callback=impatient)
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert heard == [1] and not checkpoints_of("run") and jm.load("run")
