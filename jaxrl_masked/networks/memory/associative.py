"""A linear recurrence in a number of steps that grows with log T (Blelloch 1990; Martin and Cundy 2018)."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.runtime.tuning import tuning

# Consecutive rows as one map of the state: whether an episode starts in them, a factor, and a sum.
Span = tuple[Array, Array, Array]


def is_preferred(first: Array) -> bool:
    """Whether rows with the flags `first` [T, B] take `linear_recurrence`. Acting, where T is 1, does not."""
    chex.assert_rank(first, 2)
    return len(first) > 1 and tuning().associative_scan


def linear_recurrence(start: Array, factor: Array, added: Array, first: Array) -> Array:
    """The states [T, B, H] of `h = factor * h + added`, real or complex.

    Args:
      start: [B, H], the state before row 0
      factor: [T, B, H], or [T, 1, H] if it is the same for all B
      added: [T, B, H]
      first: [T, B] bool; the state before such a row is 0
    """
    chex.assert_shape(added, (len(first), *start.shape))
    chex.assert_shape(factor, (len(first), {1, len(start)}, start.shape[1]))
    chex.assert_shape(first, added.shape[:2])

    def join(earlier: Span, later: Span) -> Span:
        (started, factor, total), (restarts, later_factor, later_total) = earlier, later
        # A `where` and not a factor of 0, which would let one episode's NaN into the next.
        kept = later_factor * jnp.where(restarts, 0, total)
        return started | restarts, later_factor * factor, kept + later_total

    first = first[:, :, None]
    row_0 = factor[:1] * jnp.where(first[:1], 0, start[None]) + added[:1]
    return jax.lax.associative_scan(join, (first, factor, jnp.concatenate([row_0, added[1:]])))[2]
