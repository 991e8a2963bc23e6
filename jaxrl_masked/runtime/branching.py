"""Conditions that spare large arrays a pass over them, even under `vmap`.

There `lax.cond` and `lax.while_loop` become a `where` over all that they carry, if their condition differs
between the runs of a group.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

from jaxrl_masked.core.types import Tree


@custom_vmap
def in_any_run(flag: Array) -> Array:
    """`flag` [] itself or, under `vmap`, whether it is set in any of the runs."""
    chex.assert_rank(flag, 0)
    return flag


@in_any_run.def_vmap
def _over_runs(size: int, batched: list[bool], flag: Array) -> tuple[Array, bool]:
    return in_any_run(flag.any()), False


def copy_if(due: Array, source: Tree, destination: Tree) -> Tree:
    """`source` if `due` [] is set, and otherwise `destination`, which is then neither read nor written."""
    chex.assert_trees_all_equal_shapes(source, destination)

    def copy(_: Array, old: Tree) -> Tree:
        return jax.tree.map(lambda a, b: jnp.where(due, a, b), source, old)

    # A loop of one turn or none, since XLA copies what passes through a `cond` unchanged.
    return jax.lax.fori_loop(0, in_any_run(due).astype(jnp.int32), copy, destination)
