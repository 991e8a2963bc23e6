"""The usual dispatching rules, as scripted players for `builtin/JobShop`.

Each chooses among the legal jobs that can start soonest, so it makes the same non-delay schedule with either
kind of `moves`. A tie goes to the lowest job.
"""

from typing import Any

import chex
import numpy as np

from jaxrl_masked.envs.builtin.job_shop.dynamics import State


def spt(obs: Any, *, mask: np.ndarray, env: State) -> int:
    """Shortest processing time: the job whose next operation is the shortest."""
    return _lowest(_next(env, env.shop.durations), mask, env)


def fifo(obs: Any, *, mask: np.ndarray, env: State) -> int:
    """First in, first out: the job that has waited the longest."""
    return _lowest(env.job_free, mask, env)


def mor(obs: Any, *, mask: np.ndarray, env: State) -> int:
    """Most operations remaining."""
    return _lowest(env.scheduled - env.shop.lengths, mask, env)


def mwkr(obs: Any, *, mask: np.ndarray, env: State) -> int:
    """Most work remaining."""
    return _lowest(-_work_left(env), mask, env)


def fdd_mwkr(obs: Any, *, mask: np.ndarray, env: State) -> int:
    """The lowest ratio of flow due date (a job's work up to its next operation's end) to work left."""
    due = _next(env, np.cumsum(env.shop.durations, axis=1))
    return _lowest(due / np.maximum(_work_left(env), 1), mask, env)


def _lowest(priority: Any, mask: np.ndarray, state: State) -> int:
    """Of the jobs in `mask` [J] that can start soonest, the one whose `priority` [J] is the lowest."""
    chex.assert_equal_shape([priority, mask])
    starts = np.maximum(state.job_free, state.machine_free[_next(state, state.shop.machines)])
    return int(np.lexsort((priority, starts, ~mask))[0])


def _next(state: State, table: Any) -> np.ndarray:
    """The entry [J] of `table` [J, K] for each unfinished job's next operation."""
    chex.assert_equal_shape([table, state.shop.machines])
    return table[np.arange(len(table)), np.minimum(state.scheduled, table.shape[1] - 1)]


def _work_left(state: State) -> np.ndarray:
    """The time that each job's remaining operations take, [J]."""
    durations = state.shop.durations
    return np.where(np.arange(durations.shape[1])[None] >= state.scheduled[:, None], durations, 0).sum(1)
