"""Finding a mask in an inner observation, which a Gymnasium wrapper flattens, drops or delays."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import gymnasium.wrappers.vector
from gymnasium import spaces, wrappers

from jaxrl_masked.codec.mask_sources import OBS_KEYS
from jaxrl_masked.errors import UsageError

METHOD = "inner_action_mask"  # the method that `expose_hidden_mask` adds to the inner environment
METHOD_MASK = f"method.{METHOD}"  # the `mask` setting that reads it
# Wrappers that keep the mask's key, but not the current mask under it.
_HISTORY_WRAPPERS = (wrappers.DelayObservation, wrappers.FrameStackObservation)
# Wrappers that pass observations on unchanged.
_TRANSPARENT_WRAPPERS = (
    wrappers.ClipReward,
    wrappers.NormalizeReward,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.TimeLimit,
    wrappers.TransformReward,
)


class _MaskRecorder:
    """Intercepts `reset` and `step` of one layer, and keeps the mask from its latest observation.

    It patches the instance, since a wrapper between two layers would hide the inner one's attributes.
    """

    def __init__(self, env: Any, key: str) -> None:
        self._key = key
        self._mask: Any = None
        self._reset = env.reset
        self._step = env.step
        env.reset = self.reset
        env.step = self.step
        setattr(env, METHOD, self.get_mask)

    def reset(self, *arguments: Any, **keywords: Any) -> Any:
        return self._record_mask(self._reset(*arguments, **keywords))

    def step(self, *arguments: Any, **keywords: Any) -> Any:
        return self._record_mask(self._step(*arguments, **keywords))

    def get_mask(self) -> Any:
        return self._mask

    def _record_mask(self, result: Any) -> Any:
        obs = result[0] if isinstance(result, tuple | list) else None
        self._mask = obs.get(self._key) if isinstance(obs, Mapping) else None
        return result


def expose_hidden_mask(env: Any) -> None:
    """Give `env` the method `METHOD`, if one of its wrappers hides the mask in an inner observation."""
    if layers := _find_hiding_wrappers(env):
        inner = layers[-1].env
        if METHOD not in vars(inner):
            _MaskRecorder(inner, _find_mask_key(_get_space(inner, "observation")))


def find_hidden_mask(env: Any, stored_mask: str | None = None) -> str | None:
    """Return the `mask` setting that reads the mask which a wrapper of `env` hides, or None if none does.

    A slice of a flattened observation is preferred, since the policy can then read the mask itself.

    Args:
      stored_mask: the `mask` of stored weights that are to act, whose inputs a new slice must not change

    Raises:
      UsageError: if a wrapper also translates the actions, so that the mask does not apply to them
    """
    if not (layers := _find_hiding_wrappers(env)):
        return None
    *outer_layers, hiding_layer = layers
    inner = hiding_layer.env
    inner_space = _get_space(inner, "observation")
    key = _find_mask_key(inner_space)
    has_action_wrapper = any(
        isinstance(x, gym.ActionWrapper | gym.vector.VectorActionWrapper) for x in layers
    )
    if has_action_wrapper or _get_space(env, "action") != _get_space(inner, "action"):
        raise UsageError(
            f'{type(hiding_layer).__name__} hides the mask obs["{key}"], and a wrapper changes the actions '
            "that it refers to.\nGive the outer wrapper an action_masks() method, or set mask=none."
        )
    is_slice = (
        type(hiding_layer) in (wrappers.FlattenObservation, wrappers.vector.FlattenObservation)
        and isinstance(inner_space[key], spaces.Box | spaces.MultiBinary)
        and len(inner_space) > 1
        and all(_is_transparent(layer) for layer in outer_layers)
    )
    if is_slice:
        sizes = {name: spaces.flatdim(x) for name, x in inner_space.items()}
        start = sum(list(sizes.values())[: list(sizes).index(key)])
        if stored_mask in (None, mask := f"obs[{start}:{start + sizes[key]}]"):
            return mask
    return METHOD_MASK


def _find_hiding_wrappers(env: Any) -> list[Any]:
    """Return the wrappers of `env` from the outermost to the one that hides a mask; empty if none does."""
    layers: list[Any] = []
    hiding_depth = 0
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        layers.append(env)
        has_mask = _find_mask_key(_get_space(env, "observation"))
        env = env.env
        if _find_mask_key(_get_space(env, "observation")):
            if not has_mask or isinstance(layers[-1], _HISTORY_WRAPPERS):
                hiding_depth = len(layers)
        elif has_mask:  # this wrapper adds the mask
            break
    return layers[:hiding_depth]


def _get_space(env: Any, role: str) -> Any:
    """Return the "observation" or "action" space of `env`, or of one environment in a vector."""
    prefix = "single_" if isinstance(env, gym.vector.VectorEnv) else ""
    return getattr(env, f"{prefix}{role}_space", None)


def _find_mask_key(space: Any) -> str:
    """Return the key of the mask in an observation `space`, or the empty string if it has none."""
    return next((key for key in OBS_KEYS if isinstance(space, spaces.Dict) and key in space.spaces), "")


def _is_transparent(layer: Any) -> bool:
    """Return whether the wrapper `layer` is known to pass observations on unchanged."""
    return type(layer) in _TRANSPARENT_WRAPPERS or type(layer).__module__.startswith("jaxrl_masked.")
