"""Reading a mask, in any form that users may give, into one flat array of A flags.

An action with several parts has two kinds of mask: one for each part, or a joint one, which is a table with a
flag for each combination. Unless `mask_form` says which, an array with the shape of a MultiDiscrete's `nvec`
is a table, and a tuple or a dict of arrays has one for each part.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxrl_masked.codec.action_spaces import action_values, check_action_count
from jaxrl_masked.codec.numbers import ToArray, as_numbers
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.spec import describe
from jaxrl_masked.errors import RowError, format_value

Shape = tuple[int, ...]
_UNORDERED = (dict, set, frozenset)
PADDING = -1  # may fill up a list of legal actions, unless it is an action itself


def match_actions(actions: Actions, mask: Any, form: str = "auto") -> Actions:
    """`actions` with their mask's `form`, and marked as joint if that, or one step's `mask`, says so."""
    actions = replace(actions, mask_form=form)
    if not actions.factored or actions.parts == 1 or form == "parts":
        return actions
    joint = replace(actions, joint=True)
    is_table = form != "auto" or (not _in_parts(mask) and _fits(_shape(mask), joint))
    return check_action_count(joint) if is_table else actions


def describe_doubt(actions: Actions, mask: Any, name: object) -> str | None:
    """Return an error message if one step's `mask` has two readings, and `mask_form` chose neither."""
    if actions.mask_form != "auto" or actions.parts == 1:
        return None
    keys = [str(key) for key, _ in actions.members]
    if (
        actions.declared == "Dict"
        and not isinstance(mask, Mapping)
        and len(keys) > 1
        and keys == sorted(keys)
    ):
        order = ", ".join(keys)
        form = "joint" if actions.joint else "parts"
        return (
            f"{name} needs the order of the space's keys, which Gymnasium may have sorted: {order}.\n"
            f"If that is its order, set mask_form={form}. Otherwise make the space as Dict(a=..., b=...)."
        )
    if actions.joint and actions.counts == (2, 2):
        return (
            f"{name} has shape (2, 2), which could be a table or a mask for each part of {actions}.\n"
            "Set mask_form=joint for a table over the joint actions, or else mask_form=parts."
        )
    return None


def flatten_mask(mask: Any, actions: Actions, name: object, to_array: ToArray, batch: Shape = ()) -> Any:
    """The mask as one array [*batch, A]. Its shape is checked, and the values of flags are untouched.

    Args:
      name: what errors call the mask
      batch: the batch axes, `()` or `(B,)`
    """
    if actions.mask_form == "indices" and not is_bool(mask):
        if not batch:
            return _from_indices(mask, actions, name)
        return _stack(
            [_from_indices(one, actions, name) for one in _members(mask, name)], actions, name, batch
        )
    if isinstance(mask, _UNORDERED) and not (actions.members and isinstance(mask, dict)):
        raise _shape_error(name, f"is a {type(mask).__name__}", actions)
    if actions.space == "Discrete":
        mask = to_array(mask, name)
        if mask.shape == batch + actions.counts:  # the usual case, kept quick
            return mask
    elif _is_nested(mask := _without_objects(mask)):
        if batch and not _is_batch_of_parts(mask, actions, batch):
            return _stack([flatten_mask(one, actions, name, to_array) for one in mask], actions, name, batch)
        ambiguous = isinstance(mask, list) and _shape(mask) == actions.counts == (2, 2)
        if ambiguous and actions.mask_form == "auto":
            raise RowError(
                f"{name} is a 2 x 2 list, which could be a table or a mask for each part of {actions}.\n"
                "Set mask_form=joint for a table over the joint actions, or else mask_form=parts."
            )
        if (_in_parts(mask) and actions.mask_form != "joint") or not _shape(mask):
            return _concat_parts(mask, actions, name, to_array, batch)
    mask = _check_batch_axes(to_array(mask, name), actions, name, batch)
    if not _fits(shape := mask.shape[len(batch) :], actions):
        raise _shape_error(name, f"has shape {shape}" if shape else "is a scalar", actions, shape)
    return mask if len(shape) == 1 else mask.reshape(*batch, actions.width)


def each_mask(masks: Any, actions: Actions, name: object, batch: Shape) -> Any:
    """A `batch` (B,) of masks as B single ones. Lists of legal actions stay lists."""
    if actions.mask_form != "indices" or is_bool(masks):
        flags = flatten_mask(masks, actions, name, as_numbers, batch)
        return flags.reshape(*batch, *actions.mask_shape)
    if (len(members := _members(masks, name)),) != batch:
        raise RowError(f"{name} has {len(members)} lists of actions, but this batch calls for {batch[0]}.")
    return members


def split_by_env(mask: Any, actions: Actions, num_envs: int) -> Any:
    """A batch of masks in a form whose `[i]` is environment i's, even if it came as an array per part."""
    if not (_in_parts(mask) and _is_batch_of_parts(mask, actions, (num_envs,))):
        return mask

    def pick(part: Any, i: int) -> Any:
        if isinstance(part, Mapping):
            return {key: pick(inner, i) for key, inner in part.items()}
        return (
            tuple(pick(x, i) for x in part) if isinstance(part, tuple) else None if part is None else part[i]
        )

    return [pick(mask, i) for i in range(num_envs)]


def is_bool(mask: Any) -> bool:
    """Whether `mask` holds bools, which are flags even where a list of legal actions is expected."""
    while isinstance(mask, list | tuple) and mask:
        mask = mask[0]
    return isinstance(mask, bool) or getattr(mask, "dtype", None) == np.bool_


def _from_indices(legal: Any, actions: Actions, name: object) -> np.ndarray:
    """The flags [A] for a collection of the legal actions, each as `env.step` takes it."""
    flags = np.zeros(actions.width, bool)
    flags[listed_codes(legal, actions, name)] = True
    return flags


def listed_codes(legal: Any, actions: Actions, name: object) -> np.ndarray:
    """The codes [N] in a collection of the legal actions, in its order, with any repeats and no padding."""
    listed = _members(legal, name)
    values = action_values(actions, listed, f"An action in {name}", batched=True)
    if actions.parts == 1:
        values = values.ravel()
        if looks_like_flags(values, actions):
            problem = f"mask_form is indices, but {name} looks like flags: {format_value(legal)}."
            raise RowError(f"{problem}\nGive the legal actions themselves, or the flags as bools.")
    elif len(values) and values.shape[1:] != actions.shape:
        fix = f"List each action as step takes it, with the shape {actions.shape}, as np.argwhere does."
        raise RowError(f"{name} is {format_value(legal)}, but the action space is {actions}.\n{fix}")
    codes, in_space = actions.encode(values)
    known = in_space | (values == PADDING).all(tuple(range(1, values.ndim)))
    if not known.all():
        wrong = format_value((listed if actions.members else values)[known.argmin()])
        fix = "List each action as step takes it."
        raise RowError(f"{name} lists {wrong}, but the actions are those {actions.range}.\n{fix}")
    return codes[in_space].ravel()


def looks_like_flags(values: Any, actions: Actions) -> Any:
    """Whether `values` [N], in NumPy or in JAX, are a 0 or a 1 for each action, and so no list of actions.

    Of two actions, 0 and 1 may well be that list, unless they have the small dtype of flags.
    """
    if len(values) != actions.width or actions.width == 1:
        return False
    binary = ((values == 0) | (values == 1)).all()
    return binary & (values[0] == values[1]) if actions.width == 2 and values.itemsize > 1 else binary


def _members(collection: Any, name: object) -> Any:
    """What a collection holds, as a list or an array.

    A mapping holds its keys. If all its values are flags, it holds the keys whose flags are set.
    """
    if isinstance(collection, Mapping):
        flagged = all(isinstance(x, int | float | np.generic) and x in (0, 1) for x in collection.values())
        return [key for key, x in collection.items() if not flagged or x]
    if isinstance(collection, str) or not np.iterable(collection):
        fix = "Give a list, a set or an array of the legal actions."
        raise RowError(f"mask_form is indices, but {name} is {format_value(collection)}.\n{fix}")
    return collection if isinstance(collection, np.ndarray) else list(collection)


def _stack(masks: list[np.ndarray], actions: Actions, name: object, batch: Shape) -> np.ndarray:
    """The flat `masks` of single environments as one array [B, A]."""
    return _check_batch_axes(np.reshape(masks, (len(masks), actions.width)), actions, name, batch)


def _check_batch_axes(mask: Any, actions: Actions, name: object, batch: Shape) -> Any:
    """`mask` itself, if it starts with the `batch` axes and has more axes after them."""
    if mask.shape[: len(batch)] != batch or mask.ndim == len(batch) > 0:
        wanted = batch + actions.mask_shape
        raise RowError(f"{name} has shape {mask.shape}, but this batch calls for {wanted}.")
    return mask


def _concat_parts(mask: Any, actions: Actions, name: object, to_array: ToArray, batch: Shape) -> Any:
    """The masks of the action's parts side by side: [*batch, A]."""
    if actions.members and not actions.joint:
        parts = [_member_mask(mask, key, x, name, to_array, batch) for key, x in actions.members]
        if not isinstance(mask, Mapping) and len(mask) != len(parts):
            raise _shape_error(name, f"has {len(mask)} parts", actions)
    else:
        parts = [to_array(part, name) for part in _flat_parts(mask)]
        shapes = [part.shape[len(batch) :] for part in parts]
        if actions.joint or shapes != [(count,) for count in actions.counts]:
            raise _shape_error(name, f"has parts of the shapes {', '.join(map(str, shapes))}", actions)
    return parts[0].__array_namespace__().concat(parts, axis=len(batch))


def _member_mask(mask: Any, key: Any, member: Actions, name: object, to_array: ToArray, batch: Shape) -> Any:
    """The flags [*batch, A] of one member of a Dict or a Tuple. As in Gymnasium, None allows all."""
    name = describe((key,), str(name))
    try:
        given = mask[key]
    except (LookupError, TypeError):
        raise RowError(f"{name} is missing.\nGive a mask for each member of the action space.") from None
    given = np.ones((*batch, member.width), bool) if given is None else given
    return flatten_mask(given, replace(member, mask_form="parts"), name, to_array, batch)


def _fits(shape: Shape, actions: Actions) -> bool:
    """Whether an array of that `shape` holds the flags of `actions` in C order, and can mean nothing else."""
    if actions.parts == 1 or actions.continuous:  # a row, a column or a board
        return bool(shape) and math.prod(shape) == actions.width
    # Unless mask_form says which it is, a shape that suits both kinds of mask goes to only one of them.
    told = actions.mask_form != "auto"
    if actions.joint:
        shapes = [actions.counts]
        if told or actions.width != sum(actions.counts):
            shapes.append((actions.width,))
    else:
        shapes = [(actions.width,)]
        if len(set(actions.counts)) == 1:  # equally long masks may be stacked
            stacks = [(actions.parts, actions.counts[0]), (*actions.shape, actions.counts[0])]
            shapes += [stack for stack in stacks if told or stack != actions.counts]
    return shape in shapes or (shape[:1] == (1,) and shape[1:] in shapes)


def _without_objects(mask: Any) -> Any:
    """`mask`, or its members in a list if it is an array of Python's own arrays or lists."""
    holds_arrays = isinstance(mask, np.ndarray) and mask.dtype == object and mask.ndim == 1
    return list(mask) if holds_arrays else mask


def _is_nested(mask: Any) -> bool:
    is_sequence = isinstance(mask, tuple | list) and len(mask) > 0
    return isinstance(mask, Mapping) or (is_sequence and (mask[0] is None or np.iterable(mask[0])))


def _in_parts(mask: Any) -> bool:
    """Whether `mask` is a tuple or a dict of arrays, the form of a mask for each part."""
    return isinstance(mask, tuple | Mapping) and _is_nested(mask)


def _is_batch_of_parts(mask: Any, actions: Actions, batch: Shape) -> bool:
    """Whether `mask` has a [B, N] array for each part, as a vector environment stacks a Tuple or a Dict."""
    if not (isinstance(mask, tuple) and actions.factored):
        return isinstance(mask, Mapping)
    shapes = [None if isinstance(part, tuple) else _shape(part) for part in mask]
    widths = [member.width for _, member in actions.members] or actions.counts
    return shapes == [(*batch, width) for width in widths]


def _flat_parts(mask: Any) -> list[Any]:
    """Each part's mask, in one list. Gymnasium nests the tuples of a MultiDiscrete that has several axes."""
    parts = mask.values() if isinstance(mask, Mapping) else mask
    return [inner for part in parts for inner in (_flat_parts(part) if _in_parts(part) else [part])]


def _shape(mask: Any) -> Shape:
    """The shape of an array or of nested lists and tuples, or `()` if they are ragged."""
    if not isinstance(mask, tuple | list):
        return tuple(getattr(mask, "shape", ()))
    inner = {None if part is None or isinstance(part, Mapping) else _shape(part) for part in mask}
    return (len(mask), *shape) if len(inner) == 1 and (shape := inner.pop()) is not None else ()


def _shape_error(name: object, got: str, actions: Actions, shape: Shape = ()) -> RowError:
    """The error for a mask of the wrong shape, with the fix that suits the action space."""
    if actions.parts == 1:
        fix = "Give one flag for each action, or name the mask's place with mask=..."
    elif actions.joint:
        why = "It began as a table" if actions.mask_form == "auto" else "It must be a table"
        fix = f"{why} over the joint actions. Keep to an array of shape {actions.counts}."
    elif shape == actions.counts:
        why = "it began as a mask for each part" if actions.mask_form == "auto" else "mask_form is parts"
        fix = f"That is a table over the joint actions, but {why}. Keep to that."
    else:
        apart = "a mask for each member" if actions.members else f"a tuple of {actions.parts} arrays"
        fix = f"Give a flag for each value of each part: {apart}, or all {actions.width} side by side."
        if actions.parts <= 8:
            fix += f" A table over the joint actions has shape {actions.counts}."
    if actions.mask_form == "auto":
        fix += " For a list of the legal actions, set mask_form=indices."
    return RowError(f"{name} {got}, but the action space is {actions}.\n{fix}")
