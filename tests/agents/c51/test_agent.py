from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_masked as jm
from jaxrl_masked.agents.c51 import replay
from jaxrl_masked.agents.c51.actor import make_actor
from jaxrl_masked.agents.c51.loss import c51_loss
from jaxrl_masked.config.agents.c51 import ReplayPlan, replay_plan
from jaxrl_masked.config.reading import resolve
from jaxrl_masked.config.schema import agent_settings
from jaxrl_masked.core.types import index
from jaxrl_masked.networks.categorical import CategoricalNetwork, HeadSettings
from tests.helpers import TINY, jax_counter, opened

KEY = jax.random.key(0)


def with_params(state, params):
    online = state.learner.online._replace(params=params)
    return state._replace(learner=state.learner._replace(online=online))


class History(NamedTuple):
    agent: jm.pure.Agent
    plan: ReplayPlan
    states: list  # the first, and the one after each rollout
    rollouts: list
    reports: list
    step: Callable  # state -> the state after one more rollout


@pytest.fixture(scope="module")
def history():
    """Twelve rollouts of three environments. Each is followed by 3 updates, and the target's period is 5."""
    settings = {
        "gamma": 0.5,
        "target_period": 5,
        "warmup": 0,
        "epsilon": 0.25,
        "epsilon_spread": 1,
        "buffer_size": 60,
    }
    config = resolve(TINY, {"env": jax_counter(), "agent": "c51", "num_envs": 3, "c51": settings})
    agent = jm.pure.make_agent(config)
    collector = jm.pure.make_collector(config.env, agent)

    @jax.jit
    def step(state, cursor, i):
        collect_key, learn_key = jax.random.split(jax.random.fold_in(KEY, i))
        cursor, rollout = collector.collect(state, cursor, collect_key)
        state, metrics = agent.learn(state, rollout, learn_key, iteration=i)
        return state, cursor, rollout, metrics

    state, cursor = jax.device_get(jax.jit(lambda: (agent.init(KEY), collector.init(KEY)))())
    states, rollouts, reports = [state], [], []
    for i in range(12):
        state, cursor, rollout, metrics = jax.device_get(step(state, cursor, i))
        states.append(state)
        rollouts.append(rollout)
        reports.append(metrics)
    plan = replay_plan(agent_settings(config))
    return History(agent, plan, states, rollouts, reports, lambda state: step(state, cursor, 12)[0])


@pytest.mark.slow
def test_learning_adds_each_rollout_to_replay(history):
    add = jax.jit(replay.add, static_argnums=1)
    for (before, after), rollout in zip(pairwise(history.states), history.rollouts, strict=True):
        wanted = add(before.replay, history.plan, rollout)
        chex.assert_trees_all_equal(*(x._replace(priorities=(), highest=()) for x in (after.replay, wanted)))


@pytest.mark.slow
def test_learning_waits_for_a_batch(history):
    states, reports = history.states, history.reports
    # Four windows among three environments take 2 + 4 + 3 rows, and 4 more.
    assert [report["gradient_steps"] for report in reports[:5]] == [0, 0, 0, 3, 3]
    chex.assert_trees_all_equal(states[3].learner.online.params, states[0].learner.online.params)


@pytest.mark.slow
def test_the_first_support_covers_the_warm_ups_returns(history):
    report = history.reports[3]  # after three updates, which each move an edge by at most 2% of the width
    assert (report["warmup_return_min"], report["warmup_return_max"]) == (0, 2 + 3 / 2)
    assert (report["v_min"], report["v_max"]) == pytest.approx((0, 3.5), abs=0.22)


@pytest.mark.slow
def test_the_target_period_is_counted_in_updates(history):
    for updates, state in zip(range(3, 30, 3), history.states[4:], strict=True):
        learner = state.learner
        same = all(
            jax.tree.leaves(jax.tree.map(np.array_equal, learner.online.params, learner.target.params))
        )
        assert (learner.age, same) == (updates % 5, updates % 5 == 0)


@pytest.mark.slow
def test_exploration_is_uniform_over_legal_actions_and_differs_by_environment(history):
    agent, states = history.agent, history.states
    inputs = jm.pure.Inputs(
        obs=np.zeros((3, 1), np.float32),
        mask=np.array([[True, False, True]] * 3),
        prev_action=np.zeros(3, np.int32),
        first=np.ones(3, bool),
    )

    @jax.jit
    def act(state):
        def both(key):
            return [agent.act(state, agent.empty_carry(3), inputs, key, greedy=x)[1] for x in (False, True)]

        return jax.vmap(both)(jax.random.split(KEY, 20_000))

    def chances(state, greedy=False):
        # The illegal action is made the best by far.
        params = jax.tree.map(lambda x: x, state.learner.online.params)
        params["head"]["tilt"]["bias"] = np.float32([0, 9, 1])
        actions = np.asarray(act(with_params(state, params))[greedy])
        assert (actions != 1).all()
        return (actions == 0).mean(0)

    np.testing.assert_allclose(chances(states[0]), 0.5, atol=0.012)  # the warm-up
    np.testing.assert_allclose(chances(states[-1]), 0.25 ** np.array([1, 1.5, 2]) / 2, atol=0.008)
    assert not chances(states[0], greedy=True).any()


@pytest.mark.slow
def test_a_sweep_over_traced_settings_is_one_vmap(history):
    last = history.states[-1]
    members = [last, last._replace(hyper=last.hyper._replace(gamma=np.float32(0.9)))]
    together = jax.device_get(jax.vmap(history.step)(jax.tree.map(lambda *x: np.stack(x), *members)).learner)
    for i, member in enumerate(members):
        chex.assert_trees_all_close(index(together, i), history.step(member).learner, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["gru", "lstm", "none"])
def test_a_replayed_window_has_the_values_seen_when_acting(memory):
    network = {"memory": memory, "memory_sizes": [8, 6], "normalize_obs": False}
    settings = {"batch_size": 8, "v_min": 0, "v_max": 10}
    config = resolve(
        TINY, {"env": jax_counter(length=6), "agent": "c51", "network": network, "c51": settings}
    )
    agent, plan = jm.pure.make_agent(config), replay_plan(agent_settings(config))
    collector, task = jm.pure.make_collector(config.env, agent), opened(config.env).interface.task
    actor = make_actor(task, config.network, **agent.head)
    module = CategoricalNetwork(task, config.network, HeadSettings(**agent.head))

    @jax.jit
    def play_and_replay():
        state, rng = agent.init(KEY), np.random.default_rng(0)
        loud = jax.tree.map(
            lambda x: jnp.asarray(rng.normal(0, 0.4, x.shape), "f"), agent.weights(state).params
        )
        state = with_params(state, loud)
        online = agent.weights(state)

        def play(loop, key):
            cursor, rollout = collector.collect(state, loop[0], key)
            acted = index(rollout.inputs, slice(-1)), rollout.action
            return (cursor, replay.add(loop[1], plan, rollout)), acted

        def returns(carry, inputs):
            carry, output = actor.apply(online, carry, inputs)
            return carry, output.returns[1] @ output.returns[0]

        (_, buffer), acted = jax.lax.scan(play, (collector.init(KEY), state.replay), jax.random.split(KEY, 6))
        inputs, action = jax.tree.map(lambda x: x.reshape(6 * 4, *x.shape[2:]), acted)
        _, values = jax.lax.scan(returns, agent.empty_carry(4), inputs)
        drawn = replay.sample(buffer, plan._replace(batch_size=64), KEY)
        _, details = c51_loss(module, plan, online, online, *drawn[:2], gamma=1.0, importance=jnp.ones(64))
        return values, action, drawn.leaf, details.value, details.valid

    values, action, leaf, replayed, valid = jax.device_get(play_and_replay())
    seen, length = np.take_along_axis(values, action[..., None], 2)[..., 0], plan.sequence_length
    rows = (leaf[None] // 4 * length + plan.burn_in + np.arange(length)[:, None]) % plan.capacity
    np.testing.assert_allclose(replayed, seen[rows * valid, leaf[None] % 4] * valid, atol=1e-4)
    assert {0, 7} <= set(rows[valid].tolist())  # episodes' first steps are learned, from the very first
