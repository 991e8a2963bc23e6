"""Running statistics that one wild value, or a shift in mid-run, cannot ruin."""

from dataclasses import replace
from typing import NamedTuple

import chex
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_masked.core.statistics import ONE_DEVICE, Collectives, Moments, masked_mean
from jaxrl_masked.core.types import Rollout, Scalar, Tree, select

LIMIT = 10.0  # standard deviations for an observation; for a reward, times the largest before it
_STALE_RATIO = 30.0  # of two deviations, from which the moments start again
_BLOCK_ROWS, _BLOCK_EPISODES = 8192, 2  # the least in a block; with two starts, it holds a whole episode
_LONG_EPISODE = 5000  # steps that count as an episode, so that an endless one has blocks too
_TINY = 1e-30  # a variance that keeps a constant from being divided by 0, and hides no real scale


class RobustMoments(NamedTuple):
    """The mean and variance of the rows so far, which start again where they no longer describe them.

    The rows are also counted in blocks. At a block's end, an element takes that block's moments if its own
    deviation, or its distance from the block's mean, is over `_STALE_RATIO` times the block's deviation,
    unless a steady drift explains that.
    """

    mean: Array  # [...]
    variance: Array  # [...]
    rows: Array  # [] float32
    block: Moments  # of the rows since the latest block ended
    block_episodes: Array  # [] float32, for each environment
    extremes: Array | None = None  # [2, ...], the lowest and the highest values, if they are kept

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> "RobustMoments":
        """The moments of no rows: a mean of 0 and a variance of 1, of that `shape`."""
        return cls(*Moments.empty(shape), Moments.empty(shape), jnp.zeros((), jnp.float32))

    def update(
        self,
        values: Array,
        valid: Array,
        episodes: Scalar,
        shards: Collectives = ONE_DEVICE,
        clip: bool = True,
    ) -> "RobustMoments":
        """The moments once the `valid` [T, B] rows of `values` [T, B, ...] are added, from all `shards`.

        They make so many `episodes` [] in each environment. With `clip`, a value counts as at most `LIMIT`
        deviations away, unless its element has never varied.
        """
        chex.assert_shape(values, (*valid.shape, *self.mean.shape))
        limited = clip & (self.rows > 0) & (self.variance > 0)
        reach = jnp.where(limited, LIMIT * jnp.sqrt(self.variance), jnp.inf)
        clipped = jnp.clip(values, (self.mean - reach)[None, None], (self.mean + reach)[None, None])
        total = Moments(self.mean, self.variance, self.rows).update(clipped, valid, shards)
        block, episodes = self.block.update(values, valid, shards), self.block_episodes + episodes

        ended = (block.rows >= _BLOCK_ROWS) & (episodes >= _BLOCK_EPISODES)
        spread = total.variance + jnp.square(total.mean - block.mean)
        stale = ended & (block.variance > 0) & (spread > _STALE_RATIO**2 * block.variance)
        stale &= ~_is_steady_drift(total, block)
        mean, variance = (jnp.where(stale, new, old) for new, old in zip(block[:2], total[:2], strict=True))
        block = select(ended, Moments.empty(self.mean.shape), block)
        extremes = None if self.extremes is None else _widened(self.extremes, values, valid, shards)
        return RobustMoments(mean, variance, total.rows, block, jnp.where(ended, 0, episodes), extremes)

    def within_extremes(self, values: Array) -> Array:
        """The `values` [T, B, ...], clipped to the range of those so far, if that is known."""
        chex.assert_shape(values, (None, None, *self.mean.shape))
        if self.extremes is None:
            return values
        lowest, highest = self.extremes[:, None, None]
        return jnp.where(lowest <= highest, jnp.clip(values, lowest, highest), values)

    def standardize(self, values: Array) -> Array:
        """The `values` [T, B, ...] in standard deviations from the mean, however small those are."""
        chex.assert_shape(values, (None, None, *self.mean.shape))
        return (values - self.mean[None, None]) / jnp.sqrt(self.variance + _TINY)[None, None]


def _is_steady_drift(total: Moments, block: Moments) -> Array:
    """Return which elements [...] have moments within a factor of 2 of those of a linear drift.

    After n blocks of drift, the latest block's mean is about sqrt(3) total deviations from the total mean,
    and the total variance is n^2 times the block's. Restarting would put all earlier values out of range.
    """
    chex.assert_equal_shape([total.mean, block.mean])
    block_count = total.rows / jnp.maximum(block.rows, 1)
    squared_distance = jnp.square(total.mean - block.mean)
    is_at_edge = (squared_distance > 1.5 * total.variance) & (squared_distance < 6 * total.variance)
    return is_at_edge & (total.variance < 2 * jnp.square(block_count) * block.variance)


def no_extremes(shape: tuple[int, ...]) -> np.ndarray:
    """The extremes [2, *shape] of no values: a lowest that is above the highest. Files hold no infinity."""
    return np.stack([np.full(shape, sign * np.finfo(np.float32).max, np.float32) for sign in (1, -1)])


def _widened(extremes: Array, values: Array, valid: Array, shards: Collectives) -> Array:
    """The `extremes` [2, ...] once the `valid` [T, B] rows of `values` [T, B, ...] are added."""
    chex.assert_shape(values, (*valid.shape, *extremes.shape[1:]))
    lowest, highest = (
        select(valid, jnp.float32(values), jnp.broadcast_to(x, values.shape)) for x in extremes
    )
    widest = jnp.stack([-shards.max(-lowest.min((0, 1))), shards.max(highest.max((0, 1)))])
    return jnp.stack([jnp.minimum(extremes[0], widest[0]), jnp.maximum(extremes[1], widest[1])])


def add_rows(
    moments: Tree, values: Array, valid: Array, rollout: Rollout, shards: Collectives, *, clip: bool = True
) -> Tree:
    """Moments of either kind, with the `valid` [T, N] rows of `values` [T, N, ...] from a `rollout` added."""
    if isinstance(moments, Moments):
        return moments.update(values, valid, shards)
    starts = (rollout.inputs.first[:-1] & rollout.valid).sum() + rollout.valid.sum() / _LONG_EPISODE
    episodes = shards.sum(starts) / (len(rollout.first) * shards.count)
    return moments.update(values, valid, episodes, shards, clip)


def limit_rewards(largest: Array, rollout: Rollout, shards: Collectives) -> tuple[Array, Rollout]:
    """The largest size [] of a reward so far, and the `rollout` with none over `LIMIT` times `largest` [].

    So one wild reward does little, while a size that keeps coming soon counts in full. As long as `largest`
    is 0, the geometric mean of the rollout's own sizes stands in for it.
    """
    chex.assert_rank(largest, 0)
    size = jnp.where(rollout.valid, jnp.abs(rollout.rows.reward[1:]), 0)
    typical = jnp.exp(shards.mean(masked_mean(jnp.log(size), size > 0), size > 0))
    limit = LIMIT * jnp.where(largest > 0, largest, typical)
    turn = (turn := rollout.rows.turn) and turn._replace(rewards=jnp.clip(turn.rewards, -limit, limit))
    rows = replace(rollout.rows, reward=jnp.clip(rollout.rows.reward, -limit, limit), turn=turn)
    return jnp.maximum(largest, jnp.minimum(shards.max(size.max()), limit)), replace(rollout, rows=rows)
