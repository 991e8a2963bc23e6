"""A timeout for calls that may hang."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from jaxrl_masked.errors import UsageError
from jaxrl_masked.system import signals


class Watchdog:
    """A thread that calls `on_timeout(task)` when `task` stays the same object for `timeout` seconds.

    Set `task` to a new object before each call that may hang, and to None after it. The thread counts its
    polls and reads no clock, so time in a suspended process does not count. A `timeout` of None disables it.
    """

    def __init__(self, timeout: float | None, on_timeout: Callable[[Any], None]) -> None:
        self.task: Any = None
        self._closed = threading.Event()
        if timeout is not None:
            threading.Thread(target=self._poll, args=(timeout, on_timeout), daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _poll(self, timeout: float, on_timeout: Callable[[Any], None]) -> None:
        interval = min(timeout / 10, 1)
        previous = None
        poll_count = 0
        while not self._closed.wait(interval):
            task = self.task
            poll_count = poll_count + 1 if task is previous else 0
            previous = task
            if task is not None and poll_count * interval >= timeout:
                poll_count = 0
                on_timeout(task)


@contextmanager
def interrupt_hung_steps(timeout: float | None) -> Iterator[Watchdog]:
    """Yield a watchdog for environments in this process. Its timeout raises UsageError in the main thread."""

    def interrupt(task: object) -> None:
        problem = f"An environment's step or reset did not return within worker_timeout={timeout:g} s."
        signals.raise_in_main_thread(UsageError(f"{problem}\nRaise worker_timeout if it is that slow."))

    is_main_thread = threading.current_thread() is threading.main_thread()
    with (
        signals.interruptible(),
        closing(Watchdog(timeout if is_main_thread else None, interrupt)) as watchdog,
    ):
        yield watchdog
