"""Environments that a command shares among processes."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import psutil
import pytest

import jaxrl_masked as jm
from examples.tasks import Cards85
from jaxrl_masked.evaluation.evaluator import Evaluator
from jaxrl_masked.evaluation.players import RandomPlayer
from jaxrl_masked.system import spare_processes
from jaxrl_masked.system.machine import core_count
from jaxrl_masked.training.processes import count_processes
from tests.fixtures import faults
from tests.helpers import (
    SMALL,
    Counter,
    assert_close_weights,
    checkpoints_of,
    fit,
    opened,
    prepared,
    same_weights,
    until,
)

KEYS = {"num_envs": 8, "total_steps": 1024, "network": SMALL, "ppo": {"epochs": 1}, "eval": {"episodes": 2}}
KEYS["ppo.optimizer"] = "adam"  # SOAP's bases magnify the rounding that differs between processes
ENVS = """
import os, time
import numpy as np
from examples.tasks import Cards85


class Cards(Cards85):
    def __init__(self, home=0, quirk=""):
        self.quirk, self.away, self.steps = quirk, os.getpid() != home, 0
        print("This must not reach the pipe.", flush=True)
        if self.away and quirk == "cannot be made":
            raise OSError("the port is taken")

    def reset(self, **keywords):
        if self.away and self.quirk == "cannot be reset":
            raise OSError("the port is taken")
        return super().reset(**keywords)

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.steps += 1
        if self.away and self.steps == 40:
            if self.quirk == "dies":
                os._exit(9)
            if self.quirk == "hangs":
                time.sleep(1e6)
            reward = {"nan": np.nan}.get(self.quirk, reward) / (self.quirk != "raises")
        return obs, reward, *rest

    def close(self):
        with open("closed.txt", "a") as file:
            print(os.getpid(), file=file)
"""


def shared(quirk="", **keys):
    Path("shared_cards.py").write_text(ENVS)
    env = {"env": "shared_cards.py:Cards", "env_kwargs": {"home": os.getpid(), "quirk": quirk}}
    with (
        spare_processes.started("jaxrl_masked.rollouts.collector_process", 1),
        mock.patch("jaxrl_masked.training.processes._get_package", return_value="gymnasium"),
    ):
        (child,) = spare_processes.available()
        try:
            return jm.fit(KEYS | env, quiet=True, **keys)
        finally:
            assert child.poll() is not None


@pytest.mark.slow
def test_two_processes_give_the_run_of_one_and_close_their_environments():
    two = shared()
    closed = Path("closed.txt").read_text().split()
    assert two.summary["processes"] == 2 and sum(pid != str(os.getpid()) for pid in closed) == 4
    one = jm.fit(KEYS, env=Cards85, quiet=True)
    assert one.summary["processes"] == 1 and one.summary["env_steps"] == two.summary["env_steps"]
    assert_close_weights(one.policy, two.policy, rtol=1e-4)


@pytest.mark.slow
def test_a_seed_repeats_and_a_run_resumes_with_its_recording_in_order():
    first = shared(record="played")
    assert same_weights(first.policy, shared().policy)
    alone = jm.fit(KEYS, env=Cards85, quiet=True, record="played alone")
    for ours, theirs in zip(jm.Recording("played"), jm.Recording("played alone"), strict=True):
        np.testing.assert_array_equal(ours["action"], theirs["action"])
    longer = shared(out=first.path, resume=True, total_steps=2048)
    assert longer.summary["processes"] == 2 and longer.summary["env_steps"] > alone.summary["env_steps"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "quirk",
    ["cannot be made", "cannot be reset"],
)
def test_an_environment_that_cannot_leave_trains_here(quirk):
    run = shared(quirk)
    assert run.summary["processes"] == 1
    assert same_weights(run.policy, jm.fit(KEYS, env=Cards85, quiet=True).policy)


@pytest.mark.slow
@pytest.mark.parametrize(
    "quirk, error, words",
    [
        ("nan", jm.UsageError, "Environment 4, step 4 of an episode: the reward is NaN"),
        ("raises", RuntimeError, "ZeroDivisionError"),
        ("dies", jm.UsageError, "died, with exit code 9"),
        ("hangs", jm.UsageError, "within worker_timeout=5 s"),
    ],
)
def test_a_fault_in_the_other_process_is_named_and_the_run_is_saved(quirk, error, words):
    with pytest.raises(error, match=words):
        shared(quirk, out="run", worker_timeout=5)
    assert checkpoints_of(Path("run"))


@pytest.mark.slow
def test_worker_timeout_ends_a_hang_in_this_process_with_a_checkpoint(no_evaluation):
    class Hanging(Counter):
        def step(self, action):
            time.sleep(1e6 if self.t == 41 else 0)
            return super().step(action)

    with pytest.raises(jm.UsageError, match=r"within worker_timeout=1 s"):
        fit(env=lambda: Hanging(99), out="run", worker_timeout=1)
    assert [path.name for path in checkpoints_of("run")] == ["160"]


def test_worker_timeout_ends_a_hang_in_evaluation():
    class Hanging(Counter):
        def step(self, action):
            time.sleep(1e6 if self.t == 41 else 0)
            return super().step(action)

    evaluator = Evaluator(opened(lambda: Hanging(99)), None, max_steps=99, num_envs=1, timeout=0.2)
    with pytest.raises(jm.UsageError, match=r"within worker_timeout=0.2 s"):
        list(evaluator.play(RandomPlayer(), evaluator.seeds(0, [0])))


@pytest.mark.slow
def test_second_sigterm_ends_a_hang_with_a_checkpoint(no_evaluation, monkeypatch):
    class Hanging(Counter):
        def step(self, action):
            while self.t == 41:
                signal.raise_signal(signal.SIGTERM)
                time.sleep(0.01)
            return super().step(action)

    monkeypatch.setattr("jaxrl_masked.system.signals._REPEAT_SECONDS", 0.05)
    with pytest.raises(SystemExit) as raised:
        fit(env=lambda: Hanging(99), out="run")
    assert raised.value.code == 128 + signal.SIGTERM
    assert [path.name for path in checkpoints_of("run")] == ["160"]


@pytest.mark.slow
def test_command_keeps_user_code_in_one_process():
    overrides = [f"env={faults.__file__}:SharedCounter", "total_steps=4096", "eval.episodes=16", "out=run"]
    subprocess.run([sys.executable, "-m", "jaxrl_masked.train", *overrides], check=True)
    days = [int(day) for day in Path("days.txt").read_text().split()]
    assert len(days) > 80 and days == list(range(1, len(days) + 1))


@pytest.mark.slow
def test_a_child_that_prints_as_it_starts_is_done_without(monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("print('site banner', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()))
    assert shared().summary["processes"] == 1


@pytest.mark.parametrize(
    "keys, wanted",
    [
        ({"num_envs": 32}, 8),
        ({"num_envs": 12}, 3),  # each needs 128 rows
        ({"num_envs": 7}, 1),
        ({"network": {}}, 4),  # the default weights cost too much to send to more
        ({"devices": 2}, 1),
        ({"workers": 2}, 1),
        ({"agent": "c51"}, 1),
        ({"env": "builtin/Pairs"}, 1),
        ({"env": Cards85}, 1),
        ({"env": "examples.tasks:Cards85"}, 1),
        ({"env": "RegisteredByUser-v0"}, 1),
    ],
)
def test_how_many_of_eight_processes_a_run_takes(keys, wanted, monkeypatch):
    spec = gym.envs.registration.EnvSpec("RegisteredByUser-v0", "examples.tasks:Cards85")
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert count_processes(prepared({"env": "CartPole-v1", "network": SMALL} | keys), 8) == wanted


@pytest.mark.slow
@pytest.mark.skipif(core_count() < 2, reason="one core has no second process")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_job_saves_it_and_leaves_no_process(number):
    command = [
        sys.executable,
        "-m",
        "jaxrl_masked.train",
        "env=CartPole-v1",
        "total_steps=1e8",
        "out=run",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as job:
        try:
            until(Path("run/metrics.csv").exists)
            children = psutil.Process(job.pid).children()
        finally:
            os.killpg(job.pid, number)
        assert "The environments are in" in job.communicate()[0]
    assert job.returncode == 128 + number and checkpoints_of(Path("run"))
    assert children and not any(child.is_running() for child in children)
