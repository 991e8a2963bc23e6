"""The interface of episodes that come with no environment to probe, and perhaps with no spaces either."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from jaxrl_masked.codec.building import InterfaceSettings, build_interface
from jaxrl_masked.codec.columns import get_table_labels, stack_columns
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.codec.limits import ItemLimits
from jaxrl_masked.codec.mask_sources import MaskSource, sources_in_obs
from jaxrl_masked.codec.numbers import as_numbers
from jaxrl_masked.codec.rows import describe_ambiguous_tuple
from jaxrl_masked.codec.spaces import observation_spec
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.spec import Path, dotted, leaves
from jaxrl_masked.errors import RowError, UsageError
from jaxrl_masked.recordings.arrays import get_episode, get_tuple_hint


def interface_of(
    observation_space: Any, action_space: Any, settings: InterfaceSettings, masks: Any
) -> Interface:
    """The interface of episodes that come with their spaces.

    Args:
      masks: one episode's masks [T, ...], or None if they have none outside their observations
    """
    sources = [settings.mask]
    if settings.mask == "auto":
        sources = [*sources_in_obs(observation_space), "none" if masks is None else "data"][:1]
    example = masks if masks is None or isinstance(masks, Mapping) else masks[0]
    return build_interface(observation_space, action_space, settings, sources, lambda _: example)


def guess_spaces(name: str, given: Sequence[Any], settings: InterfaceSettings) -> tuple[Interface, Any]:
    """The interface and the observation space of plain episodes, guessed from their arrays.

    Every array is taken for a Box. The actions count from 0, to the mask's width or the highest one seen.
    Episodes that fit the dtypes and the action count of `settings.stored` get those.
    """
    stored = settings.stored
    stored_leaves = leaves(stored.obs if stored else None)
    dtypes = {path: np.dtype(leaf.dtype) for path, leaf in stored_leaves if leaf.kind == "quantity"}
    first_episodes: dict[Path, int] = {}  # for each array, the first episode that has it
    first_obs: Any = None
    highest, listed = 0, settings.mask_form == "indices"
    masks: Any = None
    ambiguous_paths: set[Path] | None = None  # of the tuples that could be steps in every episode
    for index in range(len(given)):
        episode = get_episode(name, given, index, rewarded=False)
        try:
            obs = _collect_dtypes(episode["obs"], (), dtypes, settings.ignore)
            first_obs = first_obs if index else obs
            action = _convert_to_array(episode["action"], "action")
            if action.shape[1:] not in ((), (1,)):
                raise RowError(f"action has shape {action.shape}, but with no env it is one number a step.")
            components = dict(_iterate_components(obs))
            step_counts = (action.size, action.size + 1)
            paths = {
                key for key, x in components.items() if isinstance(x, tuple) and x and len(x) in step_counts
            }
            ambiguous_paths = paths if ambiguous_paths is None else ambiguous_paths & paths
            for path in (key for key, x in components.items() if isinstance(x, np.ndarray)):
                first_episodes.setdefault(path, index)
            highest = max(highest, np.nan_to_num(action).max(initial=0))
            if episode.get("mask") is not None and listed:
                lists = list(episode["mask"])
                highest = max(highest, *(as_numbers(list(legal), "mask").max(initial=0) for legal in lists))
                masks = lists if masks is None else masks
            elif episode.get("mask") is not None:
                flags = _convert_to_array(episode["mask"], "mask")
                masks = flags if masks is None else masks
        except (RowError, TypeError) as problem:
            fix = "For actions that are not Discrete, or observations that are not plain arrays, give env=."
            fix += "" if listed else " If the masks list the legal actions, set mask_form=indices."
            raise UsageError(f"Episode {index} of {name}: {problem}\n{fix}") from None
    for path in sorted(ambiguous_paths or (), key=len):
        raise UsageError(f"In each episode of {name}, {describe_ambiguous_tuple(path)}")
    first_components = dict(_iterate_components(first_obs))
    for path, index in first_episodes.items():
        if path not in first_components:
            raise UsageError(
                f"Episode {index} of {name} has {dotted(path)}, but episode 0 does not.\n"
                f"Give every episode the same keys, or set ignore=[{dotted(path)}].{get_tuple_hint(path)}"
            )
    space = _guess_space(first_obs, (), dtypes)
    mask = [*sources_in_obs(space), "auto"][0] if settings.mask == "auto" else settings.mask
    source = MaskSource.parse(mask, observation_spec(space, Actions.discrete(1), ItemLimits()))
    found = source.find_in(first_obs) if source.root == "obs" else masks
    has_flags = not listed and np.ndim(found) > 1
    count = math.prod(np.shape(found)[1:]) if has_flags else 1 + int(highest)
    if stored and not has_flags and count < stored.actions.width:
        interface = interface_of(space, spaces.Discrete(stored.actions.width), settings, found)
        if interface.has_same_task(stored):
            return interface, space
    return interface_of(space, spaces.Discrete(min(max(count, 1), 2**62)), settings, found), space


def _iterate_components(obs: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield `obs` and each dict, tuple and array in it, with their paths."""
    yield path, obs
    if isinstance(obs, dict | tuple):
        for key, component in obs.items() if isinstance(obs, dict) else enumerate(obs):
            yield from _iterate_components(component, (*path, key))


def _convert_to_array(value: Any, name: Any) -> np.ndarray:
    """Return `value` as an array of numbers, whose last axis holds the fields of a structured array."""
    if isinstance(value, np.ndarray) and (labels := get_table_labels(value)):
        return stack_columns(value, labels, name)
    return as_numbers(value, name)


def _collect_dtypes(obs: Any, path: Path, dtypes: dict[Path, np.dtype[Any]], ignore: tuple[str, ...]) -> Any:
    """`obs` as arrays, or `()` for a part to `ignore`. Each one's entry in `dtypes` is widened to hold it."""
    if dotted(path) in ignore:
        return ()
    if isinstance(obs, Mapping):
        return {key: _collect_dtypes(part, (*path, key), dtypes, ignore) for key, part in obs.items()}
    if isinstance(obs, tuple):
        return tuple(_collect_dtypes(part, (*path, i), dtypes, ignore) for i, part in enumerate(obs))
    array = _convert_to_array(obs, path)
    dtypes[path] = np.promote_types(dtypes.get(path, array.dtype), array.dtype)
    return array


def _guess_space(obs: Any, path: Path, dtypes: dict[Path, np.dtype[Any]]) -> Any:
    """The widest space for the arrays `obs` [T, ...]: a Box for each, of the kind of its dtype."""
    if isinstance(obs, dict):
        return spaces.Dict({key: _guess_space(part, (*path, key), dtypes) for key, part in obs.items()})
    if isinstance(obs, tuple):
        return spaces.Tuple([_guess_space(part, (*path, i), dtypes) for i, part in enumerate(obs)])
    dtype, shape = dtypes[path], obs.shape[1:]
    if dtype.kind == "b":
        return spaces.Box(0, 1, shape, bool)  # type: ignore[arg-type]
    if dtype.kind in "iu":
        limits = np.iinfo(dtype if dtype.itemsize <= 4 else np.int32)
        return spaces.Box(limits.min, limits.max, shape, limits.dtype.type)
    return spaces.Box(-np.inf, np.inf, shape, np.float32)
