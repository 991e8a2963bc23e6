"""The state that a policy returns from each call, and its stored form."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy

from jaxrl_masked.errors import UsageError, check_version

VERSION = 1


class _Omitted:
    def __repr__(self) -> str:
        return "<required if the policy has memory>"


OMITTED: Any = _Omitted()  # the default of a `state` parameter, distinct from an explicit None


@dataclass(frozen=True, kw_only=True, eq=False)
class State:
    """What a policy remembers of B episodes. It is opaque, and never changed in place."""

    memory: np.ndarray  # [B, M], the flat carry
    prev_action: np.ndarray  # [B] codes
    first: np.ndarray  # [B] bool, whether the next observation begins an episode
    owner: str  # a digest of its policy's weights


def to_bytes(state: State) -> bytes:
    """The state as a safetensors file in memory, with its format's version."""
    owner = np.frombuffer(state.owner.encode(), np.uint8)
    arrays = vars(state) | {"owner": owner, "version": np.int32(VERSION)}
    return safetensors.numpy.save({name: np.array(x, order="C") for name, x in arrays.items()})


def from_bytes(data: bytes) -> State:
    """The state that `to_bytes` stored in `data`. Anything else is a `UsageError`."""
    try:
        arrays = safetensors.numpy.load(bytes(memoryview(data)))
        check_version("This state", int(arrays.pop("version")), VERSION)
        return State(owner=arrays.pop("owner").tobytes().decode(), **arrays)
    except UsageError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        message = "This is cut short, or not a state.\nGive the bytes that dump_state returned."
        raise UsageError(message) from None
