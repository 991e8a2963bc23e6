"""`Seating`: who takes which seat of a game."""

from typing import Any, NamedTuple

import numpy as np

from jaxrl_masked.core.game_info import GameInfo

LEARNER, RANDOM = -2, -1  # any other holder of a seat is the number of a policy or a script


class Seating(NamedTuple):
    """The K lineups from which each game draws one, for a game with S seats."""

    game: GameInfo
    own_seats: tuple[int, ...]  # from which each game draws its own
    lineups: np.ndarray  # [K, S, S] int32: for each own seat, the holder of every seat
    # To evaluate, a seed's remainder by S is the own seat, and its quotient decides the deal.
    seat_by_seed: bool = False
    opening_moves: int = 0  # random legal moves that start each game; they depend only on the deal

    @property
    def holds_several(self) -> bool:
        """Whether the learner may hold more than one seat in a game."""
        return bool(((self.lineups[:, list(self.own_seats)] == LEARNER).sum(2) > 1).any())

    def has(self, holder: int) -> bool:
        return bool((self.lineups[:, list(self.own_seats)] == holder).any())


def against_random(game: GameInfo) -> Seating:
    """The learner in one seat, and random play in all the others."""
    return Seating(game, game.own_seats, np.where(np.eye(game.seats), LEARNER, RANDOM).astype(np.int32)[None])


def compute_standing(totals: Any, others: Any, seat: Any, numpy: Any = np) -> Any:
    """Return [2] int32: whether the returns sum to zero, and 1, 0 or -1 for a win, draw or loss of `seat`.

    Players that share the highest return all win, unless every player has that return.

    Args:
      totals: [S], each player's return
      others: [S] bool, the players outside the team of `seat`
      numpy: must be `jax.numpy` inside `jit`
    """
    assert totals.shape == others.shape  # not by chex, which would bring JAX into the workers
    is_behind = (others & (totals > totals[seat])).any()
    is_ahead = (others & (totals < totals[seat])).any()
    is_zero_sum = abs(totals.sum()) <= 1e-4 * abs(totals).sum()
    return numpy.stack([is_zero_sum, numpy.where(is_behind, -1, is_ahead)]).astype(np.int32)
