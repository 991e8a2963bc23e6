"""What every agent in the registry must do. Each has the toy cell, whose carry is the least forgiving."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from jaxrl_masked.agents.registry import make_actor, make_agent
from jaxrl_masked.codec.action_spaces import actions_of
from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.config.reading import resolve
from jaxrl_masked.config.schema import agent_settings
from jaxrl_masked.core.types import index
from jaxrl_masked.runtime.named_arrays import named_arrays
from tests.helpers import ROOT, SMALL, TINY, jax_counter, opened

ENV = jax_counter(length=3)
KEY = jax.random.key(0)

every_agent = pytest.mark.parametrize("name", AGENTS)


def config(name):
    keys = TINY | {"agent": name, "env": ENV, "network": SMALL | {"memory": "toy"}, "total_steps": 1000}
    keys["c51"] = keys["c51"] | {"warmup": 0}
    recordings = {"imitation": {"data": "unread", "batch_size": 4, "sequence_length": 8}}
    return resolve(keys | (recordings if AGENTS[name].offline else {}))


@cache
def trained(name):
    """The agent, its states before and after four iterations, and the last rollout and metrics."""
    agent = jm.pure.make_agent(config(name))
    collector = jm.pure.make_collector(ENV, agent)

    def iterate(loop, iteration):
        envs, rollout = collector.collect(*loop, jax.random.fold_in(KEY, iteration))
        state, metrics = agent.learn(loop[0], rollout, KEY, iteration=iteration)
        return (state, envs), (rollout, metrics)

    def train():
        first = agent.init(KEY)
        (last, _), results = jax.lax.scan(iterate, (first, collector.init(KEY)), np.arange(4))
        return first, last, *index(results, -1)

    return agent, *jax.jit(train)()


@pytest.mark.slow
@every_agent
def test_learning_keeps_the_states_types_and_moves_just_the_trained_parts(name):
    agent, first, last, _, metrics = trained(name)
    chex.assert_trees_all_equal_shapes_and_dtypes(first, last)
    chex.assert_tree_all_finite((agent.weights(last), metrics))
    chex.assert_rank(list(metrics.values()), 0)
    before, after = (agent.weights(state).params for state in (first, last))
    moved = {x for x in before if not jax.tree.all(jax.tree.map(np.array_equal, before[x], after[x]))}
    assert moved == before.keys() & AGENTS[name].trained_parts.keys()


@pytest.mark.slow
@every_agent
def test_it_plays_only_legal_actions_and_its_actor_plays_as_it_does(name):
    agent, _, state, rollout, _ = trained(name)
    assert set(np.asarray(rollout.action).ravel()) == {0, 2}
    actor = make_actor(name, opened(ENV).interface.task, config(name).network, **agent.head)

    @jax.jit
    def both(state, carry, inputs):
        after, output = actor.apply(agent.weights(state), carry, inputs)
        own = agent.act(state, carry, inputs, KEY, greedy=True)[:2]
        return own, (after, output.distribution.mode()), output.distribution.probabilities()

    own, actors, probabilities = both(state, index(rollout.carry, 0), index(rollout.inputs, 0))
    chex.assert_trees_all_equal(own, actors)
    assert np.allclose(np.sum(probabilities, 1), 1) and not np.asarray(probabilities)[:, 1].any()
    chex.assert_trees_all_equal_shapes_and_dtypes(jax.eval_shape(actor.init, KEY), agent.weights(state))


@every_agent
def test_its_traced_settings_lie_where_it_says_and_nowhere_else(name):
    agent, traced = trained(name)[0], agent_settings(config(name)).traced()
    init = jax.jit(agent.init)
    usual, other = (named_arrays(init(KEY, x)) for x in (traced, dict.fromkeys(traced, 0.37)))
    changed = {path for path in usual if not np.array_equal(usual[path], other[path])}
    assert changed == {path for path in usual if path.startswith(agent.traced_paths)}
    assert len(changed) >= sum(key.startswith(f"{name}.") for key in traced) > 0


@every_agent
def test_it_can_start_from_its_own_weights(name):
    agent, first, last, _, _ = trained(name)
    weights = agent.weights(last)
    adopted = agent.adopt(first, agent.inherit(weights.params, weights))
    chex.assert_trees_all_equal(agent.weights(adopted).params, weights.params)
    chex.assert_trees_all_equal_shapes_and_dtypes(adopted, first)


@every_agent
@pytest.mark.parametrize(
    "space", [spaces.Discrete(3), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2), spaces.Box(0, 1, (2,))]
)
def test_it_acts_in_the_spaces_that_its_record_lists_and_refuses_the_others(name, space):
    task = replace(opened(ENV).interface.task, actions=(actions := actions_of(space)), masked=False)
    settings = agent_settings(replace(config(name), network={"memory": "none", "head_sizes": []}))
    if actions.space not in AGENTS[name].action_spaces:
        with pytest.raises(jm.UsageError, match=f"but {name} needs .*\nUse agent=ppo"):
            make_agent(name, task, settings)
        return
    agent, inputs = make_agent(name, task, settings), index(jm.pure.Inputs.zeros(task, (1, 4)), 0)
    _, action, _ = jax.eval_shape(lambda: agent.act(agent.init(KEY), (), inputs, KEY, greedy=False))
    assert (action.shape, action.dtype) == ((4, *actions.code.shape), actions.code.base)


def test_no_code_outside_an_agents_own_files_names_it():
    def is_own(path):
        return any(name in (path.stem, path.parent.name) for name in AGENTS) or path.name == "registry.py"

    naming = re.compile(r"""["']({0})["']|config\.({0})\b|agents\.({0})\b""".format("|".join(AGENTS)))
    files = [path for path in Path(ROOT, "jaxrl_masked").rglob("*.py") if not is_own(path)]
    assert len(files) > 100 and [path for path in files if naming.search(path.read_text("utf-8"))] == []
