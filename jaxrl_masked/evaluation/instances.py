"""The instances of a problem that a player is evaluated on, from a list or from a YAML file of one."""

import math
import numbers
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from jaxrl_masked.config.parsers import THOUSANDS
from jaxrl_masked.config.yaml_text import parse_yaml
from jaxrl_masked.errors import UsageError, format_value, suggest
from jaxrl_masked.system.files import user_path

MAX_INSTANCES = 10_000
MAX_BYTES = 2**25
MAX_VALUES = 5_000_000  # enough for MAX_INSTANCES inline job shops of 10 x 10
_FIELDS = ("name", "best", "env_kwargs")


class Instance(NamedTuple):
    """One problem: the keyword arguments that make it, and perhaps the best value that is known for it."""

    name: str
    env_kwargs: dict[str, Any]
    best: float | None = None
    measure: str | None = None  # what `best` is a value of, if it says: "return", or one of `info_keys`

    def gap(self, value: float, *, returns_are_costs: bool) -> float | None:
        """By what share of `best` a mean return, or an info's mean, falls short of it.

        An info counts as a cost. So does a bare `best`, such as a makespan, where the `returns_are_costs`.
        """
        if not self.best or math.isnan(value):
            return None
        if self.measure not in (None, "return"):
            return (value - self.best) / abs(self.best)
        best = -abs(self.best) if returns_are_costs and self.measure is None else self.best
        return (best - value) / abs(best)


def read_instances(source: Any, info_keys: tuple[str, ...]) -> list[Instance]:
    """Return the validated instances of a list, or of the YAML file at a path."""
    is_path = isinstance(source, str | os.PathLike)
    where = str(source) if is_path else "instances"
    entries = _load_entries(source) if is_path else source
    if not isinstance(entries, list | tuple) or not 0 < len(entries) <= MAX_INSTANCES:
        actual = (
            f"has {len(entries):_} entries"
            if isinstance(entries, list | tuple)
            else f"is {format_value(entries)}"
        )
        raise UsageError(
            f"{where} {actual}, but it must be a list of 1 to {MAX_INSTANCES:_} instances.\n"
            "Write each as {name: ft06, best: 55, env_kwargs: {...}}, or as only its env_kwargs."
        )
    parsed = [
        _parse_entry(entry, index, f"Instance {index} of {where}", info_keys)
        for index, entry in enumerate(entries)
    ]
    instances = [instance for instance, _ in parsed]
    for name, count in Counter(instance.name for instance in instances).items():
        if count > 1:
            raise UsageError(f"{where} has two instances named {name}.\nGive each a unique name.")
    # Python's own numbers are never ambiguous.
    _reject_ambiguous_best(
        {x.name: str(best) for x, best in parsed if is_path or isinstance(best, str)}, where
    )
    return instances


def _load_entries(path: str | os.PathLike[str]) -> Any:
    """Return the content of an instances file, without any top-level `instances` key."""
    try:
        with user_path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the instances {path}: {error.strerror}.\nGive a YAML file.") from None
    content = parse_yaml(data, str(path), is_env_kwargs=True, max_bytes=MAX_BYTES, max_values=MAX_VALUES)
    is_wrapped = isinstance(content, Mapping) and [str(key).lower() for key in content] == ["instances"]
    return next(iter(content.values())) if is_wrapped else content


def _reject_ambiguous_best(texts: dict[str, str], where: str) -> None:
    """Reject a best value such as 2.000, unless another one shows that the dot is a decimal point.

    Args:
      texts: each instance's best value as typed, by its name
    """
    dotted = {name: text.strip().lstrip("+-") for name, text in texts.items() if "." in text}
    if dotted and all(map(THOUSANDS.fullmatch, dotted.values())):
        name, text = next(iter(dotted.items()))
        raise UsageError(
            f"Instance {name} of {where}: the best value {text} is ambiguous, since the dot may separate "
            f"thousands.\nWrite {text.replace('.', '')}, or {text}0 for a decimal."
        )


def _parse_entry(entry: Any, index: int, where: str, info_keys: tuple[str, ...]) -> tuple[Instance, Any]:
    """Return the instance of one list `entry`, and its best value before conversion to float."""
    if not isinstance(entry, Mapping) or not all(isinstance(key, str) for key in entry):
        raise UsageError(f"{where} is {format_value(entry)}.\nGive a mapping of {', '.join(_FIELDS)}.")
    fields = {key.strip().lower(): value for key, value in entry.items()}
    name = str(index if fields.get("name") is None else fields["name"])
    if not fields.keys() & {"best", "env_kwargs"}:  # a name alone may be the environment's own argument
        return Instance(name, dict(entry)), None
    if len(fields) < len(entry):
        raise UsageError(f"{where} repeats a key in different case: {format_value([*entry])}.\nKeep one.")
    for key in fields.keys() - _FIELDS:
        hint = "The environment's own arguments go under env_kwargs."
        raise UsageError(f"{where} has the unknown key {key}.\n{suggest(key, _FIELDS)} {hint}")
    kwargs = fields.get("env_kwargs") or {}
    if not isinstance(kwargs, Mapping):
        raise UsageError(f"{where} has the env_kwargs {format_value(kwargs)}.\nGive a mapping.")
    raw_best = fields.get("best")
    measure = None
    if isinstance(raw_best, Mapping) and len(raw_best) == 1:
        ((measure, raw_best),) = raw_best.items()
        if measure not in ("return", *info_keys):
            raise UsageError(f"{where} has a best {measure}, which is not in info_keys.\nAdd it there.")
    best = raw_best
    with suppress(ValueError):
        best = float(best) if isinstance(best, str) else best
    is_number = isinstance(best, numbers.Real) and not isinstance(best, bool) and math.isfinite(best)
    if best is not None and not is_number:
        hint = "Give a return, or one info's value, as in {makespan: 55}."
        raise UsageError(f"{where} has the best value {format_value(best)}, which is no number.\n{hint}")
    return Instance(name, dict(kwargs), None if best is None else float(best), measure), raw_best
