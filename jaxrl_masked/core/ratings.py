"""Elo ratings from the results of a round robin."""

import chex
import numpy as np

from jaxrl_masked.core.intervals import Estimate

_RESAMPLES, _ITERATIONS = 400, 500
_INTERVAL_PRIOR = 0.05  # small, so that the limits are finite but hardly shrink toward 0


def elo_ratings(points: np.ndarray, game_count: float = 1) -> list[Estimate]:
    """Return the ratings of N players, whose mean is 0, with intervals from a Bayesian bootstrap of D deals.

    For a player's lower limit, one deal is added in which it loses every game, and for its upper limit one in
    which it wins every game. For two players and one game a deal, that is the Clopper-Pearson interval.

    Args:
      points: [D, N, N], the wins and half the draws of one player against another
      game_count: the number of games between two players in one deal
    """
    deals, players, _ = points.shape
    chex.assert_shape(points, (deals, players, players))
    weights = (deals + 1) * np.random.default_rng(0).dirichlet(np.ones(deals + 1), _RESAMPLES)
    resampled = np.einsum("rd,dab->rab", weights[:, 1:], points)
    ratings = _fit(points.sum(0)[None], prior=0.5)[0]
    spread = _fit(resampled, prior=0.5).std(0)
    estimates = []
    for index, is_player in enumerate(np.eye(players)):
        wins = game_count * weights[:, :1, None] * np.outer(is_player, 1 - is_player)[None]
        low = np.quantile(_fit(resampled + wins.swapaxes(1, 2), _INTERVAL_PRIOR)[:, index], 0.025)
        high = np.quantile(_fit(resampled + wins, _INTERVAL_PRIOR)[:, index], 0.975)
        estimates.append(Estimate(float(ratings[index]), float(spread[index]), (float(low), float(high))))
    return estimates


def _fit(points: np.ndarray, prior: float) -> np.ndarray:
    """The Bradley-Terry ratings [R, N] for `points` [R, N, N], by the iteration of Newman 2023.

    Each player gets `prior` more points against each other, so that every rating is finite.
    """
    points = points + prior * (1 - np.eye(points.shape[1]))[None]
    strength = np.ones(points.shape[:2])
    for _ in range(_ITERATIONS):
        totals = strength[:, :, None] + strength[:, None]
        won, lost = (points * strength[:, None] / totals).sum(2), (points.swapaxes(1, 2) / totals).sum(2)
        previous = strength
        strength = np.sqrt(strength * won / lost)  # half a step, since all the players move at once
        if np.allclose(strength, previous, rtol=1e-7, atol=0):
            break
    ratings = 400 * np.log10(strength)
    return ratings - ratings.mean(1, keepdims=True)
