"""Padding Gymnasium's Sequences and Graphs, which vary in size, and taking the padding off again.

A padded Sequence is `{"rows": [N, ...], "present": [N]}`: its items, and a flag for each that is real.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import GraphInstance

from jaxrl_masked.codec.mask_sources import MaskSource
from jaxrl_masked.codec.numbers import as_numbers
from jaxrl_masked.codec.rows import fetch_part
from jaxrl_masked.core.spec import (
    Leaf,
    Path,
    Spec,
    describe,
    is_edges_key,
    is_graph,
    is_sequence,
    leaves,
    map_leaves,
)
from jaxrl_masked.errors import RowError, format_value


class SequenceTooLong(RowError):
    """The error for a Sequence that is of the right form, but has more items than the maximum."""


def pad_sequences(spec: Spec, obs: Any, batch: tuple[int, ...] = (), path: Path = ()) -> Any:
    """`obs` with each of its Sequences and Graphs padded.

    Args:
      batch: `()`, or `(B,)` if `obs` has a list of B Sequences in the place of each
      path: in the recursion, the part of `obs` that `spec` describes
    """
    if spec is None:  # a part that may be absent
        return MaskSource("obs", path).find_in(obs)
    if not any(leaf.kind == "presence" for _, leaf in leaves(spec)):
        return fetch_part(obs, path)
    if isinstance(spec, tuple):
        return tuple(pad_sequences(part, obs, batch, (*path, i)) for i, part in enumerate(spec))
    if not is_sequence(spec) and not is_graph(spec):
        return {key: pad_sequences(part, obs, batch, (*path, key)) for key, part in spec.items()}
    given = fetch_part(obs, path)
    pad, kind = (_pad_graph, "graphs") if is_graph(spec) else (_pad_sequence, "sequences")
    if not batch:
        return pad(spec, given, path)
    if not isinstance(given, list | tuple | np.ndarray) or len(given) != batch[0]:
        raise RowError(f"{describe(path)} is {format_value(given)}.\nGive a list of {batch[0]} {kind}.")
    padded = [pad(spec, one, path) for one in given]
    return map_leaves(lambda inner, _: np.stack([fetch_part(one, inner) for one in padded]), spec)


def _pad_graph(spec: Spec, given: Any, path: Path) -> dict[str, Any]:
    """One Graph, as a padded Sequence for each of its arrays."""
    arrays = given._asdict() if hasattr(given, "_asdict") else given
    if not isinstance(arrays, Mapping) or "nodes" not in arrays:
        fix = "Give a gymnasium.spaces.GraphInstance(nodes, edges, edge_links)."
        raise RowError(f"{describe(path)} is {format_value(given)}, but its space is a Graph.\n{fix}")
    padded = {
        key: _pad_sequence(part, () if arrays.get(key) is None else arrays[key], (*path, key))
        for key, part in spec.items()
    }
    counts = {key: int(part["present"].sum()) for key, part in padded.items()}
    links = padded["edge_links"]["rows"][: counts["edge_links"]]
    if counts.get("edges", len(links)) != len(links):
        problem = f"{describe(path)} has {counts['edges']} edges, but {len(links)} edge_links."
        raise RowError(f"{problem}\nGive a pair of nodes for each edge.")
    if len(wrong := links[(links < 0) | (links >= counts["nodes"])]):
        problem = f"{describe(path)} links to node {wrong[0]}, but has {counts['nodes']} nodes."
        raise RowError(f"{problem}\nNumber the nodes from 0, in their order.")
    return padded


def _pad_sequence(spec: Spec, given: Any, path: Path) -> dict[str, Any]:
    """One Sequence, padded with zeros, or with each category's lowest value."""
    (max_items,), counts = spec["present"].shape, set()

    def pad_leaf(inner: Path, leaf: Leaf) -> np.ndarray:
        # Gymnasium gives a tuple of items or, with stack=True, an array for each part of an item.
        listed = isinstance(given, list | tuple)
        values = [fetch_part(item, inner) for item in given] if listed else fetch_part(given, inner)
        items = as_numbers(values, path + inner)
        if items.shape[:1] != (0,) and (items.ndim == 0 or items.shape[1:] != leaf.shape[1:]):
            raise RowError(
                f"{describe(path + inner)} has shape {items.shape}, but its Sequence calls for any number of "
                f"rows of shape {leaf.shape[1:]}.\nGive it that shape, or correct the observation space."
            )
        if len(items) > max_items:
            key = "max_edges" if is_edges_key(path) else "max_rows"
            raise SequenceTooLong(
                f"{describe(path)} has {len(items)} rows, but the maximum is {max_items}.\n"
                f"Set a higher {key}, which jm.load takes too"
                + ("." if is_edges_key(path) else ", or, if each row is an action, declare more actions.")
            )
        counts.add(len(items))
        padding = leaf.bounds[0] if leaf.kind == "category" else np.zeros(leaf.shape, items.dtype)
        return np.concatenate([items.reshape(len(items), *leaf.shape[1:]), padding[len(items) :]])

    padded = map_leaves(pad_leaf, spec["rows"])
    if len(counts) > 1:
        fix = "Give them all the same number."
        raise RowError(f"The parts of {describe(path)} have {sorted(counts)} rows.\n{fix}")
    return {"rows": padded, "present": np.arange(max_items) < counts.pop()}


def unpad_sequences(spec: Spec, items: Any, present: np.ndarray, *, stack: bool) -> list[Any]:
    """T Sequences in Gymnasium's form, from their padded `items` [T, N, ...] and `present` [T, N].

    Args:
      stack: as in Gymnasium, whether a Sequence has an array for each part, and not a tuple of items
    """

    def select(where: Any) -> Any:
        return map_leaves(lambda path, _: fetch_part(items, path)[where], spec["rows"])

    counts = enumerate(present.sum(1).tolist())
    return [select((t, slice(n))) if stack else tuple(select((t, i)) for i in range(n)) for t, n in counts]


def as_graphs(arrays: dict[str, list[np.ndarray]]) -> list[GraphInstance]:
    """T Graphs in Gymnasium's form, from a list of T unpadded arrays under each key of their spec."""
    edges = arrays.get("edges", [None] * len(arrays["nodes"]))
    return list(map(GraphInstance, arrays["nodes"], edges, arrays["edge_links"]))  # type: ignore[arg-type]
