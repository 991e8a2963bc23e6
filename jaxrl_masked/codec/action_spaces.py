"""Converting Gymnasium's action spaces to `Actions` and back, and reading the actions that users give."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from jaxrl_masked.codec.numbers import as_numbers
from jaxrl_masked.codec.spaces import category_leaf
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.spec import describe
from jaxrl_masked.errors import RowError, UsageError, format_value

MAX_ACTIONS = 1_000_000


def actions_of(space: Any) -> Actions:
    """The `Actions` of a Gymnasium action space.

    Several parts are taken to have a mask each, until `mask_forms.match_actions` sees a joint mask.
    """
    match space:
        case spaces.Discrete():
            return check_action_count(Actions.discrete(int(space.n), int(space.start)))
        case spaces.Dict() | spaces.Tuple() if len(space):
            return _side_by_side(space)
        case spaces.MultiDiscrete() if space.nvec.size:
            fields = _multi_discrete(space.nvec, space.start)
        case spaces.MultiBinary():
            size = min(math.prod(space.shape), MAX_ACTIONS)
            fields = {"space": "MultiBinary", "counts": (2,) * size, "low": (0,) * size}
        case spaces.Box() if space.low.dtype.kind == "f" and space.low.size:
            low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
            fields = {"space": "Box", "low": low, "high": high}
        case spaces.Box() if space.low.size:
            counts = np.asarray(space.high.astype(float) - space.low + 1)
            if not space.is_bounded() or counts.max() > MAX_ACTIONS:
                raise UsageError(
                    f"The action space has {space}, whose integers are too many to choose from.\n"
                    f"Give it bounds that are at most {MAX_ACTIONS:_} apart, or make it a Box of floats."
                )
            fields = _multi_discrete(counts.astype(int), space.low.astype(int)) | {"declared": "Box"}
        case _:
            old = " For Gym's, set old_gym=true." if type(space).__module__.startswith("gym.") else ""
            raise UsageError(
                f"The action space has {space}, but it must be a Discrete, a MultiDiscrete, a MultiBinary, a "
                f"Box, or a Dict or a Tuple of those.\nUse one of them, from gymnasium.spaces.{old}"
            )
    return check_action_count(Actions(shape=tuple(map(int, space.shape)), dtype=str(space.dtype), **fields))


def _multi_discrete(counts: np.ndarray, starts: np.ndarray) -> dict[str, Any]:
    leaf = category_leaf(counts, starts, "The action space")
    return {"space": "MultiDiscrete", "counts": leaf.counts, "low": leaf.starts}


def _side_by_side(space: Any) -> Actions:
    """The `Actions` of a Dict or a Tuple, whose members' parts follow one another in the space's order."""
    is_dict = isinstance(space, spaces.Dict)
    members = {key: actions_of(x) for key, x in (space.items() if is_dict else enumerate(space))}
    continuous, *other_kind = {member.continuous for member in members.values()}
    if other_kind:
        raise UsageError(
            f"The action space is {space}, which mixes discrete parts with floats.\n"
            "Make them all floats or all discrete. A Box of integers is discrete."
        )
    fields: Any = {
        name: tuple(x for member in members.values() for x in getattr(member, name))
        for name in ("counts", "low", "high")
    }
    fields |= {"space": "Box", "dtype": "float64"} if continuous else {"space": "MultiDiscrete"}
    fields |= {"members": tuple(members.items()), "declared": "Dict" if is_dict else "Tuple"}
    return check_action_count(Actions(shape=(len(fields["low"]),), **fields))


def check_action_count(actions: Actions) -> Actions:
    """`actions` itself, unless a network would need more than `MAX_ACTIONS` outputs for it."""
    # Parts are padded to the largest.
    size = actions.parts * max(actions.counts) if actions.factored else actions.width
    if size > MAX_ACTIONS:
        fix = "Split each action into several steps."
        raise UsageError(f"The action space has {size:_} actions; the limit is {MAX_ACTIONS:_}.\n{fix}")
    return actions


def action_space(actions: Actions) -> Any:
    """The Gymnasium space of `actions`: the inverse of `actions_of`."""
    dtype: Any = np.dtype(actions.dtype).type
    low, members = np.reshape(actions.low, actions.shape), actions.members
    match actions.declared or actions.space:
        case "Dict":
            return spaces.Dict([(key, action_space(member)) for key, member in members])
        case "Tuple":
            return spaces.Tuple([action_space(member) for _, member in members])
        case "Discrete":
            return spaces.Discrete(actions.width, start=actions.low[0])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(np.reshape(actions.counts, actions.shape), dtype, start=low)
        case "MultiBinary":
            return spaces.MultiBinary(actions.parts if len(actions.shape) == 1 else actions.shape)
    high = np.reshape(actions.high or np.add(actions.low, actions.counts) - 1, actions.shape)
    return spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype)


def _is_by_member(actions: Actions, batch: Any) -> bool:
    """Whether a `batch` of Dict or Tuple actions has an array for each member, and not whole actions."""
    if not isinstance(batch, tuple) or actions.declared == "Dict":
        return isinstance(batch, Mapping)
    count = len(actions.members)
    if len(batch) == count and all(
        isinstance(x, tuple) and np.ndim(x[0]) == 0 and len(x) == count for x in batch
    ):
        raise UsageError(
            f"{format_value(batch)} could be {count} actions, or the {count} members of each.\n"
            "Give a list of actions, or a tuple of arrays."
        )
    return len(batch) == count


def action_values(actions: Actions, given: Any, name: str = "action", *, batched: bool = False) -> np.ndarray:
    """One action, or a batch of N, as a single array: what `Actions.nest` undoes.

    Only a Dict's or a Tuple's shape is checked here, which comes out as [P] or [N, P]. A batch of those is a
    dict or a tuple of arrays, or any other collection of whole actions.
    """
    if not actions.members:
        return as_numbers(given, name)
    whole_actions = batched and not _is_by_member(actions, given)
    try:
        if whole_actions:
            values = [action_values(actions, one, name) for one in given]
            return np.reshape(values, (len(values), actions.parts))
        columns = []
        for key, member in actions.members:
            column = action_values(member, given[key], describe((key,), name), batched=batched)
            columns.append(column.reshape(*column.shape[: int(batched)], member.parts))
        if len(given) == len(columns):
            return np.concatenate(columns, axis=int(batched))
    except (LookupError, TypeError, ValueError):
        pass
    fix = "Give each action as the environment takes it."
    raise RowError(f"{name} is {format_value(given)}, but the action space is {actions}.\n{fix}")


class IllegalChoice(RowError):
    """A script's action that is none, or that the mask forbids."""


def legal_code(actions: Actions, chosen: Any, mask: np.ndarray, who: str = "the player") -> np.ndarray:
    """The code [1] of the action that `who` has `chosen`, which `mask` [1, A] must allow."""
    with suppress(RowError):
        values = action_values(actions, chosen)
        if values.size == actions.parts:
            code, is_action = actions.encode(values[None])
            if is_action[0] and actions.allows(mask, code)[0]:
                return code
    legal = f"those of {actions}" + (
        "" if mask.all() else f" that the mask {format_value(mask[0] * 1)} allows"
    )
    if actions.space == "Discrete":
        legal = format_value(actions.decode(np.flatnonzero(mask)))
    fix = "Return one of those."
    raise IllegalChoice(f"{who} chose {format_value(chosen)}, but the legal actions are {legal}.\n{fix}")
