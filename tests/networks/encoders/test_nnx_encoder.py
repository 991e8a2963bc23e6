import chex
import jax
import numpy as np
import pytest
from flax import nnx

import jaxrl_masked as jm
from tests.helpers import SMALL, TINY, fit, same_weights, weights_of


class Encoder(nnx.Module):
    def __init__(self, seed=0, has_batch_norm=False):
        rngs = nnx.Rngs(seed)
        self.linear = nnx.Linear(4, 6, rngs=rngs)
        self.norm = (nnx.BatchNorm if has_batch_norm else nnx.LayerNorm)(6, rngs=rngs)

    def __call__(self, obs):
        return self.norm(self.linear(obs))


def init_params(encoder, **network):
    agent = jm.pure.make_agent(TINY, env="builtin/CartPole", network={"encoder": encoder, **network})
    return jax.jit(lambda key: agent.init(key).weights.params)(jax.random.key(0))


@pytest.mark.slow
def test_each_torso_starts_from_the_encoder_values():
    encoder = Encoder()
    params = init_params(encoder, shared=False)
    for torso in ("torso", "critic_torso"):
        np.testing.assert_array_equal(
            params[torso]["user"]["linear.kernel.value"], encoder.linear.kernel[...]
        )


def test_state_other_than_params_is_rejected():
    with pytest.raises(jm.UsageError, match=r"holds norm\.mean, which is not an nnx\.Param"):
        init_params(Encoder(has_batch_norm=True))


@pytest.mark.slow
def test_encoder_trains_saves_loads_and_resumes(no_evaluation):
    encoder = Encoder()
    keys = {"env": "builtin/CartPole", "network": SMALL | {"encoder": encoder}}
    uninterrupted = fit(**keys, out="uninterrupted")
    fit(**keys, out="resumed", callback=lambda report: report.env_steps > 100)
    assert same_weights(fit(**keys, out="resumed", resume=True).policy, uninterrupted.policy)
    loaded = jm.load("resumed", encoder=Encoder(seed=1))
    assert loaded.value(np.ones(4), None) == uninterrupted.policy.value(np.ones(4), None)
    trained_kernel = weights_of(loaded).params["torso"]["user"]["linear.kernel.value"]
    assert not np.array_equal(trained_kernel, encoder.linear.kernel[...])
    chex.assert_trees_all_equal(nnx.state(encoder), nnx.state(Encoder()))
