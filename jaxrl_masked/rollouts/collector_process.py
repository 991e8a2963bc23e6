"""A `HostCollector` in a child process, which steps and acts in its own share of a run's environments.

It gets the weights and gives its rows once a rollout, so no core waits for another in between. It runs the
program that its parent traced, and so never imports or traces a network.
"""

import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

import cloudpickle
import jax
import numpy as np

from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.envs.gym.batch import GymBatch
from jaxrl_masked.envs.gym.workers import serve_requests
from jaxrl_masked.errors import UsageError, use_plain_warnings
from jaxrl_masked.rollouts.host_collector import Acting, HostCollector, PackedRollout, first_rows
from jaxrl_masked.runtime.compiling import compile_acting, configure_own_process
from jaxrl_masked.system import processes

_CLOSING_SECONDS = 600  # for a child at rest, whose environments may have videos to finish


def compile_exported(exported: bytearray) -> Any:
    """The acting program that `jax.export` serialised, compiled for one thread."""
    program = jax.export.deserialize(exported)
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in program.in_avals]
    arguments, _ = jax.tree.unflatten(program.in_tree, shapes)
    return compile_acting(program.call, *arguments, one_thread=True)


class CollectorProcess:
    """The parent's end. Each `send_` returns at once, and `receive` waits for its answer.

    Args:
      child: the Popen of a process that runs `serve`
    """

    def __init__(self, child: Any) -> None:
        self._child, self._busy = child, False
        processes.widen_pipes(child)

    def send_envs(
        self, make: Callable[[], Any], interface: Interface, seeds: Sequence[int], first: int
    ) -> None:
        """Have it make a `GymBatch` of these arguments, and reset it. The answer is None."""
        self._send("make_envs", sys.path, cloudpickle.dumps((make, interface, seeds, first)))

    def send_program(self, exported: bytearray, acting: Acting, row: np.ndarray | None) -> None:
        """Have it compile, and start from `row` [B, W] or else from resets. The answer is those rows."""
        self._send("begin", exported, acting, row)

    def send_weights(self, weights: tuple[Any, ...], keys: np.ndarray) -> None:
        """Have it call `HostCollector.collect`, with `weights` in NumPy. The answer is the rollout."""
        self._send("collect", weights, keys)

    def receive(self) -> Any:
        """The answer to the latest request. What an environment raised there is raised here."""
        try:
            reply = pickle.load(self._child.stdout)
        except (EOFError, pickle.UnpicklingError):
            code = processes.exit_code(self._child)
            raise UsageError(
                f"A process with a share of the environments died, with exit code {code}.\n"
                "Run with devices=1 to see whether the environment crashes or runs out of memory."
            ) from None
        self._busy = False
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        """End it, once it has closed its environments. In mid-request it gets little time for that."""
        processes.stop([self._child], 5 if self._busy else _CLOSING_SECONDS)

    def _send(self, *request: Any) -> None:
        self._busy = True
        with suppress(OSError):  # `receive` reports a dead child
            processes.send(self._child.stdin, request)


class _Child:
    """The child's end, with a method for each request. `stack` closes its environments."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack

    def make_envs(self, path: list[str], job: bytes) -> None:
        sys.path[:] = path
        make, self._interface, seeds, first = pickle.loads(job)
        self._envs = self._stack.enter_context(closing(GymBatch(make, self._interface, seeds, first)))
        # Reset already, while the parent can still take the environments back.
        self._resets = [self._envs.step(np.zeros(len(seeds), self._interface.actions.code))]

    def begin(self, exported: bytearray, acting: Acting, row: np.ndarray | None) -> np.ndarray:
        program = compile_exported(exported)
        row = first_rows(self._step, self._interface, len(self._envs.envs)) if row is None else row
        self._collector = HostCollector(self._step, self._interface, program, acting, row)
        return row

    def collect(self, weights: tuple[Any, ...], keys: np.ndarray) -> PackedRollout:
        return self._collector.collect(jax.device_put(weights), keys)

    def _step(self, actions: np.ndarray) -> np.ndarray:
        return self._resets.pop() if self._resets else self._envs.step(actions)


def serve() -> None:
    """The child's main loop."""
    configure_own_process()
    use_plain_warnings()
    with ExitStack() as stack:
        child = _Child(stack)
        serve_requests(lambda request, _: getattr(child, request[0])(*request[1:]))
