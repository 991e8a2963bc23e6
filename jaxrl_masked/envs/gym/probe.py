"""Probing a Gymnasium environment, to find its mask and its mistakes before anything compiles."""

import inspect
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from jaxrl_masked.codec.building import InterfaceSettings, build_interface
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.codec.label_sampling import LabelSampler
from jaxrl_masked.codec.mask_sources import METHOD, MaskSource, sources_in_obs
from jaxrl_masked.envs.gym import calls as gym_calls
from jaxrl_masked.envs.gym.adapter import attribute_names, original_env
from jaxrl_masked.envs.gym.batch import GymBatch
from jaxrl_masked.envs.gym.hidden_masks import find_hidden_mask
from jaxrl_masked.envs.gym.vector import VectorEnvSlots
from jaxrl_masked.errors import RowError, UsageError, suggest
from jaxrl_masked.runtime.seeds import env_seeds

PROBE_STEPS = 32
_LABEL_EPISODES = 3


class NonClosing(gym.Wrapper[Any, Any, Any, Any]):
    """A wrapper whose `close` does nothing, for an environment that someone else will close."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.env.reset(seed=seed)

    def close(self) -> None:
        pass


class _InfoRecorder(NonClosing):
    """A wrapper that keeps the `info` of the latest reset or step."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        result = super().reset(seed=seed)
        self.info = result[-1]
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.info = result[-1]
        return result


def probe(env: Any, settings: InterfaceSettings, rng: np.random.Generator) -> Interface:
    """The environment's interface, from its spaces, the config's keys, and what one reset gives."""
    if settings.mask == "timestep":
        fix = "Use mask=auto."
        raise UsageError(f"mask=timestep is for a jm.Env, but this is a Gymnasium environment.\n{fix}")
    obs, info = gym_calls.reset(env, *env_seeds(rng, 1))
    sources = [settings.mask]
    if settings.mask == "auto":  # one in the observation is first, since a policy can read it there
        in_obs = sources_in_obs(env.observation_space, obs)
        in_info = [] if info.get("action_mask") is None else ["info.action_mask"]
        # An attribute of that name may be only a cache, so it counts only if there is nothing else.
        by_method = env.has_wrapper_attr(METHOD) and (
            callable(env.get_wrapper_attr(METHOD)) or not in_obs + in_info
        )
        sources = in_obs + (["method"] if by_method else []) + in_info
        if not (by_method or in_info) and (hidden_mask := _find_hidden_mask(env, settings)):
            sources = [hidden_mask]
    elif settings.mask.startswith("method"):
        _check_method(env, settings.mask)

    def sample(source: MaskSource) -> Any:
        return gym_calls.read_mask(source, gym_calls.mask_method(env, source.method), obs, info)

    interface = build_interface(env.observation_space, env.action_space, settings, sources, sample)
    stored_columns = settings.stored.columns if settings.stored else {}
    if stored_columns is None:
        return replace(interface, columns=None)
    sampler = LabelSampler(interface)
    sampler.match_observation(obs)
    sampler.match_mask(sample(interface.source) if interface.task.masked else None)
    if sampler.samples:
        try:
            _sample_labels(env, interface, sampler, rng)
        except Exception:  # one turn of a game cannot be stepped; `check_first_steps` reports other errors
            return replace(interface, columns=None)
    try:
        return replace(interface, columns=sampler.infer_columns(stored_columns))
    except RowError as error:
        raise UsageError(f"The environment's {error}") from None


def _sample_labels(env: Any, interface: Interface, sampler: LabelSampler, rng: np.random.Generator) -> None:
    """Pass `sampler` the observations and masks from the first random legal steps of several episodes."""
    recorder = _InfoRecorder(env)
    source = interface.source
    method = gym_calls.mask_method(env, source.method)
    action = np.zeros(1, interface.actions.code)
    for seed in env_seeds(rng, _LABEL_EPISODES):
        batch = GymBatch(lambda: recorder, replace(interface, columns=None), [seed])
        for _ in range(PROBE_STEPS):
            row = batch.step(action)[0]
            obs = batch.observations[0]
            sampler.match_observation(obs)
            if row["terminated"] or row["truncated"]:
                break
            if interface.task.masked:
                sampler.match_mask(gym_calls.read_mask(source, method, obs, recorder.info))
            action[0] = interface.actions.draw(rng, row["mask"])


def check_first_steps(env: Any, interface: Interface, rng: np.random.Generator) -> None:
    """Play a few random legal steps, which raises if the environment gives a wrong value."""
    batch = GymBatch(lambda: NonClosing(env), interface, env_seeds(rng, 1))
    action = np.zeros(1, interface.actions.code)
    for _ in range(PROBE_STEPS):
        action[0] = interface.actions.draw(rng, batch.step(action)["mask"][0])


def _find_hidden_mask(env: Any, settings: InterfaceSettings) -> str | None:
    """Return the `mask` setting for a mask in an inner observation, which a wrapper hides; or None."""
    stored_mask = settings.stored.mask if settings.stored else None
    if isinstance(env.unwrapped, VectorEnvSlots):
        return env.unwrapped.find_hidden_mask(stored_mask)
    return find_hidden_mask(env, stored_mask)


def _check_method(env: Any, mask: str) -> None:
    """Refuse the config's `mask` unless the method that it names exists, and takes no arguments."""
    source, owner = MaskSource.parse(mask, None), type(original_env(env)).__name__
    if not gym_calls.has_method(env, str(source.method)):
        fix = suggest(mask, [f"method.{name}" for name in attribute_names(env)] or ["info.KEY", "obs.KEY"])
        raise UsageError(f"mask={mask}, but {owner} has no method {source}.\n{fix}")
    try:
        inspect.signature(gym_calls.mask_method(env, source.method)).bind()
    except ValueError:  # compiled code that publishes no signature
        return
    except TypeError as error:
        fix = "Name one that takes none, and gives the mask of the player to move."
        raise UsageError(f"mask={mask}, but {owner}.{source} needs arguments: {error}.\n{fix}") from None
