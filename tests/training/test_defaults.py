"""Runs with what `TINY` leaves out: the defaults that follow the task, SOAP, and the start from a clone."""

import json
import shutil
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from examples.tasks import Cards85, Echo86
from jaxrl_masked.config.reading import resolve
from tests import faulty_scales
from tests.fixtures.faults import LateReward
from tests.helpers import ROOT, SMALL, TINY, Counter, prepared, same_weights, train, weights_of

SHORT = {"total_steps": 1024, "network": SMALL, "eval": {"episodes": 2}, "quiet": True}


@pytest.mark.parametrize(
    "env, agent, wanted",
    [
        (LateReward, "ppo", {"gamma": 0.99, "entropy": 0.2, "critic_warmup": 0}),
        (Cards85, "ppo", {"gamma": 0.99, "gae_lambda": 0.4, "epochs": 2}),
        ("CartPole-v1", "ppo", {"gamma": 0.99, "gae_lambda": 0.95, "entropy": 0.02}),
        ("Pendulum-v1", "ppo", {"gae_lambda": 0.9, "entropy": 0.01}),
        (LateReward, "c51", {"gamma": 0.99, "n_step": 2}),
        ("CartPole-v1", "c51", {"gamma": 0.99, "n_step": 5}),
    ],
)
def test_the_keys_at_auto_follow_the_task(env, agent, wanted):
    assert wanted.items() <= vars(getattr(prepared(SHORT, env=env, agent=agent).config, agent)).items()


def test_a_key_that_is_set_stays_and_with_all_set_nothing_is_surveyed():
    setup = prepared(SHORT, env=Echo86, ppo={"gamma": 0.5})
    assert (setup.config.ppo.gamma, setup.config.ppo.entropy) == (0.5, 0.2)
    assert prepared(env=Echo86).opened.rewards is None


@pytest.mark.parametrize(
    "keys, expected",
    [({}, True), ({"network.memory": "none"}, False), ({"network.memory": "none", "version": 3}, True)],
)
def test_previous_action_is_an_input_only_with_memory(keys, expected):
    assert prepared(env=Counter, **keys).config.network.prev_action_input is expected


def test_an_agent_can_be_made_inside_jit():
    def gamma(key):
        return jm.pure.make_agent(SHORT, env="builtin/CartPole").init(key).hyper.gamma

    assert jax.jit(gamma)(jax.random.key(0)) == np.float32(0.99)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{"agent": "ppo", "devices": 2}, {"agent": "c51", "max_legal": 14}])
def test_a_run_pins_its_defaults_and_resumes_exactly(keys, no_evaluation):
    keys = SHORT | keys | {"total_steps": 3000}
    whole = jm.fit(keys, out="whole")
    jm.fit(keys, out="halves", callback=lambda report: report.env_steps > 1500)
    assert same_weights(jm.fit(out="halves", resume=True, quiet=True).policy, whole.policy)
    pinned = resolve("whole/config.yaml")
    assert prepared(pinned).opened.rewards is None and getattr(pinned, pinned.agent).gamma == 0.99


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "c51"])
@pytest.mark.parametrize("env", faulty_scales.ALL)
def test_no_scale_and_no_wild_value_ends_learning(env, agent):
    network = {"memory": "none", "encoder_sizes": [32], "head_sizes": [32]}
    steps = 50_000 if env is faulty_scales.Shifted else 20_000
    returns = train({}, env=env, agent=agent, total_steps=steps, network=network).columns["return_mean"]
    assert returns[-4:].mean() > 4  # of 5, where random play gets 1.3


@pytest.fixture
def clone(no_evaluation):
    """A clone of plain arrays, whose integers have other bounds than those of the environment, in `keys`."""
    episodes = [{"obs": np.int32([[0], [1], [2]]), "mask": np.ones((3, 3)), "action": [2, 2, 2]}] * 4
    keys = {"agent": "bc", "imitation": {"data": episodes}, "bc": {"epochs": 30, "held_out": 0, "lr": 0.02}}
    run = jm.fit(keys, network=SMALL, out="clone", quiet=True)
    space = spaces.Box(0, 9, (1,), np.int32)
    return run.policy, {
        "env": Counter,
        "env_kwargs": {"space": space, "obs": np.int32([1])},
        "init_from": "clone",
    }


@pytest.mark.slow
def test_after_cloning_only_the_critic_learns_at_first(clone):
    policy, keys = clone
    assert prepared(**keys).config.ppo.critic_warmup == TINY["total_steps"] // 10
    fresh = prepared(**keys).first_state().weights.params
    held, freed = (weights_of(train(**keys, ppo={"critic_warmup": n}).policy).params for n in (256, 64))
    for part in ("torso", "actor"):
        chex.assert_trees_all_equal(held[part], weights_of(policy).params[part])
    for before, after in ((fresh["critic"], held["critic"]), (held["actor"], freed["actor"])):
        assert not jax.tree.all(jax.tree.map(np.array_equal, before, after))


@pytest.mark.slow
def test_a_magnet_holds_the_policy_near_the_clone(clone):
    ppo = {"critic_warmup": 0, "entropy": 1, "lr": 0.02}
    weak, strong = (
        train(**clone[1], ppo=ppo | {"magnet": x}, total_steps=1024).columns["magnet_kl"] for x in (1e-6, 30)
    )
    assert weak[-1] > 10 * strong[-1] and strong[-1] < 0.02


@pytest.mark.slow
def test_a_run_of_config_version_3_opens_and_resumes():
    shutil.copytree(ROOT / "tests" / "data" / "run_v3", "run")
    policy, state = jm.load("run"), None
    for step in json.loads(Path("run/answers.json").read_text()):
        assert policy.value(step["obs"], state) == pytest.approx(step["value"], abs=1e-4)
        action, state = policy.act(step["obs"], state)
        assert action == step["action"]
    run = jm.fit(out="run", resume=True, total_steps=96, quiet=True, ppo={"entropy": "auto"})
    assert run.summary["env_steps"] > 64 and run.config.ppo.entropy == 0.03
