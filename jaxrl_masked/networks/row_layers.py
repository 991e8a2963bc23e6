"""Layers in which rows exchange information: attention among all of them, and messages along edges.

Both leave padding without influence, treat the rows alike whatever their order, and take only means over
rows, so that their outputs do not grow with the number of rows.
"""

import math
from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_masked.core.types import zero_invalid
from jaxrl_masked.networks.layers import MLP, Linear, per_item, rms_norm

_HEAD_WIDTH = 16
_RESIDUAL_GAIN = 0.5
_HALF_DEGREE = 4.0  # at which a node's degree, as a feature, is halfway to its bound of 1


class Edges(NamedTuple):
    """The E edges of each graph in a batch."""

    senders: Array  # [T, B, E] int32, always a node's index
    receivers: Array  # [T, B, E] int32
    present: Array  # [T, B, E] bool


class Attention(nn.Module):
    """A transformer block (Vaswani et al. 2017), pre-norm, no positions: `[T, B, N, H] -> [T, B, N, H]`."""

    activation: str

    @nn.compact
    def __call__(self, x: Array, present: Array) -> Array:
        """Every row of `x` attends to those that are `present` [T, B, N]."""
        chex.assert_shape(x, (*present.shape, None))
        steps, batch, rows, width = x.shape
        heads = math.gcd(width, max(width // _HEAD_WIDTH, 1))
        normed = per_item(rms_norm, x)

        def project(name: str) -> Array:
            """The heads' queries, keys or values, [T, B, heads, N, H / heads]."""
            projected = per_item(Linear(width, name=name), normed)
            return projected.reshape(steps, batch, rows, heads, width // heads).swapaxes(2, 3)

        scores = jnp.einsum("tbhnd,tbhmd->tbhnm", project("query"), project("key")) / math.sqrt(width / heads)
        weights = jax.nn.softmax(jnp.where(present[:, :, None, None], scores, -1e30))
        mixed = jnp.einsum("tbhnm,tbhmd->tbhnd", weights, project("value")).swapaxes(2, 3).reshape(x.shape)
        mixed = zero_invalid(mixed, present.any(2))  # or padding would attend to padding
        x += per_item(Linear(width, _RESIDUAL_GAIN, name="output"), mixed)
        return x + _FeedForward(width, self.activation, name="feed_forward")(per_item(rms_norm, x))


class MessagePassing(nn.Module):
    """One round of messages (Gilmer et al. 2017), both ways along each edge: `[T, B, N, H] -> [T, B, N, H]`.

    A message is made of the edge and its two nodes. A node reads the mean of those along its incoming edges,
    the mean of those along its outgoing ones, and how many there are of each.
    """

    activation: str

    @nn.compact
    def __call__(self, x: Array, edges: Edges, features: Array | None) -> Array:
        """`edges` are [T, B, E], and their `features` [T, B, E, F], if they have any."""
        chex.assert_rank(x, 4)
        chex.assert_equal_shape(edges)
        nodes, width = x.shape[2:]
        normed = per_item(rms_norm, x)
        messages = gather_rows(per_item(Linear(width, name="sender"), normed), edges.senders)
        messages += gather_rows(per_item(Linear(width, name="receiver"), normed), edges.receivers)
        if features is not None:
            messages += per_item(Linear(width, name="edge"), features)
        messages, inputs = zero_invalid(getattr(nn, self.activation)(messages), edges.present), [normed]
        for ends in (edges.receivers, edges.senders):
            degree = sum_rows(jnp.float32(edges.present)[..., None], ends, nodes)
            inputs += [sum_rows(messages, ends, nodes) / jnp.maximum(degree, 1)]
            inputs += [4 * degree / (degree + _HALF_DEGREE) - 2]
        return x + _FeedForward(width, self.activation, name="feed_forward")(jnp.concatenate(inputs, axis=3))


class _FeedForward(nn.Module):
    """What a block adds to each row, from one hidden layer: `[T, B, N, F] -> [T, B, N, width]`."""

    width: int
    activation: str

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = per_item(MLP((2 * self.width,), self.activation, name="hidden"), x)
        return per_item(Linear(self.width, _RESIDUAL_GAIN, name="output"), x)


def gather_rows(x: Array, indices: Array) -> Array:
    """The rows [T, B, E, H] of `x` [T, B, N, H] at `indices` [T, B, E], which must be in range."""
    chex.assert_equal_shape_prefix([x, indices], 2)
    table = x.reshape(math.prod(x.shape[:3]), x.shape[3])
    rows = table.at[_flat(indices, x.shape[2])].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return rows.reshape(*indices.shape, x.shape[3])


def sum_rows(x: Array, indices: Array, count: int) -> Array:
    """For each of `count` indices, the sum [T, B, count, H] of the rows of `x` [T, B, E, H] that have it."""
    chex.assert_shape(x, (*indices.shape, None))
    shape = (*x.shape[:2], count, x.shape[3])
    places = jnp.zeros((math.prod(shape[:3]), shape[3]), x.dtype).at[_flat(indices, count)]
    rows = x.reshape(indices.size, shape[3])
    return places.add(rows, mode="promise_in_bounds", wrap_negative_indices=False).reshape(shape)


def _flat(indices: Array, count: int) -> Array:
    """`indices` [T, B, E] into each graph's `count` rows, as indices [T * B * E] into all graphs' rows."""
    chex.assert_rank(indices, 3)
    steps, batch, _ = indices.shape
    starts = count * np.arange(steps * batch, dtype=np.int32).reshape(steps, batch, 1)
    return (indices + starts).reshape(indices.size)
