import json
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from examples.tasks import Cards85
from tests.helpers import TASKS, Counter, Sampler, fit, lines


def weights(run):
    return (run.path / "policy.safetensors").read_bytes()[-1000:]


@pytest.mark.slow
def test_the_run_folder_and_its_config_that_reproduces_it_with_workers(capsys):
    settings = dict(jax.config.values)
    run = fit(env=f"{TASKS}:Echo86", total_steps=1000, quiet=False)
    assert run.path == Path("runs/Echo86-1") and jax.config.values == settings
    names = {path.name.partition(".tfevents")[0] for path in run.path.glob("[!.]*")}
    assert names == {
        "config.yaml",
        "metrics.csv",
        "curve.png",
        "policy.safetensors",
        "summary.json",
        "events.out",
        "best.safetensors",
        "checkpoints",
    }

    summary = json.loads((run.path / "summary.json").read_text())
    table = lines(run.path)
    assert summary == run.summary and summary["eval_episodes"] == 4
    assert 1000 - 32 < summary["env_steps"] == int(table[-1]["env_steps"]) <= 1000
    assert summary["env_steps"] % 32 == 24  # the 8 last rows are not steps
    assert (
        summary["wall_seconds"]
        > summary["compile_seconds"] + summary["env_steps"] / summary["steps_per_second"]
    )
    assert {line["length_mean"] for line in table} == {"", "86"}
    assert "mask: info.action_mask" in (run.path / "config.yaml").read_text()

    output = capsys.readouterr().out
    for text in (
        'info["action_mask"]',
        "steps/s",
        " left",
        "Evaluation",
        "jm.load('runs/Echo86-1')",
        "mask=mask",
    ):
        assert text in output
    assert "\x1b" not in output

    again = jm.fit(run.path / "config.yaml", workers=2, quiet=True)
    assert again.path == Path("runs/Echo86-2") and weights(again) == weights(run)
    assert again.summary["eval_return_mean"] == summary["eval_return_mean"]
    assert capsys.readouterr().out == ""


def test_a_terminal_shows_a_bar(capsys, monkeypatch, fake_trainer, no_evaluation):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    fit(env=Counter, total_steps=250_000, quiet=False)  # it ends at 200,000, and the bar is filled
    output = capsys.readouterr().out
    assert "100%" in output and "━" in output


@pytest.mark.slow
def test_every_kind_of_observation_trains_in_one_environment(capsys):
    space = spaces.Dict(
        scalar=spaces.Box(-np.inf, np.inf, (), np.float64),
        wide=spaces.Box(2**40, 2**41, (1,), np.int64),
        flags=spaces.Box(0, 1, (1, 8), np.bool_),
        board=spaces.Box(0, 2, (8, 8), np.uint8),
        nested=spaces.Tuple(
            [spaces.Discrete(3, start=-4), spaces.MultiBinary([2, 2]), spaces.MultiDiscrete([[2, 3]])]
        ),
    )
    run = fit(env=lambda: Sampler(space), num_envs=1, quiet=False)
    obs = space.sample()
    np.testing.assert_array_equal(
        jm.load(run.path).probabilities(obs, None), run.policy.probabilities(obs, None)
    )
    assert run.policy.probabilities(obs, None).sum() == pytest.approx(1)
    assert "none found" in capsys.readouterr().out


@pytest.mark.slow
def test_a_late_fault_keeps_the_last_good_policy():
    with pytest.raises(jm.UsageError, match=r"step 50 .*the reward is NaN"):
        fit(env=lambda: Counter(99, at=50, reward=np.nan), total_steps=1e6, out="run")
    assert np.isfinite(jm.load("run").value([1.0], None, mask=[1, 0, 1]))


@pytest.mark.parametrize("name", ["config.yaml", "policy.safetensors", "metrics.csv"])
def test_a_run_is_never_overwritten(name):
    Path(name).write_text("mine")
    with pytest.raises(jm.UsageError, match="already holds a run"):
        fit(out=".")
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_an_out_that_cannot_be_made():
    Path("file").touch()
    with pytest.raises(jm.UsageError, match="Cannot make the run folder"):
        fit(out="file/run")


def test_workers_are_refused_for_a_jax_environment():
    with pytest.raises(jm.UsageError, match="Set workers=0"):
        fit(workers=2)


@pytest.mark.slow
def test_divergence_is_named():
    encoder = nn.Sequential([nn.Dense(2), lambda x: x / 0])
    with pytest.raises(jm.UsageError, match=r"diverged at step 24: \w+ is nan"):
        fit(env=Counter, network={"encoder": encoder, "memory": "none"})


def test_the_host_path_learns_from_what_it_acted_on_and_evaluates_on_other_streams():
    seeds = []

    class Spied(Cards85):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    run = fit(
        env=Spied,
        network={"memory": "lstm"},
        ppo={"sequence_length": 4, "minibatches": 1, "clip": 1e-5, "lr": 0.1},
    )
    table = lines(run.path)
    assert {line["clip_fraction"] for line in table} == {"0"} and float(table[-1]["entropy"]) > 0
    # Finding the mask and the first steps, training, the probe of randomness, evaluation.
    assert len(set(seeds) - {None}) == 2 + 4 + 3 + 4
