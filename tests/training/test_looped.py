"""Many iterations in each call, which must give the run that one in each gives."""

import dataclasses
import signal
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_masked as jm
from jaxrl_masked.errors import Diverged
from jaxrl_masked.rollouts.looped_runner import LoopedRunner
from jaxrl_masked.runs.manager import RunManager
from jaxrl_masked.training import looped, progress
from tests import helpers
from tests.helpers import assert_close_weights, checkpoints_of, jax_counter, lines, prepared, same_weights

pytestmark = pytest.mark.usefixtures("no_evaluation")
COUNTER = jax_counter()  # 32 rows and 24 steps in each iteration
NO_MEMORY = helpers.SMALL | {"memory": "none", "memory_sizes": []}


def fit(out, **overrides):
    return helpers.fit(**{"env": COUNTER, "network": NO_MEMORY, "total_steps": 400, "out": out} | overrides)


@pytest.fixture
def counts(as_accelerator, monkeypatch):
    """The iterations of each call so far, of which there may be five, however slow they are."""
    as_accelerator(iterations_per_call=5, rollout_unroll=1)
    iterate_many, seen = LoopedRunner.iterate_many, []

    def counted(self, state, iteration, count):
        seen.append(count)
        return iterate_many(self, state, iteration, count)

    monkeypatch.setattr(LoopedRunner, "iterate_many", counted)
    monkeypatch.setattr(looped, "CALL_SECONDS", 1e9)
    return seen


def assert_same_lines(first, second):
    first, second = (
        [[float(x or "nan") for x in line.values()] for line in lines(y)] for y in (first, second)
    )
    np.testing.assert_allclose(first, second, rtol=1e-4, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"agent": "c51"},
        {"devices": 2, "network": helpers.SMALL},
    ],
)
def test_the_reports_and_their_weights_are_those_of_single_calls(
    keys, counts, as_accelerator, compiled_in_training
):
    many = fit("many", checkpoint={"snapshots": 3}, **keys)
    assert counts[:3] == [1, 5, 5] and compiled_in_training == [[]]
    as_accelerator(iterations_per_call=1, rollout_unroll=1)
    one = fit("one", checkpoint={"snapshots": 3}, **keys)
    assert sum(counts) == len(lines("one")) and many.summary["env_steps"] == one.summary["env_steps"] <= 400
    assert_same_lines("many", "one")
    paths = [*Path("one").glob("*.safetensors"), *Path("one/snapshots").iterdir()]
    policies = [path.relative_to("one") for path in paths]
    assert len(policies) == 5  # the last, the best and the snapshots
    for name in policies:
        assert_close_weights(jm.load(f"many/{name}"), jm.load(f"one/{name}"))


@pytest.mark.slow
def test_a_signal_waits_for_the_call_and_the_run_resumes_to_the_same_end(counts, monkeypatch):
    whole, consume = fit("whole"), RunManager.consume

    def interrupting(self, result):
        if result.env_steps == 3 * 24:
            signal.raise_signal(signal.SIGINT)
        consume(self, result)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunManager, "consume", interrupting)
        fit("parts")
    assert [x.name for x in checkpoints_of("parts")] == [str(6 * 24)]
    assert same_weights(fit("parts", resume=True).policy, whole.policy) and lines("parts") == lines("whole")


@pytest.mark.slow
def test_no_call_passes_a_report_at_which_a_callback_may_stop(counts, monkeypatch):
    monkeypatch.setattr(progress, "_REPORTS", 4)
    seen = []
    run = fit("run", callback=lambda report: seen.append(report) or len(seen) == 2)
    assert counts == [1, 4, 1] and run.summary["env_steps"] == seen[1].env_steps == 6 * 24
    assert same_weights(jm.load("run"), seen[1].policy) and checkpoints_of("run")[0].name == str(6 * 24)


@pytest.mark.slow
def test_a_fault_in_a_call_is_raised_after_the_reports_before_it(counts):
    env, ppo = jax_counter(length=999, at=250, reward=np.nan), {"rollout_length": 100}
    with pytest.raises(jm.UsageError, match="reward"):
        fit("run", env=env, ppo=ppo, total_steps=4000, checkpoint={"seconds": 1e-9})
    assert counts == [1, 5] and [line["env_steps"] for line in lines("run")] == ["400", "800"]
    assert [x.name for x in checkpoints_of("run")] == ["400"] and Path("run/policy.safetensors").exists()


@pytest.mark.slow
def test_divergence_in_a_call_names_its_step_and_saves_nothing_later(counts):
    def late_nan(outputs, batch):
        return jnp.where(batch.obs[..., 0] > 44, jnp.nan, 0) * outputs.value

    with pytest.raises(Diverged, match="step 192"):  # the last iteration of the second call
        fit("run", env=jax_counter(length=99), extra_loss={"function": late_nan})
    assert counts == [1, 5] and len(lines("run")) == 5 and checkpoints_of("run") == []
    assert np.isfinite(jm.load("run").value(np.ones(1, np.float32), None, mask=[1, 0, 1]))


@pytest.mark.slow
def test_slow_iterations_get_a_call_each(counts, monkeypatch):
    monkeypatch.setattr(looped, "CALL_SECONDS", 1e-9)
    fit("run")
    assert counts == [1] * len(lines("run"))


def test_a_call_is_one_iteration_where_the_host_must_act(as_accelerator, monkeypatch):
    def per_call(setup, may_stop=False, **keys):
        setup = setup._replace(config=dataclasses.replace(setup.config, **keys))
        return looped.iterations_per_call(setup, may_stop=may_stop)

    setup = prepared(env=COUNTER, network=NO_MEMORY)
    assert per_call(setup) == 32 and per_call(setup, may_stop=True, total_steps=200 * 64) == 3
    assert per_call(setup, record="episodes") == per_call(setup, hosts=2) == 1
    pool = prepared(env=helpers.jax_duel, network=NO_MEMORY, self_play={"opponent": "pool"})
    assert per_call(pool) == per_call(setup._replace(dataset=[])) == 1
    assert per_call(prepared(env=helpers.Counter, network=NO_MEMORY)) == 1
    monkeypatch.setattr(looped, "_FETCHED_BYTES", 2000)
    assert 1 < per_call(setup) < 5
