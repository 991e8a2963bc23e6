"""Replay beside a naive twin: a plain list of every row ever written."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_masked.agents.c51 import replay, sum_tree
from jaxrl_masked.config.agents.c51 import ReplayPlan
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.spec import Leaf, Task
from jaxrl_masked.core.types import Rollout, TimeStep

TASK = Task(obs=Leaf(kind="quantity", shape=(2,), dtype="int16"), actions=Actions.discrete(2), masked=True)
STEPS, ENVS = 4, 3

add, sample = jax.jit(replay.add, static_argnums=1), jax.jit(replay.sample, static_argnums=1)


def empty(plan):
    return jax.jit(lambda: replay.empty(TASK, plan, jnp.zeros((ENVS, 1)), ENVS))()


def rollouts(count, length):
    """Row t of environment b shows (t, b), pays t, follows action t - 1, and has the carry 10 t + b."""
    t, b = np.meshgrid(np.arange(count * STEPS + 1), np.arange(ENVS), indexing="ij")
    last = (t + b) % 5 == 4
    rows = TimeStep(
        obs=np.stack([t, b], 2).astype(np.int16),
        mask=np.ones((*t.shape, 2), bool),
        reward=t.astype(np.float32),
        terminated=last & (t % 2 == 0),
        truncated=last & (t % 2 == 1),
    )
    for start in range(0, count * STEPS, STEPS):
        span = slice(start, start + STEPS + 1)
        yield Rollout(
            rows=jax.tree.map(lambda x, span=span: x[span], rows),
            action=t[span][:-1].astype(np.int32),
            extras={},
            carry=(10.0 * t + b)[span][::length, :, None].astype(np.float32),
            prev_action=np.full(ENVS, start - 1, np.int32),
            first=(start + np.arange(ENVS)) % 5 == 0,
        )


@pytest.mark.parametrize(
    "burn_in, length, n, capacity", [(0, 1, 3, 8), (0, 1, 1, 12), (2, 4, 3, 16), (3, 2, 2, 20)]
)
def test_it_offers_exactly_the_twins_windows_before_and_after_wrapping(burn_in, length, n, capacity):
    plan = ReplayPlan(burn_in, length, n, capacity, batch_size=1500, warmup_rollouts=1, updates=1)
    buffer = empty(plan)
    for i, rollout in enumerate(rollouts(13, length)):
        buffer, written = add(buffer, plan, rollout), (i + 1) * STEPS
        starts = range(-length * burn_in, written - plan.window + 1, length)
        wanted = {
            (start, b)
            for start in starts
            for b in range(ENVS)
            if start >= written - capacity
            and any(t >= 0 and (t + b) % 5 != 4 for t in range(start + burn_in, start + burn_in + length))
        }
        assert np.count_nonzero(buffer.priorities[0]) == len(wanted)
        if not wanted:
            continue
        rows, carry, *_ = jax.device_get(sample(buffer, plan, jax.random.key(i)))
        end, env = rows.inputs.obs[-1].T
        t = end[None] + np.arange(1 - plan.window, 1)[:, None]
        assert set(zip(t[0], env, strict=True)) == wanted
        real = t >= 0
        assert rows.terminated[~real].all()  # before the first row there is only padding
        assert rows.inputs.obs.dtype == np.int16
        assert (rows.inputs.obs[..., 0] == t)[real].all() and (rows.inputs.obs[..., 1] == env[None])[
            real
        ].all()
        assert (rows.reward == t)[real].all() and (rows.inputs.prev_action == t - 1)[real].all()
        assert (rows.inputs.first == ((t + env[None]) % 5 == 0))[real].all()
        assert ((rows.terminated | rows.truncated) == ((t + env[None]) % 5 == 4))[real].all()
        assert (carry[:, 0] == 10 * t[0] + env)[real[0]].all()


def test_priorities_steer_the_draws_and_importance_undoes_them():
    plan = ReplayPlan(0, 1, 1, 8, batch_size=20_000, warmup_rollouts=1, updates=1)
    first, second = rollouts(2, 1)
    buffer = add(empty(plan), plan, first)
    drawn = jax.device_get(sample(buffer, plan, jax.random.key(0)))
    buffer = jax.jit(replay.reprioritize)(buffer, drawn, 1.0 + drawn.leaf)
    leaves = np.unique(drawn.leaf)
    drawn = sample(buffer, plan, jax.random.key(1))
    np.testing.assert_allclose(
        np.bincount(drawn.leaf)[leaves] / 20_000, (1 + leaves) / (1 + leaves).sum(), atol=0.01
    )
    importance = jax.jit(replay.importance)
    corrected = np.bincount(drawn.leaf, importance(drawn.probability, 1.0))[leaves] / 20_000
    np.testing.assert_allclose(corrected, 1 / len(leaves), atol=0.015)
    assert (np.asarray(importance(drawn.probability, 0.0)) == 1).all()
    priorities = np.asarray(add(buffer, plan, second).priorities[0])
    assert priorities[0, 5 * ENVS] == 1 + leaves.max()  # a new window


@pytest.mark.slow
@pytest.mark.parametrize("size", [5, 33, 40_000])
def test_the_tree_draws_in_proportion_and_never_a_zero(size):
    rng, twin, levels = np.random.default_rng(size), np.zeros(size), jax.jit(lambda: sum_tree.empty(size))()
    pool = np.unique([0, size - 1, *rng.integers(size, size=20)])
    for scale in (1e9, 1):  # the small values must survive the large ones' removal
        twin[pool] = scale * rng.integers(4, size=len(pool))
        levels = jax.jit(sum_tree.assign)(levels, pool, twin[pool].astype(np.float32))
    leaf, priority = jax.device_get(
        jax.jit(sum_tree.draw, static_argnums=2)(levels, jax.random.key(0), 50_000)
    )
    assert (priority == twin[leaf]).all() and (priority > 0).all()
    np.testing.assert_allclose(np.bincount(leaf, minlength=size) / 50_000, twin / twin.sum(), atol=0.01)
