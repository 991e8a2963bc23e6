import math

import numpy as np
import pytest
from scipy import stats

from jaxrl_masked.core.intervals import Estimate, estimate, estimate_share

DISTRIBUTIONS = {
    "normal": stats.norm(3, 10),
    "exponential": stats.expon(),
    "lognormal": stats.lognorm(1),
    "a long lower tail": stats.loggamma(0.3),
    "a rare win": stats.bernoulli(0.04),
    "tricks": stats.binom(12, 0.35),
    "a rare jackpot": stats.rv_discrete(values=([0, 1, 20], [0.57, 0.38, 0.05])),
}


@pytest.mark.parametrize("episodes", [100, 400])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_the_interval_covers_the_truth_about_95_times_in_100(name, episodes):
    truth = DISTRIBUTIONS[name].mean()
    samples = DISTRIBUTIONS[name].rvs(size=(1000, episodes), random_state=0)
    low, high = np.array([estimate(x).interval for x in samples]).T
    most = 0.995 if (name, episodes) == ("a rare jackpot", 100) else 0.98  # five jackpots make it cautious
    assert 0.925 <= ((low <= truth) & (truth <= high)).mean() <= most


def test_without_skew_it_is_students_and_for_two_values_wilsons():
    values = [1.0, 2, 3, 4, 5]
    assert estimate(values).sem == pytest.approx(stats.sem(values))
    assert estimate(values).interval == pytest.approx(
        tuple(stats.ttest_1samp(values, 0).confidence_interval())
    )
    wilson = np.array(stats.binomtest(3, 20).proportion_ci(method="wilson"))
    assert estimate([1] * 3 + [-1] * 17).interval == pytest.approx(tuple(2 * wilson - 1))


@pytest.mark.parametrize("successes, count", [(0, 41), (1, 3), (100, 100)])
def test_a_flag_has_wilsons_interval_even_if_it_never_changed(successes, count):
    wilson = stats.binomtest(successes, count).proportion_ci(method="wilson")
    assert estimate_share(np.arange(count) < successes).interval == pytest.approx(tuple(wilson))


def test_one_value_tells_nothing_of_the_spread():
    assert estimate([2]).interval == (-math.inf, math.inf) and str(estimate([2])) == "2"
    assert not estimate([0.1] * 3).has_interval and not estimate([1, 1]).clearly_positive
    assert estimate([0.1] * 10) == (0.1, 0, (0.1, 0.1)) and str(estimate([0.1] * 10)) == "0.1 (no variation)"


@pytest.mark.parametrize("count", [2, 3, 5])
def test_small_samples_keep_their_coverage(count):
    samples = np.random.default_rng(0).normal(size=(400, count))
    low, high = np.array([estimate(sample).interval for sample in samples]).T
    assert 0.92 <= ((low <= 0) & (high >= 0)).mean() <= 0.99


@pytest.mark.parametrize("group_deviation", [0, 0.3, 10])
def test_correlated_groups_keep_their_coverage(group_deviation):
    rng = np.random.default_rng(0)
    copies = np.arange(100) % 16
    rounds = np.arange(100) // 16
    samples = rng.normal(size=(200, 100)) + group_deviation * rng.normal(size=(200, 7))[:, rounds]
    low, high = np.array([estimate(sample, [copies, rounds]).interval for sample in samples]).T
    assert 0.92 <= ((low <= 0) & (high >= 0)).mean() <= 0.99
    assert not estimate(samples[0], [np.zeros(100)]).has_interval


@pytest.mark.parametrize(
    "mean, interval, text",
    [
        (4.2213, (4.0376, 4.4051), "4.221 (95% interval 4.038 to 4.405)"),
        (-123456.7, (-123460.2, -123452.9), "-123456.7 (95% interval -123460.2 to -123452.9)"),
        (50000, (20000, 80000), "50000 (95% interval 20000 to 80000)"),
    ],
)
def test_in_words(mean, interval, text):
    assert str(Estimate(mean, 1, interval)) == text
