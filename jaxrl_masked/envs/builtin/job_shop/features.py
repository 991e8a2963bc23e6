"""What an agent sees of a job shop: a row for each job, and a few numbers for the whole.

Every number is a share, or a time in mean durations that is squashed to within 1 of zero. So none depends on
the unit of time, or grows with the numbers of jobs and machines.
"""

from typing import Any

import chex
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.envs.builtin.job_shop.dynamics import (
    NEVER,
    State,
    heads_and_tails,
    lower_bound,
    machine_bounds,
)

JOB_FEATURES, SHOP_FEATURES = 39, 4
_PERIODS = 8  # into which the time up to the lower bound is cut
_LOOK_AHEAD = 3  # operations of each job


def observe(state: State, legal: Array) -> dict[str, Any]:
    """The observation, given the `legal` [J] jobs: `jobs.rows` [J, F], `jobs.present` [J] and `shop` [G]."""
    chex.assert_equal_shape([state.scheduled, legal])
    shop, open_ = state.shop, state.unfinished
    mean_duration = jnp.maximum(shop.durations.sum() / shop.lengths.sum(), 1e-6)

    def squash(time: Array, reach: float = 2) -> Array:
        """A `time` from -1 to 1, which is halfway there at `reach` mean durations."""
        return time / (jnp.abs(time) + reach * mean_duration)

    def share(x: Array) -> Array:
        return x / jnp.maximum(x.max(), 1)

    starts, work, bound = state.starts, state.job_work, lower_bound(state)
    now = jnp.where(legal, starts, NEVER).min()
    horizon = jnp.maximum(bound - now, 1)
    machine, duration = (state.upcoming(table) for table in shop[:2])
    machine_slack = bound - machine_bounds(state)
    pressure = jnp.clip(1 - machine_slack / horizon, 0, 1)  # [M], the share of the horizon that it is busy
    queued = jnp.zeros_like(state.machine_work).at[machine].add(duration)  # [M], of the jobs' next operations
    job_slack = bound - starts - work
    columns = [
        squash(starts - now, 1),
        squash(starts - state.job_free),
        squash(starts - state.machine_free[machine], 1),
        share(work),
        share(shop.lengths - state.scheduled),
        squash(job_slack),
        jnp.clip(job_slack / horizon, 0, 1),
        squash(work - duration, 4),
        squash(work - jnp.where(legal, work, 0).max()),
        squash(duration - jnp.where(legal, duration, NEVER).min(), 1),
        machine == machine[legal.argmax()],
    ]
    arrival = state.job_free
    for ahead in range(_LOOK_AHEAD):
        exists = state.scheduled + ahead < shop.lengths
        there, takes = (state.upcoming(table, ahead) for table in shop[:2])
        wait = state.machine_free[there] - arrival
        of_operation = [
            takes / (takes + 2 * mean_duration),
            squash(jnp.maximum(state.machine_free[there], now) + queued[there] - arrival),
            squash(wait),
            squash(queued[there]),
            squash(machine_slack[there]),
            pressure[there],
        ]
        columns += [jnp.where(exists, x, 0) for x in of_operation]
        arrival += jnp.maximum(wait, 0) + takes

    # The work that each job still has on the busiest machines, and how soon that comes.
    left = jnp.where(state.unscheduled, shop.durations, 0)
    weight = jnp.where(state.unscheduled, pressure[shop.machines] ** 6, 0)
    before = jnp.cumsum(left, axis=1) - left
    columns += [
        (weight * left).sum(1) / jnp.maximum(work, 1),
        squash((weight * before).sum(1) / jnp.maximum(weight.sum(1), 1e-6), 4),
        squash((weight * (work[:, None] - before - left)).sum(1) / jnp.maximum(weight.sum(1), 1e-6), 4),
    ]
    # The waits that it can expect, and how soon it reaches a machine that has no time to spare.
    crowd = _competing_work(state, now, bound)
    delayed = work + crowd.sum(1) / 2
    columns += [squash(state.upcoming(crowd, ahead)) for ahead in range(_LOOK_AHEAD)]
    columns += [share(delayed), squash(delayed - jnp.where(legal, delayed, 0).max())]
    columns += [squash(crowd.sum(1) / jnp.maximum(shop.lengths - state.scheduled, 1))]
    columns += [squash(jnp.where(state.unscheduled, machine_slack[shop.machines] + before, NEVER).min(1), 4)]
    rows = jnp.where(open_[:, None], jnp.stack(columns, axis=1, dtype=jnp.float32), 0)
    busy, jobs = (state.machine_work > 0).sum(), open_.sum()
    whole = [
        squash(horizon, 8),
        pressure.max(),
        jnp.minimum(work.max() / horizon, 1),
        jobs / jnp.maximum(jobs + busy, 1),
    ]
    return {
        "jobs": {"rows": rows, "present": open_},
        "shop": jnp.where(open_.any(), jnp.stack(whole, dtype=jnp.float32), 0),
    }


def _competing_work(state: State, now: Array, bound: Array) -> Array:
    """For each operation that is left, the other work [J, K] that its machine has at about the same time.

    An operation is expected somewhat after its earliest time, the more so the more slack its job has before
    the `bound` []. It counts toward the two nearest of the periods from `now` [] to then.
    """
    chex.assert_rank([now, bound], 0)
    left, (heads, _) = jnp.where(state.unscheduled, state.shop.durations, 0), heads_and_tails(state)
    starts, work = state.starts[:, None], state.job_work[:, None]
    expected = heads + left / 2 + (heads - starts) / jnp.maximum(work, 1) * (bound - starts - work) / 2
    period = jnp.clip((expected - now) / jnp.maximum(bound - now, 1), 0, 1) * (_PERIODS - 1)
    weights = jnp.maximum(1 - jnp.abs(period[..., None] - jnp.arange(_PERIODS)[None, None]), 0)
    own = jnp.float32(weights * left[..., None])
    load = jnp.zeros((len(state.machine_free), _PERIODS), jnp.float32).at[state.shop.machines].add(own)
    return jnp.where(state.unscheduled, ((load[state.shop.machines] - own) * weights).sum(2), 0)
