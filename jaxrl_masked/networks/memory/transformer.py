"""A gated transformer layer over a window of rows (Parisotto et al. 2020, with its output gate)."""

import math
from functools import partial

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_masked.core.types import Tree, index, select, zero_invalid
from jaxrl_masked.networks.layers import Linear, rms_norm
from jaxrl_masked.networks.memory.cell import Cell, scan

_HEADS = 4  # or as many of those as divide the width
_GATE_BIAS = 1.0  # so that a new layer passes its input on, and adds little
_BLOCK = 128  # rows that attend at once, so that a long sequence does not cost the square of its length


class Transformer(Cell):
    """Attention over this row and the `window - 1` before it in its episode, and then a feed-forward layer.

    As in Transformer-XL (Dai et al. 2019) the carry holds those rows' inputs, and not their keys and values,
    so that those are always of today's weights. Each distance has a learned key (Shaw et al. 2018).
    """

    def initial_carry(self, batch: int) -> Tree:
        """A cache [B, window - 1, H] of zeros, the oldest row first, and the number [B] of its real rows."""
        cache = jnp.zeros((batch, self.config.window - 1, self.width), jnp.float32)
        return cache, jnp.zeros(batch, jnp.float32)

    @nn.compact
    def __call__(self, carry: Tree, x: Array, first: Array) -> tuple[Tree, Array]:
        chex.assert_shape(x, (*first.shape, None))
        width, heads = self.width, math.gcd(self.width, _HEADS)
        size, init = width // heads, nn.initializers.normal(width**-0.5)
        keys, values = (self.param(name, init, (width, width), jnp.float32) for name in ("keys", "values"))
        distances = self.param("distances", nn.initializers.normal(), (self.config.window, size), jnp.float32)

        x = x if x.shape[2] == width else Linear(width, name="input")(x)
        normed = rms_norm(x)
        queries = Linear(width, name="queries")(normed).reshape(*first.shape, heads, size)
        kernels = (keys.reshape(width, heads, size), values.reshape(width, heads, size), distances)
        carry = select(first[0], self.initial_carry(first.shape[1]), carry)
        carry, read = _in_blocks(partial(_attend, *kernels), carry, (normed, queries, first))
        x = self._gated("attention", x, read.reshape(*first.shape, width))
        hidden = getattr(nn, self.config.activation)(Linear(width, name="hidden")(rms_norm(x)))
        return carry, self._gated("feed_forward", x, hidden)

    def _gated(self, name: str, x: Array, y: Array) -> Array:
        """`x` [T, B, H], plus as much of a projection of `y` [T, B, H] as a gate on `x` lets through."""
        gate = nn.sigmoid(Linear(self.width, name=f"{name}_gate")(x) - _GATE_BIAS)
        return x + gate * Linear(self.width, name=f"{name}_output")(y)


def _attend(keys: Array, values: Array, distances: Array, carry: Tree, rows: Tree) -> tuple[Tree, Array]:
    """The carry [B] after T rows, and what each row's N heads read, [T, B, N, D].

    Args:
      keys, values: [H, N, D], the kernels
      distances: [window, D]
      rows: the inputs [T, B, H], the queries [T, B, N, D] and `first` [T, B]
    """
    (cache, count), (x, queries, first), past = carry, rows, len(distances) - 1
    chex.assert_shape([cache, queries], [(x.shape[1], past, x.shape[2]), (*first.shape, *keys.shape[1:])])

    def count_rows(count: Array, row: tuple[Array]) -> tuple[Array, Array]:
        count = jnp.where(row[0], 0, count)
        return jnp.minimum(count + 1, past), count

    count, reach = scan(count_rows, count, (first,))  # [T, B]: how far back each row may look
    inputs = jnp.concatenate([cache, x.swapaxes(0, 1)], axis=1)  # [B, S, H], where S = window - 1 + T
    distance = past + np.arange(len(x), dtype=np.int32)[:, None] - np.arange(past + len(x), dtype=np.int32)
    visible = (distance >= 0)[None] & (distance.astype(np.float32)[None] <= reach.T[..., None])  # [B, T, S]

    # The kernels are applied to the queries and to the sums, so that acting need not project the cache.
    scores = jnp.einsum("btnh,bsh->btns", jnp.einsum("tbnd,hnd->btnh", queries, keys), inputs)
    scores += jnp.einsum("tbnd,tsd->btns", queries, distances[np.clip(distance, 0, past)])
    attention = jax.nn.softmax(jnp.where(visible[:, :, None], scores / keys.shape[2] ** 0.5, -1e30))
    read = jnp.einsum("btnh,hnd->tbnd", jnp.einsum("btns,bsh->btnh", attention, inputs), values)
    real = np.arange(past, 0, -1, dtype=np.float32)[None] <= count[:, None]
    return (zero_invalid(inputs[:, len(x) :], real), count), read


def _in_blocks(attend: Tree, carry: Tree, rows: Tree) -> tuple[Tree, Array]:
    """What `attend(carry, rows)` gives for `rows` [T, B], from one call for each `_BLOCK` of them."""
    if (blocks := (len(rows[0]) - 1) // _BLOCK) == 0:
        return attend(carry, rows)
    whole = blocks * _BLOCK
    stacked = jax.tree.map(lambda x: x[:whole].reshape(blocks, _BLOCK, *x.shape[1:]), rows)
    carry, read = jax.lax.scan(attend, carry, stacked)
    carry, rest = attend(carry, index(rows, slice(whole, None)))
    return carry, jnp.concatenate([read.reshape(whole, *read.shape[2:]), rest])
