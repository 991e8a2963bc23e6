"""Where our own time goes: `python -m scripts.benchmarks.inside`. Leave the machine idle.

Training steps are compiled once, and then timed in alternation, with a JAX device for each core.
"""

import argparse
import os
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import jaxrl_masked as jm
from jaxrl_masked.config.reading import parse_overrides, resolve
from jaxrl_masked.networks.memory.cell import Cell
from jaxrl_masked.rollouts.device_runner import DeviceRunner
from jaxrl_masked.runtime.compiling import compiler_options, configure_own_process
from jaxrl_masked.training.setup import prepare
from scripts.benchmarks.measuring import header, row, spread
from scripts.benchmarks.workloads import JITTED, changed

REPEATS = 5


class Step(NamedTuple):
    call: Callable[[], None]  # one rollout, and learning from it
    rows: int
    mib: float  # of the state and the program's scratch space, on all devices
    weights: int  # in matrices


def training_step(words: list[str], **more: object) -> Step:
    setup = prepare(resolve(None, parse_overrides([*words, "total_steps=1e9"]) | more))
    agent, state, iteration = setup.agent, setup.first_state(), 0
    runner = DeviceRunner(setup.opened.env, setup.interface, agent, None, None)
    with runner.playing(np.random.default_rng(0)):
        runner.begin(state)

    def call() -> None:
        nonlocal state, iteration
        state, iteration = runner.iterate(state, iteration)[0], iteration + 1

    for _ in range(3 if setup.config.agent == "c51" else 1):  # C51 first fills a batch
        call()
    memory = runner._step.result().memory_analysis()
    mib = (memory.temp_size_in_bytes + memory.argument_size_in_bytes) * agent.shards.count / 2**20
    weights = sum(x.size for x in jax.tree.leaves(agent.weights(state).params) if x.ndim == 2)
    return Step(call, agent.num_envs * agent.rollout_length, mib, weights)


def seconds(*calls: Callable[[], object]) -> np.ndarray:
    """[calls, REPEATS]: the time of a call, as a mean over at least a third of a second."""

    def timed(call: Callable[[], object]) -> float:
        began, count = time.perf_counter(), 0
        while (spent := time.perf_counter() - began) < 1 / 3:
            jax.block_until_ready(call())
            count += 1
        return spent / count

    return np.array([[timed(call) for call in calls] for _ in range(REPEATS)]).T


def cells() -> None:
    """Each cell's speed, and the share of the better of NumPy's and JAX's matmul rates that it reaches."""
    kinds = [f"network.memory={cell}" for cell in ("gru", "lstm", "mingru", "lru")]
    kinds += ["network.matmul=bfloat16", "devices=1", "num_envs=256"]
    steps = [training_step(changed(JITTED, "num_envs=64", kind)) for kind in kinds]
    matrix = np.random.default_rng(0).random((2048, 2048), np.float32)
    placed, square = jax.device_put(matrix), jax.jit(lambda x: x @ x)
    square(placed)
    times = seconds(*(step.call for step in steps), lambda: square(placed), lambda: matrix @ matrix)
    peak = 2 * 2048**3 / times[-2:].min(0)
    header("setting", "rows/s", "MFLOP a row", f"% of {spread(peak / 1e9, '.0f')} GFLOPS")
    for kind, step, spent in zip(kinds, steps, times, strict=False):
        flops = 2 * step.weights * (1 + 3 * 4)  # acting, and then four epochs of both passes
        share = 100 * flops * step.rows / spent / peak
        row(f"`{kind}`", spread(step.rows / spent, ",.0f"), f"{flops / 1e6:.1f}", spread(share, ".0f"))


def wide(actions: int) -> jm.Env:
    """Episodes of 20 steps, in which every third action is legal."""

    def shown(t: jax.Array) -> tuple[jax.Array, jm.TimeStep]:
        mask = (jnp.arange(actions) + t) % 3 == 0
        return t, jm.TimeStep(obs=jnp.sin(jnp.arange(16) * t), mask=mask, reward=1.0, terminated=t == 20)

    return jm.Env(
        reset=lambda key, params: shown(jnp.int32(0)),
        step=lambda key, t, action, params: shown(t + 1),
        observation_space=spaces.Box(-1, 1, (16,)),
        action_space=spaces.Discrete(actions),
    )


def growth() -> None:
    header("agent", "change", "time, as a multiple", "MiB", "weights, as a multiple")
    for agent, words in {
        "ppo": [],
        "c51": ["c51.warmup=0", "c51.buffer_size=10000", "c51.dueling=true"],
    }.items():
        sizes = {"91 actions": (91, []), "910 actions": (910, []), "10,000 actions": (10_000, [])}
        if agent == "ppo":
            sizes["10 x the environments"] = (91, ["num_envs=160"])
            sizes["10 x the rollout"] = (91, ["ppo.rollout_length=320"])
        steps = [training_step([f"agent={agent}", *words, *more], env=wide(n)) for n, more in sizes.values()]
        times = seconds(*(step.call for step in steps))
        for name, step, spent in zip(sizes, steps, times, strict=True):
            weights = step.weights / steps[0].weights
            row(agent, name, spread(spent / times[0], ".1f"), f"{step.mib:,.0f}", f"{weights:.1f}")


def sequential_scan(h: jax.Array, share: jax.Array, new: jax.Array, first: jax.Array) -> jax.Array:
    """The minGRU's recurrence, from `h` [B, H] by `share` towards `new` [T, B, H], as the cell runs it."""

    def step(carry: tuple[jax.Array], row: tuple[jax.Array, jax.Array]) -> tuple[tuple[jax.Array], jax.Array]:
        h = row[0] * carry[0] + row[1]
        return (h,), h

    return Cell(h.shape[1]).scan(step, (h,), (1 - share, share * new), first)[1]


def associative(h: jax.Array, share: jax.Array, new: jax.Array, first: jax.Array) -> jax.Array:
    """`sequential_scan`, in a number of rounds that is logarithmic in T."""
    keep = jnp.where(first[..., None], 0, 1 - share)
    kept, added = jax.lax.associative_scan(
        lambda a, b: (a[0] * b[0], b[0] * a[1] + b[1]), (keep, share * new)
    )
    return kept * h[None] + added


def scans() -> None:
    header("T x B, of 128 units", "an associative scan's time over the sequential one's")
    rng = np.random.default_rng(0)
    for steps, batch in [(32, 8), (128, 1), (128, 16), (1024, 4)]:
        shapes = [(batch, 128), (steps, batch, 128), (steps, batch, 128)]
        given = jax.device_put(
            [*(rng.random(x, np.float32) for x in shapes), rng.random((steps, batch)) < 0.05]
        )
        calls = []
        for scan in (sequential_scan, associative):
            gradient = jax.grad(lambda *x, scan=scan: jnp.square(scan(*x)).sum(), (1, 2))
            program = jax.jit(gradient, compiler_options=compiler_options())
            calls.append(lambda program=program, given=given: program(*given))
        np.testing.assert_allclose(calls[0](), calls[1](), atol=1e-3)
        sequential, parallel = seconds(*calls)
        row(f"{steps} x {batch}", spread(parallel / sequential, ".2f"))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cells, growth, scans)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    jax.config.update("jax_num_cpu_devices", os.cpu_count() or 1)
    configure_own_process()
    for name in parser.parse_args().only:
        parts[name]()
