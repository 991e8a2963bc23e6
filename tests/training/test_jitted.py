"""`jm.pure.make_train` and `to_policy`."""

from functools import cache

import jax
import numpy as np
import pytest

import jaxrl_masked as jm
from jaxrl_masked.core.types import index
from tests.helpers import SMALL, TINY, Counter, jax_counter, jax_duel, weights_of

KEYS = jax.random.split(jax.random.key(0), 3)
# Episodes pay 1 + 2 + 3 + 4 + 5, and end at every sixth row. 170 steps make ten rollouts of 4 x 4.
COUNTING = TINY | {"env": jax_counter(5), "total_steps": 170, "ppo": TINY["ppo"] | {"rollout_length": 4}}


@cache
def counted(agent):
    return jax.jit(jax.vmap(jm.pure.make_train(COUNTING, agent=agent)))(KEYS)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "c51"])
def test_the_metrics_are_those_worked_out_on_paper(agent):
    metrics = jax.tree.map(np.asarray, counted(agent).metrics)
    assert {x.shape for x in metrics.values()} == {(3, 10)}
    ends = [any(row % 6 == 5 for row in range(4 * i + 1, 4 * i + 5)) for i in range(10)]
    np.testing.assert_array_equal(metrics["return_mean"][0], np.where(ends, 15, np.nan))
    np.testing.assert_array_equal(metrics["length_mean"][0], np.where(ends, 5, np.nan))
    assert metrics["env_steps"][0].tolist() == [4 * (rows - rows // 6) for rows in range(4, 44, 4)]
    if agent == "ppo":  # the schedule follows the iterations, though a sixth of the rows are no steps
        np.testing.assert_allclose(metrics["lr"][0], 2e-3 * (1 - np.arange(10) / 10), rtol=1e-5)
    else:
        assert metrics["gradient_steps"][0, -1] > 0 and metrics["epsilon"][0, -1] == pytest.approx(0.05)


@pytest.mark.slow
def test_each_key_gives_its_own_policy_and_a_wrong_state_is_named():
    result = counted("ppo")
    policies = [jm.pure.to_policy(index(result.state, i), COUNTING) for i in range(2)]
    assert len({policy.value([1.0], None, mask=[1, 0, 1]) for policy in policies}) == 2
    for state in (result.state, index(result, 0)):
        with pytest.raises(jm.UsageError, match=r"not one run's result\.state"):
            jm.pure.to_policy(state, COUNTING)
    for network in ({"memory": "lstm"}, {"activation": "tanh"}):
        with pytest.raises(jm.UsageError, match="another agent or network"):
            jm.pure.to_policy(index(result.state, 0), COUNTING, network=network)
    state = index(result.state, 0)
    with pytest.raises(jm.UsageError, match="diverged"):
        jm.pure.to_policy(state._replace(weights=state.weights._replace(value_scale=np.nan)), COUNTING)


@pytest.mark.slow
def test_a_bad_value_that_comes_inside_jit_is_raised_by_to_policy():
    keys = TINY | {
        "env": jax_counter(99, at=50, reward=np.nan),
        "network": SMALL | {"memory": "none", "memory_sizes": []},
    }
    result = jax.jit(jm.pure.make_train(keys))(jax.random.PRNGKey(0))
    with pytest.raises(jm.UsageError, match="Environment 0, step 50 of an episode: the reward is NaN"):
        jm.pure.to_policy(result.state, keys)


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"env": Counter}, "cannot run inside jit"),
        ({"imitation.data": "shown"}, "imitation.data is set"),
        ({"agent": "bc", "imitation.data": "shown"}, "imitation.data is set"),
        ({"record": "played"}, "record is set"),
        ({"env": jax_duel, "self_play.opponent": "pool"}, "Set self_play.opponent to random"),
    ],
)
def test_what_needs_the_host_is_refused(keys, message):
    with pytest.raises(jm.UsageError, match=message):
        jm.pure.make_train(TINY, **keys)


@pytest.mark.slow
def test_it_starts_from_init_from_and_plays_a_game_against_a_saved_policy(no_evaluation):
    game = TINY | {"env": jax_duel, "network": SMALL | {"memory": "none", "memory_sizes": []}}
    parent = jm.fit(game, quiet=True)
    keys = {"init_from": parent.path, "self_play.opponent": parent.path, "ppo.lr": 0}
    policy = jm.pure.to_policy(jax.jit(jm.pure.make_train(game, **keys))(KEYS[0]).state, game, **keys)
    jax.tree.map(np.testing.assert_array_equal, *(weights_of(x).params for x in (policy, parent.policy)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"total_steps": 60_000, "ppo": {"lr": 0.01, "rollout_length": 14}},
        {
            "total_steps": 40_000,
            "agent": "c51",
            "c51": {"lr": 0.01, "atoms": 11, "target_period": 25, "rank": 14, "warmup": 1000},
        },
    ],
    ids=["ppo", "c51"],
)
def test_three_keys_learn_to_remember_in_one_program(keys):
    """Without memory the return is 1, and the most is 3."""
    keys = keys | {
        "env": "builtin/Pairs",
        "network": {"encoder_sizes": [], "memory_sizes": [48], "head_sizes": []},
    }
    train = jax.vmap(jm.pure.make_train(**keys))
    result = jax.jit(train, compiler_options={"xla_backend_optimization_level": 3})(KEYS)
    assert (result.metrics["return_mean"][:, -5:].mean(1) > 2.5).all()
    policy = jm.pure.to_policy(index(result.state, 2), **keys)
    assert jm.evaluate(policy, "builtin/Pairs").return_mean > 2.5


def test_make_collector_takes_env_kwargs():
    agent = jm.pure.make_agent(TINY, env=jax_counter, env_kwargs={"length": 2})
    collector = jm.pure.make_collector(jax_counter, agent, env_kwargs={"length": 2})
    _, rollout = jax.jit(lambda key: collector.collect(agent.init(key), collector.init(key), key))(KEYS[0])
    assert np.asarray(rollout.weight)[:, 0].tolist() == [1, 1, 0, 1, 1, 0, 1, 1]
