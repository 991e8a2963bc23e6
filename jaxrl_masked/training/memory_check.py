"""Refusing a run that cannot fit in memory, before any of it is allocated."""

import math

import jax
import numpy as np

from jaxrl_masked.agents.contract import Agent
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.config.agents.spec import UpdateSize
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.types import Tree, as_key
from jaxrl_masked.errors import UsageError
from jaxrl_masked.system.machine import memory_bytes


def state_shapes(agent: Agent) -> Tree:
    """The agent's state as a tree of `jax.ShapeDtypeStruct`. JAX traces it once for each agent."""
    return jax.eval_shape(agent.init, jax.eval_shape(as_key, np.zeros(2, np.uint32)))


def tree_bytes(tree: Tree) -> int:
    """The size of a tree's arrays, which may be only `jax.ShapeDtypeStruct`."""
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def state_bytes(agent: Agent) -> int:
    """The size of one device's part of the agent's state."""
    return tree_bytes(agent.shards.own_shapes(state_shapes(agent), agent.state_axes))


def update_bytes(interface: Interface, network: NetworkConfig, update: UpdateSize) -> int:
    """A lower bound on an `update`: each row once, and each layer's output for a gradient step's rows."""
    widths = (*network.encoder_sizes, *network.head_sizes, interface.actions.mask_size)
    widths += () if network.memory == "none" else network.memory_sizes
    return update.rows_held * interface.layout().itemsize + update.rows_per_gradient * 4 * sum(widths)


def device_bytes(cores: int) -> int:
    """An accelerator's memory, or one core's share of the host's, among so many `cores`."""
    own = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return own or memory_bytes() // cores


def check_memory(agent: Agent, interface: Interface, network: NetworkConfig, update: UpdateSize) -> None:
    """Raise a UsageError if the agent's state, or that and one `update`, is larger than a device's memory."""
    needed, there = state_bytes(agent), device_bytes(agent.shards.count // agent.shards.hosts)
    limit = f"this {jax.default_backend()} has {there / 2**30:,.1f} GiB"
    if needed > there:
        raise UsageError(
            f"The agent, with any replay buffer, needs {needed / 2**30:,.1f} GiB, but {limit}.\n"
            f"Lower {update.state_keys}, or observe a smaller dtype."
        )
    needed += update_bytes(interface, network, update) // agent.shards.count
    if needed > there:
        raise UsageError(
            f"An update on {update.rows_held:,} rows needs at least {needed / 2**30:,.1f} GiB, but {limit}.\n"
            f"Lower {update.keys}."
        )
