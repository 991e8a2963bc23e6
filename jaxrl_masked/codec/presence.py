"""Marking the `present` flags with which an environment pads rows of its own."""

from dataclasses import replace

from gymnasium import spaces

from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.spec import (
    EDGE_LIST_KEYS,
    NODE_KEYS,
    Leaf,
    Path,
    Spec,
    dotted,
    get_part,
    holds_padded_rows,
    leaves,
    map_leaves,
)


class PaddingMask(spaces.MultiBinary):
    """The space of a built-in environment's `present` flags, which mark padding without a config key."""


def mark_rows(obs: Spec, network: NetworkConfig) -> Spec:
    """The spec `obs`, with `marks_rows` set on each `present` that has a flag for each row beside it.

    Those rows are a Dict's only other key, `rows`, or candidates, or a graph's nodes. Elsewhere an array of
    that name is a feature like any other, as it is everywhere without `network.padded_rows`.
    """
    if not network.padded_rows:
        return obs

    def mark(path: Path, leaf: Leaf) -> Leaf:
        is_flags = len(leaf.shape) == 1 and (leaf.kind == "flag" or leaf.span == (0, 1))
        if leaf.marks_rows or path[-1:] != ("present",) or not is_flags:
            return leaf
        place, beside = path[:-1], get_part(obs, path[:-1])
        is_graph = any(x in EDGE_LIST_KEYS or dotted((*place, x)) == network.edges for x in beside)
        rows = [
            part
            for key, part in beside.items()
            if holds_padded_rows(beside)
            or {dotted(place), dotted((*place, key))} & {*network.candidate_keys}
            or (is_graph and network.edges and key in NODE_KEYS)
        ]
        fits = any(
            {x.shape[:1] for _, x in leaves(part)} == {leaf.shape} for part in rows if part is not leaf
        )
        return replace(leaf, marks_rows=fits)

    return map_leaves(mark, obs)


def marked_like(obs: Spec, other: Spec) -> Spec:
    """The spec `obs`, with `marks_rows` as the `other` has it, wherever they both have an array."""
    marks = {path: leaf.marks_rows for path, leaf in leaves(other)}
    return map_leaves(lambda path, leaf: replace(leaf, marks_rows=marks.get(path, leaf.marks_rows)), obs)
