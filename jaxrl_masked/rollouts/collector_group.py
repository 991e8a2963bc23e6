"""One host's Gymnasium environments, in equal shares: one in this process, and one in each of any others."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.rollouts.collector_process import CollectorProcess, compile_exported
from jaxrl_masked.rollouts.host_collector import Acting, HostCollector, PackedRollout, first_rows
from jaxrl_masked.runtime.compiling import compile_acting
from jaxrl_masked.system.watchdog import interrupt_hung_steps


class CollectorGroup:
    """The collectors of B environments, which together give what a single one would.

    Call `wait_for_envs`, then `begin` with a function that acts in one share, and then `collect`.

    Args:
      make_batch: `seeds ->` a batch of environments in this process
      make: makes one environment a call, in a child
      children: the Popens of processes that run `collector_process.serve`, each of which takes a share
      timeout: the seconds that one step, or the wait for the children, may take
    """

    def __init__(
        self,
        make_batch: Callable[[list[int]], Any],
        make: Callable[[], Any],
        interface: Interface,
        seeds: list[int],
        children: Sequence[Any] = (),
        timeout: float | None = None,
    ) -> None:
        self._make_batch, self._interface, self._seeds = make_batch, interface, seeds
        self._others = list(map(CollectorProcess, children))
        self._envs = None if children else make_batch(seeds)
        self._timeout = timeout
        for other, share in zip(self._others, self._shares()[1:], strict=True):
            other.send_envs(make, interface, seeds[share], share.start)

    @property
    def processes(self) -> int:
        return len(self._others) + 1

    def wait_for_envs(self) -> None:
        """Wait until every environment is made, which settles the number of `processes`.

        If a child could not make or reset its own, this process makes all. Any error that is no matter of the
        process then comes again, from here.
        """
        if self._envs is not None:
            return
        try:
            for other in self._others:
                other.receive()
        except Exception:
            self._close_children()
        self._envs = self._make_batch(self._seeds[self._shares()[0]])

    def begin(
        self, act: Callable[..., Any], arguments: tuple[Any, ...], acting: Acting, row: np.ndarray | None
    ) -> np.ndarray:
        """Compile `act` for `arguments` like these, and start from `row` [B, W] words, or else from resets.

        The result is those first rows.
        """
        assert self._envs is not None
        own, *rows = (None if row is None else row[share] for share in self._shares())
        if self._others:
            exported = jax.export.export(jax.jit(act))(*arguments).serialize()
            program = compile_exported(exported)  # first, so that the children find it in JAX's cache
            for other, theirs in zip(self._others, rows, strict=True):
                other.send_program(exported, acting, theirs)
        else:
            program = compile_acting(act, *arguments)
        if own is None:
            with interrupt_hung_steps(self._timeout) as self._watchdog:
                own = first_rows(self._step, self._interface, len(self._seeds) // self.processes)
        self._own = HostCollector(self._step, self._interface, program, acting, own)
        return np.concatenate([own, *(other.receive() for other in self._others)])

    def collect(self, weights: tuple[Any, ...], keys: np.ndarray) -> PackedRollout:
        """As `HostCollector.collect`, for all B."""
        with interrupt_hung_steps(self._timeout) as self._watchdog:
            return self._collect_shares(weights, keys) if self._others else self._own.collect(weights, keys)

    def close(self) -> None:
        try:
            if self._envs is not None:
                self._envs.close()
        finally:
            self._close_children()

    def _shares(self) -> list[slice]:
        size = len(self._seeds) // self.processes
        return [slice(start, start + size) for start in range(0, len(self._seeds), size)]

    def _close_children(self) -> None:
        while self._others:
            self._others.pop().close()

    def _collect_shares(self, weights: tuple[Any, ...], keys: np.ndarray) -> PackedRollout:
        local, *shares = self._shares()
        host_weights = jax.tree.map(np.asarray, weights)
        for other, share in zip(self._others, shares, strict=True):
            other.send_weights(host_weights, keys[:, share])
        parts = [self._own.collect(weights, keys[:, local]), *(other.receive() for other in self._others)]
        return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=1), *parts)

    def _step(self, actions: np.ndarray) -> np.ndarray:
        self._watchdog.task = object()
        return self._envs.step(actions)  # type: ignore[union-attr]
