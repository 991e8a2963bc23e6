"""What a user's callback is shown, and how its answer is read."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from jaxrl_masked.policy.file import PolicyData
from jaxrl_masked.policy.policy import Policy
from jaxrl_masked.training import loop
from jaxrl_masked.training.setup import Setup


@dataclass(frozen=True, kw_only=True)
class Report:
    """What a callback is shown: one line of `metrics.csv`, and the policy at that step.

    Attributes:
      env_steps: real transitions so far
      return_mean: of the training episodes since the previous report; NaN if none ended
      metrics: every column that is not empty
    """

    env_steps: int
    return_mean: float
    metrics: dict[str, float]
    _data: PolicyData = field(repr=False, compare=False)

    @cached_property
    def policy(self) -> Policy:
        """The policy as it is at this step."""
        return Policy(self._data)


def as_stop(callback: Callable[[Report], Any], setup: Setup) -> Callable[[loop.Report], bool]:
    """The user's callback as a test for whether to stop. Only True stops: a logger may return anything."""

    def stop(report: loop.Report) -> bool:
        known = {name: x for name, x in report.columns().items() if not math.isnan(x)}
        steps, data = report.env_steps, setup.policy_data(report.weights)
        answer = callback(Report(env_steps=steps, return_mean=report.return_mean, metrics=known, _data=data))
        return isinstance(answer, bool | np.bool_) and bool(answer)

    return stop
