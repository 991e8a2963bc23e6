"""Many iterations in one compiled call, so that an accelerator seldom waits for the host."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_masked.agents.contract import Agent
from jaxrl_masked.core.types import Rollout, Tree, index
from jaxrl_masked.rollouts.collector import Collector, CollectorState
from jaxrl_masked.rollouts.device_runner import COLLECTOR_AXES, DeviceRunner, collect_and_learn
from jaxrl_masked.rollouts.episodes import RolloutOutcomes
from jaxrl_masked.runtime.seeds import key_data


class Iteration(NamedTuple):
    """What the host needs of one iteration, to count its episodes and to report on it."""

    outcomes: RolloutOutcomes
    metrics: dict[str, Any]
    weights: Tree  # after it


class LoopedRunner(DeviceRunner):
    """A `DeviceRunner` for one host that makes up to `capacity` iterations in a call, with the same keys.

    It takes no demos and shows no rollouts, since the host would have to act between iterations.
    """

    def __init__(self, *arguments: Any, capacity: int) -> None:
        super().__init__(*arguments)
        self.capacity = capacity

    def _lower(self, state: Tree, envs: CollectorState, demos: Rollout | None) -> Any:
        assert demos is None and self._watch is None
        kept = (self._agent.state_axes, COLLECTOR_AXES)
        step = self._agent.shards.jit(
            partial(iterate_in_a_loop, self._collector, self._agent),
            in_axes=(*kept, None, None, None, None),
            out_axes=(*kept, None, Iteration._make([2, None, None])),
            donate_argnums=(0, 1),
        )
        examples = (self._env_params(), np.zeros((self.capacity, 2, 2), np.uint32), np.int32(0), np.int32(1))
        return step.lower(state, envs, *examples)

    def iterate(
        self, state: Tree, iteration: int, demos: Rollout | None = None
    ) -> tuple[Tree, RolloutOutcomes, dict[str, Any]]:
        state, (only,) = self.iterate_many(state, iteration, 1)
        return state, only.outcomes, only.metrics

    def iterate_many(self, state: Tree, iteration: int, count: int) -> tuple[Tree, Iterator[Iteration]]:
        """Make `count` iterations, from that number on. The buffers of `state` are donated.

        The results are on the host. An environment's fault is raised in the place of its iteration.
        """
        keys = np.zeros((self.capacity, 2, 2), np.uint32)
        keys[:count] = key_data(self._rng, count, 2)
        given = (self._env_params(), keys, np.int32(iteration), np.int32(count))
        state, self._envs, *results = self._step.result()(state, self._envs, *given)
        return state, self._until_fault(*jax.device_get((self._envs.fault.found, *results)))

    def _until_fault(self, found: np.ndarray, made: np.ndarray, results: Iteration) -> Iterator[Iteration]:
        yield from (index(results, i) for i in range(int(made) - int(found.any())))
        self._raise_fault(found)


def iterate_in_a_loop(
    collector: Collector,
    agent: Agent,
    state: Tree,
    envs: CollectorState,
    params: list[Array] | None,
    keys: Array,
    iteration: Array,
    count: Array,
) -> tuple[Tree, CollectorState, Array, Iteration]:
    """`collect_and_learn`, `count` times or until an environment's fault. One program serves every count.

    Args:
      keys: [K, 2, 2], where K is the highest count
      iteration: [], the number of the first
      count: []

    Returns:
      the state, the environments, the number [] of iterations made, and their results [K], then zeros
    """
    chex.assert_shape([keys, iteration, count], [(None, 2, 2), (), ()])

    @jax.jit  # so that the loop reuses the trace that gave the shapes
    def once(state: Tree, envs: CollectorState, i: Array) -> tuple[Tree, CollectorState, Iteration]:
        number = iteration + jnp.minimum(i, 2**31 - 1 - iteration)  # the host's count stops there too
        given = (params, keys[i], number, None)
        state, envs, (outcomes, metrics, _) = collect_and_learn(collector, agent, state, envs, *given)
        return state, envs, Iteration(outcomes, metrics, agent.weights(state))

    def step(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        state, envs, i, results, _ = loop
        state, envs, result = once(state, envs, i)
        results = jax.tree.map(
            lambda xs, x: jax.lax.dynamic_update_index_in_dim(xs, x, i, 0), results, result
        )
        faulty = agent.shards.max(envs.fault.found.any().astype(jnp.int32)) > 0  # all devices stop together
        return state, envs, i + 1, results, (i + 1 < count) & ~faulty

    shapes = once.eval_shape(state, envs, zero := jnp.int32(0))[2]
    results = jax.tree.map(lambda x: jnp.zeros((len(keys), *x.shape), x.dtype), shapes)
    return jax.lax.while_loop(lambda loop: loop[4], step, (state, envs, zero, results, count > 0))[:4]
