import numpy as np
import pytest
from scipy import stats

from jaxrl_masked.core.ratings import elo_ratings


def test_ratings_are_those_that_explain_the_results():
    true = np.array([200, 0, -200])
    chances = 1 / (1 + 10 ** ((true[None] - true[:, None]) / 400))
    points = np.random.default_rng(0).binomial(2, chances, (4000, 3, 3)) * (1 - np.eye(3))[None]
    for rating, wanted in zip(elo_ratings(points), true, strict=True):
        assert rating.mean == pytest.approx(wanted, abs=8) and 2 < np.ptp(rating.interval) < 16


@pytest.mark.parametrize("win_count, deal_count", [(2, 3), (4, 5), (14, 20)])
def test_few_deals_give_the_clopper_pearson_interval(win_count, deal_count):
    points = np.zeros((deal_count, 2, 2))
    points[:win_count, 0, 1] = points[win_count:, 1, 0] = 1
    probabilities = 1 / (1 + 10 ** (-np.array(elo_ratings(points)[0].interval) / 200))
    assert probabilities == pytest.approx(stats.binomtest(win_count, deal_count).proportion_ci(), abs=0.05)


def test_a_player_who_never_lost_has_a_finite_rating():
    first, second = elo_ratings(np.tile([[0, 1], [0, 0]], (10, 1, 1)))
    assert first.mean == pytest.approx(-second.mean) == pytest.approx(200 * np.log10(10.5 / 0.5))
    assert 0 < first.interval[0] < first.mean < first.interval[1]
