"""`jm.compare` on a game: each player against each other, with ratings."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import Any

import numpy as np

from jaxrl_masked.core.capping import NO_PENALTY, CappedPenalty
from jaxrl_masked.core.intervals import Estimate, estimate
from jaxrl_masked.core.ratings import elo_ratings
from jaxrl_masked.errors import UsageError
from jaxrl_masked.evaluation.comparison import Comparison, describe_capped_count
from jaxrl_masked.evaluation.evaluator import Evaluator
from jaxrl_masked.evaluation.games.matches import Contestant, Match
from jaxrl_masked.evaluation.games.openings import (
    count_needed_opening_moves,
    has_repeated_games,
    parse_opening_moves,
)
from jaxrl_masked.evaluation.randomness import Randomness
from jaxrl_masked.evaluation.results import (
    Evaluation,
    as_json,
    estimate_over_episodes,
    penalize_capped_returns,
    summarize,
    table,
)
from jaxrl_masked.policy.file import PolicyData


@dataclass(frozen=True)
class RoundRobin(Comparison):
    """A `Comparison` whose players met each other.

    A player's evaluation has all its games. The difference of two players is the lead per game: in a zero-sum
    game what one wins from the other, and otherwise the difference of their returns against each other.
    """

    _matches: dict[tuple[str, str], Evaluation] = field(default_factory=dict, repr=False, compare=False)
    _seat_count: int = 2
    _is_zero_sum: bool = False

    def _difference(self, a: str, b: str, penalty: CappedPenalty = NO_PENALTY) -> Estimate:
        if a == b:
            return Estimate(0, 0, (0, 0))
        first = self._matches[a, b]
        second = self._matches[b, a]
        differences = penalize_capped_returns(first, penalty) - second.returns
        return self._estimate_by_deal(differences / (2 if self._is_zero_sum else 1), [first, second])

    def _estimate_return(self, name: str) -> Estimate:
        matches = [match for pair, match in self._matches.items() if pair[0] == name]
        return self._estimate_by_deal(np.mean([match.returns for match in matches], axis=0), matches)

    def _estimate_by_deal(self, values: np.ndarray, matches: list[Evaluation]) -> Estimate:
        """Return the estimate of `values` [D * S], by deal unless the episodes are grouped by copy."""
        if any(match._groupings for match in matches):
            return estimate_over_episodes(values, matches)
        return estimate(values.reshape(-1, self._seat_count).mean(1))

    def _describe_difference(self, a: str, b: str) -> str:
        return f"the lead per game is {self.difference(a, b)}"

    def summary(self) -> dict[str, Any]:
        return super().summary() | {
            "ratings": as_json({name: x._asdict() for name, x in self.ratings.items()})
        }

    def __str__(self) -> str:
        cells = []
        deals = next(iter(self._matches.values())).episodes // self._seat_count
        for name in self._ranked():
            own, (rating, _, (low, high)) = self.evaluations[name], self.ratings[name]
            score = f"{own.wins}/{own.draws}/{own.losses}"
            cells.append(
                [
                    name,
                    f"{rating:+.0f} ({low:+.0f} to {high:+.0f})",
                    str(self._estimate_return(name)),
                    score,
                    describe_capped_count(own),
                ]
            )
        header = ["player", "Elo (95% interval)", "return", "wins/draws/losses", "cut"]
        which = f"the same {deals:,} deals" if self.same_episodes else f"{deals:,} unpaired deals"
        title = f"Each player's own games against the others, on {which} from every seat"
        return "\n".join(
            [f"{title}{self._describe_openings()}:", table(header, cells), "", *self._verdicts()]
        )


def round_robin(
    players: Mapping[str, Any],
    env: Any,
    episodes: int,
    like: PolicyData | None,
    opening_moves: int | None = None,
    **options: Any,
) -> RoundRobin:
    """Let each of the `players` have at least so many `episodes` against each other one.

    Args:
      like, options: as for `Contestant`
    """
    contestants = {name: Contestant(x, env, like, **options) for name, x in players.items()}
    names = list(players)
    game = contestants[names[0]].game
    deals = math.ceil(episodes / game.seats)
    matches, evaluator = _play_matches(contestants, deals, parse_opening_moves(opening_moves, game))
    points = np.zeros((deals, len(names), len(names)))
    for (a, b), match in matches.items():
        points[:, names.index(a), names.index(b)] = match.points
        if names.index(a) < names.index(b) and has_repeated_games(match.episodes):
            warnings.warn(
                f"{a} and {b} played the same games in every deal, so their result is exact for those games "
                "only.\nSet opening_moves (--opening-moves), or greedy=False (--sample), for varied games.",
                stacklevel=3,
            )
    evaluations = {}
    for name in names:
        own = [x for pair, match in matches.items() if pair[0] == name for x in match.episodes]
        evaluations[name] = replace(summarize(own, evaluator), opponent="the others")
    played = [episode for match in matches.values() for episode in match.episodes]
    is_paired = all(x.randomness in (Randomness.SEED, Randomness.GLOBAL) for x in played)
    game_count = 2.0 * game.seats
    if any(x.randomness in (Randomness.COPY, Randomness.UNSEEDED) for x in played):
        # The deals that one copy played are resampled together.
        copies = np.array([x.copy_index for x in matches[names[0], names[1]].episodes[:: game.seats]])
        if copies.any():
            points = np.stack([points[copies == index].sum(0) for index in np.unique(copies)])
            game_count *= deals / len(points)
    return RoundRobin(
        evaluations,
        same_episodes=is_paired,
        ratings=dict(zip(names, elo_ratings(points, game_count), strict=True)),
        _matches={pair: summarize(match.episodes, evaluator) for pair, match in matches.items()},
        _seat_count=game.seats,
        _is_zero_sum=all(x.is_zero_sum for x in played),
    )


def _play_matches(
    contestants: Mapping[str, Contestant], deals: int, opening_moves: int | None
) -> tuple[dict[tuple[str, str], Match], Evaluator]:
    """Play every ordered pair. If `opening_moves` is None and a pair repeats its games, restart with some."""
    matches = {}
    for a, b in permutations(contestants, 2):
        try:
            matches[a, b], evaluator = contestants[a].play(contestants[b], deals, opening_moves or 0)
        except UsageError as error:
            raise UsageError(f"For the player {a}, against {b}: {error}") from error.__cause__
        if opening_moves is None and (count := count_needed_opening_moves(matches[a, b].episodes, evaluator)):
            return _play_matches(contestants, deals, count)
    return matches, evaluator
