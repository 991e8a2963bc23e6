"""What the GRU and the LSTM share. Their backward passes are written out, for speed.

Autodiff through a scanned cell adds up the kernel's gradient with one small matmul a step. Here the inputs
arrive already projected, the forward scan saves its gates, the backward scan carries only the state's
cotangent, and the kernel's gradient is one matmul afterwards (as in Appleyard et al. 2016).
"""

import chex
import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.networks import matmul
from jaxrl_masked.networks.layers import as_matrix

KERNEL_INIT = nn.initializers.variance_scaling(1.0, "fan_in", "uniform")


def sigmoid(x: Array) -> Array:
    """The logistic function, by way of tanh, which XLA's CPU backend computes faster than exp."""
    return 0.5 * jnp.tanh(0.5 * x) + 0.5


def zero_where_first(state: Array, first: Array) -> Array:
    """The `state` [..., H], zeroed where `first` [...] is set."""
    chex.assert_equal_shape_prefix([state, first], first.ndim)
    return jnp.where(first[..., None], 0, state)


def previous_states(start: Array, states: Array, first: Array) -> Array:
    """The state [T, B, H] that each step read, from `start` [B, H] and the `states` [T, B, H] written."""
    chex.assert_shape(states, (None, *start.shape))
    return zero_where_first(jnp.concatenate([start[None], states[:-1]]), first)


def kernel_gradient(states: Array, d_gates: Array, dtype: str) -> Array:
    """The kernel's gradient [H, G], from the `states` [T, B, H] read and the gates' cotangent [T, B, G]."""
    chex.assert_equal_shape_prefix([states, d_gates], 2)
    return matmul.kernel_gradient(dtype, as_matrix(states), as_matrix(d_gates))
