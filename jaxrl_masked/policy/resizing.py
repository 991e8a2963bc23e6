"""The same weights on problems with more or fewer rows and edges."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from jaxrl_masked.agents.contract import same_shapes
from jaxrl_masked.codec.action_spaces import check_action_count
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.codec.limits import edges_for
from jaxrl_masked.codec.spaces import check_feature_count
from jaxrl_masked.config import parsers
from jaxrl_masked.config.section import parse_value
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.spec import Leaf, Path, TrainedSizes, dotted, get_part, is_within, leaves, map_leaves
from jaxrl_masked.errors import UsageError, suggest
from jaxrl_masked.networks.encoders.graphs import Graph
from jaxrl_masked.networks.encoders.parts import ObservationParts, find_parts
from jaxrl_masked.networks.encoders.sets import RowSet
from jaxrl_masked.policy.file import PolicyData

Sizes = dict[RowSet | Graph, int]  # the rows of sets, and the edges of graphs, where they are to change

_ONLY_ROWS = (
    "Only Sequences, graphs and the parts in network.candidates may change their number of rows. "
    "To act on any size, train with every array that grows named there, or in ignore."
)


def resized(policy: PolicyData, sizes: Sizes) -> PolicyData:
    """The policy for problems of those `sizes`. One whose weights depend on them is refused."""
    if all(x.size == size for x, size in sizes.items()):
        return policy
    old, parts = policy.interface, find_parts(policy.interface.task, policy.network)
    sizes = {x: sizes.get(x, x.size) for x in parts.sets_and_graphs}
    actions = check_action_count(_resized_actions(old.actions, parts, sizes))

    def resize(path: Path, leaf: Leaf) -> Leaf:
        if old.holds_mask(path) and not any(path in rows.flags for rows in parts.sets):
            return _resized_mask(old, path, leaf, actions)
        return _resized_leaf(path, leaf, parts, sizes)

    check_feature_count(obs := map_leaves(resize, old.obs))
    trained = trained_sizes(policy)._replace(resized=True)
    interface = replace(old, obs=obs, actions=replace(actions, max_legal=None), also=(), trained=trained)
    result = replace(policy, interface=interface.with_max_legal(old.actions.max_legal))
    if not same_shapes(result.weight_shapes(), policy.weights or policy.weight_shapes()):
        raise UsageError(
            f"The policy's weights are for {old.describe()}, and depend on those sizes.\n{_ONLY_ROWS}"
        )
    return result


def trained_sizes(policy: PolicyData) -> TrainedSizes:
    """What the policy's network must be told at any other size."""
    interface = policy.interface
    parts, known = find_parts(interface.task, policy.network), interface.trained
    rows = parts.candidates
    return TrainedSizes(
        rows=tuple((x.roots[0], known.most_rows(x.roots[0], x.size)) for x in parts.sets),
        actions=known.actions or math.prod(interface.actions.counts),
        candidates=rows and (rows.arrangement, rows.before, rows.after),
        edge_axes=tuple((graph.links, graph.edge_axis) for graph in parts.graphs),
    )


def with_max_rows(policy: PolicyData, max_rows: Any, max_edges: Any) -> PolicyData:
    """The policy for a user's `max_rows` and `max_edges`, as `jm.load` takes them. Either may be None."""
    parts, count = (
        find_parts(policy.interface.task, policy.network),
        {"parse": parsers.or_auto(parsers.COUNT)},
    )
    if (max_rows is not None and not parts.sets) or (max_edges is not None and not parts.graphs):
        key, what = ("max_edges", "edges") if max_edges is not None else ("max_rows", "rows")
        raise UsageError(f"{key} is given, but the policy reads no {what}.\n{_ONLY_ROWS}")
    named = {dotted(root): rows for rows in parts.sets for root in rows.roots}
    named |= {name.removesuffix(".nodes"): rows for name, rows in named.items()}
    sizes: Sizes = {}
    for name, size in (max_rows if isinstance(max_rows, Mapping) else dict.fromkeys(named, max_rows)).items():
        if name not in named:
            raise UsageError(
                f"max_rows has {name}, which are no rows of this policy.\n{suggest(name, named)}"
            )
        sizes[named[name]] = parse_value(count, "max_rows", size) or named[name].size
    stated = parse_value(count, "max_edges", max_edges)
    return resized(policy, sizes | {x: stated or _edges_in_proportion(x, sizes) for x in parts.graphs})


def suited_to(policy: PolicyData, interface: Interface, ours: str, theirs: str, fix: str) -> PolicyData:
    """The policy at the sizes of an environment's `interface`. If anything else differs, a UsageError.

    The other arguments are as for `Interface.require_same_task`.
    """
    result = at_sizes_of(policy, interface)
    if not result.interface.has_same_task(interface):
        has_rows = bool(find_parts(policy.interface.task, policy.network).sets)
        policy.interface.require_same_task(interface, ours, theirs, fix + f" {_ONLY_ROWS}" * has_rows)
    for key, expected in (policy.interface.columns or {}).items():
        actual = (interface.columns or {}).get(key)
        if actual and expected and actual != expected:
            raise UsageError(
                f"{ours} {key} with the columns {list(expected)}.\n{theirs} {list(actual)}.\n{fix}"
            )
    return result


def at_sizes_of(policy: PolicyData, interface: Interface) -> PolicyData:
    """The policy with as many rows and edges as the `interface` has in the same places. A game's stay."""
    shapes = {} if policy.game and policy.game.seats > 1 else {x: y.shape for x, y in leaves(interface.obs)}
    parts, sizes = find_parts(policy.interface.task, policy.network), Sizes()
    for owner, path, axis in _measures(policy.interface, parts):
        if len(shapes.get(path, ())) > axis:
            sizes[owner] = shapes[path][axis]
    return resized(policy, sizes)


class SizeReader:
    """Reads the sizes of a problem from the arguments of a policy's call.

    Arrays tell their own. A Sequence keeps its limit, unless its rows are actions that a mask counts.
    """

    def __init__(self, policy: PolicyData) -> None:
        self._interface = interface = policy.interface
        self._parts = parts = find_parts(interface.task, policy.network)
        is_padded = {
            path: any(is_within(path, x) for x in interface.sequences) for path, _ in leaves(interface.obs)
        }
        measures = _measures(interface, parts)
        self._arrays = [
            (owner, path, axis - len(get_part(interface.obs, path).shape))
            for owner, path, axis in measures
            if not is_padded[path]
        ]
        self._padded = {owner for owner, path, _ in measures if is_padded[path]}

    def __call__(self, obs: Any, mask: Any) -> Sizes:
        """The sizes that differ from the policy's own. What cannot be read is left to the usual checks."""
        sizes: Sizes = {}
        if not self._parts.sets:  # the usual case, kept quick
            return sizes
        with suppress(LookupError, TypeError, ValueError):
            listed = isinstance(obs, list) and not isinstance(self._interface.obs, Leaf)
            obs = obs[0] if listed else obs
            sizes = {owner: np.shape(get_part(obs, path))[axis] for owner, path, axis in self._arrays}
            sizes |= self._from_mask(obs, mask)
        sizes |= {x: _edges_in_proportion(x, sizes) for x in self._parts.graphs if x in self._padded}
        return {owner: size for owner, size in sizes.items() if 0 < size != owner.size}

    def _from_mask(self, obs: Any, mask: Any) -> Sizes:
        """The limits of the Sequences among the candidates, if the mask is flags whose shape tells them."""
        actions, source, candidates = self._interface.actions, self._interface.source, self._parts.candidates
        if not candidates or not self._padded or actions.mask_form == "indices" or actions.factored:
            return {}
        shape = np.shape(source.find_in(obs) if mask is None and source.root == "obs" else mask)
        is_flat = shape[-1:] == (actions.width,)
        if is_flat or len(shape) < actions.parts or len(candidates.axes) != actions.parts:
            return {}
        each = zip(candidates.axes, shape[-actions.parts :], actions.counts, strict=True)
        return {x.rows: x.rows.size + new - old for x, new, old in each if x.rows in self._padded}


def _measures(interface: Interface, parts: ObservationParts) -> list[tuple[RowSet | Graph, Path, int]]:
    """Each set and each graph, with the path of an array and its axis that tell the size."""
    paths = [part.path for part in interface.parts]
    sets: list[Any] = [(rows, next(filter(rows.holds, paths)), 0) for rows in parts.sets]
    return sets + [(graph, graph.links, graph.edge_axis) for graph in parts.graphs]


def _edges_in_proportion(graph: Graph, sizes: Sizes) -> int:
    """The room for a graph's edges, once its nodes have their number in `sizes`."""
    nodes = sizes.get(graph.nodes, graph.nodes.size)
    if nodes == graph.nodes.size:
        return graph.size
    if graph.in_sequence:
        return edges_for(nodes, graph.nodes.size, graph.size)
    return math.ceil(graph.size * nodes / graph.nodes.size)


def _resized_actions(actions: Actions, parts: ObservationParts, sizes: Sizes) -> Actions:
    if (candidates := parts.candidates) is None:
        return actions
    axes = tuple(x._replace(rows=replace(x.rows, size=sizes[x.rows])) for x in candidates.axes)
    if actions.space == "Discrete":
        return actions.with_counts((candidates._replace(axes=axes).width,))
    return actions.with_counts(tuple(axis.size for axis in axes))


def _resized_leaf(path: Path, leaf: Leaf, parts: ObservationParts, sizes: Sizes) -> Leaf:
    """The spec of the array at `path`, for those `sizes`."""
    for graph in (x for x in parts.graphs if path == x.links):
        added, shape = (
            sizes[graph.nodes] - graph.nodes.size,
            (sizes[graph], 2)[:: -1 if graph.edge_axis else 1],
        )
        leaf = replace(leaf, counts=leaf.counts and (max(leaf.counts) + added,), starts=leaf.starts[:1])
        return _repeated(replace(leaf, span=leaf.span and (leaf.span[0], leaf.span[1] + added)), shape)
    if path in parts.pair_features:
        return _repeated(leaf, (*(sizes[rows] for rows in parts.candidate_sets), *leaf.shape[2:]))
    owner = next((x for x in sizes if x.holds(path)), None)
    return leaf if owner is None else _repeated(leaf, (sizes[owner], *leaf.shape[1:]))


def _resized_mask(interface: Interface, path: Path, leaf: Leaf, actions: Actions) -> Leaf:
    """The spec of the mask at `path` in the observation, or of one part's, for the new `actions`."""
    if interface.source.span:
        return leaf
    if path != interface.source.path:
        return _repeated(leaf, (actions.counts[int(path[-1])],))
    return _repeated(leaf, (actions.width,) if len(leaf.shape) == 1 else actions.counts)


def _repeated(leaf: Leaf, shape: tuple[int, ...]) -> Leaf:
    """The `leaf` with another `shape`, over which the categories of its first items repeat."""
    counts, starts = (
        x and tuple(np.resize(x, math.prod(shape)).tolist()) for x in (leaf.counts, leaf.starts)
    )
    return replace(leaf, shape=shape, counts=counts, starts=starts)
