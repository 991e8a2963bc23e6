"""A run and its pieces as pure functions, for your own `jit` and `vmap`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from jax import Array

from jaxrl_masked.agents import registry
from jaxrl_masked.agents.contract import Agent
from jaxrl_masked.agents.extra_loss import LossBatch, LossOutputs, load_function
from jaxrl_masked.codec.building import InterfaceSettings
from jaxrl_masked.config.inactive_keys import UserKeys, find_inactive_keys
from jaxrl_masked.config.reading import ConfigSource, read_keys, resolve
from jaxrl_masked.config.schema import Config, agent_settings
from jaxrl_masked.core.masking import (
    masked_argmax,
    masked_entropy,
    masked_log_prob,
    masked_probabilities,
    masked_sample,
)
from jaxrl_masked.core.projection import project
from jaxrl_masked.core.returns import gae, n_step
from jaxrl_masked.core.statistics import masked_mean
from jaxrl_masked.core.types import Inputs, Rollout
from jaxrl_masked.envs.games.jax_game import GameEnv
from jaxrl_masked.envs.jax.env import Env
from jaxrl_masked.envs.loading import env_factory
from jaxrl_masked.envs.opening import open_env
from jaxrl_masked.errors import UsageError, key_conflict
from jaxrl_masked.rollouts import collector
from jaxrl_masked.rollouts.collector import Collector
from jaxrl_masked.rollouts.raising import raising_faults
from jaxrl_masked.self_play.loading import AT_RANDOM, load_opponent
from jaxrl_masked.self_play.opponents import Opponents
from jaxrl_masked.training.defaults import needs_survey, with_task_defaults
from jaxrl_masked.training.inheritance import adopt, inherit, resolve_with_parent, with_stored_bounds
from jaxrl_masked.training.jitted import make_train, to_policy

__all__ = [
    "Agent",
    "Collector",
    "Inputs",
    "LossBatch",
    "LossOutputs",
    "Rollout",
    "gae",
    "make_agent",
    "make_collector",
    "make_env",
    "make_train",
    "masked_argmax",
    "masked_entropy",
    "masked_log_prob",
    "masked_probabilities",
    "masked_sample",
    "n_step",
    "project",
    "to_policy",
    "weighted_mean",
]


def make_agent(config: ConfigSource = None, /, **overrides: Any) -> Agent:
    """The agent that `jm.fit` would train with the same arguments. The environment serves only to set it up.

    Its schedules end at `total_steps`. Without that key, the learning rate is constant.
    With `init_from`, its `init` starts from that run.
    """
    resolved, parent = resolve_with_parent(config, overrides)
    UserKeys.read(config, overrides).reject_inactive(find_inactive_keys(resolved))
    if resolved.env is None:
        raise UsageError("make_agent takes the spaces from an environment.\nAdd env=...")
    if resolved.network.critic_input:
        raise UsageError(
            "network.critic_input is set, but make_collector gives none.\nUse make_train or jm.fit."
        )
    explicit_keys = read_keys(None if isinstance(config, Config) else config) | read_keys(overrides)
    if "total_steps" not in explicit_keys and resolved.total_steps == Config().total_steps:
        resolved = _disable_annealing(resolved, explicit_keys)
    reading = InterfaceSettings.of(resolved, parent.interface if parent else None)
    opened = open_env(
        resolved.env, resolved.env_kwargs, reading, resolved.seed, survey=lambda _: needs_survey(resolved)
    )
    resolved = with_task_defaults(resolved, opened._replace(game=None), parent)  # it takes one seat of a game
    interface = with_stored_bounds(opened.interface, reading.stored, resolved.network)
    # One device, since the caller's own `jit` places the work.
    settings = agent_settings(resolved, extra_loss=load_function(resolved.extra_loss), devices=1, hosts=1)
    agent = registry.make_agent(resolved.agent, interface.task, settings)
    if parent is None:
        return agent
    child = replace(
        parent, agent=resolved.agent, interface=interface, network=resolved.network, head=agent.head
    )
    fields = inherit(parent, str(resolved.init_from), child, agent).fields
    return replace(agent, init=lambda key, traced=None: adopt(agent, agent.init(key, traced), fields))


def _disable_annealing(config: Config, explicit_keys: Mapping[str, Any]) -> Config:
    """Return `config` with its default annealing off, since the length of the caller's loop is unknown."""
    section = getattr(config, config.agent)
    names = [name for name, value in vars(section).items() if name.startswith("anneal_") and value]
    for name in names:
        key = section.prefix + name
        if key in explicit_keys or key in section.changed_keys():
            raise key_conflict(
                key, "total_steps is not", "Pass total_steps, at which the schedule reaches 0."
            )
    return replace(config, **{config.agent: replace(section, **dict.fromkeys(names, False))})


def make_env(env: Any, env_kwargs: Mapping[str, Any] | None = None) -> Env:
    """The JAX environment that a config's `env` names, such as `builtin/CartPole`.

    In a game, the other seats move at random.
    """
    made = env_factory(env, dict(env_kwargs or {}))()
    if not isinstance(made, Env):
        raise UsageError(
            "This is a Gymnasium environment, which cannot run inside jit.\nUse jm.fit, or write a jm.Env."
        )
    if not isinstance(made, GameEnv):
        return made
    opened = open_env(made, {}, InterfaceSettings(), 0)
    at_random = dict.fromkeys(opened.game.roles if opened.game else (), AT_RANDOM)
    return Opponents(opened, load_opponent("opponent", AT_RANDOM, opened), AT_RANDOM, at_random).seated().env  # type: ignore[arg-type, return-value]


def make_collector(
    env: Any,
    agent: Agent,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    mask: str = "auto",
    mask_form: str = "auto",
    ignore: Sequence[str] = (),
) -> Collector:
    """A collector of `agent`'s rollouts in a JAX environment. Unlike `jm.fit`, it checks no values.

    The exception is an agent with `max_legal`, whose collector raises from `jit` and never cuts a list short.
    """
    made = make_env(env, env_kwargs)
    reading = InterfaceSettings.of(resolve({"mask": mask, "mask_form": mask_form, "ignore": ignore}))
    interface = open_env(made, {}, reading._replace(max_legal=agent.max_legal), 0).interface
    plain = collector.make_collector(made, interface, agent)
    return raising_faults(plain, interface, agent.num_envs) if agent.max_legal else plain


def weighted_mean(values: Array, weight: Array) -> Array:
    """The mean [...] of `values` [T, B, ...] where `weight` [T, B] is true. The others may hold NaN."""
    return masked_mean(values, weight)
