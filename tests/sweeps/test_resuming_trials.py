"""A sweep's trials write checkpoints, and go on from them."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import pytest

import jaxrl_masked as jm
from jaxrl_masked.config.reading import read_keys
from jaxrl_masked.runs.evaluating import RunEvaluator
from jaxrl_masked.sweeps.pruning import make_pruner
from jaxrl_masked.sweeps.workers import tasks
from jaxrl_masked.sweeps.workers.job import Job
from jaxrl_masked.training.vmapped import VmappedTrainer
from tests.helpers import TINY, assert_close_weights, jax_duel, lines, lowest, until, weights_of

BASE = read_keys(TINY) | {"env": "builtin/Pairs"}


def train(folder, keys):
    """Three trials, each with a seed and a learning rate of its own."""
    rate = f"{keys.get('agent', 'ppo')}.lr"
    trials = {str(seed): BASE | keys | {"seed": seed, rate: 0.01 * seed} for seed in range(3)}
    assert tasks.train(Job(trials, 1, None), folder).failures == {}


def result(run):
    """The weights, and the metrics that do not depend on the clock."""
    return lines(run), [x.tobytes() for x in jax.tree.leaves(weights_of(jm.load(run)))]


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


def interrupted(monkeypatch, folder, keys):
    """Train a group until a SIGTERM comes in its fifth step."""
    step, calls = VmappedTrainer.step, []

    def signalling(trainer, runs):
        calls.append(runs)
        if len(calls) == 5:
            signal.raise_signal(signal.SIGTERM)
        return step(trainer, runs)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(VmappedTrainer, "step", signalling)
        train(folder, keys)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [{"agent": "c51", "imitation.data": "shown", "imitation.batch_size": 2}, {"env": jax_duel}],
    ids=["c51 with demonstrations", "ppo in self-play"],
)
def test_a_group_that_is_stopped_goes_on_bit_for_bit(keys, monkeypatch, no_evaluation):
    jm.record(lowest, "builtin/Pairs", 5, out="shown")
    train("whole", keys)
    interrupted(monkeypatch, "parts", keys)
    assert [len(result(f"parts/{seed}")[0]) for seed in range(3)] == [5] * 3
    train("parts", keys)
    assert [result(f"parts/{seed}") for seed in range(3)] == [result(f"whole/{seed}") for seed in range(3)]


@pytest.mark.slow
def test_trials_at_different_steps_go_on_apart_and_with_their_own_settings(monkeypatch, no_evaluation):
    train("whole", {})
    interrupted(monkeypatch, "parts", {})
    shutil.rmtree("parts/1")
    train("parts", {})
    assert [summary(f"parts/{seed}")["group_size"] for seed in range(3)] == [2, 1, 2]
    for seed in range(3):
        assert_close_weights(jm.load(f"parts/{seed}"), jm.load(f"whole/{seed}"))
    longer = jm.fit(out="parts/2", resume=True, total_steps=400, quiet=True)
    assert longer.summary["env_steps"] > 360 and lines("parts/2")[:5] == lines("whole/2")[:5]


@pytest.mark.slow
def test_a_trial_whose_checkpoints_are_damaged_starts_again_and_the_other_goes_on(capsys):
    keys = {"sweep": {"seeds": [0, 1], "workers": 1}, "out": "s", "quiet": True}
    before = jm.sweep(BASE, **keys).results
    for path in Path("s/trials").glob("*/summary.json"):
        path.unlink()
    for path in Path("s/trials/000-seed0").glob("checkpoints/*/checkpoint.json"):
        path.write_text("{")
    after = jm.sweep(BASE, **keys | {"quiet": False}).results
    assert "resume 2 trials" in capsys.readouterr().out
    assert [(x["status"], x["env_steps"]) for x in after] == [("finished", x["env_steps"]) for x in before]
    assert [path.name for path in Path("s/unfinished").iterdir()] == ["000-seed0-1"]


@pytest.mark.slow
def test_a_clusters_job_writes_no_checkpoints(no_evaluation):
    tasks.train(Job({"0": BASE, "1": BASE | {"seed": 1}}, 1, None, checkpoints=False), "group")
    assert summary("group/1")["env_steps"] and not list(Path("group").glob("*/checkpoints/[0-9]*"))


@pytest.mark.slow
def test_no_trials_evaluation_counts_as_training_time(monkeypatch):
    """Each evaluation puts the clock a day forward."""
    days, clock = [], time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 86_400 * len(days))
    evaluation = jm.Evaluation(return_mean=0, return_std=0, length_mean=1, episodes=1, capped=0, returns=())
    monkeypatch.setattr(RunEvaluator, "__call__", lambda *_, **__: days.append(1) or evaluation)
    trials = {str(steps): BASE | {"total_steps": steps, "eval.every": 50} for steps in (100, 256)}
    tasks.train(Job(trials, 1, None), "group")
    assert summary("group/256")["wall_seconds"] > 4 * 86_400 > 86_400 > summary("group/256")["train_seconds"]


def test_a_resumed_trial_is_pruned_where_it_would_have_been():
    finished = [dict.fromkeys(range(1, 11), 1.0)] * 4
    reports = [
        jm.Report(env_steps=x, return_mean=2.0 * (x < 20), metrics={}, _data=None) for x in range(5, 100, 10)
    ]
    earlier = [vars(report) for report in reports]

    def stops(start):
        return list(map(make_pruner(finished, 100, earlier[:start]), reports[start:]))

    # Its early returns were the best, which a pruner that had forgotten them would not know.
    assert stops(4) == stops(0)[4:] != list(map(make_pruner(finished, 100, []), reports[4:]))


@pytest.mark.slow
def test_ctrl_c_and_sigterm_save_a_sweeps_trials_and_the_same_command_goes_on():
    words = ["env=builtin/Pairs", "network.memory=none", "num_envs=4", "total_steps=1e9", "sweep.seeds=0,1"]
    command = [sys.executable, "-m", "jaxrl_masked", "sweep", *words, "sweep.workers=1", "out=s"]

    def written_lines():
        file = Path("s/trials/000-seed1/metrics.csv")
        return file.read_text().splitlines() if file.exists() else []

    def stop_after(count, number):
        with subprocess.Popen(command) as process:
            try:
                until(lambda: len(written_lines()) >= count)
                process.send_signal(number)
                assert process.wait(120) == 128 + number
            finally:
                process.kill()
        return [max(int(x.name) for x in run.glob("checkpoints/*")) for run in Path("s/trials").iterdir()]

    first, written = stop_after(2, signal.SIGINT), written_lines()
    second = stop_after(len(written) + 1, signal.SIGTERM)
    assert len(first) == 2 and min(second) > max(first) and written_lines()[: len(written)] == written
    assert not Path("s/unfinished").exists()
