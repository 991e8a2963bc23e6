"""Standardising observations by their running mean and variance.

The mask is never standardised: it was taken out before. The rows of a set share their statistics, in which
padding has no part, and so do edges and pairs.
"""

import math
from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.outliers import LIMIT, RobustMoments, add_rows, no_extremes
from jaxrl_masked.core.spec import Leaf, Path, Task, get_part, map_leaves
from jaxrl_masked.core.statistics import Moments
from jaxrl_masked.core.types import Inputs, Rollout, Tree, index, zero_invalid
from jaxrl_masked.networks.encoders.padding import present_pairs, present_rows, read_edges
from jaxrl_masked.networks.encoders.parts import ObservationParts, find_parts
from jaxrl_masked.runtime.sharding import ONE_DEVICE, Shards


def moments_kind(config: NetworkConfig) -> type[Moments] | type[RobustMoments]:
    """The running moments that `network.normalizer` names."""
    return RobustMoments if config.normalizer == "robust" else Moments


def init(task: Task, config: NetworkConfig) -> Tree:
    """Empty statistics: the spec's nesting, with moments for each standardised leaf, and else None."""
    parts, kind = find_parts(task, config), moments_kind(config)

    def moments(path: Path, leaf: Leaf) -> Tree:
        if not parts.standardizes(path, leaf, config):
            return None
        empty = kind.empty(shape := leaf.shape[parts.item_axes(path) :])
        may_be_resized = parts.sets and isinstance(empty, RobustMoments)
        return empty._replace(extremes=jnp.asarray(no_extremes(shape))) if may_be_resized else empty  # type: ignore[call-arg]

    return map_leaves(moments, task.obs)


def update(
    task: Task, config: NetworkConfig, statistics: Tree, rollout: Rollout, shards: Shards = ONE_DEVICE
) -> Tree:
    """The statistics once the valid rows [T, B] of the `rollout` are added, from all `shards`."""
    obs, valid, parts = index(rollout.rows.obs, slice(-1)), rollout.valid, find_parts(task, config)

    def update_leaf(path: Path, leaf: Leaf) -> Tree:
        moments, x = get_part(statistics, path), get_part(obs, path)
        if moments is None or moments.mean.shape == leaf.shape:
            return moments and add_rows(moments, x, valid, rollout, shards)
        present, axes = _present_items(parts, path, obs), parts.item_axes(path)
        counted = _items_as_batch(zero_invalid(present, valid), axes)
        return add_rows(moments, _items_as_batch(x, axes), counted, rollout, shards)

    return map_leaves(update_leaf, task.obs)


def update_from(
    task: Task,
    config: NetworkConfig,
    statistics: Tree,
    *rollouts: Rollout | None,
    shards: Shards = ONE_DEVICE,
) -> Tree:
    """The statistics once the valid rows [T, B] of each rollout are added. A None is skipped."""
    for rollout in filter(None, rollouts):
        statistics = update(task, config, statistics, rollout, shards)
    return statistics


def standardize(statistics: Tree, inputs: Inputs, *, within_extremes: bool = False) -> Inputs:
    """The `inputs` [T, B], with the observation's quantities standardised, and clipped at `LIMIT`.

    Without the clip, a feature that never varied before would swamp the rest. With `within_extremes` they
    are first clipped to the range that training saw, beyond which a larger problem's may lie.
    """

    def standardize_leaf(x: Array, moments: Moments | RobustMoments | None) -> Array:
        if moments is None:
            return x
        batched = _items_as_batch(x, x.ndim - 2 - moments.mean.ndim)
        if within_extremes and isinstance(moments, RobustMoments):
            batched = moments.within_extremes(batched)
        return jnp.clip(moments.standardize(batched), -LIMIT, LIMIT).reshape(x.shape)

    integers = jax.tree.map(lambda x: x if jnp.issubdtype(x.dtype, jnp.integer) else None, inputs.obs)
    return replace(inputs, obs=jax.tree.map(standardize_leaf, inputs.obs, statistics), integers=integers)


def _present_items(parts: ObservationParts, path: Path, obs: Tree) -> Array:
    """Which items of the array at `path` in `obs` [T, B] are real: [T, B, N], or for pairs [T, B, N, M]."""
    if parts.candidates and path in parts.pair_features:
        return present_pairs(parts.candidates, obs)
    for graph in (x for x in parts.graphs if x.holds(path)):
        return read_edges(graph, obs).present
    return present_rows(next(rows for rows in parts.sets if rows.holds(path)), obs)


def _items_as_batch(x: Array, axes: int) -> Array:
    """`x` with so many `axes` of items merged into the batch axis: `[T, B, *N, ...] -> [T, B * N, ...]`."""
    chex.assert_shape(x, (None, None, *[None] * axes, ...))
    return x.reshape(x.shape[0], math.prod(x.shape[1 : 2 + axes]), *x.shape[2 + axes :])
