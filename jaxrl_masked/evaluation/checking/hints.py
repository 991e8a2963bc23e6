"""The hints of `jm.check`: what is not a fault in an environment, but is likely to make learning worse."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from jaxrl_masked.codec.interface import Interface, ObsPart
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.spec import (
    EDGE_LIST_KEYS,
    NODE_KEYS,
    Path,
    describe,
    dotted,
    get_part,
    is_within,
)
from jaxrl_masked.errors import either
from jaxrl_masked.evaluation.checking.random_play import RandomPlay
from jaxrl_masked.evaluation.checking.structure_hints import find_structure_hints
from jaxrl_masked.networks.encoders.parts import ObservationParts, find_parts

_MIN_PADDING = 9  # a smaller value does little harm, and is more often meant
_PADDED_SHARE = 0.05  # of an array's values, which one must fill to be taken for padding
_MANY_ACTIONS, _FEW_LEGAL = 1000, 0.1  # from so many actions, with at most this share legal, max_legal pays


def find_hints(play: RandomPlay, interface: Interface, space: Any, network: NetworkConfig) -> Iterator[str]:
    """Yield the hints that random `play` gives grounds for. `space` is the observation space."""
    if not len(play.rows):
        return
    if not play.returns and not play.refusal and not play.fault:
        yield (
            f"Play stopped {len(play.rows):,} steps into the first episode, with a return of "
            f"{play.rows['reward'].sum():.4g} so far, since a check is brief.\n"
            "Longer episodes are no fault. Endless ones need a time limit, or no return is ever reported."
        )
    yield from _max_legal_hints(play, interface)
    parts = find_parts(interface.task, network)
    yield from _edge_list_hints(play, interface, parts, network)
    yield from find_structure_hints(interface.task, network)
    for part in interface.parts:
        values = play.rows[part.field]
        is_padded = any(x.holds(part.path) for x in parts.sets_and_graphs if x.flags or x in parts.graphs)
        if part.leaf.kind == "quantity" and values.size and not is_padded:
            if part.path not in parts.embedded:
                yield from _padding_hints(part, values)
            yield from _bounds_hints(part, values, space)


def _edge_list_hints(
    play: RandomPlay, interface: Interface, parts: ObservationParts, network: NetworkConfig
) -> Iterator[str]:
    """Yield a hint for each edge list that is read as plain numbers, or whose ends look wrong."""
    graphs = {graph.links: graph for graph in parts.graphs}
    for part in interface.parts:
        name, values, graph = describe(part.path), play.rows[part.field], graphs.get(part.path)
        if graph and not graph.in_sequence:
            links = np.swapaxes(values, 1, 2) if graph.edge_axis else values
            if len(wrong := links[(links < -1) | (links >= graph.nodes.size)]):
                yield (
                    f"{name} links to node {wrong[0]}, but there are {graph.nodes.size} nodes, so that "
                    "edge is left out.\nNumber the nodes from 0, in their order, and pad with -1."
                )
            elif not graph.flags and ((links == 0).all(2).sum(1) > 1).any():
                yield f"{name} has several edges from node 0 to itself.\nIf they are padding, pad with -1."
        is_named_so = network.edges == "auto" and set(part.path[-1:]) & set(EDGE_LIST_KEYS)
        if is_named_so and not parts.item_axes(part.path) and values.ndim == 3 and 2 in part.leaf.shape:
            yield (
                f"{name} looks like an edge list, but is read as plain numbers.\n"
                f"For message passing, give it integers, name its nodes {either(NODE_KEYS)} or make them "
                f"candidates, and set network.edges={dotted(part.path)}."
            )


def undeclared_hints(obs: Any, space: Any, interface: Interface, path: Path = ()) -> Iterator[str]:
    """Yield a hint for each key of one `obs` that its `space` lacks, unless it holds the mask."""
    if isinstance(space, spaces.Dict) and isinstance(obs, Mapping):
        for key, part in obs.items():
            if key in space.spaces:
                yield from undeclared_hints(part, space[key], interface, (*path, key))
            elif not any(
                is_within(x.path, (*path, key))
                for x in (interface.source, *interface.other_sources)
                if x.root == "obs"
            ):
                problem = (
                    f"{describe((*path, key))} is not in the observation space, so the network never sees it."
                )
                yield f"{problem}\nAdd it to the space, if it should."


def _max_legal_hints(play: RandomPlay, interface: Interface) -> Iterator[str]:
    """Yield a hint if few of many actions were ever legal at once, and `max_legal` is not set."""
    actions = interface.actions
    if actions.max_legal or actions.factored or actions.width < _MANY_ACTIONS:
        return
    if (most := int(actions.count_legal(play.rows["mask"]).max())) <= _FEW_LEGAL * actions.width:
        yield (
            f"At most {most:,} of the {actions.width:,} actions were legal at once, but training pays for "
            f"all.\nSet max_legal to the most that can ever be legal: max_legal={most}, or more if other "
            "play could reach more."
        )


def _padding_hints(part: ObsPart, values: np.ndarray) -> Iterator[str]:
    """Yield a hint if the lowest or the highest of a part's `values` [R, ...] looks like padding.

    It does if it is common, lies far from all others, and comes and goes in the same element.
    """
    distinct = np.unique(values).astype(float)
    for extreme, others in [(distinct[0], distinct[1:]), (distinct[-1], distinct[:-1])]:
        padded = values == extreme
        if len(others) < 3 or abs(extreme) < _MIN_PADDING or padded.mean() < _PADDED_SHARE:
            continue
        if np.abs(others - extreme).min() > np.ptp(others) / 2 and (padded.any(0) & ~padded.all(0)).any():
            keys = f"network.categories={dotted(part.path)} network.padding={extreme:.0f}"
            fix = f" or, if they are ids, set {keys}" if part.leaf.span else ""
            yield (
                f"{describe(part.path)} is {extreme:g} in {padded.mean():.0%} of its places, and otherwise "
                f"from {others[0]:g} to {others[-1]:g}. If that is padding, it swamps the normaliser.\n"
                f"Pad with a value near the others{fix}."
            )


def _bounds_hints(part: ObsPart, values: np.ndarray, space: Any) -> Iterator[str]:
    """Yield a hint if any of a part's `values` lies outside its Box in the observation `space`."""
    box = get_part(space, part.path)
    low, high = (bound if part.keep is None else bound[part.keep] for bound in (box.low, box.high))
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):  # as the values were rounded
            low, high = low.astype(values.dtype), high.astype(values.dtype)
    outside = (values < low) | (values > high)
    if outside.any():
        yield (
            f"{describe(part.path)} reached {values[outside][0]:g}, outside its Box.\n"
            "Training takes the value as it is, but the bounds or the observation are probably wrong."
        )
