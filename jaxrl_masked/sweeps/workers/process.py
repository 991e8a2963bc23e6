"""A sweep's worker process, from both sides: `Worker` in the parent, and `serve` in the child."""

import contextlib
import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import cloudpickle

from jaxrl_masked.errors import Terminated, UsageError, use_plain_warnings
from jaxrl_masked.sweeps.workers.import_context import ImportContext
from jaxrl_masked.sweeps.workers.job import Failure
from jaxrl_masked.system import processes
from jaxrl_masked.system.user_modules import remove_generated_modules


def encode_call(context: ImportContext, function: str, *arguments: Any) -> bytes:
    """A call to a function of `tasks`, pickled for `Worker.ask`.

    The function goes by its name: only a worker imports that module, since it needs JAX.
    """
    try:
        return cloudpickle.dumps((context, function, arguments))
    except (TypeError, pickle.PicklingError) as error:
        fix = "Open files and connections inside the environment."
        raise UsageError(f"The config cannot be sent to a worker: {error}.\n{fix}") from None


class Worker:
    """A child process that runs one call at a time, and whose crash fails only that call.

    Args:
      environ: variables to add to its environment
      folders: where it imports from, before this process's own path
    """

    def __init__(
        self, environ: Mapping[str, str], folders: Sequence[str] = (), cwd: str | None = None
    ) -> None:
        self._arguments, self._process, self._closed = (environ, folders, cwd), None, False
        self._lock = threading.Lock()

    def ask(self, call: bytes) -> Any:
        """The result of a call from `encode_call`, or a `Failure`. It starts a process if there is none."""
        with self._lock:
            if self._closed:
                return Failure("failed", "The sweep was stopped.", "")
            process = self._process = self._process or processes.start(__name__, *self._arguments)
        try:
            processes.send(process.stdin, call)
            return pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError, ValueError):
            self._process = None
            message = f"Its process died, with exit code {_reap(process)}."
            return Failure("failed", message, f"{message}\nIt may have crashed, or run out of memory.\n")

    def terminate(self) -> None:
        """Take no more calls, and send SIGTERM, at which a process that is training saves and ends."""
        with self._lock:
            self._closed, process = True, self._process
        if process:
            process.terminate()

    def close(self) -> None:
        """Take no more calls, and kill the process."""
        self.terminate()
        if process := self._process:
            process.kill()
            _reap(process)


def _reap(process: Any) -> int:
    """Wait for a process to end, close its pipes, and return its exit code."""
    with contextlib.suppress(OSError):
        process.stdin.close()
    process.wait()
    process.stdout.close()
    return process.returncode


def serve() -> None:
    """The main function of a worker process: run each call from the parent, and send back the reply.

    A thread reads the calls, so that the worker ends with its parent even in mid-trial.
    """
    requests, replies = processes.connect_to_parent()
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                calls.put(pickle.load(requests))
        finally:
            remove_generated_modules()
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    use_plain_warnings()
    import_module("jaxrl_masked.runtime.compiling").configure_own_process()
    while True:
        try:
            context, function, arguments = pickle.loads(calls.get())
            context.install()
            reply = getattr(import_module("jaxrl_masked.sweeps.workers.tasks"), function)(*arguments)
        except BaseException as error:
            if isinstance(error, Terminated):  # the trials are saved, so the signal may now have its way
                signal.raise_signal(signal.SIGTERM)
            reply = Failure.of(error)
        sys.stdout.flush()
        processes.send(replies, reply)
