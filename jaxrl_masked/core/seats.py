"""Reading and writing one seat's part of what each game keeps for all its S seats."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.core.types import Tree, select


def for_each_seat(tree: Tree, seats: int) -> Tree:
    """The `tree` [B] with a copy for each of the `seats`: [B, S]."""
    return jax.tree.map(lambda x: jnp.repeat(x[:, None], seats, axis=1), tree)


def of_seat(tree: Tree, seat: Array | None) -> Tree:
    """The part [B] of `tree` [B, S] that is each game's `seat` [B]. With None, `tree` is [B] already."""
    if seat is None:
        return tree
    chex.assert_tree_shape_prefix(tree, seat.shape)
    return jax.tree.map(lambda x: x[jnp.arange(len(seat)), seat], tree)


def with_seat(tree: Tree, seat: Array | None, part: Tree) -> Tree:
    """The `tree` [B, S] with `part` [B] in the place of each game's `seat` [B]. With None, just `part`."""
    if seat is None:
        return part
    chex.assert_tree_shape_prefix((tree, part), seat.shape)

    def put(old: Array, new: Array) -> Array:
        seats = old.shape[1]
        return select(seat[:, None] == jnp.arange(seats)[None], for_each_seat(new, seats), old)

    return jax.tree.map(put, tree, part)


def after_rows(start: Array, rows: Array, seat: Array) -> Array:
    """Each seat's latest among `rows` [T, B, H] of those seats [T, B], or else its `start` [B, S, H]."""
    chex.assert_shape(rows, (*seat.shape, start.shape[2]))
    own = seat[:, :, None] == jnp.arange(start.shape[1])[None, None]
    latest = jnp.where(own, jnp.arange(len(seat))[:, None, None], -1).max(0)
    return select(latest >= 0, rows[latest, jnp.arange(len(start))[:, None]], start)
