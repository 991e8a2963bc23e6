"""Helpers that the libraries' adapters share."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces

from jaxrl_masked.errors import UsageError, suggest

DOU_DIZHU_LEGAL = 640  # of about 27,000 actions; the richest hand that a search found allows 404


def known_id(library: str, given: str, ids: Iterable[str]) -> str:
    """The one of the library's `ids` that is `given` apart from case. An unknown id gets a suggestion."""
    spellings = {name.lower(): name for name in sorted(ids)}
    if given.lower() not in spellings:
        known = [f"{library}/{name}" for name in spellings.values()]
        raise UsageError(f"There is no {library}/{given}.\n{suggest(f'{library}/{given}', known)}")
    return spellings[given.lower()]


def call_constructor(name: str, make: Any, *arguments: Any, **kwargs: Any) -> Any:
    """`make(*arguments, **kwargs)`, with a plain message if it does not know a keyword."""
    try:
        return make(*arguments, **kwargs)
    except TypeError as error:
        if "keyword argument" not in str(error):
            raise
        raise UsageError(f"env_kwargs does not fit {name}: {error}.\nSee its library's manual.") from None


def box(traced: Any, low: Any = -np.inf, high: Any = np.inf) -> spaces.Box:
    """A Box with the shape and dtype of a `traced` array, since the declared ones are often wrong."""
    dtype = np.dtype(traced.dtype)
    low, high = float(np.min(low)), float(np.max(high))
    if dtype.kind == "b":
        low, high = 0, 1
    elif dtype.kind in "iu":
        low, high = int(max(low, np.iinfo(dtype).min)), int(min(high, np.iinfo(dtype).max))
    return spaces.Box(low, high, traced.shape, dtype.type)
