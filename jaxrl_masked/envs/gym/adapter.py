"""The base class of the wrappers that present something else as one Gymnasium environment."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym

from jaxrl_masked.codec.interface import Interface


class Adapter(gym.Env[Any, Any]):
    """A Gymnasium environment that wraps an object with another protocol, such as a vector environment."""

    original: Any  # the user's own object
    interface: Interface | None = None  # set by whoever steps it, once its mask is found

    def has_wrapper_attr(self, name: str) -> bool:
        inner = getattr(self.original, "has_wrapper_attr", None)
        return inner(name) if inner else hasattr(self.original, name)

    def get_wrapper_attr(self, name: str) -> Any:
        """The user's own object's attribute, from under any of its wrappers."""
        inner = getattr(self.original, "get_wrapper_attr", None)
        return inner(name) if inner else getattr(self.original, name)

    def get_action_space(self) -> Any:
        """Return the current action space of the user's object, which may differ from `action_space`."""
        return self.action_space

    def close(self) -> None:
        self.original.close()


class SeatInfo(dict[str, Any]):
    """The `info` dict of one seat in a game, with attributes for what only `SeatedEnv` knows."""

    fields: dict[str, Any]  # more of the row's record: its `standing`, or those of a `Turn`
    off_turn = False  # if so, the game's own mask is another seat's, and `mask` is used instead
    mask: Any = None


def original_env(env: Any) -> Any:
    """The user's own object, from under Gymnasium's wrappers and any `Adapter`."""
    return env.unwrapped.original if isinstance(env.unwrapped, Adapter) else env.unwrapped


def make_action_space_getter(env: Any) -> Callable[[], Any]:
    """Return a function that reads the current action space of `env`, also through an `Adapter`."""
    if isinstance(base := env.unwrapped, Adapter) and env.action_space is base.action_space:
        return base.get_action_space
    return partial(getattr, env, "action_space")


def attribute_names(env: Any) -> list[str]:
    """The public methods and properties that the user's object and its wrappers add to Gymnasium's."""
    layers = [env]
    while isinstance(layers[-1], gym.Wrapper | Adapter):
        layers.append(layers[-1].env if isinstance(layers[-1], gym.Wrapper) else layers[-1].original)
    layers.append(getattr(layers[-1], "unwrapped", None))  # of another library's wrappers
    names = {name for layer in layers if not isinstance(layer, Adapter) for name in dir(layer)}
    data = {name for layer in layers for name, x in getattr(layer, "__dict__", {}).items() if not callable(x)}
    return sorted(name for name in names - {*dir(gym.Wrapper), *data} if not name.startswith("_"))
