"""Flax's own cells under `nn.scan`, differentiated by JAX: the oracle for ours."""

import chex
import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.networks.memory.cell import Cell

State = tuple[Array, ...]


def _scanned(cell: nn.Module, state: State, x: Array, first: Array) -> tuple[State, Array]:
    """`state` [B, H] each, `x` [T, B, F], `first` [T, B] -> state, outputs [T, B, H]."""
    chex.assert_shape(x, (*first.shape, None))

    def step(cell: nn.Module, state: State, row: tuple[Array, Array]) -> tuple[State, Array]:
        x, first = row
        state = tuple(jnp.where(first[:, None], 0, part) for part in state)
        if len(state) == 2:
            return cell(state, x)
        h, output = cell(state[0], x)
        return (h,), output

    return nn.scan(step, variable_broadcast="params", split_rngs={"params": False})(cell, state, (x, first))


class PlainGRU(Cell):
    @nn.compact
    def __call__(self, state: State, x: Array, first: Array) -> tuple[State, Array]:
        return _scanned(nn.GRUCell(self.width, name="cell"), state, x, first)


class PlainLSTM(Cell):
    def initial_carry(self, batch: int) -> State:
        return super().initial_carry(batch) + super().initial_carry(batch)

    @nn.compact
    def __call__(self, state: State, x: Array, first: Array) -> tuple[State, Array]:
        return _scanned(nn.LSTMCell(self.width, name="cell"), state, x, first)


PLAIN_CELLS = {"gru": f"{__name__}:PlainGRU", "lstm": f"{__name__}:PlainLSTM"}
