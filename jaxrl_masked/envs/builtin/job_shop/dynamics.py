"""Building a job shop's schedule, one operation at a time.

There are J jobs of up to K operations each, on M machines. Each operation starts as early as its job and its
machine allow, after those that are already scheduled.
"""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array

NEVER = 2**30  # later than any time


class Shop(NamedTuple):
    """A problem. Job j has `lengths[j]` operations, and the rest of its row holds zeros."""

    machines: Array  # [J, K] int32, counted from 0
    durations: Array  # [J, K] int32
    lengths: Array  # [J] int32


class State(NamedTuple):
    """A schedule in progress. Scripts get it as `env`."""

    shop: Shop
    scheduled: Array  # [J] int32, how many of each job's operations are scheduled
    job_free: Array  # [J] int32, when the last of those ends
    machine_free: Array  # [M] int32
    machine_work: Array  # [M] int32, not yet scheduled
    paid: Array  # [] int32, the part of the makespan that the rewards have charged so far

    @property
    def unfinished(self) -> Array:
        """Which jobs have operations left, [J] bool."""
        return self.scheduled < self.shop.lengths

    @property
    def unscheduled(self) -> Array:
        """Which operations are left, [J, K] bool."""
        places = jnp.arange(self.shop.machines.shape[1])[None]
        return (places >= self.scheduled[:, None]) & (places < self.shop.lengths[:, None])

    @property
    def job_work(self) -> Array:
        """The time that each job's remaining operations take, [J]."""
        return jnp.where(self.unscheduled, self.shop.durations, 0).sum(1, dtype=jnp.int32)

    def upcoming(self, table: Array, ahead: int = 0) -> Array:
        """The entry [J] of `table` [J, K] for each job's next operation, or one further `ahead`, or 0."""
        chex.assert_equal_shape([table, self.shop.machines])
        wanted = jnp.arange(table.shape[1])[None] == (self.scheduled + ahead)[:, None]
        return jnp.where(wanted, table, 0).sum(1, dtype=table.dtype)

    @property
    def starts(self) -> Array:
        """When each job's next operation would start, [J]. For a finished job, when it ended."""
        machine_free = self.machine_free[self.upcoming(self.shop.machines)]
        return jnp.maximum(self.job_free, jnp.where(self.unfinished, machine_free, 0))


def begin(shop: Shop, machines: int) -> State:
    """The empty schedule of a `shop` with so many `machines`."""
    chex.assert_equal_shape([shop.machines, shop.durations])
    jobs, idle = jnp.zeros_like(shop.lengths), jnp.zeros(machines, jnp.int32)
    return State(shop, jobs, jobs, idle, idle.at[shop.machines].add(shop.durations), jnp.int32(0))


def schedule(state: State, job: Array) -> State:
    """The state once the next operation of that `job` [] is scheduled."""
    chex.assert_rank(job, 0)
    machine, duration = (state.upcoming(table)[job] for table in state.shop[:2])
    end = state.starts[job] + duration
    is_job, is_machine = (
        jnp.arange(len(state.scheduled)) == job,
        jnp.arange(len(state.machine_free)) == machine,
    )
    return state._replace(
        scheduled=state.scheduled + is_job,
        job_free=jnp.where(is_job, end, state.job_free),
        machine_free=jnp.where(is_machine, end, state.machine_free),
        machine_work=state.machine_work - duration * is_machine,
    )


def non_delay_moves(state: State) -> Array:
    """The jobs [J] whose next operation can start soonest, so that no machine waits while it has work."""
    starts = jnp.where(state.unfinished, state.starts, NEVER)
    return state.unfinished & (starts == starts.min())


def active_moves(state: State) -> Array:
    """The jobs [J] that compete for the machine where an operation can end soonest.

    These moves lead to every active schedule, and so to an optimal one (Giffler and Thompson 1960).
    """
    machines, durations = (state.upcoming(table) for table in state.shop[:2])
    ends = jnp.where(state.unfinished, state.starts + durations, NEVER)
    first = ends.argmin()
    in_time = (state.starts < ends[first]) | (jnp.arange(len(ends)) == first)  # it may take no time
    return state.unfinished & (machines == machines[first]) & in_time


def heads_and_tails(state: State) -> tuple[Array, Array]:
    """For each operation that is left, its earliest start, and its job's work after it: [J, K] each."""
    left = jnp.where(state.unscheduled, state.shop.durations, 0)
    through = jnp.cumsum(left, axis=1)
    return state.starts[:, None] + through - left, through[:, -1:] - through


def machine_bounds(state: State) -> Array:
    """For each machine, a time [M] before which the jobs that still need it cannot all end (Carlier 1982)."""

    def least(values: Array) -> Array:
        values = jnp.where(state.unscheduled, values, NEVER)
        return jnp.full_like(state.machine_free, NEVER).at[state.shop.machines].min(values)

    head, tail = map(least, heads_and_tails(state))
    return jnp.where(head < NEVER, jnp.maximum(state.machine_free, head) + state.machine_work + tail, 0)


def lower_bound(state: State) -> Array:
    """A time [] before which no completion of the schedule can end. Once it is complete, its makespan."""
    return jnp.maximum((state.starts + state.job_work).max(), machine_bounds(state).max())
