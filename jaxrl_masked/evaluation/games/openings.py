"""Random opening moves, without which two deterministic players would play the same game every time."""

from collections.abc import Sequence
from typing import Any

from jaxrl_masked.config import parsers
from jaxrl_masked.config.section import parse_value
from jaxrl_masked.core.game_info import GameInfo
from jaxrl_masked.errors import key_conflict
from jaxrl_masked.evaluation.evaluator import Episode, Evaluator
from jaxrl_masked.evaluation.players import BatchPlayer, RandomPlayer
from jaxrl_masked.self_play.loading import AT_RANDOM

_MAX_OPENING_MOVES = 1_000
_MAX_AUTO_ROUNDS = 2
_PILOT_DEALS = 8


def parse_opening_moves(value: Any, game: GameInfo | None) -> int | None:
    """Return the validated `opening_moves` argument, where None means auto."""
    parser = parsers.or_auto(parsers.integer(0, _MAX_OPENING_MOVES))
    count: int | None = parse_value({"parse": parser}, "opening_moves", value)
    if count and game is None:
        raise key_conflict("opening_moves", "env is not a game for several players", "Leave it out.")
    return count


def has_repeated_games(episodes: Sequence[Episode]) -> bool:
    """Return whether each seat has several `episodes`, and all of them are the same game."""
    seats = {episode.standing[0] for episode in episodes}
    games = {(episode.standing[0], episode.checksum) for episode in episodes}
    return len(games) == len(seats) < len(episodes)


def count_needed_opening_moves(episodes: Sequence[Episode], evaluator: Evaluator) -> int:
    """Return 0 if the `episodes` vary. Otherwise return up to two moves per player, or a third of a game."""
    if not has_repeated_games(episodes):
        return 0
    rounds = max(episode.length for episode in episodes) // 3
    return min(rounds, _MAX_AUTO_ROUNDS) * evaluator.opened.seats


def choose_opening_moves(evaluator: Evaluator, player: BatchPlayer, seed: int) -> int:
    """Return the opening moves that `player` needs against the `evaluator`'s opponent, from a few games."""
    game = evaluator.opened.game
    if game is None or game.cooperative or evaluator.opponent is None:
        return 0
    for participant in (player, *evaluator.opponent.seats):
        is_random = isinstance(participant, RandomPlayer) or participant == AT_RANDOM
        if is_random or not getattr(participant, "greedy", True):
            return 0
    plays = evaluator.seeds(seed, range(_PILOT_DEALS * len(evaluator.own_seats)))
    return count_needed_opening_moves(list(evaluator.play(player, plays)), evaluator)
