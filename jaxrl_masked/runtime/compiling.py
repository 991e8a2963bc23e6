"""The options that XLA compiles our programs with. A user's own `jit` is left as it is."""

import gc
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import jax

_YEAR = 365 * 24 * 3600

CPU_OPTIONS: dict[str, Any] = {
    # Our loops are short. Handing them, or halves of them, to other threads costs more than it saves.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_prefer_vector_width": 512,
    # Or a process that was suspended for a minute aborts, as if one of its devices had hung.
    "xla_cpu_collective_call_terminate_timeout_seconds": _YEAR,
    "xla_cpu_collective_call_warn_stuck_seconds": _YEAR,
}
ONE_THREAD: dict[str, Any] = {"xla_cpu_multi_thread_eigen": False, "xla_cpu_experimental_ynn_fusion_type": ""}
# For a program that runs once. They make it compile several times sooner, and run somewhat slower.
QUICK_COMPILE: dict[str, Any] = {
    "xla_backend_optimization_level": 1,
    "xla_cpu_parallel_codegen_split_count": 1,
}
_BRIEF_FLOPS = 5e6  # what one core does in about the time that it takes to wake another


def configure_own_process() -> None:
    """Change JAX's and Python's global settings for speed. Only a command or a sweep's worker may."""
    # Each step waits for its action anyway, so handing the work to another thread only adds delay.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    gc.set_threshold(50_000)  # tracing makes millions of small objects


def compile_acting(
    function: Callable[..., Any], *arguments: Any, one_thread: bool = False, device: Any = None
) -> Any:
    """The compiled `function`, which acts on one row of each environment, for `arguments` like these.

    It is kept to one thread if that is asked for, or if it is too brief to be worth sharing. `device` is
    where the arguments are, unless that is JAX's default.
    """
    lowered = jax.jit(function).lower(*arguments)
    brief = one_thread or (lowered.cost_analysis() or {}).get("flops", _BRIEF_FLOPS) < _BRIEF_FLOPS
    return lowered.compile(compiler_options(brief=brief, device=device))


def compile_in_background(lowered: Any) -> Future[Any]:
    """The future of `lowered.compile()`. XLA needs no GIL, so the caller can trace and compile meanwhile."""
    thread = ThreadPoolExecutor(1)
    future = thread.submit(lowered.compile)
    thread.shutdown(wait=False)
    return future


def shapes_of(tree: Any) -> Any:
    """The tree with a `jax.ShapeDtypeStruct` for each array."""
    return jax.eval_shape(lambda x: x, tree)


@cache
def compiler_options(*, brief: bool = False, once: bool = False, device: Any = None) -> dict[str, Any]:
    """XLA's options on a CPU: one thread for a `brief` program, and quick compiling for one that runs `once`.

    They are empty on other backends. None is part of JAX's stable interface, so one that XLA rejects is left
    out: a JAX that has dropped it must still train.
    """
    if (device.platform if device else jax.default_backend()) != "cpu":
        return {}
    options = CPU_OPTIONS | (ONE_THREAD if brief else {}) | (QUICK_COMPILE if once else {})
    # What a user has set in XLA's own variable stays.
    options = {name: x for name, x in options.items() if f"--{name}=" not in os.environ.get("XLA_FLAGS", "")}
    if _accepts_options(options, device):
        return options
    return {name: value for name, value in options.items() if _accepts_options({name: value}, device)}


def _accepts_options(options: dict[str, Any], device: Any) -> bool:
    """Return whether XLA compiles a program for `device` with `options`."""
    try:
        with jax.default_device(device):
            jax.jit(lambda: (), compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
