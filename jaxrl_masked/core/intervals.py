"""The 95% confidence interval of a mean, for returns that may be skewed, or only wins and losses."""

import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

_QUANTILE = 0.975
_MIN_DISCRETE_COUNT = 10  # fewer samples do not show that only the observed one or two values occur
_POOLING_LEVEL = 0.25  # groups are ignored if the F test's p-value is above this


class Estimate(NamedTuple):
    """A mean, with its standard error and its 95% interval. Without an interval: NaN and unbounded."""

    mean: float
    sem: float
    interval: tuple[float, float]

    @property
    def clearly_positive(self) -> bool:
        """Whether the whole interval lies above 0."""
        return self.interval[0] > 0

    @property
    def has_interval(self) -> bool:
        """Whether the samples were enough for an interval."""
        return math.isfinite(self.interval[1] - self.interval[0])

    def __str__(self) -> str:
        low, high = self.interval
        if not self.has_interval:
            return f"{self.mean:.4g}"
        if low == high:
            return f"{self.mean:.6g} (no variation)"
        # Enough digits to tell the two ends apart.
        digits = math.ceil(math.log10(max(abs(low), abs(high)) / (high - low))) + 2
        form = f".{max(digits, 3)}g" if max(abs(low), abs(high)) < 10**digits else ".0f"
        return f"{self.mean:{form}} (95% interval {low:{form}} to {high:{form}})"


def estimate(samples: Sequence[float] | np.ndarray, groupings: Iterable[Sequence[int]] = ()) -> Estimate:
    """Return the mean of `samples` [N], with its standard error and interval.

    Args:
      groupings: each has a label [N] for every sample. Samples with the same label may be correlated. If an
        F test suggests so, the interval is widened to that of the group means. One group gives no interval.
    """
    values = np.asarray(samples, float)
    result = _estimate_independent(values)
    for labels in groupings:
        _, indices, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        means = np.bincount(indices, values) / sizes
        if len(sizes) == 1 or _check_groups_differ(values, means[indices], len(sizes)):
            grouped = _estimate_independent(means)
            low, high = (result.mean + end - grouped.mean for end in grouped.interval)
            interval = (min(low, result.interval[0]), max(high, result.interval[1]))
            result = Estimate(result.mean, float(np.maximum(result.sem, grouped.sem)), interval)
    return result


def compute_t_quantile(degrees_of_freedom: int) -> float:
    """Return the half-width of Student's 95% interval, in standard errors."""
    from scipy import special  # only now, since it would delay a run's start

    return float(special.stdtrit(degrees_of_freedom, _QUANTILE))


def _check_groups_differ(values: np.ndarray, group_means: np.ndarray, group_count: int) -> bool:
    """Return whether a one-way analysis of variance of `values` [N] finds their `group_means` [N] unequal."""
    from scipy import special

    if group_count == len(values) or np.ptp(values) == 0:
        return False
    degrees = (group_count - 1, len(values) - group_count)
    between = ((group_means - values.mean()) ** 2).sum() / degrees[0]
    within = ((values - group_means) ** 2).sum() / degrees[1]
    return bool(between > within * special.fdtri(*degrees, 1 - _POOLING_LEVEL))


def _estimate_independent(values: np.ndarray) -> Estimate:
    """Return the estimate for independent `values` [N].

    The interval is Student's, widened on the side of any long tail to that of Hall 1992 ("On the removal of
    skewness by transformation"). If there are only two different values, it is that of Wilson 1927.
    """
    count, distinct = len(values), np.unique(values)
    if len(distinct) < 2 and count < _MIN_DISCRETE_COUNT:
        return Estimate(float(values[0]) if count else math.nan, math.nan, (-math.inf, math.inf))
    if len(distinct) == 1:
        return Estimate(float(values[0]), 0.0, (float(values[0]), float(values[0])))
    mean, sem = float(values.mean()), float(values.std(ddof=1)) / math.sqrt(count)
    if len(distinct) == 2 and count >= _MIN_DISCRETE_COUNT:
        low, high = distinct[0] + np.ptp(distinct) * _wilson(float((values == distinct[1]).mean()), count)
    else:
        quantiles = compute_t_quantile(count - 1) * np.array([1, -1])
        skewness = float((((values - mean) / values.std()) ** 3).mean())
        ends = mean - sem * np.concatenate([quantiles, _undo_hall(quantiles, skewness / math.sqrt(count))])
        low, high = ends.min(), ends.max()
    return Estimate(mean, sem, (float(low), float(high)))


def estimate_share(flags: np.ndarray, groupings: Iterable[Sequence[int]] = ()) -> Estimate:
    """The share of `flags` [N], of 0 or 1, that are set. Its interval has a width even if all are alike."""
    independent = estimate(flags)
    result = estimate(flags, groupings)
    low, high = _wilson(result.mean, len(flags)).round(12).tolist()
    if result.interval != independent.interval:
        low = max(min(low, result.interval[0]), 0)
        high = min(max(high, result.interval[1]), 1)
    return result._replace(interval=(abs(low), high))


def _wilson(share: float, count: int) -> np.ndarray:
    """The interval [2] of a probability, from the `share` of `count` trials that succeeded."""
    spread = NormalDist().inv_cdf(_QUANTILE) ** 2 / count
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return (share + spread / 2 + np.array([-half, half])) / (1 + spread)


def _undo_hall(quantiles: np.ndarray, skewness: float) -> np.ndarray:
    """The t statistics [2] that Hall's transformation maps to `quantiles` [2], at the mean's `skewness`."""
    if abs(skewness) < 1e-6:
        return quantiles
    return 3 / skewness * (np.cbrt(1 + skewness * (quantiles - skewness / 6)) - 1)
