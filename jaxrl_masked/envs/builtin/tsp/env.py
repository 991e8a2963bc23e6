"""`builtin/TSP`: the environment, on random maps or on a given one."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from jaxrl_masked.codec.presence import PaddingMask
from jaxrl_masked.core.types import TimeStep
from jaxrl_masked.envs.builtin.sizes import draw_present, size_range
from jaxrl_masked.envs.builtin.tsp.features import CITY_FEATURES, TOUR_FEATURES, State, norm, observe
from jaxrl_masked.envs.jax.env import Env
from jaxrl_masked.errors import UsageError, format_value

MAX_CITIES = 500


def tsp(cities: Any = 20) -> Env:
    """TSP: visit every city once and come home, by the shortest tour. The return is minus its length.

    The tour begins at city 0, and action i goes to city i + 1. `obs.cities` has a row for each of those,
    which is present until the city is visited.

    Args:
      cities: how many to draw from the unit square; the least and the most, to mix sizes; or a list of (x, y)
    """
    points = _as_points(cities) if np.iterable(cities) and any(map(np.iterable, cities)) else None
    sizes = size_range("cities", cities if points is None else len(points), 3, MAX_CITIES)
    count, is_random = sizes[1] - 1, points is None

    def reset(key: Array, points: Array | None) -> tuple[State, TimeStep]:
        for_points, for_size = jax.random.split(key)
        points = jax.random.uniform(for_points, (count + 1, 2), jnp.float32) if points is None else points
        extent = jnp.float32(1) if is_random else jnp.ptp(points, axis=0).max()
        present = draw_present(for_size, sizes)
        state = State(points[0], points[1:], present[1:], points[0], extent, present.sum(dtype=jnp.float32))
        return state, _timestep(state, jnp.float32(0))

    def step(key: Array, state: State, action: Array, points: Array | None) -> tuple[State, TimeStep]:
        chex.assert_rank(action, 0)
        there, unvisited = state.cities[action], state.unvisited & (jnp.arange(count) != action)
        way = norm(there - state.position) + jnp.where(unvisited.any(), 0, norm(there - state.home))
        state = state._replace(unvisited=unvisited, position=there)
        return state, _timestep(state, -way)

    rows = spaces.Dict(rows=spaces.Box(-np.inf, np.inf, (count, CITY_FEATURES)), present=PaddingMask(count))
    observed = spaces.Dict(cities=rows, tour=spaces.Box(0, np.inf, (TOUR_FEATURES,)))
    actions: Any = spaces.Discrete(count)
    return Env(reset=reset, step=step, observation_space=observed, action_space=actions, params=points)


def _as_points(given: Any) -> np.ndarray:
    """The coordinates [N, 2] that a user gave."""
    try:
        points = np.asarray(given, np.float32)
    except (TypeError, ValueError):
        points = np.zeros(0, np.float32)
    if points.shape[1:] != (2,) or not np.isfinite(points).all():
        raise UsageError(
            f"env_kwargs.cities is {format_value(given)}.\nGive two finite numbers for each city."
        )
    return points


def _timestep(state: State, reward: Array) -> TimeStep:
    open_ = state.unvisited
    return TimeStep(obs=observe(state), mask=open_, reward=reward, terminated=~open_.any())
