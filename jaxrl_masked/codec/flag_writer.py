"""Copying masks into records that hold a flag for each action, and refusing those that are no masks."""

from typing import Any

import numpy as np

from jaxrl_masked.codec import mask_forms, mask_sources
from jaxrl_masked.codec.numbers import as_numbers
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.errors import IllegalMove, RowError

_ONE_BYTE = frozenset({np.dtype(bool), np.dtype(np.int8), np.dtype(np.uint8)})


class FlagWriter:
    """Writes masks into `stored` [B, A] bool, which is a field of records.

    One environment's sound mask of a byte for each flag is checked and stored at once, with no call to
    NumPy. Any other waits for `finish`, which checks them all together.
    """

    def __init__(self, actions: Actions, stored: np.ndarray) -> None:
        self._actions, self._stored = actions, stored
        takes_flags = actions.space == "Discrete" and actions.mask_form != "indices"
        self._width = actions.width if takes_flags else None
        self._rows: list[memoryview] = []  # of `stored`, as bytes
        self._waiting: np.ndarray | None = None  # [B, A], with their values not yet checked
        self._has_masks = False

    def put(self, where: int | slice, mask: Any, name: object, batch: tuple[int, ...] = ()) -> None:
        """Take the mask for the records at `where`. None stands for an empty one, as on a last row."""
        if type(where) is int and self._waiting is None:
            if not self._rows:
                self._stored[:], self._has_masks = True, True  # for any record that never gets one
                self._rows = [row.view(np.uint8).data for row in self._stored]
            flags = _as_bytes(mask)
            if len(flags) == self._width and 0 < flags.count(1) == len(flags) - flags.count(0):
                self._rows[where][:] = flags
                return
        if self._waiting is None:
            self._waiting = (
                self._stored.astype(np.float32) if self._rows else np.ones(self._stored.shape, np.float32)
            )
        if mask is not None:
            mask = mask_forms.flatten_mask(mask, self._actions, name, as_numbers, batch)
        self._waiting[where], self._has_masks = 0 if mask is None else mask, True

    def finish(self, last: np.ndarray, name: object) -> None:
        """Check and store the masks that wait. Each must allow an action, unless it is `last` [B]."""
        given, actions, self._waiting = self._waiting, self._actions, None
        if given is None:
            if not self._has_masks:
                self._stored[:] = True
            return
        legal = given == 1
        if np.count_nonzero(legal) != np.count_nonzero(given):
            index = int((legal != given).any(1).argmax())
            raise RowError(mask_sources.not_flags_message(name, given[index]), index)
        playable = actions.has_legal_action(legal)
        if np.count_nonzero(playable | last) < len(playable):
            index, what = int((playable | last).argmin()), "no action"
            if actions.factored:
                what = f"no value of part {legal[index, actions.grid].any(1).argmin()} (counting from 0)"
            raise IllegalMove(mask_sources.no_action_message(name, what), index)
        np.copyto(self._stored, legal, where=playable[:, None])


def _as_bytes(mask: Any) -> bytes:
    """A flat array of one-byte values, or a list of small integers, as bytes. Anything else gives none."""
    if type(mask) is np.ndarray:
        return mask.tobytes() if mask.ndim == 1 and mask.dtype in _ONE_BYTE else b""
    try:
        return bytes(mask) if type(mask) is list else b""
    except (TypeError, ValueError):
        return b""
