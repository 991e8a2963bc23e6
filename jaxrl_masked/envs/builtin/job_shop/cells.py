"""Parsing single values of a job shop, for every input format."""

import math
import numbers
import re
from typing import Any

from jaxrl_masked.config.parsers import THOUSANDS
from jaxrl_masked.errors import UsageError, format_value

NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_GROUPED_DIGITS = re.compile(r"[-+]?\d[\d.]*([,'\s][\d.]+)+")
# What spreadsheets, pandas, R and SQL write for a missing value.
_MISSING = re.compile(r"|-|\?|nan|<na>|na|#?n/a|null|none|#[a-z/0]+[!?]", re.IGNORECASE)


def parse_integer(text: str, location: str) -> int:
    """Return the integer that `text` spells in every locale. `location` begins any error message."""
    if THOUSANDS.fullmatch(text) or _GROUPED_DIGITS.fullmatch(text):
        raise make_ambiguity_error(text, location)
    if not NUMBER.fullmatch(text):
        raise UsageError(f"{location}: {format_value(text)} is not a number.\nReplace it with an integer.")
    if not float(text).is_integer():
        raise UsageError(
            f"{location}: {format_value(text)} is not an integer.\n"
            "Use a smaller unit of time, such as minutes instead of hours."
        )
    return int(float(text))


def make_ambiguity_error(text: str, location: str) -> UsageError:
    """Return the error for a number whose separator has different meanings in different locales."""
    return UsageError(
        f"{location}: {format_value(text)} is ambiguous: its separator may mark decimals, thousands or "
        "another value.\nWrite integers as digits only, such as 2 or 2000, with one delimiter between them."
    )


def is_missing(value: Any) -> bool:
    """Return whether `value` stands for an empty cell."""
    if isinstance(value, str):
        return bool(_MISSING.fullmatch(value.strip()))
    return value is None or (isinstance(value, numbers.Real) and not math.isfinite(value))
