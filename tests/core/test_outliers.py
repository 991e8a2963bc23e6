from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_masked.core.outliers import RobustMoments, add_rows, limit_rewards
from jaxrl_masked.core.statistics import ONE_DEVICE
from jaxrl_masked.core.types import Rollout, TimeStep

T, B, BLOCK = 32, 16, 16  # a block is so many rollouts
VALID = np.ones((T, B), bool)
update = jax.jit(lambda moments, x: moments.update(x, VALID, 0.5))


def after(rollouts):
    moments = RobustMoments.empty()
    for x in rollouts:
        moments = update(moments, x)
    return moments


def noise(count):
    return np.random.default_rng(0).uniform(0, 12**0.5, (count, T, B)).astype(np.float32)


def test_ordinary_values_have_their_plain_moments():
    moments = after(x := noise(40))
    np.testing.assert_allclose(moments[:3], (x.mean(), x.var(), x.size), rtol=1e-4)


@pytest.mark.parametrize("at, count", [(0, 2 * BLOCK), (10, 11), (BLOCK - 1, 3 * BLOCK)])
def test_a_wild_value_leaves_the_deviation_as_it_was(at, count):
    x = noise(count)
    x[at, 0, 0] = 1e6
    assert after(x).variance == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("scale, offset", [(1, 1e3), (1e3, 1e6), (1e-3, 0)])
def test_the_moments_follow_a_shift_within_two_blocks(scale, offset):
    x = noise(5 * BLOCK)
    x[3 * BLOCK - 1 :] = x[3 * BLOCK - 1 :] * scale + offset
    standardized = after(x).standardize(x[-1])
    assert abs(standardized.mean()) < 0.2 and standardized.std() == pytest.approx(1, abs=0.1)


def test_a_flag_that_holds_for_whole_blocks_keeps_its_meaning():
    moments = after(np.repeat(np.float32([0, 1]), 2 * BLOCK * T * B).reshape(4 * BLOCK, T, B))
    np.testing.assert_allclose(moments[:2], (0.5, 0.25), atol=1e-3)


def test_a_number_that_settles_in_each_long_episode_is_no_shift():
    def add(moments, start):
        t = (start + jnp.arange(T + 1)[:, None].repeat(B, 1)) % 1000
        rows = TimeStep(obs=None, reward=t * 0, terminated=t == 999, truncated=t < 0)
        empty = {"action": t[1:], "extras": None, "carry": None, "prev_action": t[0]}
        rollout = Rollout(rows=rows, first=t[0] == 0, **empty)
        settling = jnp.exp(-t[:-1] / 30) + 1e-3 * noise(1)[0]
        moments = add_rows(moments, settling, rollout.valid, rollout, ONE_DEVICE)
        return moments, (moments.variance, moments.block.rows)

    _, (variances, rows) = jax.lax.scan(add, RobustMoments.empty(), T * jnp.arange(200))
    assert variances.min() > 0.005 and (rows == 0).sum() == 3


def test_tiny_values_are_standardised_and_a_constant_is_zero():
    x = noise(2) * np.float32(1e-9)
    assert after(x).standardize(x[0]).std() == pytest.approx(1, abs=0.05)
    assert not after(x * 0 + 0.3).standardize(x[0] * 0 + 0.3).any()


@pytest.mark.parametrize(
    "largest, rewards, wanted, wanted_largest",
    [
        (2, [1, -15, 0], [1, -15, 0], 15),
        (2, [1, -1e6, 0], [1, -20, 0], 20),
        (2, [0, 0, 0], [0, 0, 0], 2),
        (0, [0, 0, 0], [0, 0, 0], 0),
        (0, [0, 1e6, 0], [0, 1e6, 0], 1e6),
        (0, [1, 1, 1e6], [1, 1, 1e3], 1e3),
    ],
)
def test_a_reward_counts_for_at_most_ten_times_the_largest_before(largest, rewards, wanted, wanted_largest):
    flags = np.zeros((4, 1), bool)
    rows = TimeStep(obs=None, reward=np.float32([0, *rewards])[:, None], terminated=flags, truncated=flags)
    rollout = Rollout(rows=rows, action=None, extras=None, carry=None, prev_action=None, first=None)
    largest, limited = jax.jit(partial(limit_rewards, shards=ONE_DEVICE))(np.float32(largest), rollout)
    np.testing.assert_allclose(limited.rows.reward[1:, 0], wanted, rtol=1e-5)
    assert largest == pytest.approx(wanted_largest, rel=1e-5)


def test_steady_drift_keeps_the_moments_of_all_values():
    values = np.arange(60 * 8192, dtype=np.float32).reshape(60, 4, 2048, 1)

    def add_rollout(moments, rollout):
        return moments.update(rollout, np.ones(rollout.shape, bool), episodes=0.5), None

    moments, _ = jax.lax.scan(add_rollout, RobustMoments.empty(), values.reshape(240, 2048, 1))
    assert moments.mean == pytest.approx(values.mean(), rel=0.01)
    assert moments.variance == pytest.approx(values.var(), rel=0.02)
