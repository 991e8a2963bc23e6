"""gymnax's environments, named `gymnax/ID`."""

from typing import Any

import gymnax
import jax
import numpy as np
from gymnasium import spaces
from gymnax.environments import spaces as gymnax_spaces
from jax import Array

from jaxrl_masked.core.types import TimeStep
from jaxrl_masked.envs.jax.env import Env
from jaxrl_masked.envs.libraries.common import box, call_constructor, known_id
from jaxrl_masked.errors import UsageError


def make(name: str, /, **kwargs: Any) -> Env:
    """A gymnax environment as a `jm.Env`. A keyword that names one of its params sets that param."""
    name = known_id("gymnax", name, gymnax.registered_envs)
    if name.startswith("MNIST"):
        raise UsageError(
            f"gymnax/{name} would download its images, and jaxrl_masked downloads nothing.\n"
            "Make it yourself, and wrap it in a jm.Env."
        )
    settings = {key: kwargs.pop(key) for key in kwargs.keys() & vars(gymnax.make(name)[1])} if kwargs else {}
    env, params = call_constructor(f"gymnax/{name}", gymnax.make, name, **kwargs)
    return adapt(env, params.replace(**settings))


def adapt(env: Any, params: Any = None) -> Env:
    """Return a gymnax `Environment` as a `jm.Env`, with its default params unless `params` is given."""
    params = env.default_params if params is None else params

    def reset(key: Array, params: Any) -> tuple[Any, TimeStep]:
        obs, state = env.reset_env(key, params)
        return state, TimeStep(obs=obs)

    def step(key: Array, state: Any, action: Array, params: Any) -> tuple[Any, TimeStep]:
        action = action.astype(float) if action.dtype.kind == "f" else action  # as wide as its state
        obs, after, reward, terminated, _ = env.step_env(key, state, action, params)
        truncated = env.is_truncated(after, params)
        return after, TimeStep(obs=obs, reward=reward, terminated=terminated, truncated=truncated)

    actions, declared = env.action_space(params), env.observation_space(params)
    traced = jax.eval_shape(lambda: reset(jax.random.key(0), params)[1].obs)
    obs: Any = box(
        traced, *((declared.low, declared.high) if isinstance(declared, gymnax_spaces.Box) else ())
    )
    if isinstance(declared, gymnax_spaces.Discrete) and not traced.shape:
        obs = spaces.Discrete(declared.n)
    if isinstance(actions, gymnax_spaces.Discrete):
        actions = spaces.Discrete(actions.n)
    else:
        low, high = (np.full(actions.shape, bound, np.float32) for bound in (actions.low, actions.high))
        actions = spaces.Box(low, high)
    return Env(reset=reset, step=step, observation_space=obs, action_space=actions, params=params)
