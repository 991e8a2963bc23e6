"""The one training loop, and what it reports.

A `Trainer` advances a group of runs, and a single run is a group of one. Playing alone, playing as a vmapped
group and cloning differ only in that trainer. Checkpoints, evaluation, the display and callbacks consume what
the loop yields.
"""

import math
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

from jaxrl_masked.core.types import Tree
from jaxrl_masked.errors import Diverged


class Report(NamedTuple):
    """One run so far, with means over the time since its previous report."""

    env_steps: int
    episodes: int
    seconds: float  # of training, without compilation and evaluation
    return_mean: float  # NaN if no episode ended
    length_mean: float
    metrics: dict[str, float]
    weights: Tree  # a copy, on the host
    summary: Mapping[str, float] = MappingProxyType({})  # figures of those weights, for summary.json
    reward_per_step: float = math.nan

    @property
    def steps_per_second(self) -> float:
        return self.env_steps / self.seconds

    def columns(self) -> dict[str, float]:
        """Its line of `metrics.csv`."""
        names = ("env_steps", "episodes", "return_mean", "length_mean", "seconds", "steps_per_second")
        return {name: getattr(self, name) for name in names} | self.metrics


class Stopwatch:
    """The seconds since it was made, less those for which it was paused."""

    def __init__(self) -> None:
        self._began = time.perf_counter()

    def read(self) -> float:
        return time.perf_counter() - self._began

    @contextmanager
    def paused(self) -> Iterator[None]:
        seconds = self.read()
        try:
            yield
        finally:
            self._began = time.perf_counter() - seconds


StepResult = Report | Exception | None  # of one run: a report if one is due, or what stopped it


class Trainer(Protocol):
    """Trains a group of runs, numbered from 0, in short steps.

    Between any two, each run can be saved, unless the trainer is `ahead`.
    """

    stopwatch: Stopwatch  # one for the group, so that one run's evaluation is no other's training time
    ahead: bool  # whether the device has made iterations that steps have yet to take in

    def step(self, runs: list[int]) -> Mapping[int, StepResult]:
        """One rollout and `learn`, or one batch of recordings, for each of those runs."""

    def done(self, run: int) -> bool:
        """Whether the run has had all its steps or epochs."""

    def env_steps(self, run: int) -> int:
        """The real transitions that the run has learned from."""

    def intact(self, run: int) -> bool:
        """Whether the run can still be saved after an exception."""

    def weights(self, run: int) -> Tree:
        """Those of the run's policy, as a copy on the host."""

    def snapshot(self, run: int) -> dict[str, Any]:
        """All that the run needs to go on, for a checkpoint. Every host must ask."""


def train(trainer: Trainer, running: Collection[int]) -> Iterator[Mapping[int, StepResult]]:
    """Step the `running` runs and yield their results, until all are done.

    The consumer ends a run by removing it from `running`. An exception is a result too, so that the consumer
    can save the run before it raises.
    """
    while runs := [run for run in sorted(running) if not trainer.done(run)]:
        try:
            results = trainer.step(runs)
        except Exception as error:
            results = dict.fromkeys(runs, error)
        yield results


def check_finite(metrics: dict[str, float], steps: int) -> None:
    """Raise `Diverged` if one of an update's `metrics` is NaN or infinite, unless it made no step."""
    # A NaN in the user's term spreads to the weights, and so to every other figure.
    yours = "Check that extra_loss.function and its gradient are finite: jm.pure's masked functions are.\n"
    for name, value in metrics.items():
        if not math.isfinite(value) and metrics.get("gradient_steps") != 0:
            raise Diverged(
                f"Training diverged at step {steps:,}: {name} is {value}.\n"
                f"{yours if 'extra_loss' in metrics else ''}"
                "Lower the learning rate, or turn on the normalising of observations and rewards."
            )
