"""Training one run on a JAX environment with many iterations in each compiled call."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxrl_masked.rollouts.looped_runner import LoopedRunner
from jaxrl_masked.runtime.tuning import tuning
from jaxrl_masked.training.loop import Report, StepResult
from jaxrl_masked.training.memory_check import tree_bytes
from jaxrl_masked.training.progress import report_spacing
from jaxrl_masked.training.setup import Setup
from jaxrl_masked.training.single import SingleTrainer

CALL_SECONDS = 1.0  # that a call aims at, since a signal or a checkpoint waits for its end
_FETCHED_BYTES = 2**25  # the most that one call brings to the host
_OUTCOME_BYTES = 6  # of a row: its reward and two flags


def iterations_per_call(setup: Setup, *, may_stop: bool) -> int:
    """The most iterations that a call of this run makes, which is 1 if the host must act between any two.

    Args:
      may_stop: as for `LoopedTrainer`
    """
    config, agent, most = setup.config, setup.agent, tuning().iterations_per_call
    host_acts = (
        setup.dataset is not None or config.record is not None or setup.opponents_change or config.hosts > 1
    )
    if most == 1 or host_acts or not setup.on_device:
        return 1
    rows, weights = agent.num_envs * agent.rollout_length, setup.policy_data(None).weight_shapes()
    size = _OUTCOME_BYTES * rows + tree_bytes(weights)
    most = min(most, report_spacing(config.total_steps) // rows + 1) if may_stop else most
    return max(min(most, _FETCHED_BYTES // size), 1)


class LoopedTrainer(SingleTrainer):
    """A `SingleTrainer` whose device runs ahead. Each step still takes in one iteration, and may report it.

    Args:
      may_stop: whether the run may be ended at any report, so that no call may go past one
    """

    _runner: LoopedRunner

    def __init__(self, setup: Setup, runner: LoopedRunner, saved: dict[str, Any], *, may_stop: bool) -> None:
        super().__init__(setup, runner, saved)
        self._may_stop, self._call = may_stop, iter(list[Report | None]())
        self._seconds_each = math.inf  # of an iteration in the latest call

    def step(self, runs: list[int]) -> dict[int, StepResult]:
        if not self.ahead:
            self._call = self._reports_of_a_call()
        return {0: next(self._call)}

    def intact(self, run: int) -> bool:
        return not self.ahead and super().intact(run)

    def _reports_of_a_call(self) -> Iterator[Report | None]:
        """Make one call, and yield what `Progress.add` gives for each of its iterations."""
        (progress,), began = self._progress, self.stopwatch.read()
        allowed = min(self._runner.capacity, progress.iterations_ahead(until_report=self._may_stop))
        count, self.ahead = max(int(min(allowed, CALL_SECONDS / self._seconds_each)), 1), True
        self._state, iterations = self._runner.iterate_many(self._state, progress.iteration, count)
        self._seconds_each = (self.stopwatch.read() - began) / count
        for made, (outcomes, metrics, weights) in enumerate(iterations, 1):
            report = progress.add(outcomes, metrics, lambda x=weights: jax.tree.map(np.array, x))  # type: ignore[misc]
            self.ahead = made < count  # only now, so that a run which has diverged is not intact
            yield report and report._replace(seconds=report.seconds - (count - made) * self._seconds_each)
