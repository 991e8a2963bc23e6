"""Whole runs with `max_legal`. The environments refuse or punish any illegal action."""

from dataclasses import replace
from functools import partial

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_masked as jm
from jaxrl_masked.config.reading import read_keys
from jaxrl_masked.evaluation.evaluator import Evaluator
from jaxrl_masked.evaluation.players import RandomPlayer
from jaxrl_masked.self_play.loading import load_opponent
from jaxrl_masked.sweeps.workers import tasks
from jaxrl_masked.sweeps.workers.job import Job
from scripts.benchmarks import few_legal
from tests.helpers import (
    TINY,
    assert_close_weights,
    dataset,
    fit,
    jax_duel,
    lines,
    lowest,
    opened,
    prepared,
    train,
    weights_of,
)
from tests.sparse import COUNT, Sparse, jax_sparse

LISTS = {"mask_form": "indices", "max_legal": 4}
TOO_MANY = r"Environment 0, step 2 of an episode: \S+ allows 5 actions, but max_legal is 4.\nRaise max_legal"


def test_rows_and_replay_hold_lists():
    setup = prepared(env=partial(Sparse, "list"), agent="c51", **LISTS)
    stored = jax.eval_shape(setup.agent.init, jax.random.key(0)).replay.rows.inputs.mask
    assert (stored.shape[2:], stored.dtype) == ((4,), np.int32)
    assert setup.interface.layout()["mask"].itemsize == 16


@pytest.mark.parametrize("env", [Sparse, jax_sparse])
def test_too_many_legal_actions_are_found_before_training(env):
    with pytest.raises(jm.UsageError, match=TOO_MANY):
        prepared(env=partial(env, crowded=2), max_legal=4)


def test_recorded_episodes_become_lists_or_are_refused():
    episodes = jm.record(lowest, partial(Sparse, crowded=2), 2, out="demos")
    for data in ("demos", list(episodes)):
        listed = dataset(data, max_legal=5)
        masks = listed.words(1)[..., None].reshape(6, -1).view(listed.interface.layout())["mask"][:, 0]
        assert [x[x >= 0].tolist() for x in masks] == [
            np.flatnonzero(x).tolist() for x in episodes[1]["mask"]
        ]
        with pytest.raises(jm.UsageError, match=r"Episode 0 of \S+, step 2: The mask allows 5 actions"):
            dataset(data, max_legal=4)


@pytest.mark.slow
def test_check_suggests_it_for_few_of_many_actions():
    env = partial(few_legal.OnHost, 2000)
    plain, listed = (jm.check(env, mask_form="indices", max_legal=x, quiet=True) for x in (None, 20))
    assert any("max_legal=16" in hint for hint in plain.hints) and not listed.hints and listed.ok
    assert plain.facts["legal actions"] == listed.facts["legal actions"] == "16 to 16, mean 16"


@pytest.mark.slow
def test_a_jax_opponent_with_too_many_actions_is_an_error():
    game = replace(jax_duel(), mask=lambda state: (jnp.arange(3) == 1) | (state[0] % 2 == 1))
    unlimited = opened(game)
    limited = unlimited._replace(interface=unlimited.interface.with_max_legal(2))
    opponent = load_opponent("opponent", ("self", "random"), limited)
    _, batch = Evaluator(limited, opponent, 10, 1).prepare(RandomPlayer())
    batch.restart([0])
    with pytest.raises(jm.UsageError, match=r"step 1 of an episode: TimeStep\.mask allows 3 actions"):
        batch.step(np.int32([1]))


@pytest.mark.slow
@pytest.mark.parametrize("agent, env", [("ppo", jax_sparse), ("c51", Sparse)])
def test_lists_and_flags_train_alike(agent, env):
    flags = train(env=env, agent=agent, max_legal=4)
    lists = train(env=partial(env, "list"), agent=agent, **LISTS)
    assert_close_weights(flags.policy, lists.policy)
    assert np.nanmin(lists.columns["return_mean"].astype(float)) >= 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"env": partial(Sparse, "list", -5), "workers": 2, **LISTS},
        {"env": lambda: gym.vector.SyncVectorEnv([partial(Sparse, "list")] * 4), **LISTS},
        {"env": partial(Sparse, "pairs"), "agent": "c51", "c51.dueling": True, **LISTS},
        {"env": partial(Sparse, "table"), "network.memory": "none", "max_legal": 3},
        {"env": jax_duel, "max_legal": 2},
        {"env": "pettingzoo/classic/tictactoe-v3", "max_legal": 9},
        {"env": "examples.tasks:Jobs", "env_kwargs.form": "sequence", "network.candidates": "obs.jobs"},
    ],
    ids=["workers", "vector", "pairs", "table", "jax game", "pettingzoo", "candidates"],
)
def test_it_trains_everywhere(keys):
    if str(keys["env"]).startswith("pettingzoo"):
        pytest.importorskip("pettingzoo")
    run = fit(**{"max_legal": 10, "record": "played"} | keys)
    assert run.summary["eval_episodes"] == 4 and len(jm.Recording("played"))
    assert f"at most {keys.get('max_legal', 10)} legal" in jm.load(run.path)._interface.describe_mask(
        sought=False
    )


@pytest.mark.slow
def test_a_jitted_run_names_a_step_with_too_many(monkeypatch):
    monkeypatch.setattr("jaxrl_masked.envs.gym.probe.PROBE_STEPS", 1)
    keys = {"env": jax_sparse("list", crowded=2), **LISTS}
    with pytest.raises(jm.UsageError, match=TOO_MANY):
        train(**keys)
    with pytest.raises(jm.UsageError, match=TOO_MANY):
        jm.pure.to_policy(jax.jit(jm.pure.make_train(TINY, **keys))(jax.random.key(0)).state, TINY, **keys)
    agent, key = jm.pure.make_agent(TINY, **keys), jax.random.key(0)
    collector = jm.pure.make_collector(keys["env"], agent, mask_form="indices")
    with pytest.raises(Exception, match=TOO_MANY):  # JAX wraps what a callback raises
        jax.block_until_ready(jax.jit(collector.collect)(agent.init(key), collector.init(key), key))
        jax.effects_barrier()


@pytest.mark.slow
@pytest.mark.skipif(jax.local_device_count() < 2, reason="needs two devices")
def test_two_devices_learn_what_one_does():
    one, two = (train(env=jax_sparse("list", count=500), devices=n, **LISTS) for n in (1, 2))
    assert_close_weights(one.policy, two.policy)
    shared = train(env=jax_sparse("list", count=500), devices=2, agent="c51", **LISTS)
    assert np.nanmax(shared.columns["grad_norm"]) > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent, swept", [("ppo", {"ppo.target_kl": 1e-7}), ("c51", {"c51.target_period": 2})], ids=["ppo", "c51"]
)
def test_a_member_of_a_group_is_the_run_that_it_would_be_alone(agent, swept):
    base = read_keys(TINY) | {"env": jax_sparse, "agent": agent, "max_legal": 4, "quiet": True, "devices": 1}
    members = {"0": base | swept, "1": base | {"seed": 1}}
    tasks.train(Job(members, 1, None), "group")
    for name, keys in members.items():
        assert_close_weights(jm.load(f"group/{name}"), jm.fit(keys).policy, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "c51", "bc"])
def test_recordings_are_learned_from_and_a_users_term_sees_all_actions(agent):
    def recorded_is_lowest(outputs, batch):
        assert outputs.logits.shape == batch.mask.shape == (*batch.action.shape, COUNT)
        stray = jnp.where(batch.mask, 0, jnp.abs(outputs.logits)).sum(2)
        return (batch.mask.argmax(2) == batch.action) + stray

    jm.record(lowest, Sparse, 20, out="demos")
    imitation = {"data": "demos", "batch_size": 4}
    extra = {"function": recorded_is_lowest, "batch": "recordings"}
    run = fit(env=Sparse, agent=agent, max_legal=4, imitation=imitation, extra_loss=extra)
    last = lines(run.path)[-1]
    assert float(last["extra_loss"]) == pytest.approx(1) and 0 < float(last["imitation_loss"]) < 5


@pytest.mark.slow
def test_a_run_goes_on_and_hands_its_weights_to_one_with_another_limit():
    first = fit(env="tests.sparse:Sparse", max_legal=4, out="run")
    resumed = jm.fit(out="run", resume=True, total_steps=512, quiet=True)
    assert resumed.summary["env_steps"] > first.summary["env_steps"]
    assert prepared(env=Sparse, init_from="run").interface.actions.max_legal == 4
    child = fit(env=partial(Sparse, crowded=2), init_from="run", max_legal=5, ppo={"lr": 0})
    assert jax.tree.all(
        jax.tree.map(np.array_equal, *(weights_of(x.policy).params for x in (resumed, child)))
    )
    with pytest.raises(jm.UsageError, match="trained with max_legal"):
        prepared(env=Sparse, init_from="run", max_legal=None)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "c51"])
def test_it_learns_among_a_thousand_actions(agent):
    keys = {
        "agent": agent,
        "mask_form": "indices",
        "max_legal": 16,
        "total_steps": 60_000,
        f"{agent}.gamma": 0.5,
    }
    run = train({}, env=few_legal.in_jax(1000), network={"memory": "none"}, **keys)
    assert np.nanmean(run.columns["return_mean"][-10:].astype(float)) > 40  # of 50, where chance has 25


def test_a_run_inherits_the_form_that_makes_its_parents_mask_a_table():
    class Listed(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.MultiDiscrete([3, 4])

        def reset(self, *, seed=None, options=None):
            return 0, {"action_mask": [(0, 1), (2, 3)]}

        def step(self, action):
            return 0, 0.0, True, False, {}

    setup = prepared(env=Listed, mask_form="indices", max_legal=2)
    weights = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), setup.policy_data(None).weight_shapes())
    path = jm.Policy(setup.policy_data(weights)).save("parent.safetensors")
    assert prepared(env=Listed, init_from=path).interface.actions == setup.interface.actions
