"""A whole run as one pure function, with `lax.scan` in place of the host's loop."""

from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_masked.agents.contract import same_shapes
from jaxrl_masked.config.inactive_keys import UserKeys
from jaxrl_masked.config.reading import ConfigSource
from jaxrl_masked.core.returns import running_return
from jaxrl_masked.core.statistics import Count, masked_mean
from jaxrl_masked.core.types import Tree, as_key, select
from jaxrl_masked.errors import Diverged, UsageError
from jaxrl_masked.policy.policy import Policy
from jaxrl_masked.rollouts.collector import Fault, make_collector
from jaxrl_masked.rollouts.device_runner import collect_and_learn, fault_error
from jaxrl_masked.training.inactive_keys import find_inactive_setup_keys
from jaxrl_masked.training.inheritance import resolve_with_parent
from jaxrl_masked.training.setup import Setup, prepare


@jax.tree_util.register_static
class _NetworkId(str):
    """An agent's name and its network's settings, as text that passes through `jit` and `vmap` as it is."""


class TrainedState(NamedTuple):
    """What `to_policy` needs of a run. Users see it as opaque."""

    weights: Tree
    fault: Fault  # the first bad row that an environment gave, since compiled code cannot raise
    network: _NetworkId


class TrainResult(NamedTuple):
    """What `train(key)` returns."""

    state: TrainedState
    metrics: dict[str, Array]  # [iterations] each


def make_train(config: ConfigSource = None, /, **overrides: Any) -> Callable[[Array], TrainResult]:
    """A pure function `train(key) -> result` that makes a whole run on a JAX environment.

    It is fit for `jit` and `vmap`. It makes `total_steps // (num_envs * rollout_length)` iterations, over
    which the schedules run. It writes no file and makes no evaluation. It takes a config as `jm.fit` does.

    `result.state` is for `to_policy`. `result.metrics` has an array [iterations] for each of the agent's
    metrics, for `env_steps`, and for `return_mean` and `length_mean`, which are NaN where no episode ended.
    """
    setup = _prepare(config, overrides)
    agent = setup.agent
    collector = make_collector(*setup.jax_env(), agent, own_keys=True)
    iterations = setup.config.total_steps // (agent.num_envs * agent.rollout_length)

    def step(loop: Any, given: tuple[Array, Array]) -> tuple[Any, dict[str, Array]]:
        state, envs, fault, steps, running = loop
        state, envs, results = collect_and_learn(collector, agent, state, envs, None, *given, None)
        outcomes, metrics, _ = results
        last = outcomes.terminated | outcomes.truncated
        valid, ended, steps = ~last[:-1], last[1:], steps.add((~last[:-1]).sum())
        for name, amounts in {"return_mean": outcomes.reward[1:], "length_mean": jnp.float32(valid)}.items():
            sums = running_return(running[name], amounts, valid, 1)
            running[name], metrics[name] = sums[-1], jnp.where(ended.any(), masked_mean(sums, ended), jnp.nan)
        fault = select(fault.found, fault, envs.fault)
        return (state, envs, fault, steps, running), metrics | {"env_steps": steps.as_float()}

    def train(key: Array) -> TrainResult:
        keys = jax.random.bits(key, (1 + iterations, 2, 2), jnp.uint32)
        state, envs = setup.init(keys[0, 0]), collector.init(as_key(keys[0, 1]))
        running = dict.fromkeys(("return_mean", "length_mean"), jnp.zeros(agent.num_envs, jnp.float32))
        loop, given = (state, envs, envs.fault, Count.zero(), running), (keys[1:], jnp.arange(iterations))
        (state, _, fault, _, _), metrics = jax.lax.scan(step, loop, given)
        return TrainResult(TrainedState(agent.weights(state), fault, _network_id(setup)), metrics)

    return train


def to_policy(state: TrainedState, config: ConfigSource = None, /, **overrides: Any) -> Policy:
    """The `Policy` of one run's `result.state`. The other arguments are those that `make_train` was given.

    Raises:
      UsageError: also if the run's environment gave a bad value or its training diverged, as `jm.fit` would
    """
    if not isinstance(state, TrainedState) or state.fault.found.ndim > 1:
        raise UsageError(
            "state is not one run's result.state, from make_train.\n"
            "After a vmap, take the first run's with jax.tree.map(lambda x: x[0], result.state)."
        )
    setup, (weights, fault, network) = _prepare(config, overrides), jax.tree.map(np.array, state)
    if network != _network_id(setup) or not same_shapes(weights, setup.policy_data(None).weight_shapes()):
        raise UsageError(
            "state has another agent or network than this config.\nGive what make_train was given."
        )
    if fault.found.any():
        raise fault_error(setup.played().interface, fault, setup.agent.num_envs)
    if not all(np.isfinite(x).all() for x in jax.tree.leaves(weights)):
        raise Diverged("Training diverged: the weights are not finite.\nLower the learning rate.")
    return Policy(setup.policy_data(weights))


def _network_id(setup: Setup) -> _NetworkId:
    """What tells this run's network from another whose weights have the same shapes."""
    return _NetworkId((setup.config.agent, replace(setup.config.network, encoder="auto")))


def _prepare(source: ConfigSource, overrides: dict[str, Any]) -> Setup:
    """The set-up of a run that needs no host, on one device, since the caller's `jit` places the work."""
    config, parent = resolve_with_parent(source, overrides)
    for key in ("imitation.data", "record", "resume"):
        if (value := attrgetter(key)(config)) is not None and value is not False:
            raise UsageError(f"{key} is set, but make_train reads and writes no files.\nUse jm.fit.")
    rows = config.num_envs * getattr(config, config.agent).rollout_length
    config = replace(config, devices=1, hosts=1, total_steps=config.total_steps // rows * rows)
    setup = prepare(config, parent, count_last_rows=True)
    UserKeys.read(source, overrides).reject_inactive(find_inactive_setup_keys(setup))
    if not setup.on_device:
        raise UsageError(
            "This is no JAX environment, so it cannot run inside jit.\nUse jm.fit, or write a jm.Env."
        )
    if setup.opponents_change:
        raise UsageError(
            "env is a game, but the pool of past selves, other roles and the learner's copies are kept "
            "outside jit.\n"
            "Set self_play.opponent to random, to a run's path or, for PPO, to self; or use jm.fit."
        )
    return setup
