"""Long short-term memory (Hochreiter and Schmidhuber 1997), with a forget gate (Gers et al. 2000)."""

from functools import partial
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.core.types import Tree
from jaxrl_masked.networks.layers import Linear
from jaxrl_masked.networks.memory import gated
from jaxrl_masked.networks.memory.cell import Cell, scan
from jaxrl_masked.networks.memory.gated import Precision, sigmoid, zero_where_first
from jaxrl_masked.runtime.tuning import tuning

Pair = tuple[Array, Array]


class LSTM(Cell):
    """An LSTM whose carry is its cell state and its output, [B, H] each."""

    def initial_carry(self, batch: int) -> Tree:
        """Zeros [B, H] for the cell state and for the output."""
        return super().initial_carry(batch) + super().initial_carry(batch)

    @nn.compact
    def __call__(self, carry: Tree, x: Array, first: Array) -> tuple[Tree, Array]:
        kernel = self.param("kernel", gated.KERNEL_INIT, (self.width, 4 * self.width), jnp.float32)
        x = Linear(4 * self.width, name="input")(x)
        c, outputs = lstm(jax.default_matmul_precision.value, kernel, tuple(carry), x, first)
        return (c, outputs[-1]), outputs


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def lstm(precision: Precision, kernel: Array, carry: Pair, x: Array, first: Array) -> Pair:
    """Run an LSTM whose gates are ordered input (i), forget (f), candidate (g), output (o).

    Args:
      kernel: [H, 4H], the recurrent matrix
      carry: [B, H] each, the cell and the output before row 0
      x: [T, B, 4H], the projected inputs
      first: [T, B] bool, the rows before which the state is cleared

    Returns:
      the final cell [B, H], and the output after each row [T, B, H]
    """
    return _forward(precision, kernel, carry, x, first)[0]


def _forward(precision: Precision, kernel: Array, carry: Pair, x: Array, first: Array) -> tuple[Pair, Any]:
    """The result of `lstm`, and what its backward pass needs."""
    (steps, batch), width = first.shape, len(kernel)
    chex.assert_shape(carry, (batch, width))
    chex.assert_shape([kernel, x], [(width, 4 * width), (steps, batch, 4 * width)])

    def step(state: Pair, row: Pair) -> tuple[Any, Any]:
        x, first = row
        c, h = (zero_where_first(part, first) for part in state)
        i, f, g, o = jnp.split(x + jnp.dot(h, kernel, precision=precision), 4, axis=1)
        i, f, g, o = sigmoid(i), sigmoid(f), jnp.tanh(g), sigmoid(o)
        c = f * c + i * g
        h = o * jnp.tanh(c)
        return (c, h), (c, h, (i, f, g, o))

    (final, _), (cells, outputs, gates) = scan(step, carry, (x, first))
    c_before = gated.previous_states(carry[0], cells, first)
    h_before = gated.previous_states(carry[1], outputs, first)
    return (final, outputs), (kernel, c_before, h_before, cells, gates, first)


def _backward(precision: Precision, saved: Any, cotangents: Pair) -> tuple[Array, Pair, Array, None]:
    """The cotangents of the kernel, carry and `x` of `lstm`, from those of its two results."""
    kernel, c_before, h_before, cells, gates, first = saved
    d_c, d_outputs = cotangents
    chex.assert_equal_shape([cells, d_outputs])
    transposed = kernel.T

    def step(d_state: Pair, row: Any) -> tuple[Pair, Array]:
        d_out, c_before, c, (i, f, g, o), first = row
        d_h, squashed = d_state[1] + d_out, jnp.tanh(c)
        d_c = d_state[0] + d_h * o * (1 - squashed * squashed)
        d_i = d_c * g * i * (1 - i)
        d_f = d_c * c_before * f * (1 - f)
        d_g = d_c * i * (1 - g * g)
        d_o = d_h * squashed * o * (1 - o)
        d_gates = jnp.concatenate([d_i, d_f, d_g, d_o], axis=1)
        d_h = jnp.dot(d_gates, transposed, precision=precision)
        return (zero_where_first(d_c * f, first), zero_where_first(d_h, first)), d_gates

    rows = (d_outputs, c_before, cells, gates, first)
    d_carry, d_gates = jax.lax.scan(
        step, (d_c, jnp.zeros_like(d_c)), rows, reverse=True, unroll=tuning().cell_unroll
    )
    return gated.kernel_gradient(h_before, d_gates, precision), d_carry, d_gates, None


lstm.defvjp(_forward, _backward)
