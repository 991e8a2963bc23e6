"""A member of a vmapped group is the run that it would be alone."""

import contextlib
import dataclasses
import json
import logging
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_masked as jm
from jaxrl_masked.config.reading import read_keys, resolve
from jaxrl_masked.config.schema import KEYS, agent_settings
from jaxrl_masked.rollouts.vmapped_runner import VmappedRunner
from jaxrl_masked.runs.fit import fit_group
from jaxrl_masked.runs.opening import open_run
from jaxrl_masked.sweeps.workers import tasks
from jaxrl_masked.sweeps.workers.job import Job
from jaxrl_masked.training import memory_check
from tests.helpers import TINY, assert_close_weights, jax_counter, jax_duel

BASE = read_keys(TINY) | {"quiet": True}


def together(base, *members, cores=2):
    return tasks.train(Job({str(i): BASE | base | x for i, x in enumerate(members)}, cores, None), "group")


def watch(monkeypatch, name, context=contextlib.nullcontext):
    """The runner's size and the result after each call of that method, which is made in the `context`."""
    calls, usual = [], getattr(VmappedRunner, name)

    def watched(runner, *arguments):
        with context():
            result = usual(runner, *arguments)
        calls.append((runner.size, result))
        return result

    monkeypatch.setattr(VmappedRunner, name, watched)
    return calls


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


def assert_same_run(member, alone):
    assert_close_weights(jm.load(member), alone.policy, rtol=0)
    for name in ("env_steps", "eval_return_mean"):
        assert summary(member)[name] == alone.summary[name]
    assert read_keys(Path(member, "config.yaml")) == read_keys(alone.path / "config.yaml")
    wanted = {x.name[:10] for x in alone.path.iterdir()}
    assert {x.name[:10] for x in Path(member).iterdir()} == wanted


@pytest.mark.slow
@pytest.mark.parametrize(
    "base, own",
    [
        ({"env": "builtin/Pairs"}, {"ppo.lr": 0.01, "ppo.gamma": 0.5, "ppo.target_kl": 1e-7}),
        ({"env": "builtin/CartPole", "agent": "c51", "c51.warmup": 0}, {"c51.lr": 0.01, "c51.epsilon": 0.5}),
        ({"env": jax_duel, "self_play.pool_share": 0.5}, {"ppo.lr": 0.1, "total_steps": 96}),
        ({"env": "builtin/CartPole", "imitation.data": "shown"}, {"imitation.weight": 3}),
    ],
)
def test_a_member_that_finishes_first_is_its_own_run(base, own, caplog, monkeypatch):
    if "imitation.data" in base:
        jm.record(lambda obs, mask, env: 0, base["env"], 20, out="shown")
    own = {"seed": 3, "total_steps": 64} | own
    compiles, steps = watch(monkeypatch, "compile"), watch(monkeypatch, "iterate", jax.log_compiles)
    with caplog.at_level(logging.WARNING):
        assert together(base, {}, own, {"seed": 1}).failures == {}
    assert len(compiles) == 1 and steps and not any(x.startswith("Compiling") for x in caplog.messages)
    assert summary("group/0")["env_steps"] > 220 and summary("group/0")["group_size"] == 3
    assert_same_run("group/1", jm.fit(BASE | base | own))


@pytest.mark.slow
def test_members_that_diverge_or_meet_a_bad_row_harm_no_other(monkeypatch):
    counter, seen = jax_counter(length=5), []

    def step(key, t, action, params):
        t, row = counter.step(key, t, action, params)
        return t, dataclasses.replace(
            row, reward=jnp.where(jax.random.uniform(key) < 1 / 400, jnp.nan, action)
        )

    def extra(outputs, batch):
        return 1e33 * outputs.value

    iterate = VmappedRunner.iterate

    def watched(runner, states, *arguments):
        seen.append(jax.tree.map(np.array, states.weights.params))
        return iterate(runner, states, *arguments)

    monkeypatch.setattr(VmappedRunner, "iterate", watched)
    base = {
        "env": dataclasses.replace(counter, step=step),
        "extra_loss.function": extra,
        "extra_loss.weight": 0,
    }
    members = [{"extra_loss.weight": 1e6}, *({"seed": seed} for seed in range(1, 8))]
    failures = together(base, *members).failures
    assert failures.pop("0").status == "diverged"
    assert failures and all(
        x.status == "failed" and "the reward is NaN" in x.message for x in failures.values()
    )
    jax.tree.map(lambda first, last: np.testing.assert_array_equal(first[0], last[0]), seen[0], seen[-1])
    whole = max(set(range(1, 8)) - set(map(int, failures)))
    assert_same_run(f"group/{whole}", jm.fit(BASE | base | members[whole]))


@pytest.mark.slow
def test_a_member_is_written_while_the_others_still_train(no_evaluation):
    def stop(report):
        if Path("short/summary.json").exists():
            raise KeyboardInterrupt

    keys = BASE | {"env": jax_counter(), "network.memory": "none"}
    runs = [open_run(keys, {"out": out, "total_steps": n}, 1) for out, n in [("short", 64), ("long", 10**4)]]
    with pytest.raises(KeyboardInterrupt):
        fit_group(runs, [None, stop], 1)
    assert Path("long/policy.safetensors").exists() and not Path("long/summary.json").exists()


@pytest.mark.slow
def test_a_group_that_outgrows_memory_trains_in_turns(monkeypatch, no_evaluation):
    """The states alone would fit, so it is the compiled step's scratch space that counts."""
    sizes = watch(monkeypatch, "compile")
    monkeypatch.setattr(memory_check, "device_bytes", lambda cores: 600_000)
    base = {"env": jax_counter(), "network.memory": "none", "ppo.rollout_length": 256, "total_steps": 1024}
    assert together(base, *({"seed": seed} for seed in range(5)), cores=1).failures == {}
    assert sizes[0][0] == 5 and sizes[0][1] > 300_000 >= sizes[-1][1]
    assert [summary(f"group/{i}")["group_size"] for i in range(5)] == [sizes[-1][0]] * 5


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "c51"])
def test_no_traced_setting_is_built_into_the_program(agent):
    def made(settings):
        keys = BASE | {"env": jax_counter(), "agent": agent, "c51.warmup": 0, "imitation.data": "unread"}
        keys |= {"extra_loss.function": lambda outputs, batch: outputs.value, "imitation.batch_size": 4}
        keys |= {"imitation.sequence_length": 8} | settings
        made = jm.pure.make_agent(keys)
        collector = jm.pure.make_collector(keys["env"], made)

        def step(key, given):
            state = made.init(key, given)
            _, rollout = collector.collect(state, collector.init(key), key)
            return made.learn(state, rollout, key, iteration=0, demos=rollout)

        program = jax.jit(step).lower(
            jax.random.key(0), agent_settings(resolve(TINY, {"agent": agent})).traced()
        )
        return program.as_text()

    traced = [key for key, about in KEYS.items() if "traced" in about]
    assert {f"{agent}.lr", "imitation.weight", "extra_loss.weight"} < set(traced)
    assert made({}) == made(
        dict.fromkeys(traced, 0.37)
        | {"c51.epsilon_start": 0.5, "total_steps": 999, "c51.target_period": 7, "ppo.magnet_period": 7}
    )
