"""Checking the arguments of a policy's calls, and turning them into records for its network."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxrl_masked.codec import mask_forms, mask_sources
from jaxrl_masked.codec.action_spaces import action_values
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.codec.numbers import as_numbers
from jaxrl_masked.codec.rows import RowWriter, fetch_part, same_mask
from jaxrl_masked.codec.sequences import SequenceTooLong, pad_sequences
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.spec import Leaf, describe, is_sequence, leaves
from jaxrl_masked.errors import RowError, UsageError, format_value
from jaxrl_masked.policy.state import State


class Request(NamedTuple):
    """The arguments of one call of a policy, not yet checked. `Policy.act_batch` explains them."""

    obs: Any
    state: State | None
    mask: Any
    prev_action: Any = None
    batch: int | None = None  # B, or None if the others have no batch axis
    first: Any = None
    last: Any = None


def batch_size(interface: Interface, obs: Any) -> int | None:
    """How many observations `obs` holds, or None if it is one, with no batch axis."""
    if _is_list_of_observations(interface, obs):
        return len(obs)
    if interface.sequences:
        return _sequences_batch_size(interface, obs)
    if interface.parts:
        path, shape = interface.parts[0].path, interface.parts[0].given
    else:  # the observation is nothing but its mask
        path, shape = next((path, leaf.shape) for path, leaf in leaves(interface.obs))
    got = as_numbers(fetch_part(obs, path), path).shape
    if got != shape and (not got or got[1:] != shape or got[0] == 0):
        wanted = f"{shape}, or that with a batch axis in front"
        raise UsageError(f"{describe(path)} has shape {got}, but its space calls for {wanted}.")
    return None if got == shape else got[0]


def _sequences_batch_size(interface: Interface, obs: Any) -> int | None:
    """`batch_size` for an observation that holds Sequences.

    They have no shape to go by, so `obs` is a batch if it cannot be one observation.
    """
    try:
        pad_sequences(interface.obs, obs)
    except SequenceTooLong:
        raise
    except RowError as problem:
        try:
            batch = len(fetch_part(obs, interface.padded[0]))
            pad_sequences(interface.obs, obs, (batch,))
        except SequenceTooLong:
            raise
        except (RowError, TypeError):
            raise problem from None
        return batch
    return None


def _is_list_of_observations(interface: Interface, obs: Any) -> bool:
    """Whether `obs` is [{...}, {...}] or [(...), (...)], and not a dict or a tuple of batches."""
    if isinstance(interface.obs, Leaf) or is_sequence(interface.obs) or not isinstance(obs, list) or not obs:
        return False
    return all(isinstance(one, Mapping if isinstance(interface.obs, dict) else tuple) for one in obs)


def write_observations(interface: Interface, records: np.ndarray, request: Request, last: np.ndarray) -> None:
    """Check a request's observations and masks, and write them into `records` [B].

    The mask is the request's, or else the one in the observation. If there are both, they must agree. It may
    allow nothing only where `last` [B] is set.
    """
    obs, mask, batched = request.obs, request.mask, request.batch is not None
    writer, source = RowWriter(interface, records), interface.source
    # This stays only in last rows, whose action is a placeholder.
    records["mask"] = 0 if interface.actions.max_legal else True
    lead = (len(records),) if batched else ()
    if batched and _is_list_of_observations(interface, obs):
        obs = [pad_sequences(interface.obs, one) for one in obs] if interface.sequences else obs
        for i, one in enumerate(obs):
            writer.put_obs(i, one)
        masks: list[Any] = [source.find_in(one) for one in obs] if source.root == "obs" else [None]
        in_obs = None if any(one is None for one in masks) else masks
    else:
        obs = pad_sequences(interface.obs, obs, lead) if interface.sequences else obs
        writer.put_obs(slice(None) if batched else 0, obs, lead)
        in_obs = source.find_in(obs) if source.root == "obs" else None

    if mask is not None:
        writer.put_mask(slice(None), mask, "mask", lead)
    elif in_obs is not None:
        writer.put_mask(slice(None), in_obs, source, lead)
    elif interface.task.masked:
        raise UsageError(
            f"This policy was trained with a mask, from {source}, but got none.\n"
            "Pass it as mask=, or as action_masks= to predict. No action is assumed to be legal."
        )
    try:
        writer.finish(last)
    except RowError as problem:
        raise UsageError(f"Row {problem.row} of the batch: {problem}" if batched else str(problem)) from None
    if mask is not None and in_obs is not None and not same_mask(interface, mask, in_obs, source, lead):
        raise UsageError(mask_sources.disagreement_message("mask=", mask, source, in_obs))


def as_flags(value: Any, name: str, batch: int) -> np.ndarray:
    """The argument `name` as [B] bool, from a flag for each environment, one for all, or None."""
    if value is None:
        return np.zeros(batch, bool)
    array = as_numbers(value, name)
    if array.shape not in ((), (batch,)):
        fix = "Give one flag for each."
        raise UsageError(f"{name} has shape {array.shape}, but there are {batch} observations.\n{fix}")
    return np.broadcast_to(array != 0, (batch,))


def single_mask(interface: Interface, mask: Any) -> np.ndarray:
    """The [A] flags of `predict`'s mask for one observation, which may have a batch axis or not."""
    try:
        return mask_forms.flatten_mask(mask, interface.actions, "action_masks", as_numbers)
    except RowError as problem:
        try:
            return mask_forms.flatten_mask(mask, interface.actions, "action_masks", as_numbers, (1,))[0]
        except RowError:
            raise problem from None


def as_codes(actions: Actions, request: Request, needed: np.ndarray) -> np.ndarray:
    """The [B] codes of a request's `prev_action`, which must hold an action wherever `needed` [B] is set."""
    prev_action = request.prev_action
    values = action_values(actions, prev_action, "prev_action", batched=request.batch is not None)
    values = values[None] if values.shape == actions.shape else values
    if values.shape == needed.shape + actions.shape:
        codes, is_action = actions.encode(values)
        if is_action[needed].all():
            return codes
    wanted = f"one action {actions.range} for each observation"
    raise UsageError(f"prev_action is {format_value(prev_action)}, but it must be {wanted}.")
