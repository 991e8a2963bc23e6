import math

import numpy as np
import pytest
from scipy import stats

from jaxrl_masked.sweeps.ranking import interquartile_mean, score


@pytest.mark.parametrize("seed_count", [2, 3, 5, 10])
@pytest.mark.parametrize("distribution", [stats.norm(), stats.expon()], ids=["normal", "exponential"])
def test_the_interval_covers_the_true_iqm(distribution, seed_count):
    expected = interquartile_mean(distribution.ppf(np.linspace(0.0005, 0.9995, 1000)))
    scores = map(score, distribution.rvs(size=(400, seed_count), random_state=0))
    assert 0.91 <= np.mean([low <= expected <= high for _, low, high in scores]) <= 0.99


@pytest.mark.parametrize("returns", [[3.0], [3.0] * 3])
def test_seeds_without_variation_give_no_interval(returns):
    iqm, low, high = score(returns)
    assert iqm == 3 and math.isnan(low) and math.isnan(high)
