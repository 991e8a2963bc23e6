"""A setting's score over seeds: the interquartile mean (Agarwal et al. 2021), and its interval."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl_masked.core.capping import ReturnStats, compute_ranking_scores
from jaxrl_masked.core.intervals import compute_t_quantile, estimate


class Score(NamedTuple):
    """An interquartile mean, and its 95% interval, whose limits are NaN if the seeds are too few."""

    iqm: float
    low: float
    high: float


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """The mean [...] of the middle half of `values` [..., N]. A value on a quartile counts in part."""
    count = values.shape[-1]
    shares = np.diff(np.clip(np.arange(count + 1), count / 4, 3 * count / 4))
    return np.sort(values) @ shares / shares.sum()


def score(returns: Sequence[float] | np.ndarray) -> Score:
    """Return the score of `returns` [N], one for each seed.

    The interval is Tukey and McLaughlin's for a trimmed mean: Student's, with the winsorized variance.
    It is never narrower than the interval of the plain mean.
    """
    values = np.sort(np.asarray(returns, np.float64))
    iqm = float(interquartile_mean(values))
    untrimmed = estimate(values)
    if not untrimmed.has_interval:
        return Score(iqm, math.nan, math.nan)
    count = len(values)
    trimmed_count = (count - 1) // 4  # on each side
    retained_count = count - 2 * trimmed_count
    winsorized = np.clip(values, values[trimmed_count], values[-1 - trimmed_count])
    sem = math.sqrt(winsorized.var() * count / (retained_count * (retained_count - 1)))
    half_width = max(
        compute_t_quantile(retained_count - 1) * sem, compute_t_quantile(count - 1) * untrimmed.sem
    )
    return Score(iqm, iqm - half_width, iqm + half_width)


def get_comparable_returns(summaries: Mapping[Any, Mapping[str, Any]]) -> dict[Any, float]:
    """Return the final return of each evaluated run, with capped episodes counted as in `core.capping`."""
    stats = {
        key: ReturnStats.from_summary(summary)
        for key, summary in summaries.items()
        if summary.get("eval_return_mean") is not None
    }
    scores = compute_ranking_scores(list(stats.values()))
    return {key: mean for key, (mean, _) in zip(stats, scores, strict=True)}
