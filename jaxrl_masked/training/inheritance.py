"""`init_from`: the settings and the weights that a new run takes from a parent run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_masked.agents.contract import Agent, same_shapes
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.codec.limits import ItemLimits
from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.config.reading import ConfigSource, chosen_keys, read_keys, resolve, starting_config
from jaxrl_masked.config.schema import Config
from jaxrl_masked.core.spec import (
    Leaf,
    Path,
    describe,
    get_part,
    graph_limits,
    leaves,
    map_leaves,
)
from jaxrl_masked.core.types import Tree
from jaxrl_masked.errors import UsageError
from jaxrl_masked.networks.encoders.parts import find_parts
from jaxrl_masked.policy.file import PolicyData, load_policy
from jaxrl_masked.policy.resizing import at_sizes_of, suited_to, trained_sizes
from jaxrl_masked.system.files import user_path

# The network's keys that may differ from the parent's: they shape nothing, or parts that can be left out.
_MAY_DIFFER = ("head_sizes", "shared", "critic_width", "critic_obs_only", "critic_input", "encoder", "matmul")


class Inheritance(NamedTuple):
    """What a run takes from its parent's weights."""

    fields: dict[str, Tree]  # of the weights; `params` holds only the parts that are taken
    taken: list[str]  # in words
    fresh: list[str]

    def __str__(self) -> str:
        fresh = f"; new: {', '.join(self.fresh)}" if self.fresh else ""
        return f"took over {', '.join(self.taken) or 'nothing'}{fresh}"


def resolve_with_parent(
    source: ConfigSource, overrides: Mapping[str, Any]
) -> tuple[Config, PolicyData | None]:
    """The config, and the policy that its `init_from` names, whose network is then the default one."""
    start = starting_config(keys := chosen_keys(source), overrides)
    if start.init_from is None:
        return resolve(keys, overrides), None
    encoder = None if isinstance(start.network.encoder, str) else start.network.encoder
    parent = load_policy(user_path(start.init_from), encoder, 'jm.fit(network={"encoder": ...})')
    limits = _inherited_limits(parent)
    head = {f"{parent.agent}.{key}": parent.head[key] for key in AGENTS[parent.agent].inherited_keys}
    defaults = read_keys({"network": parent.network, **limits, **head})
    defaults |= {"ignore": parent.interface.ignore, "max_legal": parent.interface.actions.max_legal}
    if (actions := parent.interface.actions).max_legal and actions.joint:  # its form may make it a table
        defaults["mask_form"] = actions.mask_form
    return resolve(defaults | keys, overrides), parent


def _inherited_limits(parent: PolicyData) -> dict[str, int | None]:
    """The `max_rows` and `max_edges` of the parent's run. A Graph's edges follow its nodes instead."""
    limits, parts = ItemLimits(network=parent.network), find_parts(parent.interface.task, parent.network)
    sequences, graphs = parent.interface.sequences, [x for x in parts.graphs if x.in_sequence]
    follow_actions = [x for x in sequences if limits.place_among_candidates(x) is not None]
    if len(parent.network.candidate_keys) > 1 and len(parts.candidate_sets) > parent.interface.actions.parts:
        follow_actions = []
    of_edges = [x for x in sequences if any(graph.holds((*x, "present")) for graph in graphs)]
    rows = [n for path, n in sequences.items() if path not in follow_actions + of_edges]
    edges = [x.size for x in graphs if x.links[:-2] not in graph_limits(parent.interface.obs)]
    return {"max_rows": max(rows, default=None), "max_edges": max(edges, default=None)}


def with_trained_sizes(
    interface: Interface, stored: Interface | None, parent: PolicyData | None
) -> Interface:
    """The interface with the sizes that the weights of a `parent`, or a `stored` checkpoint, have known."""
    if parent is None or parent.interface.has_same_task(interface):
        return replace(interface, trained=stored.trained._replace(resized=False)) if stored else interface
    task, known = at_sizes_of(parent, interface).interface.task, trained_sizes(parent)
    sizes = {x.roots[0]: x.size for x in find_parts(task, parent.network).sets}
    rows = tuple((root, max(most, sizes.get(root, 0))) for root, most in known.rows)
    return replace(interface, trained=known._replace(rows=rows))


def with_stored_bounds(interface: Interface, stored: Interface | None, network: NetworkConfig) -> Interface:
    """The interface with the bounds that `stored` weights know its integer Boxes by, for `network.ids_input`.

    A clone of plain arrays, say, has other bounds than its environment. Those of `network.categories` stay,
    since there a difference is refused.
    """
    if stored is None or not network.ids_input:
        return interface
    spans = {path: leaf.span for path, leaf in leaves(stored.obs)}
    embedded = find_parts(interface.task, network).embedded

    def as_stored(path: Path, leaf: Leaf) -> Leaf:
        return leaf if path in embedded else replace(leaf, span=spans.get(path, leaf.span))

    return replace(interface, obs=map_leaves(as_stored, interface.obs))


def inherit(parent: PolicyData, name: str, child: PolicyData, agent: Agent) -> Inheritance:
    """What `agent`, whose policy will be like `child`, can use of the `parent` that the user calls `name`."""
    fix, task = "Start from a run with the same spaces and the same kind of mask.", child.interface.task
    subject = f"init_from is {name}, which was trained on"
    suited_to(parent, child.interface, subject, "This run has", fix)
    listed = bool(parent.interface.actions.max_legal)
    if listed != bool(task.actions.max_legal) and parent.network.candidates is None:
        raise UsageError(
            f"init_from is {name}, which was trained {'with' if listed else 'without'} max_legal, and so has "
            "other layers for its actions.\nLeave max_legal out, and the run takes its value from there."
        )
    parent_network = replace(parent.network, prev_action_input=parent.network.sees_prev_action)
    for key, theirs in vars(parent_network).items():
        if key not in _MAY_DIFFER and (ours := getattr(child.network, key)) != theirs:
            raise UsageError(
                f"network.{key} is {ours}, but the weights of {name} are for {theirs}.\n"
                "Leave that key out, and the run takes its value from there."
            )
    for path in find_parts(task, child.network).embedded:
        if (now := get_part(task.obs, path).span) != (then := get_part(parent.interface.task.obs, path).span):
            raise UsageError(
                f"{describe(path)} has the bounds {now}, but the ids that {name} learned have {then}.\n"
                "Give its Box the same bounds."
            )
    weights, shapes = parent.weights, child.weight_shapes()
    wanted, same_statistics = shapes.params, same_shapes(weights.normalizer, shapes.normalizer)
    trained = {part: x for part, x in weights.params.items() if part in AGENTS[parent.agent].trained_parts}
    # Every part reads what the normaliser gives, or what another part makes of that.
    fields = agent.inherit(wanted, weights._replace(params=trained if same_statistics else {}))
    fields |= {"normalizer": weights.normalizer} if same_statistics else {}
    parts = {part: words for part, words in AGENTS[child.agent].trained_parts.items() if part in wanted}
    taken = [words for part, words in parts.items() if part in fields["params"]]
    statistics = ["the normaliser"] if jax.tree.leaves(fields.get("normalizer")) else []
    return Inheritance(fields, taken + statistics, [words for words in parts.values() if words not in taken])


def adopt(agent: Agent, state: Tree, fields: dict[str, Tree]) -> Tree:
    """A new `state` of the agent, with copies of the inherited `fields` in place of its own."""
    if agent.adopt is None:
        return state
    fields = jax.tree.map(jnp.copy, fields)
    return agent.adopt(state, fields | {"params": agent.weights(state).params | fields["params"]})
