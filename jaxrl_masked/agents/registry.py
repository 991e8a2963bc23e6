"""Building an agent or its actor from its record in `config.agents.registry`."""

from dataclasses import replace
from functools import wraps
from pkgutil import resolve_name
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl_masked.agents.contract import Actor, Agent
from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.config.agents.spec import AgentSettings
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.spec import Task
from jaxrl_masked.errors import UsageError, either


def make_agent(name: str, task: Task, settings: AgentSettings[Any]) -> Agent:
    """The agent of that name, if it can act in the task's action space."""
    if (space := task.actions.space) not in AGENTS[name].action_spaces:
        able = either(x for x, spec in AGENTS.items() if space in spec.action_spaces and not spec.offline)
        raise UsageError(
            f"The action space is {task.actions}, but {name} needs {either(AGENTS[name].action_spaces)}.\n"
            f"Use agent={able}, or offer a few of its values through a gymnasium.ActionWrapper."
        )
    agent = resolve_name(AGENTS[name].make_agent)(task, settings)
    agent = replace(agent, max_legal=task.actions.max_legal)
    learn_in_32_bits = _in_32_bits(agent.learn)

    def learn(*arguments: Any, iteration: Any, **keywords: Any) -> Any:
        return learn_in_32_bits(*arguments, iteration=jnp.asarray(iteration, jnp.int32), **keywords)

    return replace(agent, init=_in_32_bits(agent.init), act=_in_32_bits(agent.act), learn=learn)


def make_actor(name: str, task: Task, network: NetworkConfig, **head: Any) -> Actor:
    """The actor of the agent of that name. `head` holds the settings of `Agent.head`."""
    actor = resolve_name(AGENTS[name].make_actor)(task, network, **head)
    return actor._replace(init=_in_32_bits(actor.init), apply=_in_32_bits(actor.apply))


def _in_32_bits(function: Any) -> Any:
    """`function`, traced as without `jax_enable_x64`. That is for environments, and changes no agent."""

    @wraps(function)
    def traced(*arguments: Any, **keywords: Any) -> Any:
        with jax.enable_x64(False):
            return function(*arguments, **keywords)

    return traced
