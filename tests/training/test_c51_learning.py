"""Short C51 runs whose right outcome is known."""

import warnings
from pathlib import Path

import chex
import gymnasium as gym
import jax
import numpy as np
import pytest

import jaxrl_masked as jm
from examples.tasks import Cards85, Signal15
from jaxrl_masked.training.loop import Stopwatch
from jaxrl_masked.training.progress import Progress
from tests.helpers import Counter, fit, jax_counter, prepared, train, untrained, weights_of

FLAT = {"memory": "none", "encoder_sizes": [16]}
QUICK = {"lr": 0.02, "batch_size": 64, "target_period": 20, "rollout_length": 16}


class Gamble(gym.Env):
    """Action 1 pays 2. Action 2 pays, one step later, -4 with chance 0.3 and 6 otherwise. 3 is illegal."""

    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.waiting = False
        return 0, {"action_mask": [1, 1, 0]}

    def step(self, action):
        assert action in ((1,) if self.waiting else (1, 2))
        if self.waiting:
            return 1, -4 if self.np_random.random() < 0.3 else 6, True, False, {}
        self.waiting = action == 2
        return 1, 2 * (action == 1), action == 1, False, {"action_mask": [1, 0, 0]}


@pytest.mark.slow
def test_two_known_modes_are_recovered_through_the_bootstrap():
    settings = QUICK | {"gamma": 1, "n_step": 1, "epsilon": 0.5}
    run = fit(env=Gamble, agent="c51", total_steps=12_000, network=FLAT, c51=settings)
    policy = jm.load(run.path)
    returns = policy.return_distribution(0, mask=[1, 1, 0])
    np.testing.assert_allclose(returns.atoms, np.arange(-4, 7), atol=1e-5)
    wanted = np.zeros((3, 11))
    wanted[0, 6], wanted[1, 0], wanted[1, 10] = 1, 0.3, 0.7
    np.testing.assert_allclose(returns.probabilities, wanted, atol=0.04)
    np.testing.assert_allclose(returns.means, [2, 3, np.nan], atol=0.35)
    assert policy.value(0, mask=[1, 1, 0]) == pytest.approx(returns.means[1])
    assert policy.act(0, mask=[1, 1, 0])[0] == 2 and policy.act(0, mask=[1, 0, 0])[0] == 1
    np.testing.assert_allclose(policy.probabilities(0, mask=[1, 1, 0]), [0.25, 0.75, 0], atol=1e-6)
    assert [axes.get_ylabel()[:8] for axes in returns.plot().axes] == ["action 2", "action 1"]


def time_limit(env, **settings):
    """One step pays 1, and time is up. With gamma 0.9 the value is 10, but no episode returns more than 1."""
    kwargs = {"length": 1, "ending": "truncated", "obs": [0.0]}
    network = FLAT | {"prev_action_input": False}
    settings = QUICK | {"gamma": 0.9, "atoms": 21, "target_period": 10} | settings
    return train(
        env=env, env_kwargs=kwargs, agent="c51", total_steps=7_000, network=network, c51=settings
    ).policy


@pytest.mark.slow
@pytest.mark.parametrize("env", [Counter, jax_counter])
def test_the_support_grows_to_hold_a_value_bootstrapped_past_a_time_limit(env):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        policy = time_limit(env)
    assert policy.value([0.0], mask=[1, 0, 1]) == pytest.approx(10, rel=0.03)
    low, *_, high = policy.return_distribution([0.0], mask=[1, 0, 1]).atoms
    assert low == 0 and 9.8 < high < 13


@pytest.mark.slow
def test_a_fixed_support_stays_and_warns_once_with_better_values():
    with pytest.warns(UserWarning, match="Try c51.v_min=-1 c51.v_max=9") as caught:
        policy = time_limit(jax_counter, v_min=-1, v_max=4)
    assert len(caught) == 1
    assert policy.value([0.0], mask=[1, 0, 1]) == pytest.approx(4, rel=0.02)


@pytest.mark.slow
def test_a_cue_is_learned_with_memory():
    network = {"encoder_sizes": [], "memory_sizes": [24]}
    settings = {
        "lr": 0.01,
        "rollout_length": 16,
        "sequence_length": 16,
        "batch_size": 16,
        "target_period": 20,
    }
    run = fit(
        env=Signal15,
        agent="c51",
        total_steps=20_000,
        num_envs=16,
        network=network,
        c51=settings,
        eval={"episodes": 300},
    )
    assert run.summary["eval_return_mean"] > 0.9


@pytest.mark.slow
def test_a_strict_environment_survives_training_without_compiling_then_loading_and_acting(
    compiled_in_training,
):
    run = fit(env=Cards85, agent="c51", network={"memory": "lstm", "matmul": "bfloat16"})
    assert compiled_in_training == [[]]
    policy, env = jm.load(run.path), Cards85()
    obs, _ = env.reset(seed=0)
    many = policy.return_distribution({"observation": obs["observation"]}, None, mask=np.arange(91) < 40)
    assert many.plot().axes[0].images[0].get_array().shape == (40, 11)
    player = policy.player(greedy=False, rng=np.random.default_rng(0))
    for _ in range(12):
        obs, _, ended, _, _ = env.step(player(obs))  # raises for an illegal card
    assert ended


def test_a_buffer_larger_than_memory_is_refused_with_its_size():
    space = gym.spaces.Box(0, 255, (1024, 512), np.uint8)
    with pytest.raises(jm.UsageError, match=r"needs 512,0\d\d\.\d GiB"):
        fit(env=lambda: Counter(space=space, obs=space.low), agent="c51", c51={"buffer_size": 2**20 * 1000})
    assert not list(Path().iterdir())


def test_ppo_has_no_return_distribution():
    with pytest.raises(jm.UsageError, match="train with agent=c51"):
        untrained(Counter).return_distribution([0.0], None, mask=[1, 1, 1])


@pytest.mark.slow
def test_the_warm_up_has_no_loss_and_does_not_thin_out_the_first_one():
    columns = train(env=jax_counter, agent="c51", c51={"warmup": 64}).columns
    assert np.isnan(columns["loss"]).tolist() == (columns["gradient_steps"] == 0).tolist()
    assert np.isnan(columns["loss"][0]) and columns["epsilon"][0] == 1

    progress = Progress(prepared(env=jax_counter, agent="c51", total_steps=2000), Stopwatch(), {})
    progress._advice, progress._updates = None, [{"loss": np.nan}, {"loss": 3.0}]
    assert progress._report(None).metrics == {"loss": 3}


@pytest.mark.slow
@pytest.mark.parametrize("agent, env", [("c51", "builtin/Pairs"), ("c51", Counter), ("ppo", Counter)])
def test_64_bits_change_nothing(agent, env):
    usual = train(env=env, agent=agent).policy
    with jax.enable_x64(True):
        actual = train(env=env, agent=agent).policy
    chex.assert_trees_all_equal_dtypes(weights_of(actual), weights_of(usual))
    # XLA may fuse the two programs differently, which changes the last bit.
    chex.assert_trees_all_close(weights_of(actual), weights_of(usual), rtol=1e-6, atol=2e-7)
