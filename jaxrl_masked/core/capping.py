"""Ranking players when some of their episodes were cut at `max_steps`.

A capped episode has not paid the cost that may come at an episode's end. So it is charged the lowest reward
that was seen, if that is negative, but not below the lowest return of a completed episode.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np


class ReturnStats(NamedTuple):
    """The statistics of one evaluation that decide its rank."""

    return_mean: float
    length_mean: float
    capped_fraction: float
    capped_return_mean: float
    completed_return_min: float  # infinite if every episode was capped
    reward_min: float

    @classmethod
    def from_summary(cls, summary: Mapping[str, Any]) -> "ReturnStats":
        """Read the `eval_` keys of a summary. The mean return substitutes for a return that it lacks."""
        mean = summary["eval_return_mean"]
        capped_fraction = summary.get("eval_capped", 0) / summary.get("eval_episodes", 1)
        return cls(
            return_mean=mean,
            length_mean=summary.get("eval_length_mean", 1),
            capped_fraction=capped_fraction,
            capped_return_mean=summary.get("eval_capped_return_mean", mean),
            completed_return_min=summary.get(
                "eval_completed_return_min", math.inf if capped_fraction == 1 else mean
            ),
            reward_min=summary.get("eval_reward_min", mean),
        )


class CappedPenalty(NamedTuple):
    """What a capped episode is charged. The defaults charge nothing."""

    reward_min: float = 0.0
    completed_return_min: float = math.inf

    def apply(self, returns: Any) -> Any:
        """Return what capped episodes with these `returns`, [] or [N], count for."""
        return np.minimum(returns, np.maximum(self.completed_return_min, returns + self.reward_min))


NO_PENALTY = CappedPenalty()


def compute_capped_penalty(evaluations: Sequence[ReturnStats]) -> CappedPenalty:
    """Return the penalty for a capped episode when these `evaluations` are compared."""
    return CappedPenalty(
        min((stats.reward_min for stats in evaluations), default=0),
        min((stats.completed_return_min for stats in evaluations), default=math.inf),
    )


def compute_ranking_scores(evaluations: Sequence[ReturnStats]) -> list[tuple[float, float]]:
    """Return a sort key for each evaluation: its comparable mean return, then its completed fraction.

    Evaluations in which every episode was capped are scaled to the longest of their episode lengths.
    """
    penalty = compute_capped_penalty(evaluations)
    horizon = max((stats.length_mean for stats in evaluations if stats.capped_fraction == 1), default=1)
    scores = []
    for stats in evaluations:
        if stats.capped_fraction == 1:
            mean = float(penalty.apply(stats.return_mean * (horizon / stats.length_mean)))
        else:
            charge = stats.capped_return_mean - float(penalty.apply(stats.capped_return_mean))
            mean = stats.return_mean - stats.capped_fraction * charge
        scores.append((mean, 1 - stats.capped_fraction))
    return scores
