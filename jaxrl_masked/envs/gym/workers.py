"""Gymnasium environments in worker processes, each of which steps several.

Workers import this module, so neither it nor what it imports may import JAX.
"""

import contextlib
import pickle
import signal
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import numpy as np

from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.envs.gym.batch import GymBatch
from jaxrl_masked.errors import UsageError
from jaxrl_masked.system import processes
from jaxrl_masked.system.watchdog import Watchdog


class WorkerError(RuntimeError):
    """An exception that an environment raised in a worker. The message is its traceback."""


class WorkerBatch:
    """Environments shared among worker processes, with the same calls and records as one `GymBatch`.

    Args:
      timeout: the seconds after which a worker that has not answered is killed
      kind, policies: for games in which policies hold seats, the class of the workers' batches, and those
        policies. They stay in this process, and answer all the workers in one call.
    """

    def __init__(
        self,
        make: Callable[[], Any],
        interface: Interface,
        seeds: Sequence[int],
        num_workers: int,
        timeout: float | None = None,
        kind: Any = GymBatch,
        policies: Any = None,
    ) -> None:
        self._policies = policies
        bounds = [len(seeds) * i // num_workers for i in range(num_workers + 1)]
        self._shares = list(map(slice, bounds, bounds[1:]))
        self._records, self._dtype = np.zeros(len(seeds), interface.layout()), interface.actions.code.base
        try:
            jobs = [cloudpickle.dumps((kind, make, interface, seeds[s], s.start)) for s in self._shares]
        except (TypeError, pickle.PicklingError) as error:
            fix = "Open files and connections inside the environment, or set workers=0."
            raise UsageError(f"env or env_kwargs cannot be sent to a worker: {error}.\n{fix}") from None
        self._processes: list[Any] = []
        self._timeout = timeout
        self._hung: Any = None
        self._watchdog = Watchdog(timeout, self._kill_hung_worker)  # its task is a worker and the requests
        try:
            for _ in jobs:
                self._processes.append(processes.start(__name__, processes.CPU_ONLY))
            self._exchange(dict(enumerate(jobs)))
        except BaseException:
            self.close()
            raise

    def step(self, actions: np.ndarray) -> np.ndarray:
        """The next records [B], as from `GymBatch.step`."""
        return self._gather([actions[share].astype(self._dtype).tobytes() for share in self._shares])

    def restart(self, seeds: Sequence[int | None]) -> np.ndarray:
        """The first records [B] of new episodes, as from `GymBatch.restart`."""
        return self._gather([list(seeds[share]) for share in self._shares])

    def _gather(self, requests: list[Any]) -> np.ndarray:
        shares = self._policies and self._policies.shares
        replies = self._exchange({i: (request, shares) for i, request in enumerate(requests)})
        while asking := {i: questions for i, questions in replies.items() if isinstance(questions, list)}:
            answers = iter(self._policies.answer([x for questions in asking.values() for x in questions]))
            replies |= self._exchange({i: [next(answers) for _ in asked] for i, asked in asking.items()})
        self._records.view(np.uint8)[:] = np.frombuffer(b"".join(replies.values()), np.uint8)
        return self._records

    def close(self) -> None:
        """End the workers by closing their pipes, and kill any that is slow to exit."""
        self._watchdog.close()
        processes.stop(self._processes)

    def _exchange(self, requests: dict[int, Any]) -> dict[int, Any]:
        """Send those workers their requests, and return the replies. A worker's error is raised here."""
        for i, request in requests.items():
            process = self._processes[i]
            self._watchdog.task = (process, requests)
            with contextlib.suppress(OSError):  # a dead worker is reported below
                processes.send(process.stdin, request)
        replies = {}
        for i in requests:
            process = self._processes[i]
            try:
                self._watchdog.task = (process, requests)
                reply = pickle.load(process.stdout)
            except (EOFError, pickle.UnpicklingError):
                if self._hung is process:
                    problem = f"gave no answer in {self._timeout:g} s, and was killed"
                    fix = "Raise worker_timeout if it is that slow, or find the hang with workers=0."
                else:
                    problem = f"died, with exit code {processes.exit_code(process)}"
                    fix = "Run with workers=0 to see whether the environment crashes or runs out of memory."
                raise UsageError(f"Worker {i} {problem}.\n{fix}") from None
            if isinstance(reply, Exception):
                raise reply
            replies[i] = reply
        self._watchdog.task = None
        return replies

    def _kill_hung_worker(self, task: tuple[Any, dict[int, Any]]) -> None:
        self._hung = task[0]
        self._hung.kill()


class _ParentsPolicies:
    """In a worker, the stand-in for the policies that hold seats in its games."""

    shares: Any
    answer: Callable[[Any], Any]


def serve() -> None:
    """A worker's main loop. The first request describes its `GymBatch`, and later ones actions or seeds."""
    batch: Any = None
    code: Any = None
    policies = _ParentsPolicies()

    def answer(request: Any, ask: Callable[[Any], Any]) -> bytes:
        nonlocal batch, code
        if batch is None:
            kind, *job = pickle.loads(request)
            batch = kind(*job) if kind is GymBatch else kind(*job, policies=policies)
            stack.callback(batch.close)
            code, policies.answer = job[1].actions.code, ask
            return b""
        request, policies.shares = request
        rows = (
            batch.restart(request) if isinstance(request, list) else batch.step(np.frombuffer(request, code))
        )
        return rows.view(np.uint8).tobytes()

    with contextlib.ExitStack() as stack:
        serve_requests(answer)


def serve_requests(answer: Callable[[Any, Callable[[Any], Any]], object]) -> None:
    """In a child with environments, reply to each request with `answer(request, ask)`, or with its error.

    `ask` sends the parent a question in the meantime, and returns its reply.
    """
    requests, replies = processes.connect_to_parent()

    def ask(question: Any) -> Any:
        processes.send(replies, question)
        return pickle.load(requests)

    # A SIGTERM to the whole job must let the run finish its rollout. Unlike SIG_IGN, this is not inherited.
    signal.signal(signal.SIGTERM, lambda *_: None)
    with contextlib.suppress(BrokenPipeError), replies:
        while requests.peek(1):
            request = pickle.load(requests)
            try:
                reply = answer(request, ask)
            except UsageError as error:
                reply = UsageError(str(error))
            except Exception:
                reply = WorkerError(f"An environment raised in a worker.\n\n{traceback.format_exc()}")
            processes.send(replies, reply)
