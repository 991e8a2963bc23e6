"""What a run says about how good it is."""

import io
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import jaxrl_masked as jm
from jaxrl_masked.cli.main import main
from jaxrl_masked.runs import display, evaluating
from jaxrl_masked.runs.curve import smooth
from tests.evaluation.envs import Noisy, Queue
from tests.helpers import TINY, Counter, fit, lines, same_weights, untrained


@pytest.mark.slow
def test_a_run_is_held_against_random_play_on_other_instances(capsys):
    keys = {"info_keys": ["cost"], "eval.env_kwargs.jobs": [30, 20, 10], "eval.episodes": 50, "ppo.lr": 0.03}
    run = fit(env=Queue, out="run", total_steps=1000, quiet=False, **keys)
    said, summary, other = capsys.readouterr().out, run.summary, {"env_kwargs": {"jobs": [30, 20, 10]}}
    assert 10 <= float(lines("run")[-1]["info_cost"]) == -float(lines("run")[-1]["return_mean"]) < 11
    assert summary["eval_info_cost"] == -summary["eval_return_mean"] >= 100
    random = jm.evaluate("random", Queue, 50, **other)
    assert (summary["random_return_mean"], summary["eval_return_sem"]) == (random.return_mean, 0)
    assert jm.evaluate(run, episodes=1).return_mean == summary["eval_return_mean"]
    assert (
        summary["sampled_return_mean"]
        == jm.evaluate(run.policy, Queue, 50, greedy=False, **other).return_mean
    )
    assert f"Random legal play: {random.headline()}" in said and "All 50 episodes were identical" in said
    assert ("clearly beats" in said) == summary["beats_random"] == (summary["eval_return_mean"] == -100)
    assert {"train/info_cost", "eval/info_cost"} <= set(EventAccumulator("run").Reload().Tags()["tensors"])
    assert (
        main(["evaluate", "run"]) == 0 and f"cost {summary['eval_info_cost']:g} " in capsys.readouterr().out
    )
    with pytest.raises(jm.UsageError, match="info_keys is"):
        jm.fit(out="run", resume=True, info_keys=[])


@pytest.mark.slow
def test_a_policy_that_has_learned_nothing_is_told_so(fake_trainer, capsys):
    keys = {"network": {"memory": "none"}, "eval": {"episodes": None}}
    run = fit(env=Noisy, total_steps=100_000, quiet=False, **keys)
    summary = run.summary
    assert run.config.eval.episodes == 400
    said = capsys.readouterr().out
    assert "has not clearly beaten random play" in said and "Sampled" not in said
    assert (summary["eval_episodes"], summary["beats_random"]) == (400, False)


@pytest.mark.slow
def test_random_play_that_never_ends_does_not_hold_the_run_up(fake_trainer, monkeypatch, capsys):
    class Stubborn(Counter):
        def step(self, action):
            self.perfect = not action and (self.t == 0 or self.perfect)
            obs, _, _, _, info = super().step(action)
            return obs, 1.0, self.perfect and self.t == 20, False, info

    monkeypatch.setattr(evaluating, "_BASELINE_SECONDS", 0)
    keys = {"env_kwargs.length": 10**9, "eval.max_steps": 10**9, "network.memory": "none"}
    assert fit(env=Stubborn, total_steps=100_000, quiet=False, **keys).summary["random_return_mean"] is None
    assert "too slow" in capsys.readouterr().out


def test_an_evaluation_environment_with_other_spaces_is_refused_before_training():
    with pytest.raises(jm.UsageError, match="The evaluation's environment has"):
        fit(env=Queue, eval={"env": Counter}, out="run")
    assert not Path("run").exists()


def test_snapshots_lie_at_even_distances(fake_trainer, no_evaluation):
    run = fit(env=Counter, total_steps=1_250_000, checkpoint={"snapshots": 4}, eval={"every": "off"})
    kept = sorted((run.path / "snapshots").iterdir(), key=lambda path: int(path.stem))
    assert [int(path.stem) for path in kept] == [400_000, 700_000, 1_000_000, 1_200_000]
    assert same_weights(jm.load(kept[-1]), run.policy)


def test_the_bar_names_what_it_is_doing(fake_trainer, no_evaluation, monkeypatch):
    screen = io.StringIO()
    monkeypatch.setattr(
        display, "Console", lambda **keys: Console(**keys | {"file": screen, "force_terminal": True})
    )
    jm.fit(TINY, env=Counter, total_steps=500_000, eval={"every": 200_000})
    assert all(
        f"{word}..." in screen.getvalue() for word in ("Compiling", "evaluating", "saving", "Evaluating")
    )


def test_the_curve_is_a_moving_mean():
    mean, deviation = smooth(np.arange(20.0))
    assert mean[:3].tolist() == [0.5, 1, 2] and deviation[5] == pytest.approx((2 / 3) ** 0.5)


def test_save_replaces_only_a_policy_that_belongs_to_no_run():
    policy = untrained(Counter)
    untrained(Counter, seed=1).save("models/a")
    assert same_weights(jm.load(policy.save("models/a")), policy)
    assert policy.save("models") == Path("models/policy.safetensors")
    Path("models/config.yaml").write_text("seed: 1")
    for path in ("models", "models/config.yaml"):
        with pytest.raises(jm.UsageError, match="Choose another path"):
            policy.save(path)
    assert Path("models/config.yaml").read_text() == "seed: 1"


@pytest.mark.slow
def test_a_sweep_ranks_with_the_infos_beside_the_return():
    keys = {"env": "tests.evaluation.envs:Queue", "info_keys": "cost", "quiet": True}
    result = jm.sweep(TINY, sweep={"seeds": [0, 1], "workers": 1}, **keys)
    (line,), costs = result.ranking, [x["eval_info_cost"] for x in result.results]
    assert (
        line["eval_info_cost"] == np.mean(costs) == -np.mean([x["eval_return_mean"] for x in result.results])
    )
