"""The process in which tests and timings run, so that one which hangs or crashes costs only its own row."""

import multiprocessing
import os
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from importlib.metadata import version
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest import mock

import jax

from jaxrl_masked.runs.display import gpu_notice
from jaxrl_masked.runtime import tuning
from jaxrl_masked.runtime.compiling import configure_own_process


class Item(NamedTuple):
    """One row of a table. Its `function` returns the other cells, or raises if it fails."""

    name: str
    function: Callable[[], tuple[str, ...]]
    starts_processes: bool = False  # which need the device, so that the worker must not hold it


class Outcome(NamedTuple):
    failed: bool
    cells: tuple[str, ...]
    seconds: float


@contextmanager
def tuned(**changes: Any) -> Iterator[None]:
    """A block in which any device takes the accelerator's choices, with those `changes`."""
    choices = tuning.ACCELERATOR._replace(**changes)
    with mock.patch.multiple(tuning, CPU=choices, ACCELERATOR=choices):
        yield


def describe_device() -> tuple[str]:
    device = jax.local_devices()[0]
    versions = f"JAX {version('jax')}, XLA_FLAGS={os.environ.get('XLA_FLAGS', '')!r}."
    if device.platform != "cpu":
        return (f"Run on one {device.device_kind} ({device.platform}) with {versions}",)
    warning = "**Run on a CPU**, along the accelerator's code paths: it says nothing of an accelerator."
    return (" ".join(filter(None, [warning, gpu_notice(), versions])),)


class Worker:
    """A child process that runs one item at a time in `folder`, and is replaced if it has to be killed."""

    def __init__(self, folder: str) -> None:
        self._folder, self._process = folder, None

    def run(self, item: Item, seconds: float) -> Outcome:
        began = time.monotonic()
        if item.starts_processes:
            self.close()
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs, self._folder), daemon=True)
            self._process.start()
            theirs.close()
        try:
            self._pipe.send(item.function)
            if self._pipe.poll(seconds):
                return Outcome(*self._pipe.recv(), time.monotonic() - began)
            problem = "stopped: out of time"
        except (EOFError, OSError):
            problem = "**FAILED**: its process died"
        self.close()
        return Outcome(True, (problem,), time.monotonic() - began)

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()
        self._process = None


def _serve(pipe: Any, folder: str) -> None:
    configure_own_process()
    # A cache of its own, so that a run which is repeated or resumed is not compiled again.
    jax.config.update("jax_compilation_cache_dir", f"{folder}/programs")
    while True:
        function = pipe.recv()
        try:
            with TemporaryDirectory(dir=folder) as own, chdir(own), tuned():
                pipe.send((False, function()))
        except Exception as error:
            traceback.print_exc()
            message = " ".join(f"{type(error).__name__}: {error}".replace("|", "/").split())
            pipe.send((True, (f"**FAILED**: {message[:200]}",)))
