"""`old_gym=true`: the calls and spaces of Gym before 0.26, or any mix of those and Gymnasium's."""

import copy
import inspect
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, load_env_creator

from jaxrl_masked.envs.gym.adapter import Adapter


def adapt_old_gym(env: Any) -> gym.Env[Any, Any]:
    """`env` with Gymnasium's calls. Gymnasium's own wrappers need those, so they go around the adapter."""
    calls = (getattr(type(env), name, None) for name in ("reset", "step"))
    if isinstance(env, gym.Wrapper) and all(call.__module__.startswith("gymnasium.") for call in calls):
        outer = copy.copy(env)  # the user's object stays as it is
        outer.env = adapt_old_gym(env.env)
        return outer
    return OldGym(env)


@dataclass(frozen=True)
class OldGymCreator:
    """The entry point of a Gymnasium `EnvSpec`, for an environment that is registered with the old Gym."""

    entry_point: Any  # a callable, or its "module:name"

    def __call__(self, **kwargs: Any) -> gym.Env[Any, Any]:
        return adapt_old_gym(self.load()(**kwargs))

    def load(self) -> Any:
        """Return the class or function that makes the old environment."""
        return load_env_creator(self.entry_point) if isinstance(self.entry_point, str) else self.entry_point


def find_old_gym_spec(env_id: str, *, include_builtin: bool) -> EnvSpec | None:
    """Return the old Gym's registration of `env_id` as Gymnasium's, or None if it has none.

    Args:
      include_builtin: whether Gym's own environments count, most of which have a successor in Gymnasium
    """
    if "gym" not in sys.modules and not (include_builtin and find_spec("gym")):
        return None
    old_gym = import_module("gym")
    try:
        spec = old_gym.spec(env_id)
    except old_gym.error.Error:
        return None
    if not include_builtin and str(spec.entry_point).startswith("gym.envs."):
        return None
    kwargs = spec.kwargs if hasattr(spec, "kwargs") else spec._kwargs  # before Gym 0.22
    creator = OldGymCreator(spec.entry_point)
    return EnvSpec(spec.id, creator, max_episode_steps=spec.max_episode_steps, kwargs=kwargs)


class OldGym(Adapter):
    """An environment whose `reset` may lack its seed and its info, and whose `step` may give four values."""

    def __init__(self, env: Any) -> None:
        self.original, self._inner = env, getattr(env, "unwrapped", env)
        self.observation_space = convert_space(getattr(env, "observation_space", None))
        self.action_space = convert_space(getattr(env, "action_space", None))
        self.metadata, self.render_mode = getattr(env, "metadata", {}), getattr(env, "render_mode", None)
        self._takes_seed = all(map(_takes_seed, (env.reset, self._inner.reset)))

    def get_action_space(self) -> Any:
        return self.original.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None and not self._takes_seed:
            if isinstance(self._inner, gym.Env):
                gym.Env.reset(self._inner, seed=seed)  # which only seeds its np_random
            if callable(getattr(self.original, "seed", None)):
                self.original.seed(seed)
        result = self.original.reset(seed=seed) if self._takes_seed else self.original.reset()
        return result if self._has_info(result) else (result, {})

    def step(self, action: Any) -> Any:
        result = self.original.step(action)
        if not (isinstance(result, tuple | list) and len(result) == 4):
            return result
        obs, reward, done, info = result
        info = {} if info is None else info
        timed_out = bool(info.get("TimeLimit.truncated"))
        return obs, reward, False if timed_out else done, done if timed_out else False, info

    def render(self) -> Any:
        takes_mode = "mode" in inspect.signature(self.original.render).parameters
        return self.original.render(mode="rgb_array") if takes_mode else self.original.render()

    def close(self) -> None:
        if hasattr(self.original, "close"):
            self.original.close()

    def _has_info(self, result: Any) -> bool:
        """Whether what `reset` gave is `(obs, info)`, and not an observation that is a pair itself."""
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            return False
        space = self.observation_space
        is_pair = isinstance(space, spaces.Tuple) and len(space) == 2 and isinstance(space[1], spaces.Dict)
        return not (is_pair and result[1].keys() >= set(space[1]))  # type: ignore[index]


def _takes_seed(reset: Any) -> bool:
    parameters = inspect.signature(reset).parameters.values()
    return any(x.name == "seed" or x.kind is x.VAR_KEYWORD for x in parameters)


def convert_space(space: Any) -> Any:
    """Gymnasium's counterpart of one of Gym's spaces. Anything else is returned as it is."""
    kinds = [kind.__name__ for kind in type(space).__mro__ if kind.__module__.startswith("gym.")]
    match kinds[:1]:
        case ["Box"]:
            return spaces.Box(space.low, space.high, space.shape, space.dtype.type)
        case ["Discrete"]:
            return spaces.Discrete(space.n, start=getattr(space, "start", 0))
        case ["MultiDiscrete"]:
            return spaces.MultiDiscrete(space.nvec, space.dtype)
        case ["MultiBinary"]:
            return spaces.MultiBinary(space.n)
        case ["Dict"]:
            return spaces.Dict([(key, convert_space(part)) for key, part in space.spaces.items()])
        case ["Tuple"]:
            return spaces.Tuple(map(convert_space, space.spaces))
        case ["Sequence"]:
            return spaces.Sequence(convert_space(space.feature_space))
    return space
