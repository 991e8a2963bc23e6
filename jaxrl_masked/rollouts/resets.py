"""Computing the resets of only those JAX environments whose episodes have ended."""

import math
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.core.types import Tree


def reset_where(needed: Array, reset: Callable[[Array], Tree], keys: Array) -> Tree:
    """`vmap(reset)(keys)`, [B], where `needed` [B] is set. The other rows may hold anything.

    They are reset about the root of B at a time, which weighs the turns of the loop against wasted resets.
    """
    chex.assert_rank(needed, 1)
    chex.assert_equal_shape([needed, keys])
    size, reset_some = math.isqrt(len(needed)), jax.jit(jax.vmap(reset))

    def turn(loop: tuple[Array, Tree]) -> tuple[Array, Tree]:
        pending, results = loop
        _, envs = jax.lax.top_k(pending.astype(jnp.float32), size)

        def put(rows: Array, new: Array) -> Array:
            return rows.at[envs].set(new, mode="promise_in_bounds", unique_indices=True)

        return put(pending, jnp.zeros(size, bool)), jax.tree.map(put, results, reset_some(keys[envs]))

    shapes = reset_some.eval_shape(keys[:size])
    empty = jax.tree.map(lambda x: jnp.zeros((len(needed), *x.shape[1:]), x.dtype), shapes)
    return jax.lax.while_loop(lambda loop: loop[0].any(), turn, (needed, empty))[1]
