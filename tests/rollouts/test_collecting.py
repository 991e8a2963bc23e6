"""Both collectors, through an agent that notes what it is shown."""

from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from examples.tasks import Cards85
from jaxrl_masked.codec.building import InterfaceSettings
from jaxrl_masked.envs.opening import open_env
from jaxrl_masked.rollouts.episodes import EpisodeStats, RolloutOutcomes
from jaxrl_masked.rollouts.runner import make_runner
from jaxrl_masked.runtime.seeds import Stream, env_seeds, generator
from tests.helpers import Counter, Sampler, jax_counter

BOTH = pytest.mark.parametrize("env", [Counter, jax_counter])


def act(state, carry, inputs, key, *, greedy):
    """Remembers how many rows of this episode it has seen, and plays the last legal action."""
    carry = jnp.where(inputs.first[:, None], 0, carry) + 1
    action = jm.pure.masked_argmax(jnp.cumsum(inputs.mask, axis=1), inputs.mask)
    return (
        carry,
        action,
        {"seen": carry[:, 0], "prev": inputs.prev_action, "first": inputs.first * jnp.int32(1)},
    )


def rollouts(env, count=2, steps=4, batch=2, **kwargs):
    agent = jm.pure.Agent(
        init=None,
        act=act,
        learn=lambda state, rollout, key, iteration, demos: (state, {"rollout": rollout}),
        empty_carry=lambda batch: jnp.zeros((batch, 1)),
        weights=None,
        num_envs=batch,
        rollout_length=steps,
        sequence_length=2,
    )
    run = make_runner(open_env(env, kwargs, InterfaceSettings(), 0), agent)
    with run.playing(np.random.default_rng(0)):
        run.begin(())
        return [run.iterate((), i)[2]["rollout"] for i in range(count)]


@BOTH
@pytest.mark.parametrize("ending", ["terminated", "truncated", "both"])
def test_the_layout_of_rows(env, ending):
    first, second = rollouts(env, length=2, ending=ending)
    assert first.rows.obs[:, 0, 0].tolist() == first.rows.reward[:, 0].tolist() == [0, 1, 2, 0, 1]
    assert second.rows.obs[:, 1, 0].tolist() == [1, 2, 0, 1, 2]
    for flag in ("terminated", "truncated"):
        assert getattr(first.rows, flag)[:, 0].tolist() == [0, 0, ending in (flag, "both"), 0, 0]
    assert first.valid[:, 0].tolist() == first.weight[:, 0].tolist() == [1, 1, 0, 1]
    # The last row is seen with its own episode's memory, and row T enters the memory once.
    assert first.extras["seen"][:, 0].tolist() + second.extras["seen"][:, 0].tolist() == [
        1,
        2,
        3,
        1,
        2,
        3,
        1,
        2,
    ]
    assert first.carry[:, 0, 0].tolist() + second.carry[:, 0, 0].tolist() == [0, 2, 1, 1, 3, 2]
    for rollout in (first, second):
        assert (rollout.rows.mask == [True, False, True]).all()  # the empty last mask was replaced
        np.testing.assert_array_equal(np.asarray(rollout.inputs.first)[:-1], rollout.extras["first"])
        np.testing.assert_array_equal(np.asarray(rollout.inputs.prev_action)[:-1], rollout.extras["prev"])


@pytest.mark.slow
def test_the_two_collectors_agree_on_one_step_episodes_and_a_time_limit():
    for settings in ({"length": 1}, {"length": 3, "ending": "truncated"}):
        host, device = (rollouts(env, batch=4, **settings) for env in (Counter, jax_counter))
        chex.assert_trees_all_equal(host, device)
        assert host[0].rows.last[:, 0].tolist() == (
            [0, 1, 0, 1, 0] if settings["length"] == 1 else [0, 0, 0, 1, 0]
        )


@BOTH
def test_a_truncated_rows_own_mask_is_kept(env):
    (rollout,) = rollouts(env, 1, length=2, ending="truncated", at=2, mask=[0, 1, 0])
    assert rollout.rows.mask[2, 0].tolist() == [False, True, False]


@BOTH
@pytest.mark.parametrize(
    "fault, message",
    [
        ({"mask": [0, 0, 0]}, "allows no action"),
        ({"mask": [0, 1, 2]}, "list of legal indices"),
        ({"obs": [np.nan]}, r"obs\[0\] is NaN"),
        ({"reward": np.inf}, "the reward is inf"),
    ],
)
def test_a_later_fault_names_the_environment_and_the_step(env, fault, message):
    with pytest.raises(jm.UsageError, match=f"Environment 0, step 41 of an episode: .*{message}"):
        rollouts(env, 20, length=99, at=41, **fault)


def test_a_jax_environment_is_checked_at_its_first_reset():
    with pytest.raises(jm.UsageError, match=r"at reset.*allows no action"):
        rollouts(jax_counter, 0, mask=[0, 0, 0])


@pytest.mark.slow
def test_a_jax_environment_with_params_an_offset_and_its_mask_in_the_observation():
    def shown(action, params):
        obs = {"action_mask": jnp.arange(params["count"]) < 2, "echo": action + params["shift"]}
        return action, jm.TimeStep(obs=obs, reward=jnp.ones(1))

    env = jm.Env(
        reset=lambda key, params: shown(jnp.int32(10), params),
        step=lambda key, state, action, params: shown(action, params),
        observation_space=spaces.Dict(action_mask=spaces.MultiBinary(3), echo=spaces.Discrete(3, start=110)),
        action_space=spaces.Discrete(3, start=10),
        params={"count": 3, "shift": np.int32([100])[0, ...]},
    )
    (rollout,) = rollouts(env, 1)
    assert rollout.rows.obs["echo"][:, 0].tolist() == [110, 111, 111, 111, 111]
    assert rollout.rows.obs["action_mask"] is None and rollout.rows.reward.shape == (5, 2)
    with pytest.raises(jm.UsageError, match=r'step 1 .*obs\["echo"\] is 113'):
        rollouts(replace(env, step=lambda key, state, action, params: shown(action + 2, params)))


def test_reused_arrays_are_stored_as_they_were():
    first, second = rollouts(Cards85, steps=8)
    hand_sizes = np.concatenate(
        [first.rows.obs["observation"][:-1, 0, 0], second.rows.obs["observation"][:, 0, 0]]
    )
    assert hand_sizes.tolist() == [*range(12, -1, -1), 12, 11, 10, 9]


def test_every_dtype_reaches_the_device_unchanged():
    dtypes = ["uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16", "float64"]
    space = spaces.Dict(
        {name: spaces.Box(0, 100, (3,), name) for name in dtypes} | {"b": spaces.Box(0, 1, (5,), bool)}
    )
    space.seed(0)
    obs = space.sample()
    (rollout,) = rollouts(lambda: Counter(space=space, obs=obs), 1)
    chex.assert_trees_all_close(jax.tree.map(lambda x: x[3, 1], rollout.rows.obs), dict(obs), rtol=1e-7)
    assert rollout.rows.obs["uint8"].dtype == np.uint8 and rollout.rows.obs["int64"].dtype == np.int32


@pytest.mark.slow
def test_environments_have_streams_of_their_own():
    seeds = [env_seeds(generator(seed, stream), 8) for seed in (0, 1) for stream in Stream]
    assert len(np.unique(seeds)) == np.size(seeds)
    for env in (lambda: Sampler(spaces.Box(0, 1)), "builtin/CartPole"):
        obs = rollouts(env, 1, steps=2, batch=8)[0].rows.obs
        assert len(np.unique(obs[0, :, 0])) == 8


def test_episode_stats_equal_naive_ones_and_do_not_wrap():
    rng = np.random.default_rng(0)
    reward, last = rng.normal(size=(41, 3)), rng.random((41, 3)) < 0.3
    last[0] = False
    for t in range(40):
        last[t + 1] &= ~last[t]
    wanted = []
    for b in range(3):
        ends = np.flatnonzero(last[:, b])
        wanted += [
            (b, end - start, reward[start + 1 : end + 1, b].sum())
            for start, end in zip([0, *ends + 1], ends, strict=False)
        ]
    stats, got = EpisodeStats(3), []
    stats.steps = 2**31
    for t in range(0, 40, 8):
        ended = stats.add(RolloutOutcomes(reward[t : t + 9], last[t : t + 9], np.zeros((9, 3), bool)))
        got += zip(ended.env, ended.lengths, ended.returns, strict=True)
    np.testing.assert_allclose(sorted(got), sorted(wanted))
    assert stats.steps == 2**31 + (~last[:-1]).sum()
