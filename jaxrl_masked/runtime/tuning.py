"""The choices that differ between a CPU and an accelerator.

They follow JAX's default backend as a program is traced, so that only one alternative costs time to trace.
Each is right on any device. `scripts/benchmarks/accelerator` times them against their alternatives.
"""

from typing import NamedTuple

import jax


class Tuning(NamedTuple):
    """How training is laid out on one kind of device."""

    iterations_per_call: int  # the most that one compiled call makes on a JAX environment
    cell_unroll: int  # rows in one turn of a memory cell's loop
    rollout_unroll: int  # steps in one turn of the collector's loop; each compiles the environment again
    associative_scan: bool  # for the linear cells, in place of a loop
    max_default_envs: int | None  # on each device; None leaves `num_envs` at the config's default
    resets_on_demand: bool  # or else at every step, since a GPU must ask the host at each turn of such a loop


CPU = Tuning(
    iterations_per_call=1,
    cell_unroll=1,
    rollout_unroll=1,
    associative_scan=False,
    max_default_envs=None,
    resets_on_demand=True,
)
ACCELERATOR = Tuning(
    iterations_per_call=32,
    cell_unroll=8,
    rollout_unroll=2,
    associative_scan=True,
    max_default_envs=2048,
    resets_on_demand=False,
)


def tuning() -> Tuning:
    """The choices for JAX's default backend."""
    return CPU if jax.default_backend() == "cpu" else ACCELERATOR
