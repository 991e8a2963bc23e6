"""Short runs whose right outcome is known. The long ones are in scripts/benchmarks."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Discrete

import jaxrl_masked as jm
from examples.tasks import Cards85, Signal15
from tests.helpers import Counter, Sampler, fit, jax_counter, train, weights_of


@pytest.mark.parametrize(
    "env, ending, length, values",
    [
        # Each step pays 100 and gamma is 1/2. The observation never changes, so only memory can count.
        pytest.param(Counter, "terminated", 2, [150, 100], marks=pytest.mark.slow),
        pytest.param(Counter, "truncated", 2, [200, 200], marks=pytest.mark.slow),
        (jax_counter, "both", 2, [150, 100]),
        pytest.param(jax_counter, "truncated", 1, [200], marks=pytest.mark.slow),
    ],
)
def test_values_on_paper_in_reward_units(env, ending, length, values):
    kwargs = {"length": length, "ending": ending, "obs": [0.0], "reward": 100.0, "mask": [1, 0, 0]}
    # Without the previous action a last row differs from the others only in its memory.
    network = {"prev_action_input": False} | ({"memory": "none"} if ending == "truncated" else {})
    ppo = {"gamma": 0.5, "lr": 0.02, "epochs": 4}
    policy, state = train(env=env, env_kwargs=kwargs, total_steps=3000, network=network, ppo=ppo).policy, None
    for value in values:
        assert policy.value([0.0], state, mask=[1, 0, 0]) == pytest.approx(value, rel=0.02)
        _, state = policy.act([0.0], state, mask=[1, 0, 0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "memory, low, high",
    [("gru", 0.9, 1), ("lstm", 0.9, 1), ("mingru", 0.9, 1), ("lru", 0.9, 1), ("none", 0, 0.45)],
)
def test_a_cue_is_learned_with_memory_only(memory, low, high):
    network = {"memory": memory, "encoder_sizes": [], "memory_sizes": [] if memory == "none" else [24]}
    ppo = {"rollout_length": 32, "epochs": 4, "lr": 0.01}
    run = fit(env=Signal15, total_steps=20_000, num_envs=16, network=network, ppo=ppo, eval={"episodes": 300})
    assert low <= run.summary["eval_return_mean"] <= high


class Embedded(nn.Module):
    width: int = 4

    @nn.compact
    def __call__(self, obs):
        cards = obs["observation"][:, :, 4:16]
        assert cards.dtype == jnp.int32 and obs["valid_actions"] is None
        return nn.Embed(92, self.width)(jnp.where(cards < 0, 91, cards)).sum(2)


@pytest.mark.slow
def test_a_users_encoder_trains_and_is_asked_for_at_load():
    run = fit(env=Cards85, network={"encoder": Embedded(), "shared": False})
    obs, _ = Cards85().reset(seed=0)
    np.testing.assert_array_equal(
        jm.load(run.path, encoder=Embedded()).probabilities(obs, None), run.policy.probabilities(obs, None)
    )
    with pytest.raises(jm.UsageError, match=r"jm.load\(path, encoder="):
        jm.load(run.path)
    with pytest.raises(jm.UsageError, match="Give the encoder that it was trained with"):
        jm.load(run.path, encoder=Embedded(5))


class Stateful(nn.Module):
    @nn.compact
    def __call__(self, obs):
        return nn.BatchNorm(use_running_average=True)(obs)


@pytest.mark.parametrize(
    "encoder, message",
    [
        (nn.Sequential([nn.Dense(2), lambda x: x.swapaxes(0, 1)]), r"returned shape \(3, 2, 2\)"),
        (Stateful(), "keeps batch_stats"),
    ],
)
def test_an_unfit_encoder_is_named(encoder, message):
    with pytest.raises(jm.UsageError, match=message):
        fit(env=Counter, network={"encoder": encoder})


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "c51"])
def test_an_encoder_sees_only_possible_observations_and_each_torso_has_its_own(agent):
    encoder = nn.Sequential([nn.Embed(5, 4)])  # gives NaN outside its five rows
    run = train(
        env=lambda: Sampler(Discrete(5, start=10)), agent=agent, network={"encoder": encoder, "shared": False}
    )
    assert np.isfinite(run.policy.value(12, None))
    torsos = [name for name, params in weights_of(run.policy).params.items() if "user" in params]
    assert len(torsos) == {"ppo": 2, "c51": 1}[agent]
