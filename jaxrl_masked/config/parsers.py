"""Parsers of config values. Each turns what a user typed into the value meant, or raises InvalidValue.

`integer`, `real`, `positive` and `choice` make a parser from their arguments. `or_auto`, `or_off`
and `or_same` wrap one, so that it also takes that word, and gives None for it.
"""

import difflib
import json
import numbers
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from jaxrl_masked.errors import either

Parser = Callable[[Any], Any]

MAX_STEPS = 10**15
ENV_FORMS = "a Gymnasium id, builtin/NAME, module:callable or path/to/file.py:callable"
MASK_SOURCES = "auto, none, method, method.NAME, timestep, info.KEY, obs.KEY or obs[START:STOP]"
THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")  # as much of the world writes them, or else a decimal


class InvalidValue(Exception):
    """A parser's refusal of a value. The message completes "KEY is VALUE, but it must be ..."."""


def as_typed(value: Any) -> str:
    """A value as a user would type it on the command line."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _number(convert: Callable[[float], Any], accepts: Callable[[float], bool], wanted: str) -> Parser:
    """A parser of the numbers that `accepts` is true of. They may come as text, such as `1e6` or `1_000`."""

    def parse(value: Any) -> Any:
        if isinstance(value, str | numbers.Real) and not isinstance(value, bool):
            with suppress(ValueError, OverflowError):
                if accepts(number := float(value)):
                    return convert(number)
        raise InvalidValue(wanted)

    return parse


def integer(low: int, high: int) -> Parser:
    """A parser of whole numbers from `low` to `high`, inclusive."""
    wanted = f"a whole number from {low:_} to {high:_}."
    parse = _number(int, lambda x: low <= x <= high and x.is_integer(), wanted)

    def parse_unambiguous(value: Any) -> int:
        if THOUSANDS.fullmatch(text := str(value).strip()):
            raise InvalidValue(
                f"written without the dot, which is ambiguous: {text.replace('.', '_')}, perhaps."
            )
        return parse(value)

    return parse_unambiguous


def real(low: float, high: float) -> Parser:
    """A parser of numbers from `low` to `high`, inclusive."""
    return _number(float, lambda x: low <= x <= high, f"a number from {low:g} to {high:g}.")


def positive(high: float) -> Parser:
    """A parser of numbers above 0 and up to `high`."""
    return _number(float, lambda x: 0 < x <= high, f"a number above 0 and at most {high:g}.")


def flag(value: Any) -> bool:
    """Parse true or false, also spelt yes and no, on and off, or 1 and 0."""
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise InvalidValue("true or false.")
    return word in ("true", "yes", "on", "1")


def choice(*words: str) -> Parser:
    """A parser that takes one of `words`, in any letter case."""

    def parse(value: Any) -> str:
        word = str(value).strip().lower()
        if word not in words:
            raise InvalidValue(f"one of {', '.join(words)}.")
        return word

    return parse


def optional(parse: Parser, word: str) -> Parser:
    """A parser that gives None for `word`, `null`, `none` or a blank, and otherwise calls `parse`."""

    def parse_optional(value: Any) -> Any:
        if value is None or (isinstance(value, str) and value.strip().lower() in ("", "null", "none", word)):
            return None
        try:
            return parse(value)
        except InvalidValue as wanted:
            raise InvalidValue(f"{word}, or {wanted}") from None

    return parse_optional


or_auto, or_off, or_same = (partial(optional, word=word) for word in ("auto", "off", "same"))
FRACTION, POSITIVE, COEFFICIENT, RETURN = real(0, 1), positive(1e6), real(0, 1e6), real(-1e18, 1e18)
COUNT, STEPS, BUFFER_SIZE = integer(1, 1_000_000), integer(1, MAX_STEPS), integer(1, 2**30)
OPTIMIZER = choice("soap", "adam")
WIDTH, SEED, INT32 = integer(1, 16_384), integer(0, 2**32 - 1), integer(-(2**31), 2**31 - 1)


def interval(value: Any) -> int | str | None:
    """Parse a number of steps, the word auto, which stays a word, or off, which gives None."""
    try:
        return "auto" if str(value).strip().lower() == "auto" else or_off(STEPS)(value)
    except InvalidValue as wanted:
        raise InvalidValue(f"auto, {wanted}") from None


def as_tuple(value: Any) -> tuple[Any, ...]:
    """The members of a list or tuple. Any other value is the only member, and None gives none."""
    if isinstance(value, list | tuple):
        return tuple(value)
    return () if value is None else (value,)


def _split_list(text: str) -> list[str]:
    """Return the items of `[a, b]`, `(a, b)` or `a,b`. Brackets within an item, as in `cost(eur)`, stay."""
    text = text.strip()
    items = (text[1:-1] if text[:1] + text[-1:] in ("[]", "()") else text).split(",")
    return [item.strip("'\" ") for item in items if item.strip()]


def widths(value: Any) -> tuple[int, ...]:
    """Parse layer widths, from `[128, 128]`, `(128, 128)`, `128,128` or `128`."""
    if isinstance(value, str):
        value = value.strip("()[] ").replace(",", " ").split()
    layers = value if isinstance(value, list | tuple) else [value]
    if any(re.match(r"0\d", str(width)) for width in layers):
        raise InvalidValue("a list with commas only between its widths: 1024, and not 1,024.")
    with suppress(InvalidValue):
        if len(layers) <= 32:
            return tuple(map(WIDTH, layers))
    raise InvalidValue("a list of up to 32 widths from 1 to 16_384, such as [128, 128].")


def path(value: Any) -> str:
    """Parse a path into a string. A number is taken too, for a directory named 7 or 1.10."""
    if isinstance(value, bool) or not isinstance(value, str | os.PathLike | int | float):
        raise InvalidValue("a path. Put quotes around it.")
    return str(value if isinstance(value, int | float) else os.fspath(value))


def keywords(value: Any) -> dict[str, Any]:
    """Parse a mapping of keyword arguments. None gives an empty one."""
    value = {} if value is None else value
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise InvalidValue("a mapping from names to values, such as {size: 5}.")
    return dict(value)


def environment(value: Any) -> Any:
    """Parse an environment: its name, a callable that makes one, or an object with `step`."""
    if isinstance(value, str) and value.strip():
        return value.strip()
    if not callable(value) and not hasattr(value, "step"):
        raise InvalidValue(f"{ENV_FORMS}.")
    return value


def function(value: Any) -> Any:
    """Parse a function or its import path, which is not imported here."""
    if not (callable(value) or (isinstance(value, str) and ":" in value)):
        raise InvalidValue("module:callable, path/to/file.py:callable or, from Python, a function.")
    return value.strip() if isinstance(value, str) else value


def episodes(value: Any) -> Any:
    """Parse a source of recorded episodes: a folder, a Minari dataset or its id, or a list."""
    if isinstance(value, str | os.PathLike | int | float):
        return path(value)
    if isinstance(value, Mapping) or not (hasattr(value, "__len__") and hasattr(value, "__getitem__")):
        raise InvalidValue("a recording's folder, a Minari dataset or, from Python, a list of episodes.")
    return value


def encoder(value: Any) -> Any:
    """Parse an encoder: a built-in one's name, or an instance of a Flax module."""
    is_nnx_module = any(base.__module__ == "flax.nnx.module" for base in type(value).__mro__)
    if is_nnx_module or (hasattr(value, "apply") and not isinstance(value, type)):
        return value
    try:
        return choice("auto", "mlp", "conv")(value)
    except InvalidValue:
        raise InvalidValue("auto, mlp, conv or, from Python, an instance of a Flax module.") from None


def obs_path(value: Any) -> str:
    """Parse a part of the observation, such as obs.hand. Its keys are the user's, and keep their case."""
    text = value.strip() if isinstance(value, str) else ""
    match = re.fullmatch(r"obs((?:\.[^.\[\]]+)*)", text, re.IGNORECASE)
    if not match:
        raise InvalidValue("obs, or a part of it such as obs.hand.")
    return "obs" + match[1]


def candidates(value: Any) -> str | tuple[str | int, ...]:
    """Parse one part of the observation, or a list of them that may begin and end with a count of actions."""
    if isinstance(value, str) and not value.strip().startswith(("[", "(")) and "," not in value:
        return obs_path(value)
    with suppress(InvalidValue):
        words = _split_list(value) if isinstance(value, str) else list(as_tuple(value))
        counts = {i: COUNT(words[i]) for i in {0, len(words) - 1} if words and str(words[i]).isdecimal()}
        items = tuple(counts.get(i) or obs_path(x) for i, x in enumerate(words))
        keys = [x for x in items if isinstance(x, str)]
        if 0 < len(set(keys)) == len(keys) <= 100:
            return keys[0] if len(items) == 1 else items
    raise InvalidValue(
        "obs.KEY, or a list of different ones, such as [obs.jobs, obs.machines]. "
        "A number at either end counts actions that are no row."
    )


def edges(value: Any) -> str:
    """Parse auto, or the part of the observation that is an edge list."""
    with suppress(InvalidValue):
        return "auto" if str(value).strip().lower() == "auto" else obs_path(value)
    raise InvalidValue("auto, off, or a part of the observation such as obs.edge_index.")


def critic_input(value: Any) -> str:
    """Parse a part of the observation or of the info, such as info.hands."""
    match = re.fullmatch(r"(obs|info)((?:\.[^.\[\]]+)+)", str(value).strip(), re.IGNORECASE)
    if not match:
        raise InvalidValue("obs.KEY or info.KEY.")
    return match[1].lower() + match[2]


def obs_paths(value: Any) -> tuple[str, ...]:
    """Parse parts of the observation, from `[obs.a, obs.b]`, `obs.a,obs.b` or `obs.a`."""
    return tuple(map(obs_path, names(value)))


def names(value: Any) -> tuple[str, ...]:
    """Parse keys of the user's own, from `[a, b]`, `a,b` or `a`."""
    if isinstance(value, str):
        value = _split_list(value)
    items = as_tuple(value)
    if len(items) > 100 or any(
        isinstance(item, bool) or not isinstance(item, str | int | float) for item in items
    ):
        raise InvalidValue("a list of up to 100 names, such as [makespan, success].")
    return tuple(dict.fromkeys(map(str, items)))


def mask_source(value: Any) -> str:
    """Parse where the mask is found into its one spelling. Keys are the user's, and keep their case."""
    text = value.strip() if isinstance(value, str) else ""
    match = re.fullmatch(r"(info|obs)((?:\.[^.\[\]]+)*)(\[ *-?\d* *: *-?\d* *\])?", text, re.IGNORECASE)
    if match and (match[2] or match[3]):
        return match[1].lower() + match[2] + (match[3] or "").replace(" ", "")
    if match := re.fullmatch(r"method\.(\w+(?:\.\w+)*)(\(\))?", text, re.IGNORECASE):
        return "method" if match[1] == "action_masks" else f"method.{match[1]}"
    words = ("auto", "none", "method", "timestep")
    if text.lower() not in words:
        near = difflib.get_close_matches(text.lower(), words, n=1)
        meant = near or [f"{root}.{text}" for root in ("method", "info", "obs")]
        hint = f"Did you mean {either(meant)}?" if text.isidentifier() else ""
        raise InvalidValue(f"{MASK_SOURCES}. {hint}".strip())
    return text.lower()
