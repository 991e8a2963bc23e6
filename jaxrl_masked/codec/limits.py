"""How many items each Sequence, and how many nodes and edges each Graph, is padded to."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.spec import Path, describe, dotted, is_edges_key
from jaxrl_masked.errors import UsageError

EDGES_PER_NODE = 16  # for max_edges=auto


class ItemLimits(NamedTuple):
    """The settings that decide those numbers."""

    max_rows: int | None = None  # as in the config
    max_edges: int | None = None  # as in the config
    network: NetworkConfig = NetworkConfig()  # whose candidates have an item for each action
    known: Mapping[Path, int] = MappingProxyType({})  # a saved policy's limits, which the keys only raise
    known_actions: Actions | None = None  # with others, the limits of its candidates no longer hold
    graphs: Mapping[Path, tuple[int, int]] = MappingProxyType({})  # stored weights' room for nodes and edges

    def max_items(self, path: Path, actions: Actions) -> int:
        """The length that the Sequence at `path` is padded to."""
        if (place := self.place_among_candidates(path)) is not None:
            if path in self.known and self.known_actions and self.known_actions.counts == actions.counts:
                return self.known[path]
            if actions.space == "MultiDiscrete" and place < actions.parts:
                return actions.counts[place]
            stated = self.max_rows if len(self.network.candidate_keys) > 1 else None
            return stated or max(actions.width - sum(self.network.rowless_actions), 1)
        of_edges = is_edges_key(path) or dotted(path) == self.network.edges
        stated = (self.max_edges if of_edges else None) or self.max_rows
        if not (limit := max(self.known.get(path, 0), stated or 0)):
            name = dotted(path).removesuffix(".nodes")
            key, flag = f"max_rows=N or, if each row is an action, network.candidates={name}", "max_rows=N"
            key, flag = ("max_edges=N",) * 2 if of_edges and self.network.edges else (key, flag)
            raise UsageError(
                f"{describe(path)} varies in length, and is padded to a stated maximum.\n"
                f"Set {key}. For a script or for random play, give {flag}."
            )
        return limit

    def max_graph_edges(self, path: Path, nodes: int) -> int:
        """The room for edges in the Graph at `path`, which has room for so many `nodes`."""
        known_nodes, known = self.graphs.get(path, (0, 0))
        if nodes == known_nodes and self.known:
            return max(known, self.max_edges or 0)
        return self.max_edges or edges_for(nodes, known_nodes, known)

    def place_among_candidates(self, path: Path) -> int | None:
        """Which of the candidates' keys names the rows at `path`, or the Graph whose nodes they are."""
        names = {dotted(path), dotted(path).removesuffix(".nodes")}
        return next((i for i, key in enumerate(self.network.candidate_keys) if key in names), None)


def edges_for(nodes: int, known_nodes: int, known_edges: int) -> int:
    """Room for the edges of so many `nodes`: as for max_edges=auto, or in a known proportion that was not."""
    if known_edges != min(EDGES_PER_NODE, known_nodes) * known_nodes:
        return math.ceil(known_edges * nodes / known_nodes)
    return min(EDGES_PER_NODE, nodes) * nodes
