"""Reading an `opponent` setting: who is to take each seat that the player's side does not."""

import os
from typing import Any, NamedTuple

from jaxrl_masked.config.paths import names_code
from jaxrl_masked.envs.opening import OpenedEnv
from jaxrl_masked.errors import UsageError
from jaxrl_masked.policy.file import PolicyData, load_policy
from jaxrl_masked.policy.policy import Player, Policy
from jaxrl_masked.self_play.seat_policy import SeatPolicy
from jaxrl_masked.system import imports
from jaxrl_masked.system.files import user_path

SELF, POOL, AT_RANDOM = "self", "pool", "random"


class Opponent(NamedTuple):
    """An `opponent` setting, loaded and checked against its game."""

    name: str  # how results refer to it
    seats: tuple[Any, ...]  # for each: one of the words above, a `SeatPolicy`, a script, or its `ImportPath`
    by_seat: bool = False  # whether it was a list. Otherwise the player's team keeps its own seats.

    @property
    def has_scripts(self) -> bool:
        return not all(isinstance(x, str | SeatPolicy) for x in self.seats)


def load_opponent(key: str, given: Any, opened: OpenedEnv, *, greedy: bool | None = False) -> Opponent | None:
    """The opponent that the setting `key` names, once it is parsed. Outside games there is none.

    Args:
      greedy: how policies play; with None, each as it is meant to
    """
    if (game := opened.game) is None:
        if given is not None:
            raise UsageError(f"{key} is set, but env is not a game for several players.\nLeave it out.")
        return None
    given = (SELF if game.cooperative else AT_RANDOM) if given is None else given
    by_seat = isinstance(given, tuple)
    if by_seat and len(given) != game.seats:
        fix = "Give one for each seat, with self in the player's own."
        raise UsageError(f"{key} lists {len(given)} players, but the game has {game.seats} seats.\n{fix}")
    if by_seat and SELF not in (given[seat] for seat in game.own_seats):
        seats = ", ".join(map(str, game.own_seats))
        raise UsageError(f"{key} has self in none of the seats of the role {game.role}.\nThose are {seats}.")
    each, loaded, seats_players = given if by_seat else (given,) * game.seats, dict[Any, Any](), []
    for seat, x in enumerate(each):
        which = (x if isinstance(x, str) else id(x), game.role_of(seat))  # so that one policy is one call
        if which not in loaded:
            loaded[which] = _load(key, x, opened, seat, greedy)
        seats_players.append(loaded[which])
    name = f"[{', '.join(map(_name, given))}]" if by_seat else _name(given)
    return Opponent(name, tuple(seats_players), by_seat)


def _name(given: Any) -> str:
    if isinstance(given, Policy | Player):
        return "the given policy"
    return getattr(given, "__name__", type(given).__name__) if callable(given) else os.fspath(given)


def _load(key: str, given: Any, opened: OpenedEnv, seat: int, greedy: bool | None) -> Any:
    """The player of one `seat`."""
    if isinstance(given, str) and given in (SELF, POOL, AT_RANDOM):
        return given
    if isinstance(given, Player):
        given, greedy = given._policy, given._greedy
    if isinstance(given, Policy):
        data = given._data
    elif names_code("eval.opponent", given):
        path = imports.parse_import_path(key, given) if isinstance(given, str) else None
        imports.check_call(
            path.load() if path else given, key, "(obs, *, mask, env) -> action", None, mask=None, env=None
        )
        return path or given
    elif user_path(given).exists() and user_path(given).suffix != ".py":
        data = load_policy(user_path(given), None, f"{key}=jm.load(path, encoder=...)")
    else:
        words = "self, pool, random" if key.startswith("self_play") else "random, self"
        fix = f"Give {words}, a run folder, a policy file, or a script as path/to/file.py:callable."
        raise UsageError(f"{key} is {given}, where there is no policy.\n{fix}")
    return SeatPolicy(for_seat(key, data, opened, seat), greedy=data.is_greedy(greedy))


def for_seat(key: str, data: PolicyData, opened: OpenedEnv, seat: int) -> PolicyData:
    """The policy of that run for a `seat` of the game, which it must suit. Messages call it `key`."""
    own = data.game if data.game and data.game.seats == opened.seats else None
    data = data.of_role(own.role_of(seat) if own else None)
    interface = opened.get_seat_interface(seat, data.interface)
    fix = "Give an opponent that was trained on this game."
    data.interface.require_same_task(interface, f"{key} was trained on", "This game has", fix)
    if data.interface.actions.max_legal and (max_legal := interface.actions.max_legal):
        return data.with_max_legal(max_legal)  # one limit for every seat
    return data
