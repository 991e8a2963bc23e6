"""Several devices learn as one, and keep their rollouts to themselves."""

import dataclasses
import math
import re

import flax.linen as nn
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_masked as jm
from jaxrl_masked.agents.c51 import replay
from jaxrl_masked.core.statistics import Moments
from jaxrl_masked.rollouts.device_runner import DeviceRunner
from jaxrl_masked.runtime.compiling import compiler_options
from jaxrl_masked.runtime.sharding import Shards, map_with_axes
from tests.helpers import (
    SMALL,
    Counter,
    assert_close_weights,
    fit,
    jax_counter,
    jax_duel,
    lines,
    prepared,
    train,
)

pytestmark = pytest.mark.skipif(jax.local_device_count() < 2, reason="needs two devices")


@pytest.mark.slow
@pytest.mark.parametrize(
    "env, memory",
    [("builtin/Pairs", "gru"), ("Pendulum-v1", "lstm"), (jax_duel, "none")],
)
def test_two_devices_learn_what_one_does(env, memory, no_evaluation):
    settings = {"env": env, "total_steps": 96, "network": {"memory": memory}}
    one, two = (fit(**settings, devices=n, record=f"played{n}") for n in (1, 2))
    assert (one.summary["devices"], two.summary["devices"]) == (1, 2)
    assert_close_weights(one.policy, two.policy)
    for pair in zip(lines(one.path), lines(two.path), strict=True):
        for name in ("env_steps", "episodes", "return_mean", "grad_norm", "value_loss", "explained_variance"):
            first, second = (float(line[name] or 0) for line in pair)
            assert first == pytest.approx(second, rel=1e-3, abs=1e-4)


@pytest.mark.slow
def test_c51_on_two_devices_takes_the_steps_of_one_where_every_draw_is_alike():
    env = jax_counter(length=10**6, obs=[1.0], reward=1.0, mask=[0, 1, 0])
    network = SMALL | {"memory": "none", "prev_action_input": False}
    keys = {"c51.v_min": 0, "c51.v_max": 9, "total_steps": 96}
    one, two = (train(env=env, agent="c51", network=network, devices=n, **keys) for n in (1, 2))
    assert_close_weights(one.policy, two.policy)
    norms = [run.columns["grad_norm"] for run in (one, two)]
    assert norms[0].max() > 0 and norms[0] == pytest.approx(norms[1], rel=1e-4)


def test_importance_undoes_the_draws_of_all_devices_together():
    chance, shards = np.float32([0.5, 0.5, 0.1, 0.25]), Shards(2)
    got = shards.jit(lambda x: replay.importance(x, jnp.float32(1), shards), (0,), 0)(chance)
    np.testing.assert_allclose(got, np.array([2, 2, 10, 4]) / 4.5, rtol=1e-6)


@pytest.mark.slow
def test_an_environment_keeps_its_epsilon_on_any_device(no_evaluation):
    def first_episodes(devices):
        keys = {"c51.epsilon_spread": 50, "c51.epsilon_start": 0.9, "c51.epsilon": 0.9, "c51.lr": 0}
        keys["network.memory"] = "none"
        fit(env="builtin/Pairs", agent="c51", devices=devices, record=str(devices), total_steps=512, **keys)
        return [episode["action"].tolist() for episode in jm.Recording(str(devices))]

    assert first_episodes(1) == first_episodes(2)


@pytest.mark.slow
@pytest.mark.parametrize("agent, shown", [("ppo", False), ("c51", False), ("c51", True)])
def test_devices_stay_identical_and_exchange_only_gradients_and_statistics(agent, shown, monkeypatch):
    keys = {"env": "builtin/CartPole", "agent": agent, "devices": 2, "num_envs": 64, "total_steps": 10**5}
    keys |= {"c51.warmup": 0} if agent == "c51" else {}
    keys |= (
        {
            "imitation.share": 0.5,
            "imitation.data": jm.record(lambda obs, mask, env: 0, keys["env"], 20, out="shown").path,
        }
        if shown
        else {}
    )
    compiler_options()  # whose first call compiles too
    setup, programs, compile_ = prepared(**keys), [], jax.stages.Lowered.compile
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda x: programs.append(compile_(x)) or programs[-1])
    run = DeviceRunner(setup.opened.env, setup.interface, setup.agent, None)
    state, demos = setup.first_state(), setup.demos()
    with run.playing(np.random.default_rng(0)):
        run.begin(state, next(demos))
    for iteration in range(6):
        state, _, metrics = run.iterate(state, iteration, next(demos))
    assert metrics["gradient_steps"] > 0

    def alike(axis, x):
        return axis is not None or np.array_equal(*(shard.data for shard in x.addressable_shards))

    assert all(jax.tree.leaves(map_with_axes(alike, setup.agent.state_axes, state)))
    (program,) = programs
    moves = re.findall(r"= (.*?) (all-[\w-]+|collective-[\w-]+|reduce-scatter|send)\(", program.as_text())
    assert {kind.removesuffix("-start").removesuffix("-done") for _, kind in moves} == {"all-reduce"}
    shapes = [shape for result, _ in moves for shape in re.findall(r"\[([\d,]*)\]", result)]
    *statistics, gradient = sorted(math.prod(map(int, filter(None, x.split(",")))) for x in shapes)
    weights = sum(x.size for x in jax.tree.leaves(setup.agent.weights(state).params))
    assert max(statistics) <= 11 and weights < gradient < weights + 10  # the largest has one for each atom


@pytest.mark.slow
def test_the_host_acts_with_the_weights_that_were_just_learned():
    """Both the bundled small ones and the others. With one step an update, any KL is the actor's lag."""
    network, ppo = (
        SMALL | {"memory_sizes": [40]},
        {"rollout_length": 8, "epochs": 1, "minibatches": 1, "lr": 0.1},
    )
    columns = train(env="CartPole-v1", devices=2, network=network, ppo=ppo).columns
    assert len(columns["kl"]) > 5 and abs(columns["kl"]).max() < 1e-6
    assert columns["entropy"][-1] < 0.69  # so the policy did move


@pytest.mark.parametrize("counted", [[1, 1, 0, 1], [0, 0, 1, 1], [0, 0, 0, 0]])
def test_moments_count_rows_and_not_devices(counted):
    values, weight, shards = np.float32([[1, 2, np.nan, 9]]), np.array([counted], bool), Shards(2)
    values[0, 2] = 4 if counted[2] else np.nan
    got = shards.jit(lambda x, w: Moments.empty().update(x, w, shards), (1, 1), None)(values, weight)
    wanted = (values[weight].mean(), values[weight].var(), weight.sum()) if weight.any() else (0, 1, 0)
    np.testing.assert_allclose(got, wanted, rtol=1e-6)


@pytest.mark.slow
def test_a_fault_on_the_second_device_names_its_own_environment():
    counter = jax_counter(length=99)

    def step(key, t, action, params):
        t, row = counter.step(key, t, action, params)
        return t, dataclasses.replace(row, reward=jnp.where(t == 5 - 2 * params, jnp.inf, 0))

    setup = prepared(env=counter, devices=2, network={"memory": "none"})
    agent = dataclasses.replace(setup.agent, learn=lambda state, *rest, **options: (state, {}))
    # The second device's fault comes two steps before the first's.
    env = dataclasses.replace(counter, step=lambda *x: step(*x[:3], jax.lax.axis_index("environments")))
    run, state = DeviceRunner(env, setup.interface, agent, None), setup.first_state()
    with run.playing(np.random.default_rng(0)):
        run.begin(state)
    with pytest.raises(jm.UsageError, match="Environment 2, step 3 of an episode: the reward is inf"):
        run.iterate(state, 0)


def test_means_stay_float32_where_jax_has_64_bits():
    with jax.enable_x64(True):
        mean = Shards(2).jit(Shards(2).mean, (None, 1), None)(np.float32(3), np.ones((1, 2), bool))
    assert (mean, mean.dtype) == (3, np.float32)


def test_a_vector_environments_own_count_is_what_must_divide():
    envs = gym.vector.SyncVectorEnv([Counter] * 12)
    assert prepared({"env": envs, "devices": 2}, ppo={"minibatches": 3}).agent.shards.count == 2


class Talkative(nn.Module):
    def __call__(self, obs):
        jax.debug.print("{}", obs, ordered=True)
        return obs


def talkative():
    env = jax_counter()

    def step(key, t, action, params):
        jax.debug.callback(lambda t: None, t, ordered=True)
        return env.step(key, t, action, params)

    return dataclasses.replace(env, step=step)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="auto is one accelerator")
@pytest.mark.parametrize(
    "settings, count",
    [
        ({}, 2),
        ({"env": jax_counter()}, 2),
        ({"num_envs": 8}, 1),
        ({"num_envs": 17}, 1),
        ({"num_envs": 4, "ppo": {"rollout_length": 512, "minibatches": 4}}, 1),
        ({"agent": "c51"}, 1),
        ({"env": talkative()}, 1),
        ({"network": {"encoder": Talkative()}}, 1),
        ({"network": {"encoder": nn.Dense(3)}}, 2),
    ],
)
def test_auto_takes_the_cores_that_help(settings, count):
    setup = prepared({"env": Counter}, **settings)
    assert (setup.agent.shards.count, setup.config.devices) == (count, None)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"devices": 512, "num_envs": 1024}, "JAX_NUM_CPU_DEVICES=512"),
        ({"devices": 2, "num_envs": 6}, "Use 8 environments"),
        ({"devices": 2, "env": talkative()}, "has a callback"),
        ({"devices": 2, "agent": "c51", "num_envs": 7}, "Set num_envs=8"),
        ({"devices": 2, "agent": "c51", "c51": {"batch_size": 5}}, "Set c51.batch_size=6"),
        ({"devices": 2, "agent": "c51", "imitation": {"data": "d", "share": 0.05}}, "share=0.125"),
        ({"devices": 2, "agent": "bc", "imitation": {"data": "d"}}, "bc runs on one"),
    ],
)
def test_devices_that_cannot_be_used_are_refused(settings, message):
    with pytest.raises(jm.UsageError, match=message):
        jm.fit({"env": Counter}, **settings)


def test_c51_acts_in_gymnasium_with_one_devices_part_of_its_state():
    columns = train(env=Counter, agent="c51", devices=2).columns
    assert columns["gradient_steps"][-1] > 0 and np.isfinite(columns["loss"][-1])
