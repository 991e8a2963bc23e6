"""Layers without memory, over `[T, B, ...]`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.networks.matmul import operand_dtype, product


def as_matrix(x: Array) -> Array:
    """`x` [T, B, F] as a matrix [T * B, F], for a matmul over its rows.

    Given three axes, XLA's CPU backend copies a transposed operand for each kernel's gradient, which
    costs a fifth of the learner's time.
    """
    chex.assert_rank(x, 3)
    return x.reshape(x.shape[0] * x.shape[1], x.shape[2])


class Linear(nn.Module):
    """A dense layer, `[T, B, F] -> [T, B, width]`. At first its outputs are `gain` times its inputs' size."""

    width: int
    gain: float = 1.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        chex.assert_rank(x, 3)
        kernel_init = nn.initializers.variance_scaling(self.gain**2, "fan_in", "uniform")
        kernel = self.param("kernel", kernel_init, (x.shape[2], self.width), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.width,), jnp.float32)
        return (product(as_matrix(x), kernel) + bias[None]).reshape(*x.shape[:2], self.width)


def rms_norm(x: Array) -> Array:
    """Each row of `x` [T, B, F] over its root mean square (Zhang and Sennrich 2019, without the gain)."""
    chex.assert_rank(x, 3)
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=2, keepdims=True) + 1e-5)


class MLP(nn.Module):
    """Dense layers, each with an activation: `[T, B, F] -> [T, B, widths[-1]]`, or none without widths."""

    widths: tuple[int, ...]
    activation: str
    layer_norm: bool = False  # before each activation

    @nn.compact
    def __call__(self, x: Array) -> Array:
        chex.assert_rank(x, 3)
        for i, width in enumerate(self.widths):
            x = Linear(width, name=f"layer_{i}")(x)
            x = getattr(nn, self.activation)(rms_norm(x) if self.layer_norm else x)
        return x


def per_item(layers: Callable[[Array], Array], x: Array) -> Array:
    """The same `layers` applied to each of N items: `[T, B, N, F] -> [T, B, N, G]`."""
    chex.assert_rank(x, 4)
    steps, batch, items, width = x.shape
    y = layers(x.reshape(steps, batch * items, width))
    return y.reshape(steps, batch, items, y.shape[2])


class CandidateScores(nn.Module):
    """A hidden layer that scores each candidate in its context, with the same params for all of them.

    `context [T, B, F], items [T, B, A, H] -> [T, B, A, width]`.
    """

    width: int
    gain: float
    activation: str

    @nn.compact
    def __call__(self, context: Array, items: Array) -> Array:
        chex.assert_shape(items, (*context.shape[:2], None, None))
        size = items.shape[3]
        x = per_item(Linear(size, name="row"), items) + Linear(size, name="context")(context)[:, :, None]
        return per_item(Linear(self.width, self.gain, name="output"), getattr(nn, self.activation)(x))


class Convolutions(nn.Module):
    """A stack of 3 x 3 convolutions, flattened: `[T, B, H, W, C] -> [T, B, F]`.

    Each layer halves a side that is longer than 16.
    """

    channels: tuple[int, ...]
    activation: str

    @nn.compact
    def __call__(self, x: Array) -> Array:
        chex.assert_rank(x, 5)
        for i, count in enumerate(self.channels):
            strides = [2 if side > 16 else 1 for side in x.shape[2:4]]
            layer = nn.Conv(count, (3, 3), strides, conv_general_dilated=_convolve, name=f"layer_{i}")
            x = getattr(nn, self.activation)(layer(x))
        return x.reshape(*x.shape[:2], math.prod(x.shape[2:]))


def _convolve(x: Array, kernel: Array, strides: Sequence[int], padding: str, **rest: Any) -> Array:
    """The convolution of `x` [N, H, W, C] with a `kernel` [3, 3, C, O], as [N, H', W', O].

    On a CPU it is one matmul over shifted copies: inside a scan, XLA's own gradient is seven times slower.
    So it is anywhere in bfloat16, since XLA's own gradient would round its sums.
    """
    chex.assert_shape(kernel, (3, 3, x.shape[3], None))

    def by_matmul(x: Array, kernel: Array) -> Array:
        edges = jax.lax.padtype_to_pads(x.shape[1:3], (3, 3), strides, padding)
        x = jnp.pad(x, [(0, 0), *edges, (0, 0)])
        down = [slice(i, x.shape[1] - 2 + i, strides[0]) for i in range(3)]
        across = [slice(j, x.shape[2] - 2 + j, strides[1]) for j in range(3)]
        shifted = jnp.concatenate([x[:, i, j] for i in down for j in across], axis=3)
        flat = kernel.reshape(shifted.shape[3], kernel.shape[3])
        if operand_dtype() == "float32":
            return shifted @ flat
        pixels = shifted.reshape(math.prod(shifted.shape[:3]), len(flat))
        return product(pixels, flat).reshape(*shifted.shape[:3], kernel.shape[3])

    if operand_dtype() != "float32":
        return by_matmul(x, kernel)
    native = partial(jax.lax.conv_general_dilated, window_strides=strides, padding=padding, **rest)
    return jax.lax.platform_dependent(x, kernel, cpu=by_matmul, default=native)
