"""Jumanji's environments, named `jumanji/ID`."""

from dataclasses import replace
from typing import Any

import chex
import jax
import jax.numpy as jnp
import jumanji
from gymnasium import spaces
from jax import Array
from jumanji import specs

from jaxrl_masked.core.types import TimeStep
from jaxrl_masked.envs.jax.env import Env
from jaxrl_masked.envs.libraries.common import box, call_constructor, known_id
from jaxrl_masked.errors import UsageError


def make(name: str, /, **kwargs: Any) -> Env:
    """A Jumanji environment as a `jm.Env`, whose observation is a Dict, with any `action_mask` in it."""
    name = known_id("jumanji", name, jumanji.registered_environments())
    if name.startswith("Sokoban") and "generator" not in kwargs:
        raise UsageError(
            f"jumanji/{name} would download its levels, and jaxrl_masked downloads nothing.\n"
            'From Python, give it your own: env_kwargs={"generator": ...}.'
        )
    return adapt(call_constructor(f"jumanji/{name}", jumanji.make, name, **kwargs), f"jumanji/{name}")


def adapt(env: Any, name: str | None = None) -> Env:
    """Return a Jumanji `Environment` as a `jm.Env`. Errors call it `name`."""
    if env.reward_spec.shape:
        raise UsageError(
            f"{name or type(env).__name__} pays each of several agents that move at once, but a step has one "
            "reward here.\n"
            "To steer them as one team, write a jm.Env whose step sums their rewards."
        )
    spec, limit = env.observation_spec, getattr(env, "time_limit", None)

    def reset(key: Array, params: None) -> tuple[Any, TimeStep]:
        state, timestep = env.reset(jax.random.key_data(key))
        return state, TimeStep(obs=_as_dicts(spec, timestep.observation))

    def step(key: Array, state: Any, action: Array, params: None) -> tuple[Any, TimeStep]:
        state, timestep = env.step(state, action)
        # Most of them give a time limit the discount of a termination.
        timed_out = limit is not None and hasattr(state, "step_count") and state.step_count >= limit
        truncated = timestep.last() & ((timestep.discount > 0).all() | timed_out)
        obs, terminated = _as_dicts(spec, timestep.observation), timestep.last() & ~truncated
        row = TimeStep(obs=obs, reward=timestep.reward, terminated=terminated, truncated=truncated)
        return state, _without_dead_ends(row, actions) if "action_mask" in _field_specs(spec) else row

    traced = jax.eval_shape(lambda: reset(jax.random.key(0), None)[1].obs)
    actions = specs.jumanji_specs_to_gym_spaces(env.action_spec)
    if isinstance(actions, spaces.Box) and "action_mask" in _field_specs(spec):  # MultiCVRP's is one too wide
        parts, values = traced["action_mask"].shape
        actions = spaces.MultiDiscrete([values] * parts)
    return Env(reset=reset, step=step, observation_space=_space(spec, traced), action_space=actions)


def _without_dead_ends(row: TimeStep, actions: Any) -> TimeStep:
    """One `row`, terminated if nothing is legal, where Jumanji would go on until an illegal action ends it.

    With a mask for each part, a part that has nothing to do while others have, such as an agent that has
    finished, is left its first value.
    """
    mask = row.obs["action_mask"]
    chex.assert_shape(row.last, ())
    stuck = ~mask.any() & ~row.last
    if isinstance(actions, spaces.MultiDiscrete) and mask.ndim == 2 and mask.shape != tuple(actions.nvec):
        mask = mask.at[:, 0].set(jnp.logical_or(mask[:, 0], ~mask.any(1)))
    return replace(row, obs=row.obs | {"action_mask": mask}, terminated=row.terminated | stuck)


def _field_specs(spec: Any) -> dict[str, Any]:
    return {key: part for key, part in vars(spec).items() if isinstance(part, specs.Spec)}


def _as_dicts(spec: Any, obs: Any) -> Any:
    """The observation with each of Jumanji's records as a dict of its fields."""
    if isinstance(spec, specs.Array):
        return obs
    return {key: _as_dicts(part, getattr(obs, key)) for key, part in _field_specs(spec).items()}


def _space(spec: Any, traced: Any) -> Any:
    """The observation's space, in which every array is a Box.

    Jumanji declares counts, such as the step's, as categories, and then overruns them.
    """
    if isinstance(spec, specs.BoundedArray):
        return box(traced, spec.minimum, spec.maximum)
    if isinstance(spec, specs.Array):
        return box(traced)
    return spaces.Dict({key: _space(part, traced[key]) for key, part in _field_specs(spec).items()})
