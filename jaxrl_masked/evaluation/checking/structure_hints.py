"""Hints that name the config keys for structure that an observation's key names suggest."""

from collections.abc import Iterator
from dataclasses import replace

from jaxrl_masked.codec.presence import mark_rows
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.spec import Task, describe, dotted, get_part, leaves
from jaxrl_masked.networks.encoders.graphs import find_graphs
from jaxrl_masked.networks.encoders.parts import find_parts


def find_structure_hints(task: Task, network: NetworkConfig) -> Iterator[str]:
    """Yield a line for each array that is read as features, but is named like padding flags or edges."""
    for path, leaf in leaves(mark_rows(task.obs, replace(network, padded_rows=True))):
        if leaf.marks_rows and not get_part(task.obs, path).marks_rows:
            yield f"{describe(path)} is read as features. If it marks padding, set network.padded_rows=true."
    if network.edges is not None:
        return
    parts = find_parts(task, network)
    known_links = [graph.links for graph in parts.graphs]
    for graph in find_graphs(task, replace(network, edges="auto"), parts.candidate_sets):
        if graph.links not in known_links:
            path = graph.links[:-1] if graph.in_sequence else graph.links
            hint = f"If it is an edge list, set network.edges={dotted(path)}."
            yield f"{describe(path)} is read as features. {hint}"
