"""Adam (Kingma and Ba 2015) on a gradient whose norm is clipped (Pascanu et al. 2013).

The learning rate and the largest norm are arguments, not part of the optimiser, so that a sweep over them is
a `vmap`. It is written out so that XLA updates its moments in place, even where a step may be skipped.
"""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxrl_masked.core.types import Tree

_B1, _B2, _EPSILON = 0.9, 0.999, 1e-5


class State(NamedTuple):
    """Adam's state, flat so that a step is a few long loops. Checkpoints hold it under these names."""

    count: Array  # type: ignore[assignment]  # [] int32, the steps so far
    mu: Array  # [N], the running mean of the gradient
    nu: Array  # [N], and of its square


def init(params: Tree) -> State:
    """The state before the first step."""
    size = sum(x.size for x in jax.tree.leaves(params))
    return State(jnp.int32(0), jnp.zeros(size, jnp.float32), jnp.zeros(size, jnp.float32))


def moments(mu: Array, nu: Array, grads: Array) -> tuple[Array, Array]:
    """The two moments once `grads` are taken in. All have one shape."""
    chex.assert_equal_shape([mu, nu, grads])
    return _B1 * mu + (1 - _B1) * grads, _B2 * nu + (1 - _B2) * jnp.square(grads)


def direction(mu: Array, nu: Array, count: Array, epsilon: float = _EPSILON) -> Array:
    """What step number `count` [] takes from the params, for a learning rate of 1, in the moments' shape."""
    chex.assert_equal_shape([mu, nu])
    # Multiplied by reciprocals, which leaves one division for each param.
    return mu * (1 / (1 - _B1**count)) / (jnp.sqrt(nu * (1 / (1 - _B2**count))) + epsilon)


def step(
    params: Tree, state: State, grads: Tree, lr: Array, max_norm: Array, skip: Any = False
) -> tuple[Tree, State, Array]:
    """One gradient step: the new params and state, and the gradient's norm [] before clipping.

    If `skip` [] is set, nothing changes.
    """
    change, state, norm = changes(state, grads, lr, max_norm, skip)
    return jax.tree.map(jnp.subtract, params, change), state, norm


def changes(
    state: State, grads: Tree, lr: Array, max_norm: Array, skip: Any, epsilon: float = _EPSILON
) -> tuple[Tree, State, Array]:
    """The amounts that `step` subtracts from the params, with the new state and the gradient's norm []."""
    flat, unravel = ravel_pytree(grads)
    norm = jnp.sqrt(jnp.vdot(flat, flat, precision="highest"))
    after = State(
        state.count + 1, *moments(state.mu, state.nu, max_norm / jnp.maximum(norm, max_norm) * flat)
    )
    state = jax.tree.map(lambda a, b: jnp.where(skip, a, b), state, after)
    # From the moments that are kept, or XLA would need the old ones too, and copy them.
    change = jnp.where(skip, 0, lr * direction(state.mu, state.nu, after.count, epsilon))
    return unravel(change), state, norm
