"""Resolving the `env` of a config to a function that makes the environment."""

import builtins
import dataclasses
import inspect
import io
import sys
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np

from jaxrl_masked.config.number_literals import resolve_literals
from jaxrl_masked.core.spec import Spec
from jaxrl_masked.envs.games.host_game import HostGame
from jaxrl_masked.envs.games.pettingzoo_games import AECGame, ParallelGame
from jaxrl_masked.envs.gym.calls import could_be_old_gym
from jaxrl_masked.envs.gym.hidden_masks import expose_hidden_mask
from jaxrl_masked.envs.gym.old_gym import OldGymCreator, adapt_old_gym, find_old_gym_spec
from jaxrl_masked.envs.gym.vector import VectorEnvSlots
from jaxrl_masked.envs.libraries.from_job_shop_lib import JobShopMasks, is_job_shop
from jaxrl_masked.errors import UsageError, suggest
from jaxrl_masked.system import imports

BUILTIN = {
    "Battleship": "battleship:battleship",
    "CartPole": "cartpole:cartpole",
    "CartPoleNoVelocity": "cartpole:cartpole_no_velocity",
    "JobShop": "job_shop.env:job_shop",
    "Pairs": "pairs:pairs",
    "TSP": "tsp.env:tsp",
}
# The registry of environment libraries. To add one, write `libraries/from_NAME.py` and put its NAME here.
LIBRARIES = ("gymnax", "jaxmarl", "jumanji", "open_spiel", "pettingzoo", "pgx", "rlcard")
# The base class of each library's environments, by top-level module and name.
LIBRARY_CLASSES = {
    ("gymnax", "Environment"): "gymnax",
    ("jaxmarl", "MultiAgentEnv"): "jaxmarl",
    ("jumanji", "Environment"): "jumanji",
    ("pgx", "Env"): "pgx",
    ("pyspiel", "Game"): "open_spiel",
    ("rlcard", "Env"): "rlcard",
}
# Packages whose Gymnasium ids exist only once they are imported, under the start of those ids.
_REGISTERING = {"popgym-": "popgym", "minigrid-": "minigrid", "babyai-": "minigrid"}


@dataclasses.dataclass(frozen=True)
class EnvFactory:
    """A callable that makes a new environment each time, adapted to be a `jm.Env` or a Gymnasium one.

    It is a record, and not a closure, so that a worker can receive it and import the environment itself.
    """

    env: Any  # an ImportPath, a callable, a Gymnasium EnvSpec, or an environment that is already made
    kwargs: dict[str, Any]
    old_gym: bool = False
    stored_obs: Spec = None  # the observation spec of the stored weights that are to act in it, if any

    def __call__(self) -> Any:
        return self.adapt(self.as_given())

    def as_given(self) -> Any:
        """A new environment as the user's code makes it, before `adapt`."""
        kwargs = _copy_containers(self.kwargs)
        if isinstance(self.env, gym.envs.registration.EnvSpec):
            return _make_registered(self.env, kwargs)
        make = self.env.load() if isinstance(self.env, imports.ImportPath) else self.env
        if not callable(make):
            if self.kwargs:
                raise UsageError("env is already made, so env_kwargs cannot reach it. Give its factory.")
            return make
        if _is_rlcard_class(make):
            return make(_import_adapter("rlcard").make_config(resolve_literals(kwargs, make)))
        return _call_with_arrays(make, resolve_literals(kwargs, make), _array_arguments(make, kwargs))

    def adapt(self, env: Any) -> Any:
        """`env` as one Gymnasium environment if it has another protocol that we know, and else as it is."""
        if type(env) is tuple and len(env) == 2 and _find_library(type(env[0])) == "gymnax":
            return _import_adapter("gymnax").adapt(*env)  # as gymnax.make returns it, with its params
        if library := _find_library(type(env)):
            env = _import_adapter(library).adapt(env)
        if isinstance(env, HostGame):
            env.select_observation(self.stored_obs)
            return env
        if isinstance(env, gym.vector.VectorEnv):
            return VectorEnvSlots(env)
        if any(x.__name__ == "turn_based_aec_to_parallel_wrapper" for x in type(env).__mro__):
            return AECGame(env.aec_env)  # its step takes every agent's action, and plays only the mover's
        if hasattr(env, "agent_iter") and hasattr(env, "possible_agents"):
            return AECGame(env)
        if hasattr(env, "possible_agents") and callable(getattr(env, "observation_space", None)):
            return ParallelGame(env)
        if hasattr(env, "_as_env"):  # a jm.Game, whose module would import JAX
            return env._as_env()
        if is_job_shop(env):
            return JobShopMasks(env)
        env = adapt_old_gym(env) if self.old_gym and could_be_old_gym(env) else env
        expose_hidden_mask(env)
        return env


def _find_library(cls: type) -> str | None:
    """Return the name of the library whose environment class `cls` inherits from, or None."""
    keys = ((base.__module__.partition(".")[0], base.__name__) for base in cls.__mro__)
    return next((LIBRARY_CLASSES[key] for key in keys if key in LIBRARY_CLASSES), None)


def _is_rlcard_class(make: Any) -> bool:
    """Return whether `make` is an RLCard `Env` class with the usual single parameter, `config`."""
    is_subclass = inspect.isclass(make) and _find_library(make) == "rlcard"
    return is_subclass and list(inspect.signature(make).parameters) == ["config"]


def _copy_containers(value: Any) -> Any:
    """`value` with new lists and dicts, so that an environment which shuffles its deck changes no other's."""
    if type(value) is dict:
        return {key: _copy_containers(item) for key, item in value.items()}
    return [_copy_containers(item) for item in value] if type(value) is list else value


def is_env_instance(env: Any) -> bool:
    """Whether `env` is an environment that is already made and runs on the host. Its owner closes it."""
    return (
        not isinstance(env, str)
        and not callable(env)
        and (hasattr(env, "close") or _find_library(type(env)) == "rlcard")
    )


def env_factory(
    env: Any, kwargs: dict[str, Any], old_gym: bool = False, stored_obs: Spec = None
) -> EnvFactory:
    """The factory for a config's `env`: a built-in, a library's id, an import path, or a Gymnasium id.

    A class, a function or an environment that is already made is taken as it is.
    """
    return EnvFactory(_resolve(env, old_gym) if isinstance(env, str) else env, kwargs, old_gym, stored_obs)


def _resolve(env: str, old_gym: bool) -> Any:
    """What `EnvFactory.env` holds for the name `env`."""
    if env.lower().startswith("builtin/"):
        known = {f"builtin/{name}".lower(): target for name, target in BUILTIN.items()}
        if env.lower() not in known:
            raise UsageError(f"There is no {env}.\n{suggest(env, [f'builtin/{name}' for name in BUILTIN])}")
        env = f"jaxrl_masked.envs.builtin.{known[env.lower()]}"
    library, slash, name = env.partition("/")
    if slash and library.lower() in LIBRARIES and ":" not in name and env not in gym.registry:
        return partial(_import_adapter(library.lower()).make, name)
    if named := imports.parse_import_path("env", env):
        return named
    for start, package in _REGISTERING.items():
        if env.lower().startswith(start) and env not in gym.registry:
            imports.import_extra(package, needed_by="This env")
    module, colon, name = env.rpartition(":")
    if colon:  # Gymnasium's module:id, where importing the module registers the id
        imports.import_module("env", module)
    # The spec and not the id, which a worker may not have in its own registry.
    return _registered_spec(name, old_gym)


def _import_adapter(library: str) -> Any:
    """The module that adapts a library, which is imported as if outside IPython.

    In a notebook, jumanji would switch matplotlib to a back end that few have installed, and crash. JaxMARL
    would put Python's first streams in the place of the current ones, and print there.
    """
    first_stdout = sys.__stdout__
    hidden = {name: vars(builtins).pop(name) for name in vars(builtins).keys() & {"__IPYTHON__"}}
    try:
        with redirect_stdout(io.StringIO()) as unheard, redirect_stderr(sys.stderr):
            sys.__stdout__ = unheard  # type: ignore[misc, assignment]
            imports.import_extra(library, needed_by="This env")
        return import_module(f"jaxrl_masked.envs.libraries.from_{library}")
    finally:
        vars(builtins).update(hidden)
        sys.__stdout__ = first_stdout  # type: ignore[misc]


def _registered_spec(name: str, old_gym: bool) -> Any:
    """Return Gymnasium's `EnvSpec` for the id `name`, which may be registered with the old Gym instead."""
    try:
        return gym.spec(name)
    except gym.error.Error as error:
        if spec := find_old_gym_spec(name, include_builtin=old_gym):
            return spec
        wanted = name.lower()
        nearest = [id_ for id_ in gym.registry if wanted in (id_.lower(), id_.lower().rpartition("-v")[0])]
        reason = f"Did you mean {nearest[-1]}?" if nearest else error
        fix = "Give a registered id, builtin/NAME, module:callable or path/to/file.py:callable."
        raise UsageError(f"Gymnasium has no environment {name}. {reason}\n{fix}") from None


def _make_registered(spec: Any, kwargs: dict[str, Any]) -> Any:
    """A new environment from Gymnasium's `EnvSpec`, with the wrappers that it is registered with."""
    try:
        entry = spec.entry_point
        make = gym.envs.registration.load_env_creator(entry) if isinstance(entry, str) else entry
        make = make.load() if isinstance(make, OldGymCreator) else make
        for_env = {name: value for name, value in kwargs.items() if name != "max_episode_steps"}
        arrays = _array_arguments(make, spec.kwargs | for_env)
        # Gymnasium's checker would pre-empt our messages with a traceback.
        unchecked = dataclasses.replace(spec, disable_env_checker=True)
        return _call_with_arrays(partial(gym.make, unchecked), resolve_literals(kwargs, make), arrays)
    except gym.error.DependencyNotInstalled as error:
        raise UsageError(f"{spec.id} needs another package: {error}") from None


def _call_with_arrays(make: Callable[..., Any], kwargs: dict[str, Any], arrays: list[str]) -> Any:
    """`make(**kwargs)`. YAML has no arrays, so if lists will not do, those in `arrays` become such."""
    try:
        return make(**kwargs)
    except (AttributeError, TypeError) as error:
        lists = [name for name in arrays if isinstance(kwargs.get(name), list)]
        if not lists or "list" not in str(error):
            raise
    return make(**kwargs | {name: np.array(kwargs[name]) for name in lists})


def _array_arguments(make: Callable[..., Any], kwargs: dict[str, Any]) -> list[str]:
    """The arguments that `make` annotates as NumPy arrays.

    Any of `kwargs` that it does not take is refused, with a message that lists those that it does.
    """
    try:
        if inspect.isclass(make):  # gymnasium.Env is a Generic, whose own signature accepts anything
            no_init = make.__init__ is object.__init__
            signature = inspect.Signature() if no_init else inspect.signature(partial(make.__init__, None))
        else:
            signature = inspect.signature(make)
    except ValueError:  # compiled code that publishes no signature
        return []
    try:
        signature.bind(**kwargs)
    except TypeError as error:
        name, takes = getattr(make, "__name__", "env"), ", ".join(signature.parameters) or "no arguments"
        raise UsageError(f"env_kwargs does not fit {name}: {error}.\nIt takes {takes}.") from None
    return [name for name, x in signature.parameters.items() if "ndarray" in str(x.annotation).lower()]
