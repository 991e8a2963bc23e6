"""Means, running moments and counts over the rows that are valid."""

from dataclasses import dataclass
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxrl_masked.core.types import Tree, select, zero_invalid

DEVICE_AXIS = "environments"
_BASE = 2**30
_NO_ROWS = 1e-12


@dataclass(frozen=True)
class Collectives:
    """Sums, maxima and means across `count` devices, for a function that each runs on its own rows."""

    count: int = 1

    def sum(self, x: Array) -> Array:
        """The elementwise sum of every device's `x`."""
        return x if self.count == 1 else jax.lax.psum(x, DEVICE_AXIS)

    def max(self, x: Array) -> Array:
        """The elementwise maximum of every device's `x`."""
        return x if self.count == 1 else jax.lax.pmax(x, DEVICE_AXIS)

    def first(self, x: Array) -> Array:
        """The first device's `x`."""
        return x if self.count == 1 else self.sum(jnp.where(jax.lax.axis_index(DEVICE_AXIS) == 0, x, 0))

    def join(self, x: Array) -> Array:
        """Every device's `x` [N] end to end, [count * N]."""
        chex.assert_rank(x, 1)
        return x if self.count == 1 else jax.lax.all_gather(x, DEVICE_AXIS, tiled=True)

    def mean(self, means: Tree, valid: Array) -> Tree:
        """Means over every device's rows, from this one's `means` over the rows in its `valid` [T, B]."""
        chex.assert_rank(valid, 2)
        if self.count == 1:
            return means
        # Never quite 0, so that devices which all have no valid row count equally.
        share = jnp.maximum(valid.sum(dtype=jnp.float32), _NO_ROWS) / (valid.size * self.count)
        weighted = jax.tree.map(lambda x: share.astype(x.dtype) * x, means)
        flat, unravel = ravel_pytree((weighted, share))  # so that the devices wait for each other once
        sums, total = unravel(self.sum(flat))
        return jax.tree.map(lambda x: x * (1 / total), sums)


ONE_DEVICE = Collectives()


def masked_mean(values: Array, valid: Array) -> Array:
    """The mean over the valid rows. The others may hold anything, NaN included.

    Args:
      values: [T, B, ...]
      valid: [T, B] bool

    Returns:
      [...], which is 0 if no row is valid
    """
    chex.assert_rank(valid, 2)
    # Divided first, so that a sum of large squares stays finite.
    return (zero_invalid(values, valid) / jnp.maximum(valid.sum(), 1)).sum((0, 1))


class Moments(NamedTuple):
    """The mean and variance of all the rows seen so far."""

    mean: Array  # [...]
    variance: Array  # [...]
    rows: Array  # [] float32, their number, which as a float cannot overflow

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> "Moments":
        """The moments of no rows: a mean of 0 and a variance of 1, of that `shape`."""
        return cls(jnp.zeros(shape, jnp.float32), jnp.ones(shape, jnp.float32), jnp.zeros((), jnp.float32))

    def update(self, values: Array, valid: Array, shards: Collectives = ONE_DEVICE) -> "Moments":
        """The moments once the `valid` [T, B] rows of `values` [T, B, ...] are added, from all `shards`.

        The old and the new are merged by the parallel algorithm for variance (Chan et al. 1979).
        """
        chex.assert_shape(values, (*valid.shape, *self.mean.shape))
        values = zero_invalid(values.astype(jnp.float32), valid)
        # Measured from one of the values, so that a constant has exactly its own mean and no variance.
        pivot = shards.max(select(valid, values, jnp.full_like(values, -jnp.inf)).max((0, 1)))
        added = shards.sum(valid.sum())
        pivot = jnp.where(added > 0, pivot, 0)
        mean = pivot + shards.mean(masked_mean(values - pivot[None, None], valid), valid)
        variance = shards.mean(masked_mean(jnp.square(values - mean[None, None]), valid), valid)

        rows = self.rows + added
        share = added / jnp.maximum(rows, 1)
        delta = mean - self.mean
        variance = (1 - share) * self.variance + share * variance + share * (1 - share) * jnp.square(delta)
        return Moments(self.mean + share * delta, variance, rows)

    def standardize(self, values: Array) -> Array:
        """The `values` [T, B, ...] in standard deviations from the mean."""
        chex.assert_shape(values, (None, None, *self.mean.shape))
        return (values - self.mean[None, None]) / jnp.sqrt(self.variance + 1e-8)[None, None]


class Count(NamedTuple):
    """An exact counter that reaches 2^61, made of two int32 digits since JAX has no int64 by default."""

    high: Array  # [] int32
    low: Array  # [] int32

    @classmethod
    def zero(cls) -> "Count":
        """A counter at 0."""
        return cls(jnp.zeros((), jnp.int32), jnp.zeros((), jnp.int32))

    def add(self, amount: Array) -> "Count":
        """The count plus `amount` [], which must be under 2^30."""
        chex.assert_rank(amount, 0)
        low = self.low + amount.astype(jnp.int32)
        return Count(self.high + low // _BASE, low % _BASE)

    def as_float(self) -> Array:
        """The count [], rounded to float32."""
        return self.high.astype(jnp.float32) * _BASE + self.low.astype(jnp.float32)

    def fraction_of(self, total: Array) -> Array:
        """The fraction [] of `total` [] that the count has reached, which is at most 1."""
        return jnp.minimum(self.as_float() / total, 1)
