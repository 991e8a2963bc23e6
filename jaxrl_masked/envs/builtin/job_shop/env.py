"""`builtin/JobShop`: the environment, on random problems or on a given one."""

from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import spaces
from jax import Array

from jaxrl_masked.codec.presence import PaddingMask
from jaxrl_masked.config.number_literals import TextPreserving
from jaxrl_masked.config.parsers import choice
from jaxrl_masked.config.section import parse_value
from jaxrl_masked.core.types import TimeStep
from jaxrl_masked.envs.builtin.job_shop import dynamics
from jaxrl_masked.envs.builtin.job_shop.dynamics import Shop, State
from jaxrl_masked.envs.builtin.job_shop.features import JOB_FEATURES, SHOP_FEATURES, observe
from jaxrl_masked.envs.builtin.job_shop.problems import MAX_JOBS, MAX_MACHINES, check_size, read_problem
from jaxrl_masked.envs.builtin.sizes import draw_present, size_range
from jaxrl_masked.envs.jax.env import Env, FiniteEnv

_MOVES = {"non_delay": dynamics.non_delay_moves, "active": dynamics.active_moves}
_DURATIONS = (1, 99)  # as in Taillard 1993


def job_shop(
    jobs: Any = 10, machines: Any = 10, instance: TextPreserving = None, moves: str = "active"
) -> Env:
    """JobShop: schedule every operation so that the last one ends as soon as can be.

    Action j starts job j's next operation as early as it can. `obs.jobs` has a row for each job, which is
    present until the job is finished. Each step pays minus the growth of a lower bound on the makespan. With
    an `instance` the return is minus the makespan, and on random problems minus its excess over the first
    bound.

    Args:
      jobs, machines: of random problems; each is a number, or the least and the most, to mix sizes
      instance: in their place, one problem: a file, a published name, or each job's (machine, duration) pairs
      moves: active, which may keep a machine waiting for a job that is about to come; or non_delay
    """
    legal_moves = _MOVES[
        parse_value({"parse": choice(*_MOVES)}, "env_kwargs.moves", str(moves).replace("-", "_"))
    ]
    problem = None if instance is None else read_problem(instance)
    job_range = size_range("jobs", len(problem.jobs) if problem else jobs, 1, MAX_JOBS)
    machine_range = size_range("machines", len(problem.machines) if problem else machines, 1, MAX_MACHINES)
    is_random = problem is None  # `reset` must not capture `problem`, or each instance is compiled separately
    if is_random:
        check_size(job_range[1], machine_range[1], machine_range[1])

    def timestep(state: State, reward: Array) -> TimeStep:
        legal = legal_moves(state)
        return TimeStep(obs=observe(state, legal), mask=legal, reward=reward, terminated=~legal.any())

    def reset(key: Array, shop: Shop | None) -> tuple[State, TimeStep]:
        shop = _draw(key, job_range, machine_range) if shop is None else jax.tree.map(jnp.asarray, shop)
        state = dynamics.begin(shop, machine_range[1])
        if is_random:  # as the first reward, a random problem's bound would be only noise
            state = state._replace(paid=dynamics.lower_bound(state))
        return state, timestep(state, jnp.float32(0))

    def step(key: Array, state: State, action: Array, shop: Shop | None) -> tuple[State, TimeStep]:
        after = dynamics.schedule(state, action)
        after = after._replace(paid=dynamics.lower_bound(after))
        return after, timestep(after, jnp.float32(state.paid - after.paid))

    count = job_range[1]
    rows = spaces.Dict(rows=spaces.Box(-1, 1, (count, JOB_FEATURES)), present=PaddingMask(count))
    observed = spaces.Dict(jobs=rows, shop=spaces.Box(0, 1, (SHOP_FEATURES,)))
    actions: Any = spaces.Discrete(count)
    return FiniteEnv(
        reset=reset,
        step=step,
        observation_space=observed,
        action_space=actions,
        params=problem.shop if problem else None,
        horizon=problem.shop.durations.size if problem else count * machine_range[1],
    )


def _draw(key: Array, jobs: tuple[int, int], machines: tuple[int, int]) -> Shop:
    """A random problem, in which each job visits every machine once, in an order of its own."""
    keys, shape = jax.random.split(key, 4), (jobs[1], machines[1])
    has_job, has_machine = draw_present(keys[0], jobs), draw_present(keys[1], machines)
    real = has_job[:, None] & has_machine[None]
    order = jnp.argsort(jnp.where(real, jax.random.uniform(keys[2], shape, jnp.float32), 2), axis=1)
    durations = jax.random.randint(keys[3], shape, _DURATIONS[0], _DURATIONS[1] + 1, jnp.int32)
    return Shop(jnp.int32(order * real), durations * real, real.sum(1, dtype=jnp.int32))
