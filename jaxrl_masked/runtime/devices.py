"""Finding the device that a policy acts on."""

import re
from functools import cache
from typing import Any

import jax

from jaxrl_masked.errors import UsageError, format_value


def find_device(given: Any) -> Any:
    """The `jax.Device` that is `given`, or that a name such as cpu, gpu or cuda:1 stands for."""
    if isinstance(given, jax.Device):
        return given
    if name := re.fullmatch(r"([a-z]+)(?::(\d+))?", str(given).strip().lower()):
        try:
            return jax.local_devices(backend=name[1])[int(name[2] or 0)]
        except (RuntimeError, IndexError):
            pass
    there = ", ".join(f"{x.platform}:{i}" for i, x in enumerate(jax.local_devices()))
    raise UsageError(
        f"device is {format_value(given)}, but JAX has {there}.\nGive one of those, or leave it out."
    )


@cache
def cpu_beside_accelerator() -> Any:
    """The CPU, if JAX has it beside its default accelerator, and else None.

    For one observation, the way to an accelerator and back takes longer than the network.
    """
    try:
        return None if jax.default_backend() == "cpu" else jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves it out
        return None
