"""Which of an observation's rows, pairs of rows and edges are real, and not padding."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.core.spec import Path, get_part
from jaxrl_masked.core.types import Tree
from jaxrl_masked.networks.encoders.graphs import Graph
from jaxrl_masked.networks.encoders.sets import Candidates, RowSet
from jaxrl_masked.networks.row_layers import Edges, gather_rows


def present_rows(rows: RowSet, obs: Tree) -> Array:
    """Which of the set's rows are real in `obs` [T, B]: [T, B, N] bool."""
    steps, batch = jax.tree.leaves(obs)[0].shape[:2]
    return _all_set(rows.flags, obs, (steps, batch, rows.size))


def present_pairs(candidates: Candidates, obs: Tree) -> Array:
    """Which pairs of the two axes' rows are real in `obs` [T, B]: [T, B, N, M] bool."""
    first, second = (present_rows(axis.rows, obs) for axis in candidates.axes)
    return first[:, :, :, None] & second[:, :, None, :]


def read_edges(graph: Graph, obs: Tree) -> Edges:
    """The graph's edges [T, B, E] in `obs` [T, B]. One with an end that is no real node is padding too."""
    links, nodes = get_part(obs, graph.links).astype(jnp.int32), present_rows(graph.nodes, obs)
    links = jnp.swapaxes(links, 2, 3) if graph.edge_axis else links
    chex.assert_shape(links, (*nodes.shape[:2], graph.size, 2))
    present, ends = _all_set(graph.flags, obs, links.shape[:3]), []
    for given in (links[..., 0], links[..., 1]):
        ends.append(jnp.clip(given, 0, graph.nodes.size - 1))
        present &= (given == ends[-1]) & (gather_rows(jnp.float32(nodes)[..., None], ends[-1])[..., 0] == 1)
    return Edges(ends[0], ends[1], present)


def _all_set(flags: tuple[Path, ...], obs: Tree, shape: tuple[int, ...]) -> Array:
    """Where all those `flags` of `obs` are set. They and the result have that `shape`, [T, B, N]."""
    present = jnp.ones(shape, bool)
    for path in flags:
        chex.assert_shape(get_part(obs, path), shape)
        present &= get_part(obs, path) != 0
    return present
