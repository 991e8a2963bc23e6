"""Deferring Ctrl-C and SIGTERM until the run can be saved."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from jaxrl_masked.errors import Interrupted, Terminated

_DEFAULTS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_REPEAT_SECONDS = 1  # `timeout` and job schedulers send one SIGTERM twice: to the process, and to its group
_interruptible = ContextVar("interruptible", default=False)


class _RepeatedSigterm(Exception):
    """A second SIGTERM. Being an `Exception`, it has the run saved as an environment's error does."""


class _TerminatingHandler:
    """A SIGTERM handler that raises a pending error, or else `Terminated`."""

    def __init__(self) -> None:
        self.pending_errors: list[Exception] = []

    def __call__(self, number: int, frame: object) -> None:
        if self.pending_errors:
            raise self.pending_errors.pop()
        self.handle_signal(number)

    def handle_signal(self, number: int) -> None:
        raise as_exception(number)


class _DeferringHandler(_TerminatingHandler):
    """The handler of a `deferred` block."""

    def __init__(self, quiet: bool) -> None:
        super().__init__()
        self.received: list[int] = []
        self._quiet = quiet
        self._first_time = 0.0

    def handle_signal(self, number: int) -> None:
        if number not in self.received:
            self._first_time = time.monotonic()
        elif number == signal.SIGINT:
            raise KeyboardInterrupt
        elif _interruptible.get() and time.monotonic() - self._first_time > _REPEAT_SECONDS:
            raise _RepeatedSigterm
        self.received.append(number)
        if number == signal.SIGINT and not self._quiet:  # print must not be entered twice
            os.write(2, b"\nSaving after this rollout. Press Ctrl-C again to stop without saving.\n")


@contextmanager
def deferred(*, quiet: bool) -> Iterator[list[int]]:
    """Defer Ctrl-C and SIGTERM within the block, and yield the growing list of signals received.

    A second Ctrl-C is not deferred, nor is a second SIGTERM in an `interruptible` block. Handlers that the
    user's program has set stay in place.
    """
    handler = _DeferringHandler(quiet)
    try:
        with _handled(handler, *_DEFAULTS):
            yield handler.received
    except _RepeatedSigterm:
        raise as_exception(signal.SIGTERM) from None


@contextmanager
def interruptible() -> Iterator[None]:
    """A block that may hang, and that `raise_in_main_thread` or a second SIGTERM may therefore interrupt."""
    token = _interruptible.set(True)
    try:
        with raising_sigterm():
            yield
    finally:
        _interruptible.reset(token)


def raise_in_main_thread(error: Exception) -> None:
    """From another thread, interrupt the main one with `error`, unless the user's program handles SIGTERM."""
    if isinstance(handler := signal.getsignal(signal.SIGTERM), _TerminatingHandler):
        handler.pending_errors.append(error)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def raising_sigterm() -> AbstractContextManager[None]:
    """A block in which SIGTERM raises `Terminated`, so that it cleans up as it does after Ctrl-C."""
    return _handled(_TerminatingHandler(), signal.SIGTERM)


@contextmanager
def _handled(handler: Callable[[int, object], None], *numbers: int) -> Iterator[None]:
    """A block in which `handler` takes those of the signals that have their default one."""
    in_main_thread = threading.current_thread() is threading.main_thread()  # only that may set handlers
    taken = [x for x in numbers if in_main_thread and signal.getsignal(x) is _DEFAULTS[x]]
    try:
        for number in taken:
            signal.signal(number, handler)
        yield
    finally:
        for number in taken:
            signal.signal(number, _DEFAULTS[number])


def as_exception(number: int) -> BaseException:
    """The exception to raise for a deferred signal, once the run is saved."""
    return Interrupted() if number == signal.SIGINT else Terminated(128 + number)
