"""Numbers that keep their source text, such as `1.10`, which may be a quantity or a name."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from jaxrl_masked.config.parsers import THOUSANDS
from jaxrl_masked.errors import UsageError

TextPreserving = Annotated[Any, "text_preserving"]  # annotates a parameter that parses source text itself


class NumberLiteral:
    """Base class of a parsed number whose `str` is its source text."""

    text: str

    def __str__(self) -> str:
        return self.text


class IntLiteral(NumberLiteral, int):
    """An int such as `1_000` or `+44`."""


class FloatLiteral(NumberLiteral, float):
    """A float such as `1.10` or `1e3`."""


def attach_text(number: float, text: str) -> float:
    """Return `number`, as a `NumberLiteral` if `str(number)` differs from its source `text`."""
    if str(number) == text:
        return number
    literal = IntLiteral(number) if isinstance(number, int) else FloatLiteral(number)
    literal.text = text
    return literal


def resolve_literals(kwargs: Mapping[str, Any], function: Callable[..., Any]) -> dict[str, Any]:
    """Return `kwargs` with each `NumberLiteral` replaced by a plain value.

    That is its source text where `function` declares a string parameter, and otherwise its number.
    """
    try:
        parameters = inspect.signature(
            function.__init__ if inspect.isclass(function) else function
        ).parameters
    except (TypeError, ValueError):  # an extension function without a signature
        return {name: convert_literals(value) for name, value in kwargs.items()}
    for name in kwargs.keys() & parameters.keys():
        _reject_thousands_separator(kwargs[name], parameters[name])
    return {
        name: convert_literals(value, as_text=name in parameters and _expects_string(parameters[name]))
        for name, value in kwargs.items()
    }


def _reject_thousands_separator(value: Any, parameter: inspect.Parameter) -> None:
    """Raise UsageError for a literal such as `2.000` where `parameter` expects an int."""
    is_unannotated_int = parameter.annotation is parameter.empty and type(parameter.default) is int
    expects_int = is_unannotated_int or parameter.annotation in (int, "int")
    if expects_int and isinstance(value, FloatLiteral) and THOUSANDS.fullmatch(value.text):
        raise UsageError(
            f"env_kwargs.{parameter.name} is {value.text}, which is ambiguous for an integer parameter.\n"
            f"Write {value.text.replace('.', '_')} or {value:g}."
        )


def _expects_string(parameter: inspect.Parameter) -> bool:
    """Return whether the annotation, or without one the default, allows strings and no numbers."""
    if parameter.annotation == TextPreserving:
        return True
    if parameter.annotation is parameter.empty:
        return isinstance(parameter.default, str) and parameter.default != "auto"
    type_names = set(re.findall(r"\w+", str(parameter.annotation)))
    containers = {"class", "typing", "collections", "abc", "Optional", "None", "list", "tuple", "Sequence"}
    return type_names - containers == {"str"}


def convert_literals(value: Any, *, as_text: bool = False) -> Any:
    """Copy `value` where each `NumberLiteral` is a plain number or, with `as_text`, a string."""
    if isinstance(value, NumberLiteral):
        return value.text if as_text else value.real  # type: ignore[attr-defined]
    if type(value) is dict:
        return {key: convert_literals(item, as_text=as_text) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(convert_literals(item, as_text=as_text) for item in value)
    return value
