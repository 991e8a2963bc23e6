"""Training the roles of one game side by side, each against the others' latest weights."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jaxrl_masked.core.types import Tree
from jaxrl_masked.rollouts.runner import Runner
from jaxrl_masked.self_play.seat_policy import SeatPolicy
from jaxrl_masked.training.loop import StepResult, Stopwatch
from jaxrl_masked.training.setup import Setup
from jaxrl_masked.training.single import SingleTrainer


def introduce(setups: Sequence[Setup]) -> list[SeatPolicy]:
    """Give each role's run the policies of the others. The result has all, which await their weights."""
    policies = [SeatPolicy.awaiting_weights(setup.policy_data(None)) for setup in setups]
    for setup in setups:
        assert setup.opponent
        setup.opponent.other_roles = {x.data.role: x for x in policies if x.data.role != setup.role}
    return policies


class RolesTrainer:
    """The `Trainer` of a run for each role. Each plays games of its own, and learns from its own seats.

    Args:
      policies: from `introduce`

    Attributes:
      stopped: set it to end all the runs
    """

    ahead = False

    def __init__(
        self,
        setups: list[Setup],
        runners: list[Runner],
        saved: list[dict[str, Any]],
        policies: list[SeatPolicy],
    ) -> None:
        self.stopwatch, self._policies, self.stopped = Stopwatch(), policies, False
        with self.stopwatch.paused():
            self._trainers = [
                SingleTrainer(*x, self.stopwatch) for x in zip(setups, runners, saved, strict=True)
            ]
        self._share_weights(range(len(setups)))

    def step(self, runs: list[int]) -> dict[int, StepResult]:
        results = {run: self._trainers[run].step([0])[0] for run in runs}
        self._share_weights(runs)
        return results

    def done(self, run: int) -> bool:
        return self.stopped or self._trainers[run].done(0)

    def env_steps(self, run: int) -> int:
        return self._trainers[run].env_steps(0)

    def intact(self, run: int) -> bool:
        return self._trainers[run].intact(0)

    def weights(self, run: int) -> Tree:
        return self._trainers[run].weights(0)

    def snapshot(self, run: int) -> dict[str, Any]:
        return self._trainers[run].snapshot(0)

    def _share_weights(self, runs: Sequence[int]) -> None:
        for run in runs:
            policy = self._policies[run]
            policy.inference.weights = self._trainers[run].playing_weights()
            policy.data = replace(policy.data, weights=self.weights(run))  # as saved, for evaluations
