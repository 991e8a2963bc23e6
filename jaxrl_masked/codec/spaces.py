"""Converting a Gymnasium observation space to the plain data that agents know: a `Spec`."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from jaxrl_masked.codec.limits import ItemLimits
from jaxrl_masked.codec.presence import PaddingMask, mark_rows
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.spec import (
    EDGE_LIST_KEYS,
    Leaf,
    Path,
    Spec,
    describe,
    dotted,
    leaves,
    locate,
    map_leaves,
    sequence_limits,
)
from jaxrl_masked.errors import UsageError, format_value

MAX_FEATURES = 1_000_000

_INT32 = np.iinfo(np.int32)
_ONE_ITEM = ItemLimits(max_rows=1)


def observation_spec(space: Any, actions: Actions, limits: ItemLimits, omit: Collection[str] = ()) -> Spec:
    """The spec of an observation space, with each Sequence and Graph padded to its limit.

    The parts that `omit` names, such as obs.mission, are left out of a Dict, and are None in a Tuple.
    """
    for name in limits.network.candidate_keys:  # first, or a misspelt one would pass for a missing max_rows
        locate(_spec(space, (), actions, _ONE_ITEM, omit), name, "network.candidates")
    spec = _spec(space, (), actions, limits, omit)
    check_feature_count(spec)
    return mark_rows(spec, limits.network)


def subspaces(space: Any, path: Path = ()) -> Iterator[tuple[str, Any]]:
    """Each space within an observation space, with its name in a config, such as obs.hand."""
    space = space.feature_space if isinstance(space, spaces.Sequence) else space
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield dotted((*path, key)), part
            yield from subspaces(part, (*path, key))


def check_feature_count(spec: Spec, copies: int = 1) -> None:
    """Refuse so many `copies` of a `spec` if they are more than `MAX_FEATURES` numbers to a network."""
    size = 0
    for path, leaf in leaves(spec):
        one_hot = leaf.counts and not (len(leaf.shape) == 2 and set(path[-2:]) & set(EDGE_LIST_KEYS))
        size += copies * (sum(leaf.counts) if one_hot else math.prod(leaf.shape))
    if size > MAX_FEATURES:
        raise UsageError(
            f"The observation is {size:_} numbers once its categories are one-hot; the limit is "
            f"{MAX_FEATURES:_}.\nDeclare large counts as a Box, or observe fewer numbers, rows or edges."
        )


def _spec(space: Any, path: Path, actions: Actions, limits: ItemLimits, omit: Collection[str]) -> Spec:
    """The spec of the `space` at `path` in the observation."""
    match space:
        case _ if dotted(path) in omit:
            return None
        case spaces.Dict():
            parts = {
                key: _spec(part, (*path, key), actions, limits, omit) for key, part in space.spaces.items()
            }
            return {key: part for key, part in parts.items() if part is not None}
        case spaces.Tuple():
            return tuple(
                _spec(part, (*path, i), actions, limits, omit) for i, part in enumerate(space.spaces)
            )
        case spaces.Sequence():
            item = _spec(space.feature_space, path, actions, _ONE_ITEM, omit)
            return _sequence_spec(item, path, limits.max_items(path, actions))
        case spaces.Graph():
            return _graph_spec(space, path, actions, limits)
        case spaces.Discrete():
            return category_leaf(np.asarray(space.n), np.asarray(space.start), describe(path))
        case spaces.MultiDiscrete():
            return category_leaf(space.nvec, space.start, describe(path))
        case spaces.MultiBinary():
            shape = tuple(map(int, space.shape))
            return Leaf(kind="flag", shape=shape, dtype="int8", marks_rows=isinstance(space, PaddingMask))
        case spaces.Box() if space.dtype == bool:
            return Leaf(kind="flag", shape=space.shape, dtype="bool")
        case spaces.Box():
            integer = np.dtype(space.dtype).kind in "iu" and space.low.size > 0
            span = (int(space.low.min()), int(space.high.max())) if integer else ()
            return Leaf(kind="quantity", shape=space.shape, dtype=_stored_dtype(space), span=span)
    fix = "Box, Discrete, MultiDiscrete, MultiBinary, Sequence, Graph, Dict or Tuple, from gymnasium.spaces"
    if type(space).__module__.startswith("gym."):
        fix += ". For the old Gym's spaces, set old_gym=true"
    leave_out = f"Leave it out with ignore=[{','.join([*omit, dotted(path)])}], or use" if path else "Use"
    problem = f"The space of {describe(path)} is a {type(space).__name__}, which cannot be observed."
    raise UsageError(f"{problem}\n{leave_out} {fix}.")


def _graph_spec(space: Any, path: Path, actions: Actions, limits: ItemLimits) -> Spec:
    """The spec of a Graph: a Sequence of its nodes, one of its links, and one of its edges' features."""
    nodes = limits.max_items((*path, "nodes"), actions)
    edges, link = (
        limits.max_graph_edges(path, nodes),
        Leaf(kind="link", shape=(2,), dtype="int32", span=(0, nodes - 1)),
    )
    spec = {"edge_links": _sequence_spec(link, (*path, "edge_links"), edges)}
    for key, item, count in (("nodes", space.node_space, nodes), ("edges", space.edge_space, edges)):
        if item is not None:
            spec[key] = _sequence_spec(_spec(item, (*path, key), actions, _ONE_ITEM, ()), (*path, key), count)
    return spec


def _sequence_spec(item: Spec, path: Path, count: int) -> Spec:
    """The spec of a Sequence that is padded to `count` items, each with the spec `item`."""
    if isinstance(item, tuple) or sequence_limits(item) or not list(leaves(item)):
        raise UsageError(
            f"The rows of {describe(path)} are a Tuple, are empty, or hold a Sequence themselves.\n"
            "Make each row an array, or a Dict of arrays."
        )
    check_feature_count(item, copies=count)

    def stack(_: Path, leaf: Leaf) -> Leaf:
        counts, starts = leaf.counts * count, leaf.starts * count
        return replace(leaf, shape=(count, *leaf.shape), counts=counts, starts=starts)

    return {"rows": map_leaves(stack, item), "present": Leaf(kind="presence", shape=(count,), dtype="bool")}


def category_leaf(counts: np.ndarray, starts: np.ndarray, name: str) -> Leaf:
    """The leaf of a Discrete or a MultiDiscrete, which errors call `name`."""
    if (np.abs(starts) > _INT32.max - MAX_FEATURES).any():
        raise UsageError(f"{name} starts at {format_value(starts)}, beyond 32 bits. Count from 0.")
    flat_counts, flat_starts = tuple(counts.ravel().tolist()), tuple(starts.ravel().tolist())
    return Leaf(kind="category", shape=counts.shape, dtype="int32", counts=flat_counts, starts=flat_starts)


def _stored_dtype(box: spaces.Box) -> str:
    """The dtype in which rows hold a Box, which is at most 32 bits wide.

    Floats are float32. A 64-bit integer is int32 if its bounds allow, and otherwise float32.
    """
    dtype = np.dtype(box.dtype)
    if dtype.kind == "f":
        return "float32"
    if dtype.itemsize <= 4:
        return dtype.name
    return "int32" if (box.low >= _INT32.min).all() and (box.high <= _INT32.max).all() else "float32"
