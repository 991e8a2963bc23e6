"""Converting between records and episodes as plain arrays, the form that users give and get.

A plain episode is a mapping with `obs` and `action`, and perhaps `mask`, `reward` and the two ending flags.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from operator import length_hint
from typing import Any

import numpy as np
from gymnasium import spaces

from jaxrl_masked.codec import mask_forms, mask_sources
from jaxrl_masked.codec.action_spaces import action_values
from jaxrl_masked.codec.columns import ColumnMatcher, check_row_order, get_table_labels, is_series
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.codec.numbers import as_numbers
from jaxrl_masked.codec.rows import RowWriter, fetch_part
from jaxrl_masked.codec.sequences import as_graphs, pad_sequences, unpad_sequences
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.spec import Path, Spec, describe, is_graph, is_sequence, leaves
from jaxrl_masked.errors import IllegalMove, RowError, UnknownAction, UsageError, format_value, suggest
from jaxrl_masked.recordings.records import EpisodeSource, check_actions, episode_error, is_last

KEYS = ("obs", "action", "mask", "reward", "terminated", "truncated")
INFO_MASK = "info.action_mask"  # where a Minari dataset usually has its masks, and one of ours always
_MAX_HINTS = 8


def episode_source(
    name: str,
    given: Sequence[Any],
    interface: Interface,
    space: Any,
    *,
    rewarded: bool,
    ignore_masks: bool = True,
) -> EpisodeSource:
    """The plain episodes in `given`, each converted and checked when it is read.

    Args:
      name: what errors call them
      rewarded: whether to refuse an episode that has no rewards
      ignore_masks: whether an episode's mask may be dropped if `interface` has none
    """
    matcher = ColumnMatcher(interface, store_names=True)
    unrewarded: set[int] = set()

    def read(index: int) -> np.ndarray:
        if (episode := get_episode(name, given, index, rewarded)).get("reward") is None:
            unrewarded.add(index)
        try:
            writer = _write_episode(interface, _match_columns(matcher, episode))
            if not (interface.task.masked or ignore_masks or episode.get("mask") is None):
                raise RowError(
                    "It has a mask, but env has none.\n"
                    "Set mask= to the environment's mask, or set mask=none to discard the recorded masks."
                )
        except RowError as problem:
            raise type(problem)(f"Episode {index} of {name}: {problem}") from None
        try:
            writer.finish(is_last(writer.records))
            check_actions(interface, writer.records)
        except RowError as problem:
            raise episode_error(problem, name, index) from None
        return writer.records

    def scan() -> Iterator[np.ndarray | IllegalMove]:
        for index in range(len(given)):
            try:
                yield read(index)
            except IllegalMove as problem:
                yield problem

    return EpisodeSource(name, interface, space, scan, read, lambda: not unrewarded, lambda: matcher.columns)


def get_episode(name: str, given: Sequence[Any], index: int, rewarded: bool) -> Mapping[str, Any]:
    """`given[index]`, checked to be a mapping with the keys that are needed, and no unknown one."""
    location = f"Episode {index} of {name}"
    try:
        value = given[index]
    except LookupError:
        raise UsageError(
            f"{name} is a {type(given).__name__} with no item {index}; expected a list of episodes.\n"
            'Split a table of steps by episode: [steps for _, steps in table.groupby("episode")].'
        ) from None
    episode = _convert_to_mapping(value)
    if not isinstance(episode, Mapping):
        fix = f"Give a mapping with the keys {', '.join(KEYS)}."
        raise UsageError(f"{location} is {format_value(value)}.\n{fix}")
    if unknown := [str(key) for key in episode if key not in KEYS]:
        hints = (_describe_unknown_key(key) for key in unknown[:_MAX_HINTS])
        raise UsageError(f"{location} has " + "\nIt also has ".join(hints))
    for key in ("obs", "action", *["reward"] * rewarded):
        if episode.get(key) is None:
            why = ", which C51 and imitation.min_return need" if key == "reward" else ""
            raise UsageError(f"{location} has no {key}{why}.\nGive one for each step.")
    return {**episode, "obs": _by_key(episode["obs"])}


def copy_episode(episode: Any) -> Any:
    """Return a deep copy of an episode from a generator, which may go on to overwrite its arrays."""
    mapping = _convert_to_mapping(episode)
    return copy.deepcopy(dict(mapping)) if isinstance(mapping, Mapping) else episode


def _convert_to_mapping(episode: Any) -> Any:
    """Return every named field of `episode` as a mapping. An unsupported container is returned unchanged."""
    if type(episode).__module__.startswith("minari."):
        return from_minari(episode, INFO_MASK)
    if isinstance(episode, Mapping):
        return episode
    if (labels := get_table_labels(episode)) is not None:
        return {label: episode[label] for label in labels}
    if is_series(episode):
        return episode.to_dict()
    if hasattr(episode, "_asdict"):
        return episode._asdict()
    if is_dataclass(episode):
        return {field.name: getattr(episode, field.name) for field in fields(episode)}
    if isinstance(episode, list | tuple) and episode:
        steps = [_convert_to_mapping(step) for step in episode]
        return _transpose_steps(steps) if all(isinstance(step, Mapping) for step in steps) else episode
    return getattr(episode, "__dict__", episode)


def _describe_unknown_key(key: str) -> str:
    """Describe an unknown `key`, with the nearest of `KEYS`."""
    if "done" in key.lower():
        hint = "Use terminated for a terminal state, and truncated for a time limit."
    elif contained := [name for name in KEYS if name in key.lower()]:
        hint = f"Did you mean {contained[-1]}?"  # the last, so action_mask is mask
    else:
        hint = f"{suggest(key, KEYS)} If it is none of the keys, remove it."
    return f"the unknown key {key}.\n{hint}"


def _transpose_steps(steps: Sequence[Mapping[Any, Any]]) -> dict[Any, list[Any]]:
    """Return a list of values for each key that any step has, with None where a step lacks it."""
    keys = dict.fromkeys(key for step in steps for key in step)
    return {key: [step.get(key) for step in steps] for key in keys}


def from_minari(episode: Any, mask: str) -> dict[str, Any]:
    """One of Minari's episodes as a plain one, with the masks that its infos have at `mask`, or as usual."""
    named, usual = (mask_sources.MaskSource.parse(x, None).find_in(episode.infos) for x in (mask, INFO_MASK))
    return {
        "obs": episode.observations,
        "action": episode.actions,
        "mask": usual if named is None else named,
        "reward": episode.rewards,
        "terminated": episode.terminations,
        "truncated": episode.truncations,
    }


def _by_key(obs: Any) -> Any:
    """An episode's observations, with a dict of lists in place of any list of dicts, as logs have them."""
    if hasattr(obs, "to_numpy") and obs.ndim == 1:  # a pandas column, which is indexed by label
        obs = obs.to_numpy()
    listed = isinstance(obs, list | tuple) or getattr(obs, "dtype", None) == np.object_
    if not (listed and length_hint(obs) and all(isinstance(step, Mapping) for step in obs)):
        return obs
    return {key: _by_key(values) for key, values in _transpose_steps(obs).items()}


def get_tuple_hint(path: Path) -> str:
    """Return the hint for an error in the observation's array at `path`, if that lies in a tuple."""
    hint = " A tuple is read as the parts of a Tuple space: if yours holds the steps, make it a list."
    return hint if any(isinstance(key, int) for key in path) else ""


def _match_columns(matcher: ColumnMatcher, episode: Mapping[str, Any]) -> dict[str, Any]:
    """Return `episode` with its labelled arrays in the column order of `matcher`."""
    check_row_order(episode)
    return {
        **episode,
        "obs": matcher.match_observation(episode["obs"]),
        "mask": matcher.match_mask(episode.get("mask")),
        "action": matcher.match_action(episode["action"]),
    }


def _transpose_tuples(spec: Spec, obs: Any) -> Any:
    """Return an episode's `obs` with a tuple of lists in place of each Tuple space's list of steps."""
    if isinstance(spec, dict) and not (is_sequence(spec) or is_graph(spec)):
        obs = _by_key(obs)
    if isinstance(spec, dict) and isinstance(obs, Mapping):
        return {key: _transpose_tuples(spec.get(key), value) for key, value in obs.items()}
    if not isinstance(spec, tuple):
        return obs
    is_list = isinstance(obs, list) or getattr(obs, "dtype", None) == np.object_
    if is_list and all(isinstance(step, tuple) and len(step) == len(spec) for step in obs):
        obs = tuple([step[index] for step in obs] for index in range(len(spec)))
    if isinstance(obs, tuple) and len(obs) == len(spec):
        return tuple(map(_transpose_tuples, spec, obs))
    return obs


def _write_episode(interface: Interface, episode: Mapping[str, Any]) -> RowWriter:
    """A writer that holds the episode's [T + 1] rows, with their shapes checked but not their values.

    A missing last observation or mask repeats the one before.
    """
    action = _action_codes(interface.actions, episode["action"])
    obs = _transpose_tuples(interface.obs, episode["obs"])
    steps = len(action)
    records = np.zeros(steps + 1, interface.layout())
    writer = RowWriter(interface, records)
    records["first"][0], records["prev_action"][1:] = True, action
    if episode.get("reward") is not None:
        records["reward"][1:] = _column(episode["reward"], "reward", [steps], flat=True)
    terminated, truncated = (_ending_flag(episode, key, steps) for key in ("terminated", "truncated"))
    terminated = not truncated if terminated is None else terminated
    records["terminated"][-1], records["truncated"][-1] = terminated, truncated or not terminated

    for path in interface.padded[:1]:
        obs = pad_sequences(interface.obs, obs, (length_hint(fetch_part(obs, path)),))
    path, _ = next(leaves(interface.obs))
    hint = get_tuple_hint(path)
    count = len(_column(fetch_part(obs, path), describe(path), [steps, steps + 1], hint=hint))
    writer.put_obs(slice(count), obs, (count,))
    for part in interface.parts:
        records[part.field][count:] = records[part.field][count - 1]

    source, actions, separate = interface.source, interface.actions, episode.get("mask")
    if source.root == "none":
        return writer
    in_obs = source.find_in(obs) if source.root == "obs" else None
    mask, name = (separate, "mask") if in_obs is None and separate is not None else (in_obs, str(source))
    if mask is None:
        raise RowError(
            f"It has no mask, but the agent acts with one, from {source}. No action is assumed to be "
            "legal.\nRecord the masks (with Minari, as info['action_mask'], with record_infos=True)."
        )
    mask = _mask_column(actions, mask, name, steps)
    has_both = separate is not None and in_obs is not None
    if has_both and not np.array_equal(_mask_column(actions, separate, "mask", steps)[:steps], mask[:steps]):
        raise RowError(mask_sources.disagreement_message("mask", separate, source, mask))
    has_last = len(mask) > steps and not terminated and actions.has_legal_action(mask[steps])
    mask = mask.reshape(len(mask), *actions.mask_shape)
    writer.put_mask(slice(steps), mask[:steps], name, (steps,))
    writer.put_mask(steps, mask[steps if has_last else steps - 1], name)
    return writer


def _mask_column(actions: Actions, given: Any, name: str, steps: int) -> np.ndarray:
    """An episode's flags [T or T + 1, A], from a mask for each step, or an array for each part."""
    given = first = given.to_numpy() if hasattr(given, "to_numpy") else given  # pandas indexes by label
    while isinstance(first, Mapping) and first:
        first = next((part for part in first.values() if part is not None), None)
    by_parts = (
        isinstance(first, tuple) and first and not isinstance(first[0], tuple) and np.ndim(first[0]) == 2
    )
    count = length_hint(first[0] if by_parts and actions.factored else first)
    if count not in (steps, steps + 1):
        fix = f"Give it {steps} or {steps + 1} rows, time first."
        raise RowError(f"{name} has {count} rows, but there are {steps} actions.\n{fix}")
    return mask_forms.flatten_mask(given, actions, name, as_numbers, (count,))


def _column(value: Any, name: str, lengths: list[int], *, flat: bool = False, hint: str = "") -> np.ndarray:
    """`value` as an array whose first axis, time, has one of `lengths`. If `flat`, it has no other."""
    array = as_numbers(value, name)
    if array.ndim == 0 or len(array) not in lengths or (flat and array.ndim > 1):
        wanted = " or ".join(map(str, lengths)) + (" numbers" if flat else " rows")
        fix = f"Give it {wanted}, time first.{hint}"
        raise RowError(f"{name} has shape {array.shape}, but there are {lengths[0]} actions.\n{fix}")
    return array


def _action_codes(actions: Actions, given: Any) -> np.ndarray:
    """The codes [T] of an episode's actions, which are `given` as the environment takes them."""
    action = action_values(actions, given, batched=True)
    if action.shape[1:] == (1,) and not actions.shape:  # a table of one column
        action = action[:, 0]
    if action.ndim == 0 or action.shape[1:] != actions.shape or not len(action):
        one = f"an array of shape {actions.shape}" if actions.shape else "one number"
        raise RowError(f"action has shape {action.shape}.\nGive {one} for each step, and at least one.")
    codes, known = actions.encode(action)
    if not known.all():
        step = known.argmin()
        problem = f"The action on step {step} is {action[step]}, but the actions are those {actions.range}"
        raise UnknownAction(f"{problem}.\nGive each as the environment takes it.")
    return codes


def _ending_flag(episode: Mapping[str, Any], name: str, steps: int) -> bool | None:
    """The episode's flag `name`, which it may give once or for each step. None if it does not give it."""
    if episode.get(name) is None:
        return None
    flags = as_numbers(episode[name], name)
    flags = _column(flags, name, [steps], flat=True) if flags.ndim else flags[None]
    if flags[:-1].any():
        step, fix = flags.astype(bool).argmax(), "Give each episode a mapping of its own."
        raise RowError(f"{name} is set on step {step}, but more steps follow.\n{fix}")
    return bool(flags[-1])


def as_arrays(interface: Interface, observation_space: Any, rows: np.ndarray) -> dict[str, Any]:
    """The plain episode for the records `rows` [T + 1], with observations in their space's own form.

    A mask that was taken out of the observation is put back.
    """
    source, parts = interface.source, {part.path: part for part in interface.parts}
    actions, mask = interface.actions, rows["mask"].reshape(len(rows), *interface.actions.mask_shape)

    def restore(space: Any, spec: Spec, path: Path) -> Any:
        match space:
            case spaces.Dict():
                return {
                    key: restore(space[key], spec[key], (*path, key)) for key in spec if key in space.spaces
                }
            case spaces.Tuple():
                return tuple(restore(part, spec[i], (*path, i)) for i, part in enumerate(space))
            case spaces.Sequence():
                items = restore(space.feature_space, spec["rows"], (*path, "rows"))
                return unpad_sequences(spec, items, rows[parts[*path, "present"].field], stack=space.stack)
            case spaces.Graph():
                link = spaces.Box(0, np.inf, (2,), np.int32)
                each: Any = {"nodes": space.node_space, "edges": space.edge_space, "edge_links": link}
                stacked = {key: spaces.Sequence(each[key], stack=True) for key in spec}
                return as_graphs({key: restore(x, spec[key], (*path, key)) for key, x in stacked.items()})
        array = np.zeros((len(rows), *spec.shape), space.dtype)
        if interface.holds_mask(path) and path != source.path:  # the mask of one part of the action
            array[:] = np.split(mask, actions.offsets[1:], axis=1)[int(path[-1])]
        elif interface.holds_mask(path):
            view = array[:, slice(*source.span or (None,))]
            view[:] = mask.reshape(view.shape)
        if part := parts.get(path):
            array[slice(None) if part.keep is None else (slice(None), part.keep)] = rows[part.field]
        return array

    return {
        "obs": restore(observation_space, interface.obs, ()),
        "action": actions.nest(actions.decode(rows["prev_action"][1:])),
        **({"mask": mask.copy()} if interface.task.masked else {}),
        "reward": rows["reward"][1:].copy(),
        "terminated": bool(rows["terminated"][-1]),
        "truncated": bool(rows["truncated"][-1]),
    }
