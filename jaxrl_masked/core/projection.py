"""Distributions of returns on evenly spaced atoms, and C51's projection onto them."""

import math
from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.core.types import Scalar


class Support(NamedTuple):
    """The range of returns that a distribution covers: its lowest and its highest atom."""

    low: Array  # []
    high: Array  # []

    def atoms(self, count: int) -> Array:
        """The `count` evenly spaced atoms, [K]."""
        chex.assert_rank([self.low, self.high], 0)
        return jnp.linspace(self.low, self.high, count, dtype=jnp.float32)

    def union(self, other: "Support") -> "Support":
        """The narrowest support that covers both."""
        return Support(jnp.minimum(self.low, other.low), jnp.maximum(self.high, other.high))


def project(values: Array, probabilities: Array, *, v_min: Scalar, v_max: Scalar, atoms: int) -> Array:
    """The categorical projection of a distribution (Bellemare et al. 2017, equation 7).

    It moves the distribution onto `atoms` evenly spaced values from `v_min` to `v_max`. Each value's mass is
    shared between its two neighbours so that the mean is kept. Mass outside goes to the edge.

    Args:
      values, probabilities: [..., J]

    Returns:
      [..., atoms]
    """
    chex.assert_equal_shape([values, probabilities])
    place = jnp.clip((values - v_min) / (v_max - v_min), 0, 1) * (atoms - 1)
    place, probabilities = (x.astype(jnp.promote_types(x.dtype, jnp.float32)) for x in (place, probabilities))
    # A scatter is several times quicker on a CPU, but would make a GPU's sums depend on timing.
    by_platform = {"cpu": partial(_project_by_scatter, atoms), "default": partial(_project_by_matmul, atoms)}
    return jax.lax.platform_dependent(place, probabilities, **by_platform)


def _project_by_scatter(atoms: int, place: Array, probabilities: Array) -> Array:
    """The projection [..., atoms] of `probabilities` [..., J], each at its `place`, counted in atoms."""
    chex.assert_equal_shape([place, probabilities])
    # The upper neighbour is the next atom, and not the ceiling, which loses a value that lies on an atom.
    lower = jnp.clip(place.astype(jnp.int32), 0, max(atoms - 2, 0))
    upper_mass = probabilities * (place - lower)
    leading = place.shape[:-1]
    # The distributions lie end to end, since a scatter along one axis is much the quickest.
    lower += atoms * jnp.arange(math.prod(leading), dtype=jnp.int32).reshape(*leading, 1)
    neighbours = jnp.concatenate([lower, lower + 1], axis=-1).ravel()
    masses = jnp.concatenate([probabilities - upper_mass, upper_mass], axis=-1).ravel()
    total = jnp.zeros(math.prod(leading) * atoms, masses.dtype)
    return total.at[neighbours].add(masses, wrap_negative_indices=False).reshape(*leading, atoms)


def _project_by_matmul(atoms: int, place: Array, probabilities: Array) -> Array:
    """The same projection as `_project_by_scatter`, as a dense product."""
    chex.assert_equal_shape([place, probabilities])
    grid = jnp.expand_dims(jnp.arange(atoms, dtype=jnp.float32), range(place.ndim))
    share = jnp.maximum(1 - jnp.abs(place[..., None] - grid), 0)
    return jnp.einsum("...j,...jk->...k", probabilities, share, precision="highest")
