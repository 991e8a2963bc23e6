"""Evaluations beside training, the best policy, and callbacks."""

import numpy as np
import pytest

import jaxrl_masked as jm
from examples.tasks import Signal15
from jaxrl_masked.runs import checkpoints
from tests.helpers import TINY, Counter, checkpoints_of, fit, lines, same_weights


@pytest.mark.slow
def test_the_best_policy_is_kept_beside_the_last_and_a_callback_sees_every_report():
    seen = []
    keys = {
        "env": Signal15,
        "eval.every": 40,
        "eval.episodes": 20,
        "ppo.lr": 0.3,
        "network.activation": "tanh",
        "network.layer_norm": False,
        "checkpoint.seconds": "off",
    }
    run = fit(callback=lambda report: seen.append(report) or "a tracker's receipt", **keys)
    assert [str(x.env_steps) for x in seen] == [line["env_steps"] for line in lines(run.path)]
    returns = {x.env_steps: x.metrics["eval_return_mean"] for x in seen if "eval_return_mean" in x.metrics}
    returns[run.summary["env_steps"]] = run.summary["eval_return_mean"]
    steps = run.summary["best_env_steps"]
    assert len(set(returns.values())) > 1 and returns[steps] == max(returns.values())
    best, (report,) = jm.load(run.path / "best.safetensors"), [x for x in seen if x.env_steps == steps]
    assert same_weights(best, report.policy)
    assert jm.evaluate(best, Signal15, 20, num_envs=4).return_mean == run.summary["best_eval_return_mean"]
    assert not (run.path / "checkpoints").exists() and "stopped_early" not in run.summary


@pytest.mark.slow
def test_a_longer_run_keeps_the_best_of_the_shorter_and_measures_it_again_on_other_episodes(
    fake_trainer, scores
):
    scores += [9.0, 5.0, 0.0, 1.0]
    first = fit(out="run", env=Counter, env_kwargs={"length": 4}, total_steps=100_000, eval={"every": "off"})
    for keys, wanted in (({"total_steps": 200_000}, 9), ({"total_steps": 300_000, "env_kwargs": {}}, 1)):
        summary = jm.fit(out="run", resume=True, **keys).summary
        assert (summary["best_eval_return_mean"], summary["best_env_steps"]) == (wanted, 100_000)
        assert same_weights(jm.load("run/best.safetensors"), first.policy)
    assert not scores and not same_weights(jm.load("run"), first.policy)


def test_a_failed_evaluation_saves_the_run_and_stops_it_only_if_it_was_asked_for(fake_trainer, scores):
    scores += [OSError("no port is free"), 1.0] * 2 + [OSError("no port is free")]
    for steps in (500_000, 1_000_000):
        with pytest.warns(UserWarning, match="no port is free.*\nThe run goes on"):
            run = fit(env=Counter, out="one", resume=True, total_steps=steps)
        assert run.summary["eval_return_mean"] == 1
    with pytest.raises(OSError, match="no port is free"):
        fit(env=Counter, out="run", total_steps=500_000, eval={"every": 250_000})
    saved, last = checkpoints.read(checkpoints_of("run")[0]), lines("run")[-1]
    assert saved["env_steps"] == saved["metrics"][-1]["env_steps"] == int(last["env_steps"]) == 300_000


def test_a_callback_ends_the_run_and_a_wrong_one_is_refused_first(fake_trainer, no_evaluation):
    with pytest.raises(jm.UsageError, match=r"Give a function \(report\)"):
        jm.fit(TINY, callback=lambda: None)

    class Empty(list):  # and so false
        def __call__(self, report):
            return np.int64(report.env_steps) > 250_000

    run = fit(env=Counter, callback=Empty(), total_steps=1_000_000, eval={"every": "off"})
    assert run.summary["stopped_early"] and run.summary["env_steps"] == 300_000
