"""The timings: runs of the trainer that `jm.fit` uses, each a change to the first, and two sweeps."""

import time
from functools import partial
from typing import Any

import numpy as np

import jaxrl_masked as jm
from jaxrl_masked.config.reading import resolve
from jaxrl_masked.rollouts.runner import make_runner
from jaxrl_masked.runs.fit import make_trainer
from jaxrl_masked.runtime import tuning
from jaxrl_masked.training.loop import Trainer
from jaxrl_masked.training.looped import iterations_per_call
from jaxrl_masked.training.setup import prepare
from scripts.benchmarks.accelerator.worker import Item, tuned

TRAINING_COLUMNS = ("change", "steps/s", "seconds to compile")
SWEEP_COLUMNS = ("sweep", "steps/s, start-up included")
_TIMED_SECONDS, _NUM_ENVS = 2.0, 1024
_WARMUP_STEPS = 6000  # which are more than C51's
_TINY = {"network.encoder_sizes": [8], "network.memory_sizes": [8], "network.head_sizes": [8]}

# Config keys and fields of `Tuning`, the most useful first, since the budget may not reach the last.
_CHANGES: list[dict[str, Any]] = [
    {},
    {"num_envs": 16},
    {"num_envs": 16, "iterations_per_call": 1},
    {"cell_unroll": 1},
    {"network.memory": "mingru"},
    {"network.memory": "mingru", "associative_scan": False},
    {"network.matmul": "bfloat16"},
    {"num_envs": 128},
    {"num_envs": 2048},
    {"num_envs": 8192},
    {"rollout_unroll": 1},
    {"iterations_per_call": 1},
    {"network.memory": "lru"},
    {"network.memory": "lru", "associative_scan": False},
    {"network.memory": "lstm"},
    {"agent": "c51", "num_envs": 16},
    {"agent": "c51", "num_envs": 128},
    {"network.memory": "none"},
    {"env": "builtin/Battleship"},
    {"env": "builtin/Battleship", "resets_on_demand": True},
    {"cell_unroll": 32},
    {"rollout_unroll": 8},
]


def describe(small: bool) -> str:
    sizes = "**tiny networks and a 16th of the environments**" if small else "the default network"
    return (
        f"PPO on `builtin/CartPole` with `num_envs={_NUM_ENVS}` and {sizes}, timed once for "
        f"{_TIMED_SECONDS:g} s or more. The choices are `{tuning.ACCELERATOR}`."
    )


def training_rate(changes: dict[str, Any], small: bool) -> tuple[str, ...]:
    """The steps a second of one run, after its first call and any warm-up, and its time to compile."""
    choices = {name: x for name, x in changes.items() if name in tuning.Tuning._fields}
    keys = {"env": "builtin/CartPole", "num_envs": _NUM_ENVS, "total_steps": 10**10, "devices": 1}
    keys |= {name: x for name, x in changes.items() if name not in choices}
    keys |= _TINY | {"num_envs": max(keys["num_envs"] // 16, 2)} if small else {}
    with tuned(**choices):
        setup = prepare(resolve(keys))
        capacity = iterations_per_call(setup, may_stop=False)
        runner = make_runner(setup.opened, setup.agent, iterations_per_call=capacity)
        with runner.playing(np.random.default_rng(0)):
            began = time.perf_counter()
            trainer = make_trainer(setup, runner, {}, may_stop=False)
            compiled = time.perf_counter() - began
            _train_for(trainer, 0, least_steps=_WARMUP_STEPS)
            steps, seconds = _train_for(trainer, _TIMED_SECONDS)
    return f"{steps / seconds:,.0f}", f"{compiled:.1f}"


def _train_for(trainer: Trainer, seconds: float, least_steps: int = 1) -> tuple[int, float]:
    """The steps and the seconds of whole calls that last for so many `seconds` and `least_steps`."""
    first, began = trainer.env_steps(0), time.perf_counter()
    while (
        trainer.ahead or trainer.env_steps(0) < first + least_steps or time.perf_counter() < began + seconds
    ):
        trainer.step([0])
    return trainer.env_steps(0) - first, time.perf_counter() - began


def sweep_rate(workers: int, small: bool) -> tuple[str]:
    """The steps a second of a whole sweep on Gymnasium, whose `workers` share the device."""
    began, keys = time.perf_counter(), _TINY if small else {}
    keys = keys | {"env": "CartPole-v1", "total_steps": 1024 if small else 20_000, "eval.episodes": 1}
    try:
        done = jm.sweep(keys, quiet=True, sweep={"seeds": [0, 1, 2, 3], "workers": workers})
    except jm.UsageError as error:
        if "a TPU serves one process" not in str(error):
            raise
        return ("not run: a TPU serves one process",)
    assert [line["status"] for line in done.results] == ["finished"] * 4, done.results
    return (f"{sum(line['env_steps'] for line in done.results) / (time.perf_counter() - began):,.0f}",)


def training_items(small: bool) -> list[Item]:
    names = [" ".join(f"`{key}={x}`" for key, x in changes.items()) or "nothing" for changes in _CHANGES]
    return [Item(name, partial(training_rate, x, small)) for name, x in zip(names, _CHANGES, strict=True)]


def sweep_items(small: bool) -> list[Item]:
    return [
        Item(f"4 seeds of `CartPole-v1`, `sweep.workers={n}`", partial(sweep_rate, n, small), True)
        for n in (1, 4)
    ]
