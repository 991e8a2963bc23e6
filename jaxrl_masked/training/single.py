"""Training one run by playing, on any kind of environment and any number of devices."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_masked.core.types import Tree
from jaxrl_masked.rollouts.runner import Runner
from jaxrl_masked.training.loop import StepResult, Stopwatch
from jaxrl_masked.training.memory_check import state_shapes
from jaxrl_masked.training.progress import OnlineTrainer
from jaxrl_masked.training.setup import Setup


class SingleTrainer(OnlineTrainer):
    """The `Trainer` of one run, which goes on from the `saved` snapshot unless that is empty."""

    def __init__(
        self, setup: Setup, runner: Runner, saved: dict[str, Any], stopwatch: Stopwatch | None = None
    ) -> None:
        self._agent, self._runner = setup.agent, runner
        self._opponent = setup.opponent if setup.opponents_change else None
        demos = next(setup.demos())
        runner.start_compiling(state_shapes(setup.agent), demos)
        self._state = setup.first_state(saved.get("agent"))
        self._copy_weights = jax.jit(lambda state: jax.tree.map(jnp.copy, setup.agent.weights(state)))
        runner.begin(self._state, demos, saved.get("runner"))
        super().__init__([setup], [saved], stopwatch)

    def step(self, runs: list[int]) -> dict[int, StepResult]:
        (progress,) = self._progress
        if self._opponent:
            self._opponent.params = self._opponent.next_params(
                progress.pool, progress.stats.steps, self._latest
            )
        state, outcomes, metrics = self._runner.iterate(self._state, progress.iteration, next(progress.demos))
        report = progress.add(outcomes, metrics, lambda: jax.tree.map(np.array, self._agent.weights(state)))
        self._state = state  # only now, so that a run which has diverged is not intact
        return {0: report}

    def intact(self, run: int) -> bool:
        """Whether the run can still be saved: learning consumes its state's buffers, even when it fails."""
        return not any(x.is_deleted() for x in jax.tree.leaves(self._state))

    def weights(self, run: int) -> Tree:
        return jax.tree.map(np.array, self._agent.weights(self._state))

    def playing_weights(self) -> Tree:
        """Those that the agent acts with, as a copy on the host."""
        return jax.tree.map(np.array, (self._agent.playing_weights or self._agent.weights)(self._state))

    def snapshot(self, run: int) -> dict[str, Any]:
        return self._progress[0].snapshot(self._agent.shards.fetch(self._state), self._runner.snapshot())

    def _latest(self) -> Tree:
        """A copy of the weights, since the state is donated. With several hosts, each needs a whole one."""
        return self._copy_weights(self._state) if self._agent.shards.hosts == 1 else self.weights(0)
