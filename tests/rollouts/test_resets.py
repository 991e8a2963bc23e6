import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_masked.rollouts.resets import reset_where
from tests.helpers import same_weights, train


def reset(key):
    return {"deck": jax.random.permutation(key, 5), "key": jax.random.fold_in(key, 1)}


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 3, 17])
def test_each_needed_row_is_what_its_own_key_gives(batch):
    keys, rng = jax.random.split(jax.random.key(0), batch), np.random.default_rng(0)
    wanted, program = jax.vmap(reset)(keys), jax.jit(lambda needed: reset_where(needed, reset, keys))
    for share in (0.1, 0.5, 1):
        needed = rng.random(batch) < share
        got = program(needed)
        np.testing.assert_array_equal(got["deck"][needed], wanted["deck"][needed])
        assert (got["key"] == wanted["key"])[needed].all()


@pytest.mark.parametrize("ended, computed", [(0, 0), (1, 4), (5, 8), (16, 16)])
def test_few_resets_are_computed_when_few_episodes_end(ended, computed):
    calls = []

    def counted(key):
        jax.debug.callback(calls.append, jax.random.key_data(key))
        return jnp.zeros(())

    reset_where(jnp.arange(16) < ended, counted, jax.random.split(jax.random.key(0), 16)).block_until_ready()
    jax.effects_barrier()
    assert len(calls) == computed


@pytest.mark.slow
def test_a_run_is_that_of_resetting_at_every_step(monkeypatch):
    from jaxrl_masked.runtime import tuning

    on_demand = train(env="builtin/Pairs", devices=1)
    monkeypatch.setattr(tuning, "CPU", tuning.CPU._replace(resets_on_demand=False))
    assert same_weights(on_demand.policy, train(env="builtin/Pairs", devices=1).policy)
