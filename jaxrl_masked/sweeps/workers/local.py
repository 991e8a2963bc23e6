"""A sweep's workers on this machine."""

import queue
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from jaxrl_masked.sweeps.workers.import_context import ImportContext
from jaxrl_masked.sweeps.workers.job import Failure, Job, JobResult
from jaxrl_masked.sweeps.workers.process import Worker, encode_call
from jaxrl_masked.system import gpus, machine

_SAVING_SECONDS = 30  # that workers have between SIGTERM and being killed


class LocalWorkers:
    """A pool of up to `size` worker processes, each started when it is first needed.

    They share their compiled programs through the folder `cache`. With `share_gpu`, each takes an equal part
    of any GPU's memory. Otherwise only one may be used on a GPU, until `share_among` is called.
    """

    def __init__(self, size: int, cache: str, context: ImportContext, *, share_gpu: bool = False) -> None:
        self._context, self._environ = context, machine.jax_environment(cache)
        self._make_workers(size, gpus.memory_share(size if share_gpu else 1))
        self._threads = ThreadPoolExecutor(size)
        self._futures: list[Future[Any]] = []

    @property
    def size(self) -> int:
        """The number of calls that can run at once."""
        return len(self._workers)

    def keep_one(self) -> None:
        """End all workers but the one that was used last. None may be busy."""
        self._workers, others = [self._idle.get()], [self._idle.get() for _ in range(self.size - 1)]
        for worker in others:
            worker.close()
        self._idle.put(self._workers[0])

    def share_among(self, count: int) -> None:
        """Replace the workers by `count` that share a GPU's memory. None may be busy.

        A process cannot give back memory that JAX has taken. `count` is at most the pool's first size.
        """
        for worker in self._workers:
            worker.close()
        self._make_workers(count, gpus.memory_share(count))

    def submit(self, function: str, *arguments: Any) -> "Future[Any]":
        """Have the next free worker call a function of `tasks`. The future has its result, or a `Failure`."""
        call = encode_call(self._context, function, *arguments)
        self._futures.append(self._threads.submit(self._ask, call))
        return self._futures[-1]

    def train(self, job: Job, folder: Path) -> "Future[JobResult | Failure]":
        """Submit a job, whose trials write their run folders under `folder`."""
        return self.submit("train", job, str(folder.absolute()))

    def close(self) -> None:
        """End the workers, once the busy ones have saved their trials. A second Ctrl-C does not wait."""
        try:
            for worker in self._workers:
                worker.terminate()
            wait(self._futures, _SAVING_SECONDS)  # a call returns when its process ends
        finally:
            for worker in self._workers:
                worker.close()
            self._threads.shutdown()

    def _make_workers(self, count: int, variables: dict[str, str]) -> None:
        self._workers = [Worker(self._environ | variables) for _ in range(count)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)

    def _ask(self, call: bytes) -> Any:
        worker = self._idle.get()
        try:
            return worker.ask(call)
        finally:
            self._idle.put(worker)
