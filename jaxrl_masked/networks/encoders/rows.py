"""Encoding sets of rows: features for each row, a summary of each set, and features for each action.

These are functions within the `ObservationEncoder`, whose params they add to.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import chex
import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.masking import flags_by_part
from jaxrl_masked.core.spec import Path, Task, describe, get_part, leaves
from jaxrl_masked.core.types import Tree, zero_invalid
from jaxrl_masked.networks.encoders.graphs import Graph
from jaxrl_masked.networks.encoders.padding import present_pairs, present_rows, read_edges
from jaxrl_masked.networks.encoders.sets import Candidates, RowSet
from jaxrl_masked.networks.layers import MLP, Linear, per_item, rms_norm
from jaxrl_masked.networks.row_layers import Attention, MessagePassing

# The features [T, B, F] of the array [T, B, *shape] at a path, in the order of its elements.
EncodeLeaf = Callable[[Path, Array], Array]


class RowEncoder(NamedTuple):
    """The steps from the sets of rows in `obs` [T, B] to their features."""

    module: nn.Module  # that holds the params
    task: Task
    config: NetworkConfig
    obs: Tree
    encode_leaf: EncodeLeaf

    def encode(
        self, sets: list[RowSet], graphs: tuple[Graph, ...], legal: dict[RowSet, Array]
    ) -> dict[RowSet, Array]:
        """Each set's rows [T, B, N, H]: after one MLP, any messages along edges, and any attention.

        Args:
          legal: for the sets of candidates, which rows [T, B, N] the mask allows, if the network sees that
        """
        config, encoded = self.config, {}
        present = {rows: present_rows(rows, self.obs) for rows in sets}
        for rows in sets:
            paths = [path for root in rows.roots for path, _ in leaves(get_part(self.task.obs, root), root)]
            fields = self._columns(paths, present[rows]) + ([legal[rows][..., None]] if rows in legal else [])
            layers = MLP(config.row_sizes, config.activation, name=f"rows {describe(rows.roots[0])}")
            encoded[rows] = per_item(layers, jnp.concatenate(fields, axis=3))
        for graph in (x for x in graphs if x.nodes in encoded):
            edges, x = read_edges(graph, self.obs), encoded[graph.nodes]
            fields = self._columns(list(graph.features), edges.present)
            for i in range(config.row_layers):
                layer = MessagePassing(config.activation, name=f"messages {describe(graph.links)} {i}")
                x = layer(x, edges, jnp.concatenate(fields, axis=3) if fields else None)
            encoded[graph.nodes] = x
        if config.row_encoder == "attention" and sets:  # over all the sets, so that jobs can see machines
            x, flags = (jnp.concatenate([each[rows] for rows in sets], 2) for each in (encoded, present))
            for i in range(config.row_layers):
                x = Attention(config.activation, name=f"attention {i}")(x, flags)
            parts = jnp.split(per_item(rms_norm, x), list(accumulate(rows.size for rows in sets))[:-1], 2)
            encoded = dict(zip(sets, parts, strict=True))
        return encoded

    def summarize(self, rows: RowSet, encoded: Array) -> Array:
        """A summary [T, B, 2H + 1] of the `encoded` [T, B, N, H] rows, which ignores order and padding.

        As in Deep Sets (Zaheer et al. 2017), they are pooled, here by their mean and their maximum. The log
        of their number follows, up to the most that the weights were trained with.
        """
        present = present_rows(rows, self.obs)
        count = jnp.minimum(
            present.sum(2, keepdims=True), self.task.trained.most_rows(rows.roots[0], rows.size)
        )
        return jnp.concatenate([*_pool(encoded, present), jnp.log1p(count)], axis=2)

    def for_actions(
        self, candidates: Candidates, encoded: dict[RowSet, Array], mask: Array | None
    ) -> tuple[Array, list[Array]]:
        """Each action's features [T, B, A, H], and any summaries [T, B, H] of the pairs' own features.

        Args:
          encoded: each set's rows [T, B, N, H]
          mask: [T, B, A], if the network sees it
        """
        values = [
            self._with_rowless(encoded[x.rows], 0, x.extra, f"part {i}")
            for i, x in enumerate(candidates.axes)
        ]
        x, summaries = self._cross(candidates, values, mask) if candidates.crossed else (_join(values), [])
        return self._with_rowless(x, candidates.before, candidates.after, "actions"), summaries

    def _cross(
        self, candidates: Candidates, values: list[Array], mask: Array | None
    ) -> tuple[Array, list[Array]]:
        """The features [T, B, N * M, H] of each pair of the `values`, [T, B, N, H] and [T, B, M, H]."""
        (steps, batch, _, width), summaries = values[0].shape, []
        x = jnp.zeros((steps, batch, 1, width), jnp.float32)
        for i, value in enumerate(values):
            term = per_item(Linear(width, name=f"pair part {i}"), value)
            x = (x[:, :, :, None] + term[:, :, None]).reshape(steps, batch, x.shape[2] * term.shape[2], width)
        if candidates.pair_features:
            present = present_pairs(candidates, self.obs)
            own = jnp.concatenate(self._columns(list(candidates.pair_features), present), axis=4)
            own, present = (_with_extras(candidates, y) for y in (own, jnp.float32(present)[..., None]))
            x += per_item(Linear(width, name="pair features"), own)
        x = getattr(nn, self.config.activation)(x)
        if candidates.pair_features:  # or the memory and the critic would never see them
            counted = present[..., 0] == 1
            summaries = _pool(x, counted if mask is None else counted & _of_rows(candidates, mask))
        return x, summaries

    def _with_rowless(self, x: Array, before: int, after: int, name: str) -> Array:
        """The rows `x` [T, B, N, H] between learned ones for the actions that are no row."""
        if not before + after:
            return x
        shape = (before + after, x.shape[3])
        table = self.module.param(f"rowless {name}", nn.initializers.normal(1.0), shape, jnp.float32)
        learned = jnp.broadcast_to(table, (*x.shape[:2], *shape))
        return _join([learned[:, :, :before], x, learned[:, :, before:]])

    def _columns(self, paths: list[Path], present: Array) -> list[Array]:
        """The features [T, B, *N, F] of the arrays at `paths`, from zeros where not `present` [T, B, *N]."""
        fields, items = [], present[0, 0].size
        for path in paths:
            x = self.encode_leaf(path, zero_invalid(get_part(self.obs, path), present))
            fields.append(x.reshape(*present.shape, x.shape[2] // items).astype(jnp.float32))
        return fields


def legal_rows(candidates: Candidates, mask: Array) -> dict[RowSet, Array]:
    """For each set of candidates, which rows [T, B, N] are part of an action that `mask` [T, B, A] allows."""
    mask, sizes = _of_rows(candidates, mask), [x.size for x in candidates.axes]
    if candidates.crossed:
        each = flags_by_part(mask, tuple(sizes))
    else:
        each = jnp.split(mask, list(accumulate(sizes))[:-1], axis=2)
    return {x.rows: flags[:, :, : x.rows.size] for x, flags in zip(candidates.axes, each, strict=True)}


def _of_rows(candidates: Candidates, mask: Array) -> Array:
    """The `mask` [T, B, A] without the actions before and after those of the axes."""
    chex.assert_shape(mask, (None, None, candidates.width))
    return mask[:, :, candidates.before : candidates.width - candidates.after]


def _with_extras(candidates: Candidates, x: Array) -> Array:
    """The pairs' `x` [T, B, N, M, F] as [T, B, combinations, F], with zeros where a value is no row."""
    chex.assert_rank(x, 5)
    for axis, values in enumerate(candidates.axes, 2):
        zeros = jnp.zeros((*x.shape[:axis], values.extra, *x.shape[axis + 1 :]), x.dtype)
        x = jnp.concatenate([x, zeros], axis)
    return x.reshape(*x.shape[:2], x.shape[2] * x.shape[3], x.shape[4])


def _join(runs: list[Array]) -> Array:
    return jnp.concatenate(runs, axis=2)


def _pool(x: Array, present: Array) -> list[Array]:
    """The mean and the maximum, [T, B, H] each, of the rows `x` [T, B, N, H] that are `present` [T, B, N]."""
    chex.assert_shape(x, (*present.shape, None))
    count = present.sum(2, keepdims=True)
    mean = jnp.einsum("tbn,tbnh->tbh", present / jnp.maximum(count, 1), x)
    return [mean, jnp.where(count > 0, jnp.where(present[..., None], x, -jnp.inf).max(2), 0)]
