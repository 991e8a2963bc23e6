"""The time of a step against the number of actions, with `max_legal`: python -m scripts.benchmarks.legal

Each case is compiled once, at default settings. The cases then take turns, five times, to collect and learn.
`--returns` compares what is learned with and without `max_legal` instead.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack

import jax
import numpy as np

from jaxrl_masked.config.reading import resolve
from jaxrl_masked.rollouts.runner import make_runner
from jaxrl_masked.runtime.compiling import configure_own_process
from jaxrl_masked.training.setup import prepare
from scripts.benchmarks import few_legal
from scripts.benchmarks.measuring import column, header, on_cores, ours, rate, row, spread

ROUNDS, SECONDS = 5, 0.4
ENVS = {"gymnasium": few_legal.OnHost, "jax": few_legal.in_jax}
TASKS = {"Cards85": 12}


def timer(
    stack: ExitStack, agent: str, env: str, actions: int, max_legal: int | None, listed: bool
) -> Callable:
    """A function that trains for a moment, and gives the microseconds that a step took."""
    keys = {"env": ENVS[env], "env_kwargs": {"actions": actions, "listed": listed}, "max_legal": max_legal}
    keys |= {"agent": agent, "mask_form": "indices" if listed else "auto", "total_steps": 10**7}
    setup = prepare(resolve(keys))
    runner = stack.enter_context(make_runner(setup.opened, setup.agent).playing(np.random.default_rng(0)))
    state, iteration = setup.first_state(), 0
    runner.begin(state)

    def iterate() -> dict:
        nonlocal state, iteration
        state, _, metrics = runner.iterate(state, iteration)
        iteration += 1
        return metrics

    def measure() -> float:
        began, first = time.perf_counter(), iteration
        while time.perf_counter() - began < SECONDS:
            iterate()
        jax.block_until_ready(state)
        steps = (iteration - first) * setup.agent.num_envs * setup.agent.rollout_length
        return (time.perf_counter() - began) / steps * 1e6

    while not iterate()["gradient_steps"]:  # C51's warm-up
        pass
    return measure


def speed(agents: list[str], envs: list[str], sizes: list[int], listed: bool) -> None:
    cases = [(91, None, False), *((actions, few_legal.LEGAL, listed) for actions in (91, *sizes))]
    header("agent", "environment", "actions", "`max_legal`", "µs a step", "times 91 without", "times 91 with")
    for agent, env in ((agent, env) for agent in agents for env in envs):
        with ExitStack() as stack:
            timers = [timer(stack, agent, env, *case) for case in cases]
            times = np.array([[measure() for measure in timers] for _ in range(ROUNDS)]).T
        for (actions, max_legal, _), own in zip(cases, times, strict=True):
            ratios = (f"{statistics.median(own / base):.2f}" for base in times[:2])
            row(agent, env, f"{actions:,}", max_legal or "", spread(list(own), ".0f"), *ratios)


def returns(agents: list[str], steps: int, seeds: int) -> None:
    header("task", "agent", "`max_legal`", f"return after {steps:,} steps")
    for (task, limit), agent in ((task, agent) for task in TASKS.items() for agent in agents):
        for max_legal in ("null", limit):
            keys = [f"env=examples/tasks.py:{task}", f"agent={agent}", f"total_steps={steps}"]
            calls = [(ours(*keys, f"max_legal={max_legal}", f"seed={seed}"),) for seed in range(seeds)]
            row(task, agent, max_legal, spread(column(on_cores(rate, calls), "eval_return_mean"), ".2f"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", default=["ppo", "c51"])
    parser.add_argument("--envs", nargs="+", default=["jax"], choices=list(ENVS))
    parser.add_argument("--sizes", nargs="+", type=int, default=[10_000, 27_472, 100_000])
    parser.add_argument("--flags", action="store_true", help="the environments give flags, and not lists")
    parser.add_argument("--returns", action="store_true")
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.returns:
        returns(arguments.agents, arguments.steps, arguments.seeds)
    else:
        configure_own_process()
        jax.config.update("jax_num_cpu_devices", len(os.sched_getaffinity(0)))  # as the command does
        speed(arguments.agents, arguments.envs, arguments.sizes, not arguments.flags)
