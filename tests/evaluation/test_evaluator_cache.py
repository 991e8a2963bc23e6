import threading
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from jaxrl_masked.envs.jax.batch import JaxBatch
from jaxrl_masked.envs.jax.env import compute_program_key
from jaxrl_masked.envs.loading import env_factory
from jaxrl_masked.evaluation.evaluator import Evaluator
from jaxrl_masked.evaluation.opening import open_env_for


def make_sum_env(values, scale=1, offset=0):
    """One step, whose reward depends on an array in params, a static param and a closure variable."""

    def reset(key, params):
        return jnp.int32(0), jm.TimeStep(obs=jnp.zeros(1))

    def step(key, state, action, params):
        reward = params["values"].sum() * params["scale"] + offset
        return state, jm.TimeStep(obs=jnp.zeros(1), reward=reward, terminated=True)

    return jm.Env(
        reset=reset,
        step=step,
        observation_space=spaces.Box(0, 1, (1,)),
        action_space=spaces.Discrete(2),
        params={"values": np.array(values, np.float32), "scale": scale},
    )


def test_instances_share_a_program_only_if_arrays_alone_differ(monkeypatch):
    batches = []
    initialize = JaxBatch.__init__
    monkeypatch.setattr(JaxBatch, "__init__", lambda *args: batches.append(args) or initialize(*args))
    instances = [
        {"values": [1]},
        {"values": [2], "offset": 10},
        {"values": [3]},
        {"values": [4], "scale": 2},
        {"values": [5, 6]},
        {"values": [7], "offset": 10},
    ]
    result = jm.compare({"a": "random", "b": "random"}, make_sum_env, instances=instances)
    assert [evaluation.returns for evaluation in result.evaluations.values()] == [(1, 12, 3, 8, 11, 17)] * 2
    assert len(batches) == 4


@pytest.mark.parametrize(
    "name, first, same_size, other",
    [
        (
            "JobShop",
            {"instance": [[(0, 1), (1, 2)]]},
            {"instance": {"a": [("y", 7), ("x", 9)]}},
            {"instance": [[(0, 1), (1, 2)]], "moves": "non_delay"},
        ),
        ("TSP", {"cities": [[0, 0], [0, 1], [1, 0]]}, {"cities": [[5, 0], [0, 3], [1, 2]]}, {"cities": 3}),
    ],
)
def test_builtin_problems_of_one_size_have_one_program_key(name, first, same_size, other):
    keys = [compute_program_key(env_factory(f"builtin/{name}", x)()) for x in (first, same_size, other)]
    assert keys[0] == keys[1] != keys[2]


def test_unpicklable_env_has_no_program_key():
    assert compute_program_key(replace(make_sum_env([1]), params=threading.Lock())) is None


def test_default_max_steps_does_not_cut_a_job_shop():
    _, opened = open_env_for(None, "builtin/JobShop", {"instance": [[(0, 1)] * 10_001]}, 0, 1)
    assert Evaluator(opened, None, 10_000, 1).max_steps == 10_001
    assert Evaluator(opened, None, 50, 1).max_steps == 50
