"""Training runs that differ only in their seeds and traced settings, as one vmapped program."""

import math
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxrl_masked.config.schema import agent_settings
from jaxrl_masked.core.types import Tree, index
from jaxrl_masked.errors import Diverged
from jaxrl_masked.rollouts.vmapped_runner import VmappedRunner
from jaxrl_masked.runtime.named_arrays import stack_trees
from jaxrl_masked.runtime.seeds import Stream, generator, key_data
from jaxrl_masked.runtime.sharding import Shards
from jaxrl_masked.training import memory_check
from jaxrl_masked.training.devices import calls_python
from jaxrl_masked.training.loop import StepResult
from jaxrl_masked.training.progress import OnlineTrainer
from jaxrl_masked.training.setup import Setup

_MEMORY_SHARE = 0.5  # of a device's, since the system, other workers and the host's copies need theirs


def compile_group(setup: Setup, runs: int, cores: int) -> VmappedRunner:
    """A runner for so many `runs` like `setup`'s or, if they outgrow memory, for an even share of them."""
    devices = min(jax.local_device_count(), runs, cores if jax.default_backend() == "cpu" else runs)
    devices = 1 if devices > 1 and calls_python(setup.opened, setup.config.network) else devices
    available = _MEMORY_SHARE * memory_check.device_bytes(jax.local_device_count())
    fitting = available / memory_check.state_bytes(setup.agent)  # runs on each device
    runner = VmappedRunner(*setup.jax_env(), setup.agent, Shards(devices))
    examples = (
        setup.opponent.params if setup.opponent and setup.opponents_change else None,
        next(setup.demos()),
    )
    while True:  # only the compiled program knows what its scratch space adds
        turns = math.ceil(runs / (devices * max(int(fitting), 1)))
        each = math.ceil(runs / (devices * turns))
        size = each * devices
        needed = runner.compile(setup.init, _init_arguments([setup] * size), *stack_trees([examples] * size))
        if needed <= available or each == 1:
            return runner
        fitting = each * available / needed


class VmappedTrainer(OnlineTrainer):
    """The `Trainer` of a group. The runner's spare places hold frozen copies of the first run.

    Args:
      saved: each run's snapshot; all are empty, or all are of the same iteration
    """

    def __init__(self, setups: list[Setup], runner: VmappedRunner, saved: list[dict[str, Any]]) -> None:
        self._agent, self._runner, spare = setups[0].agent, runner, runner.size - len(setups)
        padded, resumed = setups + setups[:1] * spare, saved + saved[:1] * spare if saved[0] else []
        rngs = [generator(setup.config.seed, Stream.TRAINING) for setup in padded]
        self._states = runner.begin(rngs, _init_arguments(padded), [own["runner"] for own in resumed])
        if resumed:
            self._states = setups[0].restore(self._states, stack_trees([own["agent"] for own in resumed]))
        self._errors, self._opponent = (
            runner.faults(),
            setups[0].opponent if setups[0].opponents_change else None,
        )
        self._weights: Tree = None  # [M] on the host, fetched at most once a step
        super().__init__(setups, saved)

    def step(self, runs: list[int]) -> dict[int, StepResult]:
        inputs = {}
        for run in runs:
            own = self._progress[run]
            opponent = self._opponent and self._opponent.next_params(
                own.pool, own.stats.steps, partial(self.weights, run)
            )
            inputs[run] = opponent, next(own.demos)
        places, iteration = range(self._runner.size), self._progress[runs[0]].iteration
        opponents, demos = stack_trees([inputs.get(place, inputs[runs[0]]) for place in places])
        active = np.isin(places, runs)
        self._states, *results = self._runner.iterate(self._states, active, iteration, opponents, demos)
        self._weights, self._errors = None, self._runner.faults() | self._errors
        return {run: self._errors.get(run) or self._add(run, *index(results, run)) for run in runs}

    def intact(self, run: int) -> bool:
        return run not in self._errors and not any(x.is_deleted() for x in jax.tree.leaves(self._states))

    def weights(self, run: int) -> Tree:
        self._weights = self._weights or jax.tree.map(np.array, self._agent.weights(self._states))
        return jax.tree.map(np.array, index(self._weights, run))

    def snapshot(self, run: int) -> dict[str, Any]:
        state = index(self._runner.shards.fetch(self._states), run)
        return self._progress[run].snapshot(state, self._runner.snapshot(run))

    def _add(self, run: int, outcomes: Any, metrics: Any) -> StepResult:
        try:
            return self._progress[run].add(outcomes, metrics, partial(self.weights, run))
        except Diverged as error:
            return self._errors.setdefault(run, error)


def _init_arguments(setups: list[Setup]) -> tuple[Any, ...]:
    """[M] each: the arguments of `Setup.init` for those runs."""
    keys = [key_data(generator(setup.config.seed, Stream.WEIGHTS)) for setup in setups]
    return stack_trees(keys), stack_trees(
        [jax.tree.map(np.float32, agent_settings(x.config).traced()) for x in setups]
    )
