"""Reading the host's records, which reach the device as words, back into arrays."""

from typing import Any

import numpy as np
from jax import Array

from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.core.types import Inputs, TimeStep, Turn
from jaxrl_masked.runtime.packing import unpack


def unpack_rows(interface: Interface, layout: np.dtype[Any], words: Array) -> tuple[Inputs, dict[str, Array]]:
    """The network's inputs [...], and every field of the records [...], from `words` [..., W]."""
    fields = unpack(words, layout)
    return Inputs.of(as_time_steps(interface, fields), fields["prev_action"], fields["first"]), fields


def as_time_steps(interface: Interface, fields: dict[str, Array]) -> TimeStep:
    """The rows [...] of records whose `fields` [...] have been unpacked."""
    turn = Turn._make(fields[name] for name in Turn._fields) if interface.seats > 1 else None
    plain = {name: fields[name] for name in ("mask", "reward", "terminated", "truncated")}
    return TimeStep(obs=interface.nest(fields), **plain, turn=turn, critic_input=fields.get("critic_input"))
