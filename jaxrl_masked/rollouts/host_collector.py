"""Collecting from Gymnasium environments in a host loop: one call and one transfer each way a step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import numpy as np

from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.runtime.named_arrays import stack_trees
from jaxrl_masked.runtime.packing import to_words


class Acting(NamedTuple):
    """What a loop around the acting program must know of it."""

    layout: np.dtype[Any]  # of the records in its V words: the action and its extras
    empty_carry: list[np.ndarray]  # [B], the carry's arrays without their nesting
    sequence_length: int


class PackedRollout(NamedTuple):
    """A rollout as the host holds it. The learner unpacks it on the device."""

    rows: np.ndarray  # [T + 1, B, W] words
    acted: np.ndarray  # [T, B, V] words
    carry: list[np.ndarray]  # [T / L + 1, B]


class HostCollector:
    """Collects rollouts from a batch of B environments, and keeps their latest rows and the agent's carry.

    Args:
      step: the batch's, from action codes [B] to records [B]
      act: the compiled `(*weights, carry [B], the rows' words [B, W]) -> carry, words [B, V]`
      row: [B, W] words, the rows to start from
    """

    def __init__(
        self,
        step: Callable[[np.ndarray], np.ndarray],
        interface: Interface,
        act: Callable[..., Any],
        acting: Acting,
        row: np.ndarray,
    ) -> None:
        self._step, self._layout, self._acting = step, interface.layout(), acting
        self._act, self._row, self._carry = act, row, acting.empty_carry

    def collect(self, weights: tuple[Any, ...], keys: np.ndarray) -> PackedRollout:
        """T steps with those `weights`, and the data of a key for each step and environment, [T, B, 2]."""
        chex.assert_shape(keys, (None, len(self._row), 2))
        steps, batch = keys.shape[:2]
        # New each time, since JAX may alias them.
        rows, acted = (
            np.zeros((steps + 1, batch), self._layout),
            np.zeros((steps, batch), self._acting.layout),
        )
        row_words, row_keys = to_words(rows), rows["key"]
        acted_words, actions = to_words(acted), acted["action"]
        act, step, length = self._act, self._step, self._acting.sequence_length
        row_words[0], carry, carries = self._row, self._carry, [self._carry]
        records = words = None
        for t in range(steps):
            row_keys[t] = keys[t]
            carry, acted_words[t] = act(*weights, carry, row_words[t])
            if (latest := step(actions[t])) is not records:  # a batch usually writes the same ones again
                records, words = latest, to_words(latest)
            row_words[t + 1] = words
            if (t + 1) % length == 0:
                carries.append(carry)
        self._row, self._carry = row_words[-1], carry
        return PackedRollout(row_words, acted_words, stack_trees(carries))


def first_rows(step: Callable[[np.ndarray], np.ndarray], interface: Interface, batch: int) -> np.ndarray:
    """The rows [B, W] of a new batch's resets, as words."""
    return to_words(step(np.zeros(batch, interface.actions.code))).copy()
