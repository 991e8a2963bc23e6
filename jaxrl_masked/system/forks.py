"""Detects a process that was forked after JAX started.

JAX's threads do not exist in such a process, so its first computation would wait forever.
"""

import os
import sys

from jaxrl_masked.errors import UsageError

_is_forked_after_jax = False


def _record_fork() -> None:
    """Record, in a new child process, whether its parent had started a JAX backend."""
    global _is_forked_after_jax
    # JAX has no public query for this, and its private one takes a lock that another thread may have held.
    _is_forked_after_jax = bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_record_fork)


def check_not_forked() -> None:
    """Raise a UsageError if this process was forked after JAX started."""
    if _is_forked_after_jax:
        raise UsageError(
            "This process was forked after JAX started, so a JAX computation would deadlock.\n"
            'Use the spawn start method: multiprocessing.get_context("spawn").Pool(), or '
            'ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
        )
