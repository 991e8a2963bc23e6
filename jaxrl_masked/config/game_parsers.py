"""Parsers of the values that say who sits where in a game."""

import os
import re
from collections.abc import Mapping
from typing import Any

from jaxrl_masked.config import parsers
from jaxrl_masked.config.parsers import InvalidValue, Parser

MAX_SEATS = 100


def opponent(*words: str) -> Parser:
    """A parser of one opponent, or of a list with one for each seat. Auto gives None.

    Each is one of `words`, a run's path, a policy, a script or a script's import path.
    """
    forms = f"{', '.join(words)}, a run's path, a script as file.py:callable or, from Python, a jm.Policy"

    def one(value: Any) -> Any:
        value = value.policy if hasattr(value, "summary") and hasattr(value, "policy") else value  # a jm.Run
        if hasattr(value, "act_batch") or callable(value):
            return value
        if isinstance(value, bool) or not isinstance(value, str | os.PathLike | int | float) or value == "":
            raise InvalidValue(f"{forms}; or a list with one for each seat.")
        word = value.strip().lower() if isinstance(value, str) else None
        return word if word in words else parsers.path(value)

    def parse(value: Any) -> Any:
        if isinstance(value, str) and re.fullmatch(r"\[.*,.*\]", value.strip()):
            value = [part.strip("'\" ") for part in value.strip()[1:-1].split(",")]
        if not isinstance(value, list | tuple):
            return one(value)
        if "self" not in (seats := tuple(map(one, value))) or "pool" in seats:
            raise InvalidValue("a list that has self in the player's own seats, and no pool.")
        return seats

    return parsers.or_auto(parse)


def _seats(value: Any, wanted: str) -> tuple[int | str, ...]:
    """Parse one seat or a list of them, by number or by name."""
    seats = [str(x).strip() for x in parsers.as_tuple(value)]
    if not 0 < len(seats) <= MAX_SEATS or any(
        isinstance(x, Mapping | list | tuple) for x in parsers.as_tuple(value)
    ):
        raise InvalidValue(wanted)
    return tuple(int(seat) if re.fullmatch(r"0|[1-9][0-9]*", seat) else seat for seat in seats)


def teams(value: Any) -> tuple[tuple[int | str, ...], ...]:
    """Parse lists of seats."""
    wanted = "a list of seats for each team, such as [[0, 2], [1, 3]]."
    if (
        not isinstance(value, list | tuple)
        or not value
        or not all(isinstance(x, list | tuple) for x in value)
    ):
        raise InvalidValue(wanted)
    return tuple(_seats(team, wanted) for team in value)


def roles(value: Any) -> dict[str, tuple[int | str, ...]]:
    """Parse the seats of each role. Its name will be a folder's."""
    wanted = "a name of letters and digits for each role, with its seats: {landlord: [0], peasant: [1, 2]}."
    if not isinstance(value, Mapping) or not all(re.fullmatch(r"\w[\w-]{0,63}", str(x)) for x in value):
        raise InvalidValue(wanted)
    if len({str(name).lower() for name in value}) < max(len(value), 2):
        raise InvalidValue("two or more roles, whose names differ in more than letter case.")
    return {str(name): _seats(seats, wanted) for name, seats in value.items()}
