"""Calling one Gymnasium environment, with a plain message when it speaks another protocol."""

import inspect
from contextlib import suppress
from functools import reduce
from typing import Any

import gymnasium as gym
import numpy as np

from jaxrl_masked.codec.mask_sources import MaskSource
from jaxrl_masked.codec.numbers import as_scalar
from jaxrl_masked.envs.gym.adapter import Adapter, SeatInfo, original_env
from jaxrl_masked.errors import RowError, UsageError, format_value

_PLAIN_NUMBERS = (float, int, np.floating, np.integer)
_OLD_GYM = (
    "For the old Gym interface, set old_gym=true. Gymnasium's is reset(seed=None, options=None) -> "
    "(obs, info) and step(action) -> (obs, reward, terminated, truncated, info)."
)

# What to tell the user of another protocol, under an attribute that identifies it.
_FOREIGN_PROTOCOLS = {
    "time_step_spec": "That is TF-Agents' interface. Give env=lambda: jm.from_tf_agents(MyEnv()).",
    "possible_agents": "For several players, give a PettingZoo AECEnv or ParallelEnv, or a jm.Game.",
    "step_async": "That is an older kind of vector environment. Give the single one, and set num_envs.",
    "step": _OLD_GYM,
}


def could_be_old_gym(env: Any) -> bool:
    """Whether `env` has the calls of a single environment, and no mark of another library's protocol."""
    marks = [name for name in _FOREIGN_PROTOCOLS if hasattr(env, name)]
    is_ours = type(env).__module__.startswith("jaxrl_masked.")  # a jm.Env, whose module would import JAX
    return marks == ["step"] and hasattr(env, "reset") and not is_ours


def check_kind(env: Any) -> None:
    """Refuse anything but a Gymnasium environment that has both spaces, and a `reset` that takes a seed."""
    name = type(original_env(env) if isinstance(env, Adapter) else env).__name__
    if not isinstance(env, gym.Env):
        fixes = [fix for attribute, fix in _FOREIGN_PROTOCOLS.items() if hasattr(env, attribute)]
        fix = fixes[0] if fixes else "Give a class, or a function that returns one of the two."
        raise UsageError(f"env made a {name}, which is neither a gymnasium.Env nor a jm.Env.\n{fix}")
    for space in ("observation_space", "action_space"):
        if getattr(env, space, None) is None:
            raise UsageError(f"{name} has no {space}.\nSet it in __init__, from gymnasium.spaces.")
    for layer in (env, env.unwrapped):
        try:
            # Gymnasium's wrappers pass options on. We never do.
            inspect.signature(layer.reset).bind(seed=0, **({} if layer is env else {"options": None}))
        except TypeError:
            raise UsageError(f"{type(layer).__name__}.reset lacks seed= or options=.\n{_OLD_GYM}") from None


def reset(env: gym.Env[Any, Any], seed: int | None) -> tuple[Any, dict[str, Any]]:
    """`env.reset`, checked to return `(obs, info)`."""
    result = env.reset(seed=seed)
    if not (isinstance(result, tuple | list) and len(result) == 2 and hasattr(result[1], "keys")):
        raise RowError(f"reset returned {format_value(result)}, not (obs, info).\n{_OLD_GYM}")
    return result


def step(env: gym.Env[Any, Any], action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
    """`env.step`, checked to return five values, with the reward as one number and the flags as bools."""
    try:
        result = env.step(action)
    except ValueError as error:
        if str(error).endswith("(expected 5, got 4)"):  # a wrapper met the old interface before we did
            raise RowError(f"step returned 4 values, not five.\n{_OLD_GYM}") from None
        raise
    try:
        obs, reward, terminated, truncated, info = result
    except (TypeError, ValueError):
        got = f"{len(result)} values" if isinstance(result, tuple) else format_value(result)
        raise RowError(f"step returned {got}, not five.\n{_OLD_GYM}") from None
    if type(reward) is not float and not isinstance(reward, _PLAIN_NUMBERS):
        reward = as_scalar(reward, "the reward")
    if type(terminated) is not bool or type(truncated) is not bool:
        terminated = bool(as_scalar(terminated, "terminated"))
        truncated = bool(as_scalar(truncated, "truncated"))
    return obs, reward, terminated, truncated, info


def read_mask(source: MaskSource, method: Any, obs: Any, info: Any) -> Any:
    """The mask that `source` names, or None if it is not there. `method` is from `mask_method`."""
    if type(info) is SeatInfo and info.off_turn:
        return info.mask
    if source.root == "timestep":
        return info["timestep"]
    return method() if source.root == "method" else source.find_in(obs if source.root == "obs" else info)


def read_numbers(info: Any, names: tuple[str, ...]) -> list[float]:
    """The numbers under those `names` in an `info`, or NaN where it has none. A dot leads into a dict."""
    found = (
        info[name] if name in info else MaskSource("info", tuple(name.split("."))).find_in(info)
        for name in names
    )
    return [
        np.nan if x is None else as_scalar(x, f"info's {name}") for name, x in zip(names, found, strict=True)
    ]


def has_method(env: gym.Env[Any, Any], name: str) -> bool:
    """Whether `mask_method` would find that `name`, once the environment has been reset."""
    try:
        return env.has_wrapper_attr(name) or ("." in name and _lookup(env, name) is not None)
    except AttributeError:
        return False


def mask_method(env: gym.Env[Any, Any], name: str | None) -> Any:
    """The environment's method of that `name`, from under any wrappers, or one that reads that attribute.

    A dotted name leads into an attribute, as in game.legal_moves.
    """
    if name is None:
        return None
    with suppress(Exception):  # an attribute or a property may mean nothing before the first reset
        if "." not in name and callable(method := env.get_wrapper_attr(name)):
            return method

    def read() -> Any:
        found = _lookup(env, name)  # each time, since a reset may replace it
        return found() if callable(found) else found

    return read


def _lookup(env: gym.Env[Any, Any], name: str) -> Any:
    if env.has_wrapper_attr(name):  # a vector environment takes the whole dotted name
        return env.get_wrapper_attr(name)
    first, *inner = name.split(".")
    return reduce(getattr, inner, env.get_wrapper_attr(first))
