"""The `sweep` section, and taking it out of a config."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxrl_masked.config import parsers
from jaxrl_masked.config.number_literals import convert_literals
from jaxrl_masked.config.parsers import choice, flag, integer, or_auto, or_off
from jaxrl_masked.config.reading import flatten_keys, repeated_key, section_mapping
from jaxrl_masked.config.schema import parse_key
from jaxrl_masked.config.section import Section, setting
from jaxrl_masked.errors import UsageError, format_value, key_conflict, suggest

MAX_TRIALS = 10_000
_NOT_SWEPT = {  # each with the reason
    "seed": "List the seeds in sweep.seeds.",
    "out": "The sweep names its trials' folders.",
    "info_keys": "They change no result.",
    "quiet": "It changes no result.",
    "version": "It is the file's format.",
}


class Range(NamedTuple):
    """An interval that a search draws a key's value from: whole numbers, if both ends are."""

    low: float
    high: float
    log: bool


Axis = tuple[Any, ...] | Range  # the values that one swept key takes


def _seeds(value: Any) -> tuple[int, ...]:
    """Parse a list of different seeds. A bare 3 could be a seed or a count, so it is refused."""
    if isinstance(value, str) and not value.strip().isdigit():
        value = value.strip("()[] ").replace(",", " ").split()
    value = value.tolist() if hasattr(value, "tolist") else value
    with contextlib.suppress(parsers.InvalidValue):
        if isinstance(value, list | tuple | range) and 0 < len(value) <= MAX_TRIALS:
            seeds = tuple(map(parsers.SEED, value))
            if len(set(seeds)) == len(seeds):
                return seeds
    raise parsers.InvalidValue(f"a list of up to {MAX_TRIALS:_} different seeds, such as [0, 1, 2].")


def _axes(name: str) -> parsers.Parser:
    """A parser of `{KEY: VALUES}`, for the sweep's grid or its space."""
    return lambda axes: {key: _axis(f"sweep.{name}", key, values) for key, values in axes.items()}


def _axis(where: str, key: str, values: Any) -> Axis:
    """Parse one swept key's list of values or, in a space, its range."""
    if key in _NOT_SWEPT:
        raise UsageError(f"{key} cannot be in {where}.\n{_NOT_SWEPT[key]}")
    if isinstance(values, Mapping) and where == "sweep.space":
        return _range(key, {str(name).lower(): x for name, x in values.items()})
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, list | tuple | range) or not 0 < len(values) <= MAX_TRIALS:
        hint = " A range goes under sweep.space." if isinstance(values, Mapping) else ""
        raise UsageError(
            f"{key} is {format_value(values)} in {where}, "
            f"but it must be a list of 1 to {MAX_TRIALS:_} values.\nWrite it as [A, B].{hint}"
        )
    return tuple(parse_key(key, value) for value in values)


def _range(key: str, fields: dict[str, Any]) -> Range:
    """Parse one swept key's `{low, high, log}`."""
    if {"low", "high"} <= fields.keys() <= {"low", "high", "log"}:
        low, high = (convert_literals(parse_key(key, fields[end])) for end in ("low", "high"))
        with contextlib.suppress(parsers.InvalidValue):
            log = flag(fields.get("log", False))
            if {type(low), type(high)} <= {int, float} and low < high and (low > 0 or not log):
                return Range(low, high, log)
    raise UsageError(
        f"{key} is {format_value(fields)} in sweep.space, which is no range of numbers.\n"
        "Write {low: 1e-4, high: 1e-2, log: true}, with low below high and, for log, above 0; or a list."
    )


def _cluster(value: Any) -> Any:
    """Parse a cluster: the word local, a scheduler's address, or a Dask Client."""
    if isinstance(value, str) and (value.strip().lower() == "local" or ":" in value):
        return "local" if value.strip().lower() == "local" else value.strip()
    if not hasattr(value, "get_executor"):
        raise parsers.InvalidValue("local, a scheduler's ADDRESS:PORT or, from Python, a Dask Client.")
    return value


def _paths(value: Any) -> tuple[str, ...]:
    return tuple(map(parsers.path, parsers.as_tuple(value)))


class SweepConfig(Section, prefix="sweep."):
    """The `sweep` section: the settings and seeds to train, and the workers that train them."""

    seeds: tuple[int, ...] | None = setting(
        None, or_auto(_seeds), "each setting is trained on each of these; auto is [seed]"
    )
    grid: dict[str, Axis] = setting({}, _axes("grid"), "{KEY: [VALUES]}; every combination is a setting")
    space: dict[str, Axis] = setting(
        {}, _axes("space"), "in place of grid: {KEY: [VALUES] or {low, high, log}}, to draw from"
    )
    search: str = setting("tpe", choice("tpe", "random"), "how Optuna draws from space: tpe or random")
    samples: int = setting(20, integer(1, MAX_TRIALS), "settings to draw")
    batch: int = setting(4, integer(1, MAX_TRIALS), "settings drawn at once, and trained before the next")
    prune: bool = setting(True, flag, "stop a drawn trial whose training return is below the median")
    workers: int | None = setting(
        None,
        or_auto(integer(1, 4096)),
        "processes that train; auto is one for each core, 1 to 4 on an accelerator, or all of a cluster's",
    )
    group_size: int = setting(32, integer(1, 1024), "the most trials in one vmapped program")
    cluster: Any = setting(
        None, or_off(_cluster), "local, a Dask scheduler's ADDRESS:PORT or, from Python, a Client"
    )
    files: tuple[str, ...] = setting((), _paths, "more files and folders to send to a cluster's workers")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.grid and self.space:
            raise UsageError("sweep.grid and sweep.space are both set.\nKeep one: a space takes lists too.")


def split_sweep_keys(mapping: Mapping[Any, Any]) -> tuple[dict[Any, Any], dict[str, Any]]:
    """Split a mapping into an ordinary config's keys and the sweep's own, which lose their `sweep.`.

    The keys within `grid` and `space` come out dotted. No value is checked yet.
    """
    known = [field.name for field in dataclasses.fields(SweepConfig)]
    rest = {}
    pairs: list[tuple[Any, Any]] = []
    for key, value in mapping.items():
        head, _, name = str(key).strip().partition(".")
        if head.lower() != "sweep":
            rest[key] = value
        else:
            pairs += [(name, value)] if name else section_mapping("sweep", value).items()
    own: dict[str, Any] = {}
    for key, value in pairs:
        name, _, swept = str(key).strip().partition(".")
        if (name := name.lower()) in ("grid", "space"):
            axes = flatten_keys({swept: value} if swept else section_mapping(f"sweep.{name}", value))
            if repeated := axes.keys() & own.setdefault(name, {}):
                raise repeated_key(f"sweep.{name}.{repeated.pop()}")
            own[name] |= axes
        elif name not in known or swept:
            raise UsageError(f"sweep.{key} is not a key of a sweep.\n{suggest(name, known)}")
        elif name in own:
            raise repeated_key(f"sweep.{name}")
        else:
            own[name] = value
    return rest, own


def merge_sweep_keys(own: Mapping[str, Any], overrides: Mapping[str, Any]) -> SweepConfig:
    """The SweepConfig of a file's `own` sweep keys, with `overrides` laid over them.

    An override of `grid` or `space` merges into the file's, and an empty one clears it.
    """
    keys = {**own, **overrides}
    for name in ("grid", "space"):
        if overrides.get(name):
            keys[name] = own.get(name, {}) | overrides[name]
    config = SweepConfig(**keys)
    keys = dict(overrides) if own.get("space") else keys  # a space that is cleared takes its keys with it
    for name in ("search", "samples", "batch"):
        if name in keys and not config.space:
            fix = "Put the keys to search under space, in place of grid."
            raise key_conflict(f"sweep.{name}", "sweep.space is not, so it would have no effect", fix)
    if config.prune and "prune" in keys and not config.space:
        raise key_conflict("sweep.prune", "only a search prunes", "Use sweep.space, or leave it out.")
    return config
