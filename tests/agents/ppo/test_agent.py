from dataclasses import replace
from functools import cache, partial

import chex
import jax
import numpy as np
import pytest

from jaxrl_masked import pure
from jaxrl_masked.agents.ppo.loss import Batch, ppo_loss
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.types import index
from jaxrl_masked.networks.network import ActorCriticOutputs
from tests.helpers import TINY, jax_counter

KEY = jax.random.key(0)


def start(env, loud=False, **overrides):
    """A state, a cursor, `collect` and `learn`, whose results are on the host. `loud` params are large."""
    agent, rng = pure.make_agent(TINY, env=env, **overrides), np.random.default_rng(0)
    collector = pure.make_collector(env, agent)

    def init():
        state = agent.init(KEY)
        if loud:
            params = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.5, x.shape)), state.weights.params)
            state = state._replace(weights=state.weights._replace(params=params))
        return state, collector.init(KEY)

    learn = on_host(lambda state, rollout: agent.learn(state, rollout, KEY, iteration=0))
    return *on_host(init)(), on_host(collector.collect), learn


def on_host(function):
    compiled = jax.jit(function)
    return lambda *arguments: jax.device_get(compiled(*arguments))


@cache
def counting():
    ppo = {"epochs": 3, "minibatches": 1, "lr": 0.01, "anneal_clip": True, "anneal_entropy": True}
    state, cursor, collect, learn = start(jax_counter(), ppo=ppo)
    return state, collect(state, cursor, KEY)[1], learn


def with_hyper(state, **values):
    return state._replace(hyper=state.hyper._replace(**{k: np.float32(v) for k, v in values.items()}))


def test_the_loss_on_paper():
    # Two legal actions at even odds. The ratios are 2, 2, 1/2 and 1/2, and the last row is not valid.
    def rows(*values):
        return np.array(values)[:, None]

    mask = np.tile(np.array([True, True, False]), (5, 1, 1))
    batch = Batch(
        inputs=pure.Inputs(obs=None, mask=mask, prev_action=None, first=None),
        action=rows(0, 1, 0, 1, 2),
        log_prob=np.log(rows(0.25, 0.25, 1, 1, 1)),
        advantage=rows(1.0, -1, 1, -1, 0),
        target=rows(2.0, 0, 0, 0, 0),
        valid=rows(True, True, True, True, False),
    )
    outputs = ActorCriticOutputs(np.tile(np.float32([0, 0, 9]), (5, 1, 1)), np.zeros((5, 1), np.float32))
    loss, parts = on_host(partial(ppo_loss, Actions.discrete(3), clip=0.2, entropy=0.1, value=3.0))(
        outputs, batch
    )
    policy_loss = -(1.2 - 2 + 0.5 - 0.8) / 4
    wanted = {
        "policy_loss": policy_loss,
        "value_loss": 0.5,
        "entropy": np.log(2),
        "kl": 0.25,
        "clip_fraction": 1,
    }
    assert parts == pytest.approx(wanted)
    assert loss == pytest.approx(policy_loss + 1.5 - 0.1 * np.log(2))


@pytest.mark.slow
@pytest.mark.parametrize(
    "network",
    [
        {"memory": "gru", "memory_sizes": [8, 6]},
        {"memory": "none"},
        {"memory": "mingru"},
        {"memory": "lru", "memory_sizes": [8, 6]},
        {"memory": "lstm", "memory_sizes": [8, 6], "shared": False, "encoder_sizes": []},
    ],
    ids=lambda network: network["memory"],
)
def test_learning_recomputes_what_acting_computed(network):
    """With resets in mid-rollout, sequences that start in mid-episode, and a normaliser that has moved."""
    ppo = {"lr": 0, "minibatches": 4, "clip": 1e-5}
    ppo |= {} if network["memory"] == "none" else {"sequence_length": 4}
    state, cursor, collect, learn = start(
        jax_counter(length=4), loud=True, num_envs=3, network=network, ppo=ppo
    )
    for i in range(3):
        cursor, rollout = collect(state, cursor, jax.random.key(i))
        state, metrics = learn(state, rollout)
        assert rollout.rows.last[1:-1].any() and np.ptp(rollout.extras["log_prob"]) > 0.05
        assert metrics["clip_fraction"] == 0  # no ratio is further than 1e-5 from 1


@pytest.mark.slow
def test_padding_full_of_nan_changes_nothing():
    state, rollout, learn = counting()
    assert rollout.rows.terminated[7].all()
    short = replace(rollout, rows=index(rollout.rows, [*range(8), 7]))

    def padded(tree):
        def junk(x):
            return np.full((8, *x.shape[1:]), np.nan if x.dtype == np.float32 else 1, x.dtype)

        return jax.tree.map(lambda x: np.concatenate([x, junk(x)]), tree)

    long = replace(
        short,
        rows=padded(short.rows),
        action=padded(short.action),
        extras=padded(short.extras),
        carry=jax.tree.map(lambda x: np.stack([x[0], x[1] * np.nan, x[1] * np.nan]), short.carry),
    )
    spoilt = np.where(long.rows.terminated[..., None], np.nan, long.rows.obs)
    long = replace(long, rows=replace(long.rows, obs=spoilt))
    chex.assert_trees_all_close(learn(state, long), learn(state, short), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("real", [0, 1, 4])
def test_no_real_step_one_or_equal_advantages_stay_finite(real):
    state, rollout, learn = counting()
    rows = replace(rollout.rows, terminated=np.arange(9 * 4).reshape(9, 4) >= real)
    after, metrics = learn(state, replace(rollout, rows=rows))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves((after.weights, after.optimizer, metrics)))
    assert after.steps.low == real


def test_the_kl_stop_keeps_the_weights_from_before_the_step_that_passed_it():
    state, rollout, learn = counting()
    assert learn(state, rollout)[1]["gradient_steps"] == 3
    after, metrics = learn(with_hyper(state, target_kl=1e-7), rollout)
    assert metrics["gradient_steps"] == after.optimizer.count == 1
    moves = jax.tree.map(lambda a, b: np.abs(a - b).max(), after.weights.params, state.weights.params)
    assert max(jax.tree.leaves(moves)) == pytest.approx(0.01, rel=0.01)  # Adam's first step is lr


def test_schedules_follow_the_real_steps():
    state, rollout, learn = counting()
    later, first = learn(state, rollout)
    _, second = learn(later, rollout)
    left = 1 - 24 / 256  # 8 of the 32 rows are last rows
    for name, value in {"lr": 0.01, "clip": 0.2, "entropy_weight": 0.01}.items():
        assert (first[name], second[name]) == pytest.approx((value, value * left))


def test_normalisers_see_each_real_row_once():
    state, rollout, learn = counting()
    weights = learn(with_hyper(state, gamma=0.5), rollout)[0].weights
    assert weights.normalizer.rows == 24
    np.testing.assert_allclose(
        [weights.normalizer.mean, weights.normalizer.variance], [[1], [2 / 3]], rtol=1e-6
    )
    assert weights.value_scale == pytest.approx(np.sqrt(np.mean(np.square([1, 2.5, 4.25]))))


@pytest.mark.slow
def test_a_sweep_over_traced_settings_is_one_vmap():
    state, rollout, learn = counting()
    members = [with_hyper(state, lr=0.02, gamma=0.5), with_hyper(state, target_kl=1e-7)]
    together = on_host(jax.vmap(learn, (0, None)))(jax.tree.map(lambda *x: np.stack(x), *members), rollout)
    for i, member in enumerate(members):
        chex.assert_trees_all_close(index(together, i), learn(member, rollout), atol=1e-5)


def test_a_time_limit_bootstraps_from_the_final_row_as_the_actor_valued_it():
    ppo = {
        "gamma": 0.5,
        "gae_lambda": 0,
        "minibatches": 1,
        "normalize_reward": False,
        "normalize_advantage": False,
    }
    state, cursor, collect, learn = start(jax_counter(length=3, ending="truncated"), ppo=ppo)
    _, rollout = collect(state, cursor, KEY)
    value = np.asarray(rollout.extras["value"], np.float64).reshape(2, 4, 4)  # two episodes of four rows
    errors = np.array([1, 2, 3])[None, :, None] + 0.5 * value[:, 1:] - value[:, :-1]
    assert learn(state, rollout)[1]["policy_loss"] == pytest.approx(-errors.mean(), rel=1e-5)
