"""Lazy Adam is Adam on the rows that a batch names, and passes over no whole table."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_masked.agents import lazy_adam, optimizer
from jaxrl_masked.core.types import Inputs
from jaxrl_masked.networks.action_tables import INPUT_TABLE, look_up
from jaxrl_masked.rollouts.collector import make_collector
from jaxrl_masked.runtime.branching import copy_if
from jaxrl_masked.runtime.compiling import compiler_options
from jaxrl_masked.runtime.named_arrays import named_arrays
from jaxrl_masked.runtime.sharding import ONE_DEVICE
from tests.helpers import prepared
from tests.sparse import jax_sparse


def loss(params, mask):
    rows = jnp.where(mask[..., None] >= 0, look_up(params["torso"][INPUT_TABLE], mask), 0)
    return jnp.sin(rows.sum(2) @ params["head"]).sum(), ()


@jax.jit
def lazy_step(params, state, mask, skip=False):
    used = jnp.ones(mask.shape[:2], bool)
    inputs = Inputs(obs=None, mask=mask, prev_action=mask[..., 0], first=used)
    named = lazy_adam.named_rows(params, [(inputs, used)], ONE_DEVICE)
    grads, _ = lazy_adam.gradient(partial(loss, mask=mask), params, named)
    return lazy_adam.step(params, state, grads, named, 0.1, 0.5, skip)


@jax.jit
def plain_step(params, state, mask):
    return optimizer.step(params, state, jax.grad(loss, has_aux=True)(params, mask)[0], 0.1, 0.5)


@pytest.mark.parametrize("count", [6, 30], ids=["fewer actions than places", "more"])
def test_it_is_adam_until_a_row_goes_unnamed(count):
    rng, mask = np.random.default_rng(0), np.int32([[[1, 5, -1], [1, 2, 5]]])
    params = {"torso": {INPUT_TABLE: rng.random((count, 4), np.float32)}, "head": np.float32([1, 2, 3, 4])}
    lazy, plain = (params, lazy_adam.init(params), 0), (params, optimizer.init(params), 0)
    for _ in range(3):
        lazy, plain = lazy_step(*lazy[:2], mask), plain_step(*plain[:2], mask)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5), lazy[::2], plain[::2])
    assert lazy[2] > 0.5  # so the clip had its part

    other = np.int32([[[0, 5, -1], [5, -1, -1]]])
    after = lazy_step(*lazy[:2], other)
    for old, new in zip(jax.tree.leaves(lazy[:2]), jax.tree.leaves(after[:2]), strict=True):
        assert old.ndim < 2 or np.flatnonzero((old != new).any(1)).tolist() == [0, 5]
    assert jax.tree.all(jax.tree.map(np.array_equal, lazy_step(*lazy[:2], other, True)[:2], lazy[:2]))


def test_each_run_of_a_group_is_copied_to_on_its_own():
    copy = jax.jit(jax.vmap(copy_if))
    assert copy(np.array([False, True]), np.ones(2), np.zeros(2)).tolist() == [0, 1]
    assert copy(np.array([False, False]), np.ones(2), np.zeros(2)).tolist() == [0, 0]


def learning(count=40, **keys):
    """An agent with `max_legal`, a function that makes its first state and a rollout, and its `learn`."""
    keys |= {"mask_form": "indices", "max_legal": 4, "devices": 1}
    one_step = {"ppo": {"ppo.minibatches": 1}, "c51": {"c51.warmup": 0, "c51.replay_ratio": 0.1}}
    keys |= one_step[keys["agent"]]
    setup = prepared(env=jax_sparse("list", count=count), **keys)
    agent, key = setup.agent, jax.random.key(0)
    collector = make_collector(*setup.jax_env(), agent)

    def begin():
        state, envs = agent.init(key), collector.init(key)
        for _ in range(3):
            envs, rollout = collector.collect(state, envs, key)
            state = state if keys["agent"] == "ppo" else agent.learn(state, rollout, key, iteration=0)[0]
        return state, rollout

    return agent, begin, partial(agent.learn, key=key, iteration=9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"agent": "ppo", "network.shared": False},
        {"agent": "c51", "network.memory": "none"},
        {"agent": "c51", "c51.dueling": True},
    ],
    ids=str,
)
def test_an_agent_names_every_row_that_has_a_gradient(keys, monkeypatch):
    _, begin, learn = learning(**keys)
    state, rollout = jax.jit(begin)()
    _, lazily = jax.jit(lambda *x: learn(*x))(state, rollout)
    every = jnp.arange(40)
    monkeypatch.setattr(lazy_adam, "_distinct", lambda codes, count: lazy_adam.NamedRows(every, every))
    _, wholly = jax.jit(lambda *x: learn(*x))(state, rollout)
    assert 0 < float(lazily["grad_norm"]) == pytest.approx(float(wholly["grad_norm"]), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "c51"])
def test_learning_makes_no_temporary_as_large_as_a_table(name):
    agent, begin, learn = learning(100_000, agent=name)
    state, rollout = jax.eval_shape(begin)
    jitted = jax.jit(learn, donate_argnums=0, compiler_options=compiler_options())
    compiled = jitted.lower(state, rollout).compile()
    tables = [x for path, x in named_arrays(agent.weights(state)).items() if "table of" in path]
    assert compiled.memory_analysis().temp_size_in_bytes < min(x.size * 4 for x in tables)
    assert not re.search(r"f32\[100000,\d+\]\S* copy\(", compiled.as_text())
