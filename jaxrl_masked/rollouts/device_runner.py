"""Collection and learning inside one `jit`, for JAX environments."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from jaxrl_masked.agents.contract import Agent
from jaxrl_masked.codec import jax_rows
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.core.types import Rollout, Tree, as_key, index
from jaxrl_masked.envs.gym.batch import env_error
from jaxrl_masked.envs.jax.env import Env
from jaxrl_masked.recordings.records import as_records
from jaxrl_masked.rollouts.collector import Collector, CollectorState, Fault, make_collector
from jaxrl_masked.rollouts.episodes import RolloutOutcomes
from jaxrl_masked.runtime.compiling import compile_in_background, compiler_options, shapes_of
from jaxrl_masked.runtime.named_arrays import keys_as_data, named_arrays, restore_like
from jaxrl_masked.runtime.seeds import key_data
from jaxrl_masked.runtime.sharding import Axes

COLLECTOR_AXES: Axes = CollectorState._make([0, None, 0])
_ROLLOUT_AXES: Axes = Rollout(rows=1, action=1, extras=1, carry=1, prev_action=0, first=0)  # type: ignore[arg-type]


class DeviceRunner:
    """The runner for a JAX environment: each rollout and its `learn` are one compiled call."""

    processes = 1  # that collect, on each host

    def __init__(
        self,
        env: Env,
        interface: Interface,
        agent: Agent,
        watch: Callable[[np.ndarray], None] | None,
        params: Callable[[], Tree] | None = None,
    ) -> None:
        self._interface, self._agent, self._watch, self._params = interface, agent, watch, params
        self._collector = make_collector(env, interface, agent, own_keys=True)
        self._init = agent.shards.jit(
            lambda data: self._collector.init(as_key(data)),
            (None,),
            COLLECTOR_AXES,
            compiler_options=compiler_options(once=True),
        )
        self._step: Any = None

    @contextmanager
    def playing(self, rng: np.random.Generator) -> Iterator[Self]:
        """A context in which it has fresh environments, seeded from `rng`."""
        self._rng = rng
        yield self

    def start_compiling(self, state: Tree, demos: Rollout | None) -> None:
        """Trace an iteration for a `state` of these shapes, and have another thread compile it."""
        envs = self._init.eval_shape(np.zeros(2, np.uint32))
        self._step = compile_in_background(self._lower(state, envs, demos))

    def begin(self, state: Tree, demos: Rollout | None = None, saved: dict[str, Any] | None = None) -> None:
        """Reset the environments, or go on from a `saved` snapshot, and compile."""
        if self._step is None:
            self.start_compiling(shapes_of(state), demos)
        self._envs = self._init(key_data(self._rng))
        self._raise_fault(self._agent.shards.fetch(self._envs.fault.found))
        if saved:
            self._rng.bit_generator.state = saved["rng"]
            position = restore_like(self._envs.position, saved["position"])
            self._envs = self._envs._replace(position=position)
        self._step.result()

    def snapshot(self) -> dict[str, Any]:
        """Its part of a checkpoint. Every host must ask."""
        position = self._agent.shards.fetch(keys_as_data(self._envs.position))
        return {"rng": self._rng.bit_generator.state, "position": named_arrays(position)}

    def _lower(self, state: Tree, envs: CollectorState, demos: Rollout | None) -> Any:
        shards, kept = self._agent.shards, (self._agent.state_axes, COLLECTOR_AXES)
        step = shards.jit(
            partial(collect_and_learn, self._collector, self._agent, watched=bool(self._watch)),
            in_axes=(*kept, None, None, None, None),
            out_axes=(*kept, (1, None, _ROLLOUT_AXES if self._watch else None)),
            donate_argnums=(0, 1),
        )
        examples = (self._env_params(), np.zeros((2, 2), np.uint32), np.int32(0), demos)
        return step.lower(state, envs, *examples)

    def iterate(
        self, state: Tree, iteration: int, demos: Rollout | None = None
    ) -> tuple[Tree, RolloutOutcomes, dict[str, Any]]:
        """Collect one rollout and learn from it. The buffers of `state` are donated."""
        given = (self._env_params(), key_data(self._rng, 2), np.int32(iteration), demos)
        state, self._envs, results = self._step.result()(state, self._envs, *given)
        found, (outcomes, metrics, rollout) = self._agent.shards.fetch((self._envs.fault.found, results))
        self._raise_fault(found)
        if self._watch:
            self._watch(as_records(self._interface, rollout))
        return state, outcomes, metrics

    def _env_params(self) -> list[Array] | None:
        return jax.tree.leaves(self._params()) if self._params else None

    def _raise_fault(self, found: np.ndarray) -> None:
        if found.any():
            faults = self._agent.shards.fetch(self._envs.fault)
            raise fault_error(self._interface, faults, self._agent.num_envs)


def collect_and_learn(
    collector: Collector,
    agent: Agent,
    state: Tree,
    envs: CollectorState,
    params: list[Array] | None,
    keys: Array,
    iteration: Array,
    demos: Rollout | None,
    watched: bool = False,
) -> Any:
    """One iteration on a JAX environment, which `fit`, vmapped groups and `make_train` all run.

    Args:
      params: the arrays of the environment's params, if they have changed
      keys: [2, 2], the data of the keys for collecting and for learning

    Returns:
      `state, envs, (outcomes, metrics, rollout)`, where the rollout is None unless it is `watched`
    """
    envs = envs._replace(params=params or envs.params)
    envs, rollout = collector.collect(state, envs, as_key(keys[0]))
    state, metrics = agent.learn(state, rollout, as_key(keys[1]), iteration=iteration, demos=demos)
    rows = rollout.rows
    outcomes = RolloutOutcomes(rows.reward, rows.terminated, rows.truncated)
    shown = replace(rollout, rows=replace(rows, critic_input=None), extras={}, carry=())
    return state, envs, (outcomes, metrics, shown if watched else None)


def fault_error(interface: Interface, faults: Fault, num_envs: int) -> Exception:
    """The error for the earliest of the devices' `faults` [D], which are on the host."""
    device = np.where(faults.found, faults.step, np.inf).argmin()
    fault, each = index(faults, device), num_envs // len(faults.found)
    problem = jax_rows.row_error(interface, fault.raw)
    return env_error(problem, int(device * each + fault.env), int(fault.age))
