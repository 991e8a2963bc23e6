"""Child processes that a command starts early, so that they import JAX while it does.

Only a command has any, and only for the environments of a library. The user's code stays in its process.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from jaxrl_masked.system import processes

_SPARE: ContextVar[tuple[Any, ...]] = ContextVar("spare", default=())


@contextmanager
def started(module: str, count: int) -> Iterator[None]:
    """A block in which `available` has `count` children that run the `serve` of `module`, on a CPU."""
    children = tuple(processes.start(module, processes.CPU_ONLY) for _ in range(count))
    token = _SPARE.set(children)
    try:
        yield
    finally:
        _SPARE.reset(token)
        processes.stop(children, seconds=0)


def take(count: int) -> tuple[Any, ...]:
    """The Popens of `count` of the children. The others are ended, and none is available again."""
    children = available()
    _SPARE.set(())
    processes.stop(children[count:], seconds=0)
    return children[:count]


def available() -> tuple[Any, ...]:
    """The children that have been neither taken nor ended."""
    return _SPARE.get()
