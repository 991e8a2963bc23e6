"""Params with a row for each action, of which a network with `max_legal` reads only the rows that it needs.

Each layer here takes a mask as a list of legal actions, or as flags for all of them, with the same result.
"""

from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

# What a table's param is called, by whether the network reads its actions or gives outputs for them.
INPUT_TABLE, OUTPUT_TABLE = "table of action inputs", "table of action outputs"
INPUT_WIDTH = 32


class TrackedTable(NamedTuple):
    """A table whose gradient is wanted for only N of its rows. It stands in the params for one such step."""

    table: Array  # [A, E]
    rows: Array  # [N, E], never read: its gradient is that of the tracked rows
    position: Array  # [A] int32, where each action's row is among those, or N if it is not tracked


def table_param(module: nn.Module, name: str, init: Any, shape: tuple[int, int]) -> Any:
    """The `module`'s table [A, E]. Unlike `module.param`, this lets a `TrackedTable` take its place."""
    return module.variable("params", name, lambda: init(module.make_rng("params"), shape, jnp.float32)).value


def look_up(table: Array | TrackedTable, codes: Array) -> Array:
    """The rows [..., E] of a `table` [A, E] for the actions' `codes` [...]. Padding gets action 0's."""
    chex.assert_type(codes, int)
    if isinstance(table, TrackedTable):
        position = jnp.where(codes < 0, len(table.rows), _rows_at(table.position, codes))
        return _with_gradient_to(table.rows, position, _rows_at(jax.lax.stop_gradient(table.table), codes))
    return _rows_at(table, codes)


def _rows_at(table: Array, codes: Array) -> Array:
    """`table[codes]`, [..., *rest], from `table` [A, *rest] and `codes` [...] clipped to its range."""
    inside = jnp.clip(codes, 0, len(table) - 1)
    return table.at[inside].get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.custom_vjp
def _with_gradient_to(rows: Array, position: Array, values: Array) -> Array:
    """`values` [..., E] itself, whose gradient is added to that of `rows` [N, E] at `position` [...]."""
    chex.assert_shape(values, (*position.shape, rows.shape[1]))
    return values


def _forward(rows: Array, position: Array, values: Array) -> tuple[Array, tuple[Array, Array]]:
    return values, (rows, position)


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, None, None]:
    rows, position = saved
    return jnp.zeros_like(rows).at[position].add(gradient, mode="drop"), None, None


_with_gradient_to.defvjp(_forward, _backward)


class ActionEmbedding(nn.Module):
    """The previous action's embedding, and the sum of the legal actions' embeddings: [T, B, E] each."""

    actions: int

    @nn.compact
    def __call__(self, prev_action: Array, mask: Array) -> tuple[Array, Array]:
        """`prev_action` is [T, B], and `mask` is a list [T, B, K] or flags [T, B, A]."""
        chex.assert_shape(mask, (*prev_action.shape, None))
        init = nn.initializers.normal(INPUT_WIDTH**-0.5)  # rows about as long as a one-hot vector
        table = table_param(self, INPUT_TABLE, init, (self.actions, INPUT_WIDTH))
        if mask.dtype == bool:
            return look_up(table, prev_action), mask.astype(jnp.float32) @ table
        return look_up(table, prev_action), jnp.where(mask[..., None] >= 0, look_up(table, mask), 0).sum(2)


class ActionScores(nn.Module):
    """A linear layer without a bias, with an output for each action. At first all its outputs are small.

    Its rows are as wide as its input, since PPO learns more slowly through a narrow projection.
    """

    actions: int

    @nn.compact
    def __call__(self, x: Array, mask: Array) -> Array:
        """The outputs for `x` [T, B, F], laid out as the `mask`: a list [T, B, K], or flags [T, B, A]."""
        chex.assert_equal_shape_prefix([x, mask], 2)
        init = nn.initializers.normal(0.01 * x.shape[2] ** -0.5)
        table = table_param(self, OUTPUT_TABLE, init, (self.actions, x.shape[2]))
        if mask.dtype == bool:
            return x @ table.T
        return (look_up(table, mask) * x[:, :, None]).sum(3)


def legal_candidates(candidates: Array, mask: Array) -> Array:
    """Of `candidates` [T, B, A, H], those [T, B, K, H] that a `mask` [T, B, K] lists. Flags keep them all."""
    chex.assert_equal_shape_prefix([candidates, mask], 2)
    if mask.dtype == bool:
        return candidates
    return jnp.take_along_axis(candidates, jnp.maximum(mask, 0)[..., None], axis=2, mode="clip")
