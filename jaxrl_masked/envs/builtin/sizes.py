"""The sizes of random problems, each of which is one number or a range to draw from."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.config import parsers
from jaxrl_masked.config.section import parse_value
from jaxrl_masked.errors import UsageError, format_value


def size_range(name: str, given: Any, lowest: int, limit: int) -> tuple[int, int]:
    """The least and the most of the argument `name`, which is `given` as a number or as those two."""
    whole = {"parse": parsers.integer(lowest, limit)}
    ends = [parse_value(whole, f"env_kwargs.{name}", x) for x in parsers.as_tuple(given)]
    if len(ends) not in (1, 2) or ends[0] > ends[-1]:
        fix = "Give a number, or the least and the most, as in [6, 10]."
        raise UsageError(f"env_kwargs.{name} is {format_value(given)}.\n{fix}")
    return ends[0], ends[-1]


def draw_present(key: Array, sizes: tuple[int, int]) -> Array:
    """Flags [most] for the rows of a problem whose size is drawn from `sizes`, both ends included."""
    return jnp.arange(sizes[1]) < jax.random.randint(key, (), sizes[0], sizes[1] + 1, jnp.int32)
