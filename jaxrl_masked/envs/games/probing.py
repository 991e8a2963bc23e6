"""Finding a game's teams and roles, and the interface of each of its seats."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxrl_masked.codec.building import InterfaceSettings
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.config.sections import SelfPlayConfig
from jaxrl_masked.core.game_info import GameInfo, Seats
from jaxrl_masked.envs.games.host_game import HostGame
from jaxrl_masked.envs.games.seated_host import MAX_OPPONENT_TURNS, SeatReader
from jaxrl_masked.envs.gym import probe as gym_probe
from jaxrl_masked.envs.gym.adapter import Adapter
from jaxrl_masked.errors import UsageError, suggest
from jaxrl_masked.runtime.seeds import Stream, env_seeds, generator

_COUNTED_MOVES = 2000  # at most; no game is begun after a fifth of them


def find_game_info(game: HostGame, settings: InterfaceSettings) -> GameInfo:
    """What the `self_play` section says of the game or, where that is silent, what the game does."""
    given, own = settings.game, SelfPlayConfig(teams=game.teams, roles=game.roles)
    names = tuple(map(str, game.names))
    teams = _numbered(given.teams or own.teams or (), names, "self_play.teams")
    teams += [(seat,) for seat in range(len(names)) if not any(seat in team for team in teams)]
    named = given.roles or own.roles or _roles_by_spaces(game)
    roles = dict(zip(named, _numbered(named.values(), names, "self_play.roles"), strict=True))
    for seat in sorted(set(range(len(names))).difference(*roles.values())) if roles else ():
        raise UsageError(f"self_play.roles leaves out seat {seat} ({names[seat]}).\nGive every seat a role.")
    for role, (first, *others) in roles.items():
        for other in (x for x in others if game.spaces[x] != game.spaces[first]):
            raise UsageError(
                f"The role {role} has {names[first]}, with the spaces {game.spaces[first]}, and "
                f"{names[other]}, with {game.spaces[other]}.\nOne policy plays a role, so give each its own."
            )
    if roles and settings.role not in (None, *roles):
        raise UsageError(f"The game has no role {settings.role}.\n{suggest(str(settings.role), roles)}")
    hidden = game.hidden_information if given.hidden_information is None else given.hidden_information
    role = (settings.role or next(iter(roles))) if roles else None
    return GameInfo(names=names, teams=tuple(teams), hidden_information=bool(hidden), roles=roles, role=role)


def _numbered(groups: Iterable[Iterable[int | str]], names: tuple[str, ...], key: str) -> list[Seats]:
    """Groups of seats, which may be named, by their numbers. No seat may be in two."""
    numbered, seen = [], list[int]()
    for group in groups:
        start = len(seen)
        for seat in group:
            number = names.index(seat) if seat in names else seat
            if not isinstance(number, int) or number >= len(names):
                fix = f"Give numbers from 0 to {len(names) - 1}, or the names {', '.join(names)}."
                raise UsageError(f"{key} has the seat {seat}, which this game lacks.\n{fix}")
            if number in seen:
                raise UsageError(f"{key} has the seat {seat} twice.\nKeep one.")
            seen.append(number)
        numbered.append(tuple(seen[start:]))
    return numbered


def _roles_by_spaces(game: HostGame) -> dict[str, Any]:
    """A role for each kind of spaces, named after its first seat; or none, if all seats have the same."""
    firsts = [game.spaces.index(x) for x in game.spaces]
    groups = {first: [i for i, x in enumerate(firsts) if x == first] for first in firsts}
    stems = [re.sub(r"\W", "_", re.sub(r"[\W_]*\d+$", "", str(game.names[i]))) for i in groups]
    is_plain = all(stems) and len({x.lower() for x in stems}) == len(stems)
    names = stems if is_plain else [f"seat_{i}" for i in groups]
    return dict(zip(names, groups.values(), strict=True)) if len(groups) > 1 else {}


def count_moves(game: HostGame, interfaces: Sequence[Interface]) -> float:
    """A seat's mean number of moves with a choice, in a few random games. It is at least 1."""
    rng = generator(0, Stream.PROBE)  # not the run's seed, so that all its seeds get the same defaults
    readers, games, choices = [SeatReader(game, seat, x) for seat, x in enumerate(interfaces)], 0, 0
    for move in range(_COUNTED_MOVES):
        if not move or game.seat < 0:
            if move > _COUNTED_MOVES // 5:
                break
            games += 1
            game.begin(*env_seeds(rng, 1))
        game.move((reader := readers[game.seat]).draw(rng))
        choices += bool(reader.actions.has_choice(reader.record["mask"])[0])
    return max(choices / games / len(readers), 1)


class _CurrentTurn(Adapter):
    """The turn that a game has come to, as an environment that shows it at every reset."""

    def __init__(self, game: HostGame) -> None:
        self.original, self._game = game, game
        self.observation_space, self.action_space = game.spaces[game.seat]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._game.view(self._game.seat)


def probe_roles(
    game: HostGame, info: GameInfo, settings: InterfaceSettings, rng: np.random.Generator
) -> list[Interface]:
    """Each seat's interface, from its role's first turn in random play."""
    found: dict[str | None, Interface] = {}
    game.begin(*env_seeds(rng, 1))
    for _ in range(MAX_OPPONENT_TURNS):
        if game.seat < 0:
            game.begin(None)
        if (role := info.role_of(game.seat)) not in found:
            own = settings if role == info.role else settings._replace(stored=None)
            found[role] = gym_probe.probe(_CurrentTurn(game), own, rng)
        if len(found) == len(info.roles):
            return [found[info.role_of(seat)] for seat in range(info.seats)]
        game.move(SeatReader(game, game.seat, found[role]).draw(rng))
    missing = next(role for role in info.roles if role not in found)
    raise UsageError(
        f"The role {missing} had no turn in {MAX_OPPONENT_TURNS:,} random moves.\n"
        "Check how the turn moves on, or leave its seats out of the game."
    )
