"""Masks as rows hold them with `max_legal`: the legal actions' codes, [K] int32, rising and padded with -1.

This module makes them on the host from any form of mask, and `jax_legal_lists` does so on the device.
"""

from typing import Any

import numpy as np

from jaxrl_masked.codec import mask_forms, mask_sources
from jaxrl_masked.codec.numbers import as_numbers
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.errors import IllegalMove, RowError


def too_many_error(name: object, count: int, actions: Actions, row: int = 0) -> RowError:
    """The error for a mask that allows `count` actions, which is more than `max_legal`."""
    return RowError(
        f"{name} allows {count:_} actions, but max_legal is {actions.max_legal:_}.\n"
        f"Raise max_legal to the most that can ever be legal at once, at least {count:_}.\n"
        "A run cannot resume with another: repeat its command with init_from=RUN, max_legal=N, out=NEW.\n"
        "A policy takes another by jm.load(path, max_legal=N), and its save writes a file for the commands.",
        row,
    )


def legal_codes(mask: Any, actions: Actions, name: object) -> list[int]:
    """The codes of the actions that one `mask` allows, rising. Errors call it `name`."""
    if actions.mask_form == "indices" and not mask_forms.is_bool(mask):
        quick = _plain_codes(mask, actions)
        return quick or np.unique(mask_forms.listed_codes(mask, actions, name)).tolist()
    flags = mask_forms.flatten_mask(mask, actions, name, as_numbers)
    (codes,) = (flags if flags.dtype == bool else flags != 0).nonzero()
    if flags.dtype != bool and (flags[codes] != 1).any():
        raise RowError(mask_sources.not_flags_message(name, flags.astype(np.float32)))
    return codes.tolist()


def _plain_codes(legal: Any, actions: Actions) -> list[int] | None:
    """`legal_codes` for the usual case, a few whole numbers in a Discrete space. None for any other."""
    if type(legal) is np.ndarray and legal.ndim == 1 and legal.dtype.kind in "iu":
        legal = legal.tolist()
    elif type(legal) not in (list, tuple, set) or set(map(type, legal)) != {int}:
        return None
    if actions.space != "Discrete" or not 0 < len(legal) < actions.width:  # so many might be flags
        return None
    start, distinct = actions.low[0], set(legal)
    if start > mask_forms.PADDING:
        distinct.discard(mask_forms.PADDING)
    values = sorted(distinct)
    if not values or values[0] < start or values[-1] >= start + actions.width:
        return None
    return [x - start for x in values] if start else values


def from_flags(flags: np.ndarray, actions: Actions, name: object) -> np.ndarray:
    """The lists [N, K] for `flags` [N, A] bool. A RowError tells the first row that has too many."""
    assert flags.shape[1:] == (actions.width,)  # not by chex, which would bring JAX into the workers
    counts = np.count_nonzero(flags, axis=1)
    for row in np.flatnonzero(counts > actions.mask_size)[:1].tolist():
        raise too_many_error(name, int(counts[row]), actions, row)
    lists = np.full((len(flags), actions.mask_size), -1, np.int32)
    lists[np.arange(actions.mask_size) < counts[:, None]] = np.flatnonzero(flags) % actions.width
    return lists


class ListWriter:
    """The part of a `RowWriter` that takes masks with `max_legal`, and stores them in `lists` [B, K]."""

    def __init__(self, actions: Actions, lists: np.ndarray) -> None:
        assert lists.shape[1:] == (actions.mask_size,)
        self._actions, self._lists = actions, lists
        self._given = np.zeros(lists.shape, np.int32)
        self._padding = [-1] * actions.mask_size

    def put(self, where: int | slice, mask: Any, name: object, batch: tuple[int, ...] = ()) -> None:
        """Take the mask for the records at `where`, as `RowWriter.put_mask` does."""
        if not batch:
            self._given[where] = self._padded(mask, name)
            return
        for row, one in enumerate(mask_forms.each_mask(mask, self._actions, name, batch)):
            try:
                self._given[where][row] = self._padded(one, name)
            except RowError as problem:
                raise RowError(f"Row {row} of the batch: {problem}", row) from None

    def finish(self, last: np.ndarray, name: object) -> None:
        """Store the lists. Each must allow an action, unless it is `last` [B] and so keeps the one before."""
        playable = self._given[:, 0] >= 0
        if np.count_nonzero(playable | last) < len(playable):
            raise IllegalMove(mask_sources.no_action_message(name), int((playable | last).argmin()))
        np.copyto(self._lists, self._given, where=playable[:, None])

    def _padded(self, mask: Any, name: object) -> list[int]:
        codes = [] if mask is None else legal_codes(mask, self._actions, name)
        if len(codes) > len(self._padding):
            raise too_many_error(name, len(codes), self._actions)
        return codes + self._padding[len(codes) :]
