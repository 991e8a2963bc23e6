"""Copying what an environment or a caller gives into records, and refusing what does not fit."""

from collections.abc import Mapping
from functools import cache
from typing import Any, cast

import numpy as np

from jaxrl_masked.codec import legal_lists, mask_forms
from jaxrl_masked.codec.columns import ColumnMatcher
from jaxrl_masked.codec.flag_writer import FlagWriter
from jaxrl_masked.codec.interface import Interface, ObsPart
from jaxrl_masked.codec.numbers import as_numbers
from jaxrl_masked.core.spec import Path, Spec, describe, dotted, get_part
from jaxrl_masked.errors import RowError, format_value

# The largest observation or reward. Variances are float32, and would overflow not far above it.
MAX_MAGNITUDE = 1e15
_SAFE_SQUARES = 0.5 * MAX_MAGNITUDE**2  # a sum of squares under which no value can be too large
_FEW = 8192  # values, beyond which BLAS might wake its threads
_NUMPY = {np.ndarray, *np.sctypeDict.values()}


def fetch_part(obs: Any, path: Path) -> Any:
    """The part of `obs` at `path`. A RowError says what is there instead, if it is missing."""
    for depth, key in enumerate(path):
        try:
            obs = obs[key]
        except (KeyError, IndexError, TypeError):
            got = f"has the keys {list(obs)}" if isinstance(obs, Mapping) else f"is {format_value(obs)}"
            raise RowError(
                f"{describe(path[:depth])} {got}, but the observation space has {describe(path)}.\n"
                "Give the observation in the form that its space declares."
            ) from None
    return obs


def shape_error(part: ObsPart, got: tuple[int, ...], wanted: tuple[int, ...]) -> RowError:
    """The error for an array of the observation that has the wrong shape."""
    fix = "Give it that shape, or correct the observation space."
    return RowError(f"{describe(part.path)} has shape {got}, but its space calls for {wanted}.\n{fix}")


def check_turn(seat: int, seats: int) -> None:
    """Refuse a game's turn unless it is one of so many `seats`."""
    if not 0 <= seat < seats:
        fix = "Give -1 once the game is over."
        raise RowError(f"The game's turn is {seat}, but its seats are 0 to {seats - 1}.\n{fix}")


def same_mask(interface: Interface, mask: Any, other: Any, name: object, batch: tuple[int, ...] = ()) -> bool:
    """Whether `other`, in whichever form, equals a `mask` that is already checked. Errors call it `name`."""
    if interface.actions.max_legal and not batch:
        codes, others = (legal_lists.legal_codes(x, interface.actions, name) for x in (mask, other))
        return codes == others
    flat = (mask_forms.flatten_mask(x, interface.actions, name, as_numbers, batch) for x in (mask, other))
    return np.array_equal(*flat)


class RowWriter:
    """Copies observations and masks into `records` [B], and checks them.

    Shapes are checked as each value is put, and the values all at once at the end. Everything is copied, so
    an environment may reuse its arrays. In the methods, `where` is one record's index, or a slice of them
    if the values have the `batch` axes.
    """

    def __init__(self, interface: Interface, records: np.ndarray) -> None:
        self.records = records
        self._interface = interface
        self._views = [(part, records[part.field]) for part in interface.parts]
        self._reward, self._mask_name = records["reward"], cast(object, interface.source)
        kind = legal_lists.ListWriter if interface.actions.max_legal else FlagWriter
        self._masks = kind(interface.actions, records["mask"])
        self._rewards = records["rewards"] if interface.seats > 1 else None
        self._matcher = ColumnMatcher(interface) if interface.columns else None
        # For the quick way of `put_obs`, which takes one environment's arrays if they need no conversion.
        whole = not interface.tuples and all(part.keep is None for part in interface.parts)
        self._usual_obs = [
            (x.path, view, x.given, _safe_dtypes(view.dtype)) for x, view in self._views if whole
        ]

    def put_obs(self, where: int | slice, obs: Any, batch: tuple[int, ...] = ()) -> None:
        """Copy an observation, whose Sequences are already padded, into the records at `where`."""
        if self._usual_obs and not batch:
            try:
                for path, view, shape, dtypes in self._usual_obs:
                    value = obs
                    for key in path:
                        value = value[key]
                    if type(value) in _NUMPY:
                        if value.shape != shape or value.dtype not in dtypes:
                            break
                    elif type(value) is not int or shape or view.dtype == bool:
                        break
                    view[where] = value
                else:
                    return
            except (LookupError, TypeError, OverflowError):  # the way below names the cause
                pass
        for path, length in self._interface.tuples:
            _check_tuple(value := fetch_part(obs, path), path, length, batched=bool(batch))
            if batch == (length,) and _is_ambiguous_batch(get_part(self._interface.obs, path), value):
                raise RowError(describe_ambiguous_tuple(path))
        for part, view in self._views:
            value = fetch_part(obs, part.path) if part.path else obs
            same_dtype = type(value) is np.ndarray and value.dtype is view.dtype  # the usual, quick case
            if not same_dtype:
                if self._matcher:
                    value = self._matcher.match_environment_array(value, dotted(part.path))
                value = as_numbers(value, part.path)
            if value.shape != batch + part.given:
                raise shape_error(part, value.shape, batch + part.given)
            if part.keep is not None:
                value = value[..., part.keep]
            if not same_dtype and view.dtype.kind != "f":
                value = _cast_exactly(value, part)
            view[where] = value

    def put_mask(self, where: int | slice, mask: Any, name: object, batch: tuple[int, ...] = ()) -> None:
        """Take the mask for the records at `where`. None stands for an empty one, as on a last row."""
        self._mask_name = name
        self._masks.put(where, mask, name, batch)

    def put_critic_input(self, where: int, obs: Any, info: Any) -> None:
        """Copy and check what `network.critic_input` names, from one environment's `obs` or `info`."""
        assert self._interface.critic
        (source, leaf), stored = self._interface.critic, self.records["critic_input"]
        value = source.find_in(obs if source.root == "obs" else info)
        if value is None or (value := as_numbers(value, source)).shape != leaf.shape:
            got = "is missing" if value is None else f"has shape {value.shape}, and not {leaf.shape}"
            raise RowError(f"network.critic_input is {source}, which {got}.\nGive it alike on every step.")
        stored[where] = value
        _check_magnitude(stored[where : where + 1], str(source))

    def finish(self, last: np.ndarray) -> None:
        """Check the values of every record, and store the masks.

        Args:
          last: [B] bool, the last rows; one whose mask is empty keeps the mask that its record had
        """
        for part, view in self._views:
            if part.leaf.kind != "quantity":
                _check_categories(view, part)
            elif view.dtype.kind == "f":
                _check_magnitude(view, part.path)
        _check_magnitude(self._reward, "the reward")
        if self._rewards is not None:
            _check_magnitude(self._rewards, "a seat's reward")
        self.finish_masks(last)

    def finish_masks(self, last: np.ndarray) -> None:
        """Check and store only the masks. Each must hold flags, and allow an action unless it is `last`."""
        self._masks.finish(last, self._mask_name)


@cache  # since a policy makes a writer at each call
def _safe_dtypes(stored: np.dtype[Any]) -> frozenset[np.dtype[Any]]:
    """The dtypes whose values may be copied into the `stored` one before they are checked."""
    usual = map(np.dtype, "?bBhHiIlLfd")
    return frozenset(dtype for dtype in usual if stored.kind == "f" or np.can_cast(dtype, stored))


def describe_ambiguous_tuple(path: Path) -> str:
    """Return the error message for a tuple that could hold either timesteps or a Tuple space's components."""
    return (
        f"{describe(path)} is ambiguous: the tuple could hold observations, or the components of a Tuple "
        "space.\nIf it holds the steps, make it a list. For a Tuple space, pass a tuple of arrays; recorded "
        "episodes then also need env=."
    )


def _is_ambiguous_batch(spec: Spec, value: tuple[Any, ...]) -> bool:
    """Return whether a batch `value` for the Tuple `spec` could also be a tuple of observations."""
    is_square = all(isinstance(item, tuple) and len(item) == len(spec) > 1 for item in value)
    return is_square and not all(isinstance(component, tuple) for component in spec)


def _check_tuple(value: Any, path: Path, length: int, *, batched: bool) -> None:
    """Refuse a `value` that is not in the form of a Tuple space with `length` parts."""
    if batched and not isinstance(value, tuple):
        raise RowError(
            f"{describe(path)} is a {type(value).__name__}, which could be read by rows or by columns.\n"
            "Give a batch for a Tuple space as a tuple of arrays, or as a list of tuples."
        )
    if np.iterable(value) and (count := len(list(value))) != length:
        raise RowError(f"{describe(path)} has {count} parts, but its Tuple space has {length}.")


def _cast_exactly(value: np.ndarray, part: ObsPart) -> np.ndarray:
    """`value` in the part's integer or bool dtype. A value that the cast would change is refused."""
    with np.errstate(invalid="ignore"):
        stored = value.astype(part.leaf.dtype)
    if stored.tolist() != value.tolist() if value.ndim == 0 else (stored != value).any():
        raise RowError(
            f"{describe(part.path)} holds {value[stored != value][0]}, which does not fit its space "
            f"({part.leaf.dtype}).\nGive values within the space, or correct its dtype and bounds."
        )
    return stored


def _check_magnitude(values: np.ndarray, name: Path | str) -> None:
    """Refuse `values` [B, ...] if any is NaN, or further than `MAX_MAGNITUDE` from zero."""
    if values.size < _FEW and np.vdot(values, values) <= _SAFE_SQUARES:  # one call, in the usual case
        return
    if np.count_nonzero(np.abs(values) <= MAX_MAGNITUDE) < values.size:  # written so that NaN fails
        index = tuple(np.argwhere(~(np.abs(values) <= MAX_MAGNITUDE))[0].tolist())
        name = describe(name + index[1:]) if isinstance(name, tuple) else name
        value = "NaN" if np.isnan(values[index]) else f"{values[index]:g}"
        raise RowError(
            f"{name} is {value} as a float32, but it must be finite and within {MAX_MAGNITUDE:g} of zero.\n"
            "Scale it down, or use a modest number where it stands for 'none' or 'never'.",
            index[0],
        )


def _check_categories(values: np.ndarray, part: ObsPart) -> None:
    """Refuse `values` [B, ...] of categories or flags if any lies outside the part's space."""
    low, high = part.leaf.bounds
    wrong = (values < low) | (values > high)
    if np.count_nonzero(wrong):
        index = tuple(np.argwhere(wrong)[0].tolist())
        raise RowError(
            f"{describe(part.path + index[1:])} is {values[index]}, but its space has the values "
            f"{low[index[1:]]} to {high[index[1:]]}.\nGive one of those, or widen the space.",
            index[0],
        )
