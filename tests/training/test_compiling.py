"""What is compiled, when, and for which devices."""

import re

import jax
import numpy as np
import pytest

import jaxrl_masked as jm
from jaxrl_masked.agents.c51 import sum_tree
from jaxrl_masked.core.returns import running_return
from jaxrl_masked.rollouts.looped_runner import iterate_in_a_loop
from jaxrl_masked.runtime import compiling
from tests.helpers import TINY, fit, jax_counter


def exported(platforms, **settings):
    """The text of one training step: a rollout, and learning from it."""
    env = jax_counter()
    agent = jm.pure.make_agent(TINY, env=env, **settings)
    collector = jm.pure.make_collector(env, agent)

    def step(state, cursor, data):
        key = jax.random.wrap_key_data(data)
        cursor, rollout = collector.collect(state, cursor, key)
        return jax.tree.leaves((agent.learn(state, rollout, key, iteration=0), cursor))

    leaves, structure = jax.tree.flatten(
        jax.eval_shape(lambda key: (agent.init(key), collector.init(key)), jax.random.key(0))
    )
    flat = jax.jit(lambda leaves, data: step(*jax.tree.unflatten(structure, leaves), data))
    return jax.export.export(flat, platforms=platforms)(leaves, np.zeros(2, np.uint32)).mlir_module()


@pytest.mark.parametrize("agent", ["ppo", "c51", "bc"])
def test_a_training_step_lowers_for_accelerators_with_no_call_to_the_host(agent, as_accelerator):
    keys = {"imitation": {"data": "unread"}} if agent == "bc" else {}
    text = exported(["cuda", "tpu"], agent=agent, **keys)
    assert "dot_general" in text and not re.search("callback|infeed|outfeed|stablehlo.send", text)


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["lru", "mingru"])
def test_a_call_of_many_iterations_lowers_for_accelerators(memory, as_accelerator):
    env = jax_counter()
    agent = jm.pure.make_agent(TINY, env=env, network={"memory": memory})
    collector = jm.pure.make_collector(env, agent)

    def call(data, count):
        key = jax.random.wrap_key_data(data[0, 0])
        given = (agent.init(key), collector.init(key), None, data, count, count)
        return jax.tree.leaves(iterate_in_a_loop(collector, agent, *given)[2:])

    export = jax.export.export(jax.jit(call), platforms=["cuda", "tpu"])
    text = export(np.zeros((4, 2, 2), np.uint32), np.int32(1)).mlir_module()
    assert "dot_general" in text and not re.search("callback|infeed|outfeed|stablehlo.send", text)


def test_an_accelerator_unrolls_the_returns_and_sums_priorities_in_full_precision():
    def lowered(platform, function, *given):
        return jax.export.export(jax.jit(function), platforms=[platform])(*given).mlir_module()

    given = (np.zeros(2, np.float32), np.zeros((64, 2), np.float32), np.ones((64, 2), bool), np.float32(1))
    cpu, cuda = (lowered(platform, running_return, *given).count("call @") for platform in ("cpu", "cuda"))
    assert cuda > cpu + 10
    text = lowered("cuda", lambda: sum_tree.draw(sum_tree.empty(100), jax.random.key(0), 4))
    assert text.count("stablehlo.dot_general") == text.count("precision = [HIGHEST, HIGHEST]") > 0


@pytest.mark.slow
@pytest.mark.parametrize("agent, memory", [("ppo", "gru"), ("c51", "lstm")])
def test_bfloat16_reaches_the_matmuls_of_both_passes_and_nothing_that_is_kept(agent, memory):
    text = exported(
        ["cuda"], agent=agent, network={"matmul": "bfloat16", "memory": memory, "memory_sizes": [7]}
    )
    recurrent = [
        line for line in text.splitlines() if "dot_general" in line and re.search(r"[<x](21|28)xf32", line)
    ]
    assert len(recurrent) > 5 and all(
        re.search(r"xbf16>, tensor<\w+xbf16>\) -> \S+xf32>", x) for x in recurrent
    )
    assert "bf16" not in next(line for line in text.splitlines() if "func.func public @main" in line)


@pytest.mark.slow
def test_nothing_is_compiled_once_training_has_begun(compiled_in_training, no_evaluation):
    """test_c51_learning.py checks the same for C51 and for Gymnasium."""
    fit(env=jax_counter(), network={"matmul": "bfloat16"})
    assert compiled_in_training == [[]]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the options are the CPU's")
def test_xla_accepts_every_compiler_option_and_only_an_unknown_one_is_dropped(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "")
    get_options = compiling.compiler_options.__wrapped__
    expected = compiling.CPU_OPTIONS | compiling.ONE_THREAD | compiling.QUICK_COMPILE
    assert get_options(brief=True, once=True) == expected
    monkeypatch.setitem(compiling.CPU_OPTIONS, "xla_cpu_removed_option", True)
    assert get_options(brief=True, once=True) == expected
