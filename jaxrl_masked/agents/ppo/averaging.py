"""The average of the params over a run, which settles where self-play itself goes in circles."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.core.types import Tree

_POWER = 2  # of the steps so far, to which an update's weight in the average is proportional


def add_to_average(average: Tree, params: Tree, before: Array, after: Array) -> Tree:
    """The `average` with the `params` of the steps from `before` [] to `after` [] added.

    Early params fade, whatever the run's length (polynomial-decay averaging; Shamir and Zhang 2013).
    """
    chex.assert_rank([before, after], 0)
    share = 1 - (before / jnp.maximum(after, 1)) ** (_POWER + 1)
    return jax.tree.map(lambda old, new: old + share * (new - old), average, params)
