"""The gated recurrent unit (Cho et al. 2014), with the reset gate applied after the matmul."""

from functools import partial
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.core.seats import after_rows, of_seat, with_seat
from jaxrl_masked.core.types import Tree
from jaxrl_masked.networks.layers import Linear
from jaxrl_masked.networks.matmul import dot, operand_dtype
from jaxrl_masked.networks.memory import gated
from jaxrl_masked.networks.memory.cell import Cell, scan
from jaxrl_masked.networks.memory.gated import sigmoid, zero_where_first
from jaxrl_masked.runtime.tuning import tuning


class GRU(Cell):
    """A GRU whose carry is its output, [B, H]."""

    @nn.compact
    def __call__(self, carry: Tree, x: Array, first: Array, seat: Array | None = None) -> tuple[Tree, Array]:
        kernel = self.param("kernel", gated.KERNEL_INIT, (self.width, 3 * self.width), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.width,), jnp.float32)
        x = Linear(3 * self.width, name="input")(x)
        outputs = gru(operand_dtype(), kernel, bias, carry[0], x, first, seat)
        return (outputs[-1] if seat is None else after_rows(carry[0], outputs, seat),), outputs

    def across_seats(self, carry: Tree, x: Array, first: Array, seat: Array) -> tuple[Tree, Array]:
        return self(carry, x, first, seat)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def gru(
    dtype: str, kernel: Array, bias: Array, h: Array, x: Array, first: Array, seat: Array | None
) -> Array:
    """Run a GRU whose gates are ordered reset, update, candidate.

    Args:
      dtype: of the matmuls' operands
      kernel: [H, 3H], the recurrent matrix
      bias: [H], the candidate's recurrent bias, which the reset gate scales
      h: [B, H], the state before row 0
      x: [T, B, 3H], the projected inputs
      first: [T, B] bool, the rows before which the state is cleared
      seat: [T, B], if each row belongs to one of S seats; `h` is then [B, S, H]

    Returns:
      [T, B, H], the state after each row
    """
    return _forward(dtype, kernel, bias, h, x, first, seat)[0]


def _forward(
    dtype: str, kernel: Array, bias: Array, h: Array, x: Array, first: Array, seat: Array | None
) -> tuple[Array, Any]:
    """The result of `gru`, and what its backward pass needs."""
    (steps, batch), width = first.shape, len(bias)
    chex.assert_shape([kernel, h, x], [(width, 3 * width), (batch, ..., width), (steps, batch, 3 * width)])
    kernel = kernel.astype(dtype)

    def step(kept: Array, row: Any) -> tuple[Array, Any]:
        x, first, seat = row
        h = zero_where_first(of_seat(kept, seat), first)
        x_reset, x_update, x_new = jnp.split(x, 3, axis=1)
        h_reset, h_update, h_new = jnp.split(dot(dtype, h, kernel), 3, axis=1)
        reset, update = sigmoid(x_reset + h_reset), sigmoid(x_update + h_update)
        h_new = h_new + bias[None]
        new = jnp.tanh(x_new + reset * h_new)
        after = new + update * (h - new)
        return with_seat(kept, seat, after), (after, None if seat is None else h, (reset, update, new, h_new))

    _, (states, read, gates) = scan(step, h, (x, first, seat))
    h_before = gated.previous_states(h, states, first) if seat is None else read
    return states, (kernel, h, h_before, gates, first, seat)


def _backward(dtype: str, saved: Any, d_states: Array) -> tuple[Array | None, ...]:
    """The cotangents of the kernel, bias, `h` and `x` of `gru`, from that of its states [T, B, H]."""
    kernel, start, h_before, gates, first, seat = saved
    chex.assert_equal_shape([h_before, d_states])
    width, transposed = len(kernel), kernel.T

    def step(d_kept: Array, row: Any) -> tuple[Array, Any]:
        d_out, h, (reset, update, new, h_new), first, seat = row
        d_h = of_seat(d_kept, seat) + d_out
        d_new = d_h * (1 - update) * (1 - new * new)
        d_reset = d_new * h_new * reset * (1 - reset)
        d_update = d_h * (h - new) * update * (1 - update)
        d_gates = jnp.concatenate([d_reset, d_update, d_new * reset], axis=1)
        d_x = jnp.concatenate([d_reset, d_update, d_new], axis=1)
        d_h = dot(dtype, d_gates, transposed) + d_h * update
        return with_seat(d_kept, seat, zero_where_first(d_h, first)), (d_gates, d_x)

    rows = (d_states, h_before, gates, first, seat)
    d_h, (d_gates, d_x) = jax.lax.scan(
        step, jnp.zeros_like(start), rows, reverse=True, unroll=tuning().cell_unroll
    )
    d_bias = d_gates[..., 2 * width :].sum((0, 1))
    return gated.kernel_gradient(h_before, d_gates, dtype), d_bias, d_h, d_x, None, None


gru.defvjp(_forward, _backward)
