import dataclasses
import errno
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import jaxrl_masked as jm
from jaxrl_masked.envs.builtin.pairs import pairs
from jaxrl_masked.runs import checkpoints
from jaxrl_masked.runtime import large_arrays
from jaxrl_masked.system import locks
from jaxrl_masked.training.cloning import CloningTrainer
from jaxrl_masked.training.single import SingleTrainer
from tests.helpers import ROOT, Counter, checkpoints_of, fit, jax_counter, jax_duel, lines, lowest

DATA = ROOT / "tests" / "data" / "checkpoints_v1"


def learned(run, parts=("trainer", "best")):
    """All of the latest checkpoint's arrays."""
    content = checkpoints.read(checkpoints_of(run)[0])
    return [
        np.asarray(x).tobytes() for x in jax.tree.leaves([content[x] for x in parts]) if hasattr(x, "shape")
    ]


def files(run):
    return {path: path.read_bytes() for path in Path(run).rglob("[!.]*") if path.is_file()}


def resume_in_a_new_process(run):
    command = [sys.executable, "-m", "jaxrl_masked.train", f"out={run}", "resume=true"]
    assert "resume from step" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def interrupt(monkeypatch):
    """Press Ctrl-C in that step of the trainer, which need not end in a report."""

    def after(calls):
        left = [calls]
        for trainer in (SingleTrainer, CloningTrainer):

            def step(self, runs, usual=trainer.step):
                left[0] -= 1
                if left[0] == 0:
                    signal.raise_signal(signal.SIGINT)
                return usual(self, runs)

            monkeypatch.setattr(trainer, "step", step)

    return after


def with_a_key():
    """A JAX environment whose state holds a random key, and an empty array."""
    env = pairs()

    def reset(key, params):
        state, shown = env.reset(key, params)
        return (state, key, np.zeros(0)), shown

    def step(key, state, action, params):
        own, later = jax.random.split(state[1])
        inner, shown = env.step(key, state[0], action, params)
        return (inner, later, state[2]), dataclasses.replace(
            shown, reward=shown.reward + jax.random.uniform(own)
        )

    return dataclasses.replace(env, reset=reset, step=step)


SHOWN = {"imitation.data": "shown", "imitation.batch_size": 2, "imitation.sequence_length": 4}
RUNS = {
    "ppo": {"env": with_a_key, "total_steps": 7_000, "eval.every": 2000},
    "c51": {"agent": "c51", "c51.buffer_size": 64},
    "bc": {"agent": "bc", "env": "builtin/Pairs", "bc.epochs": 3, **SHOWN},
    "ppo, two devices": {"env": with_a_key, "total_steps": 500, "devices": 2, **SHOWN},
    "c51, two devices": {
        "agent": "c51",
        "devices": 2,
        "imitation.share": 0.5,
        "imitation.data": "shown",
        "imitation.batch_size": 2,
    },
    "self-play": {
        "env": jax_duel,
        "total_steps": 500,
        "self_play": {"pool_share": 0.5, "hidden_information": True},
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("case", RUNS)
def test_a_run_that_is_interrupted_twice_equals_one_that_is_not(case, interrupt, request):
    keys = RUNS[case]
    if "devices" in keys:  # an evaluation is on one device, as in the other cases
        request.getfixturevalue("no_evaluation")
    if "imitation.data" in keys:
        jm.record(lowest, "builtin/Pairs", 5, out="shown", max_steps=30)
    whole = fit(out="whole", **keys)
    for calls in (102, 3) if case == "ppo" else (8, 3):
        interrupt(calls)
        with pytest.raises(KeyboardInterrupt):
            fit(out="parts", resume=True, **keys)
        assert not Path("parts/summary.json").exists()
    if case == "c51":
        resume_in_a_new_process("parts")
    else:
        fit(out="parts", resume=True, **keys)
    assert lines("parts") == lines("whole") and learned("parts") == learned("whole")
    summaries = whole.summary, json.loads(Path("parts/summary.json").read_text())
    timeless = [{name: x for name, x in summary.items() if "second" not in name} for summary in summaries]
    assert timeless[0] == timeless[1]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.slow
def test_twenty_updates_equal_ten_and_ten_more_in_a_new_process(no_evaluation):
    fit(out="whole", total_steps=20 * 32)
    fit(out="halves", total_steps=20 * 32, callback=lambda report: report.env_steps > 10 * 32)
    assert 9 <= len(lines("halves")) <= 12
    resume_in_a_new_process("halves")
    assert lines("halves") == lines("whole") and learned("halves", ["trainer"]) == learned(
        "whole", ["trainer"]
    )


@pytest.fixture
def stored():
    """A finished PPO run on Pairs, with two checkpoints of format version 1."""
    return Path(shutil.copytree(DATA / "ppo", "run"))


@pytest.mark.parametrize("agent", ["ppo", *(pytest.param(x, marks=pytest.mark.slow) for x in ("c51", "bc"))])
def test_a_checkpoint_of_version_1_goes_on_as_it_did(agent, no_evaluation):
    shutil.copytree(DATA / agent, "run")
    wanted, more = json.loads((DATA / "answers.json").read_text())[agent], {"total_steps": 400}
    if agent == "bc":
        more = {"bc.epochs": 3, "imitation.data": DATA / "shown"}
    before = lines("run")
    jm.fit(out="run", resume=True, quiet=True, checkpoint={"seconds": 600}, **more)
    assert lines("run")[: len(before)] == before
    following = {name: float(lines("run")[len(before)][name]) for name in wanted}
    assert following == pytest.approx(wanted, rel=1e-3, abs=1e-5)


@pytest.mark.slow
def test_a_kill_between_checkpoints_doubles_no_line_and_no_event(capsys, no_evaluation):
    whole = fit(out="run", checkpoint={"seconds": 0, "keep": 3})
    table, end, kept = lines("run"), learned("run"), checkpoints_of("run")
    assert [path.name for path in kept] == [line["env_steps"] for line in table[:-4:-1]]
    # What a kill leaves, and then a disk that lost the ends of files.
    kept[0].rename(kept[0].with_name(".partial"))
    for path in (
        kept[1] / "arrays.safetensors",
        "run/metrics.csv",
        "run/config.yaml",
    ):
        Path(path).write_bytes(Path(path).read_bytes()[: Path(path).stat().st_size // 2])
    with pytest.warns(UserWarning, match=f"{kept[1]} is damaged.*Resuming from {kept[2]}"):
        again = jm.fit(out="run", resume=True)
    assert f"resume from step {kept[2].name}\n" in capsys.readouterr().out
    assert lines("run") == table and learned("run") == end and again.config.ppo == whole.config.ppo
    assert len(list(Path("run/checkpoints").glob("damaged-*"))) == 1 and not list(
        Path("run").rglob(".partial")
    )
    events = EventAccumulator("run", tensor_size_guidance={"scalars": 0}).Reload()
    shown = [(str(x.step), x.tensor_proto.float_val[0]) for x in events.Tensors("train/entropy")]
    assert shown == [(line["env_steps"], pytest.approx(float(line["entropy"]))) for line in table]
    assert events.Tensors("eval/return_mean")[-1].step == again.summary["env_steps"]


@pytest.mark.slow
def test_more_steps_and_another_rate_take_effect(stored, capsys, no_evaluation):
    before = len(lines(stored))
    run = jm.fit(out=stored, resume=True, total_steps=1000, ppo={"lr": 0.01}, checkpoint={"seconds": 600})
    assert "with total_steps=1000 ppo.lr=0.01" in capsys.readouterr().out
    last, first = lines(stored)[before - 1 : before + 1]
    assert float(first["lr"]) == pytest.approx(0.01 * (1 - int(last["env_steps"]) / 1000))
    assert run.summary["env_steps"] > 960 and "total_steps: 1000" in (stored / "config.yaml").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes, message",
    [
        ({"num_envs": 8}, "num_envs is 8, but the run in run has 4"),
        ({"network.memory_sizes": [9]}, r"network.memory_sizes is \[9\], but the run in run has \[4\]"),
        ({"ppo.rollout_length": 4}, "ppo.rollout_length is 4"),
        ({"agent": "c51", "total_steps": 1e5}, "agent is c51"),
        ({"seed": 1}, "seed is 1"),
        ({"checkpoint.seconds": "off"}, "checkpoint.seconds is off"),
        ({"extra_loss.function": lambda outputs, batch: outputs.value}, "extra_loss.function is"),
        ({"total_steps": 100}, "raised, but not lowered"),
        ({"env": jax_counter()}, "This env has"),
        ({"env": with_a_key}, r"In the checkpoint of run, env_state/0\S* is"),
    ],
)
def test_a_change_that_the_checkpoint_depends_on_is_refused_by_name(stored, changes, message):
    before = files(stored)
    with pytest.raises(jm.UsageError, match=message):
        jm.fit(out=stored, resume=True, quiet=True, **changes)
    assert files(stored) == before


@pytest.mark.parametrize(
    "harm, message",
    [
        (lambda path: shutil.rmtree(path), "but no checkpoint, so it cannot be resumed"),
        (
            lambda path: (path / "checkpoint.json").write_text('{"version": 1, "env'),
            "is damaged: its checkpoint.json",
        ),
        (
            lambda path: shutil.rmtree(path / "arrays"),
            "(?s)is damaged: its arrays/.*No other is left",
        ),
        (lambda path: (path / "checkpoint.json").write_text('{"version": 5}'), "newer format version 5"),
    ],
)
def test_a_run_without_a_whole_checkpoint_is_left_as_it_is(stored, harm, message):
    for path in checkpoints_of(stored):
        harm(path)
    before = files(stored)
    with pytest.raises(jm.UsageError, match=message):
        jm.fit(out=stored, resume=True)
    assert files(stored) == before


def test_a_folder_is_resumed_only_when_asked_and_by_one_process(stored):
    with pytest.raises(jm.UsageError, match="add resume=true"):
        fit(out=stored)
    with pytest.raises(jm.UsageError, match="resume is set, but out is not"):
        fit(resume=True)
    with locks.acquire(stored), pytest.raises(jm.UsageError, match="Another process is training in run"):
        jm.fit(out=stored, resume=True)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "c51"])
def test_gymnasium_goes_on_after_its_exception_with_new_episodes_and_learns_nothing_across(
    agent, capsys, no_evaluation
):
    seeds = []

    class Failing(Counter):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

        def step(self, action):
            if self.t == 41 and self.length == 99:
                raise OSError("the simulator is gone")
            return super().step(action)

    keys = {"out": "run", "agent": agent, "record": "played", "quiet": False, "resume": True}
    with pytest.raises(OSError, match="the simulator is gone"):
        fit(env=lambda: Failing(99), **keys)
    assert "To go on from step 160:\n    jaxrl-masked train out=run resume=true" in capsys.readouterr().out
    first, seeds[:] = set(seeds[-4:]), []
    fit(env=lambda: Failing(5), **keys)
    assert "Gymnasium environments begin new episodes" in capsys.readouterr().out and not first & set(seeds)
    assert {line["length_mean"] for line in lines("run")} == {"", "5"}
    assert {len(episode["action"]) for episode in jm.Recording("played")} == {5}
    if agent == "c51":
        state = checkpoints.read(checkpoints_of("run")[0])["trainer"]["agent"]
        assert state["replay/rows/inputs/obs"][39:43, 0, 0].tolist() == [39, 40, 0, 1]
        assert state["replay/rows/truncated"][39:43, 0].tolist() == [False, True, False, False]


@pytest.mark.slow
def test_a_bad_row_from_a_jax_environment_leaves_the_last_checkpoint(no_evaluation):
    with pytest.raises(jm.UsageError, match="the reward is NaN"):
        fit(env=jax_counter(99, at=50, reward=np.nan), out="run", checkpoint={"seconds": 0})
    assert checkpoints_of("run")[0].name == "192"
    run = fit(env=jax_counter(99), out="run", resume=True)
    assert [line["env_steps"] for line in lines("run")] == [str(32 * n) for n in range(1, 9)]
    assert np.isfinite(run.policy.value([1.0], None, mask=[1, 0, 1]))


@pytest.fixture
def faked(fake_trainer, no_evaluation):
    """The files in the checkpoints of a finished run, which learned nothing."""
    fit(env=Counter, out="run", total_steps=100_000)
    return files("run/checkpoints")


def test_a_full_disk_is_named_and_leaves_the_checkpoints(faked, monkeypatch):
    def full(path, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(checkpoints, "write_atomically", full)
    with pytest.raises(jm.UsageError, match="Cannot write in run: No space left"):
        jm.fit(out="run", resume=True, total_steps=200_000)
    assert files("run/checkpoints") == faked
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["100000"]


def test_weights_that_are_not_finite_replace_nothing(faked, fake_trainer, monkeypatch):
    def weights(self, run, usual=fake_trainer.weights):
        return usual(self, run)._replace(value_scale=np.float32("nan"))

    monkeypatch.setattr(fake_trainer, "weights", weights)
    with pytest.raises(jm.UsageError, match="the weights or their statistics are not finite"):
        jm.fit(out="run", resume=True, total_steps=200_000)
    assert files("run/checkpoints") == faked


def test_a_users_own_files_are_not_taken_for_a_run():
    Path("mine/checkpoints").mkdir(parents=True)
    for name in ("config.yaml", "metrics.csv", "checkpoints/notes"):
        Path("mine", name).write_text("seed: 3  # mine")
    before = files("mine")
    with pytest.raises(jm.UsageError, match="no checkpoint"):
        fit(out="mine", resume=True)
    assert files("mine") == before
    Path("mine/config.yaml").unlink()
    Path("mine/metrics.csv").unlink()
    with pytest.raises(jm.UsageError, match="the reward is NaN"):
        fit(out="mine", env=Counter, env_kwargs={"length": 99, "at": 6, "reward": np.nan})
    assert list(files("mine")) == [Path("mine/checkpoints/notes")]


@pytest.mark.slow
def test_more_steps_do_not_begin_c51s_warm_up_again(no_evaluation):
    fit(out="run", agent="c51")
    for steps in (3000, 4000):
        keys = {"c51.warmup": "auto", "total_steps": steps}
        run = jm.fit(out="run", resume=True, callback=lambda report: True, **keys)
        assert run.config.c51.warmup == 25 and lines("run")[-1]["gradient_steps"] == "4"
    with pytest.raises(jm.UsageError, match=r"c51\.warmup is 900"):
        jm.fit(out="run", resume=True, c51={"warmup": 900})


@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 2])
def test_a_large_replay_goes_through_the_disk_in_chunks_and_comes_back_whole(
    devices, monkeypatch, no_evaluation
):
    monkeypatch.setattr(large_arrays, "CHUNK_BYTES", 200)
    keys = {"env": "builtin/Pairs", "agent": "c51", "c51.buffer_size": 500, "devices": devices}
    fit(**keys, out="whole")
    fit(**keys, out="halves", callback=lambda report: report.env_steps > 100)
    jm.fit(out="halves", resume=True, quiet=True)
    assert learned("halves", ["trainer"]) == learned("whole", ["trainer"])
    chunk = next(checkpoints_of("whole")[0].glob("large/*/0*"))
    chunk.write_bytes(chunk.read_bytes()[:-1])
    with pytest.raises(checkpoints.Damaged, match="large/"):
        checkpoints.read(checkpoints_of("whole")[0])


@pytest.mark.slow
@pytest.mark.parametrize("version", [2, 4])
def test_stored_checkpoint_and_config_resume_with_the_stored_metrics(version, no_evaluation):
    shutil.copytree(DATA.parent / f"checkpoint_v{version}", "run")
    wanted, before = json.loads(Path("run/answers.json").read_text()), lines("run")
    jm.fit(out="run", resume=True, quiet=True, total_steps=200)
    assert {name: float(lines("run")[len(before)][name]) for name in wanted} == pytest.approx(
        wanted, rel=1e-3
    )
