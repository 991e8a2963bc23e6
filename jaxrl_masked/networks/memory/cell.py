"""The contract of a memory cell, and the loop over time that cells share."""

from collections.abc import Callable

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.seats import of_seat, with_seat
from jaxrl_masked.core.types import Tree, index, select
from jaxrl_masked.runtime.tuning import tuning

Step = Callable[[Tree, Tree], tuple[Tree, Tree]]  # carry [B], one row's inputs [B] -> carry, outputs [B]


class Cell(nn.Module):
    """A memory cell: `(carry [B], x [T, B, F], first [T, B]) -> carry [B], outputs [T, B, width]`.

    The carry is the cell's own: any tree of arrays that lead with B, of any rank and first value, and of any
    dtype that JAX has without x64. Before a row where `first` is set, it returns to `initial_carry`.
    """

    width: int
    config: NetworkConfig = NetworkConfig()

    def initial_carry(self, batch: int) -> Tree:
        """The carry [B] at the start of an episode. By default it is one vector of zeros."""
        return (jnp.zeros((batch, self.width), jnp.float32),)

    def across_seats(self, carry: Tree, x: Array, first: Array, seat: Array) -> tuple[Tree, Array]:
        """The cell on rows that each belong to a `seat` [T, B], with a `carry` [B, S] for each seat.

        By default it is called on one row at a time.
        """
        chex.assert_equal_shape([first, seat])

        def step(cell: Cell, carry: Tree, row: tuple[Array, Array, Array]) -> tuple[Tree, Array]:
            x, first, seat = row
            own, outputs = cell(of_seat(carry, seat), x[None], first[None])
            return with_seat(carry, seat, own), outputs[0]

        over_time = nn.scan(step, variable_broadcast="params", split_rngs={"params": False})
        return over_time(self, carry, (x, first, seat))

    def scan(self, step: Step, carry: Tree, inputs: Tree, first: Array) -> tuple[Tree, Tree]:
        """Run `step` from `carry` [B] over `inputs` [T, B], with a reset wherever `first` [T, B] is set."""
        chex.assert_tree_shape_prefix(inputs, first.shape)
        initial = self.initial_carry(first.shape[1])
        return scan(lambda carry, row: step(select(row[0], initial, carry), row[1]), carry, (first, inputs))


def scan(step: Step, carry: Tree, rows: tuple[Tree, ...]) -> tuple[Tree, Tree]:
    """`lax.scan` over `rows` [T, B]. For acting, where T is 1, it makes no loop, which ONNX would lack."""
    if len(rows[0]) > 1:
        return jax.lax.scan(step, carry, rows, unroll=tuning().cell_unroll)
    carry, outputs = step(carry, index(rows, 0))
    return carry, index(outputs, None)
