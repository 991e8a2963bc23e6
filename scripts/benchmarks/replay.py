"""Replay's memory and its cost for an update, on Cards85: `python -m scripts.benchmarks.replay`."""

import argparse
import statistics
import time

import jax
import numpy as np

import jaxrl_masked as jm
from jaxrl_masked.core.types import TimeStep
from scripts.benchmarks.measuring import ours, rate, spread

ENV = "examples/tasks.py:Cards85"
MILLION, TINY = 1_000_000, 2_048
# The observation, the mask, the action, the reward and the two flags.
RAW_BYTES = MILLION * (85 * 4 + 91 + 4 + 4 + 2)


def peak_bytes(buffer_size: int, steps: int) -> int:
    """The peak resident memory of a whole training command, on Linux."""
    settings = f"c51.buffer_size={buffer_size} total_steps={steps} c51.warmup=2000 eval.episodes=1".split()
    command = ours(f"env={ENV}", "agent=c51", "network.memory=none", "c51.dueling=true", *settings)
    return int(rate(command)["peak_mib"] * 2**20)


def timer(buffer_size: int, memory: str):
    """A function that times `learn` on a full buffer of random rows, and gives the seconds for one update."""
    agent = jm.pure.make_agent(
        env=ENV, agent="c51", network={"memory": memory}, c51={"buffer_size": buffer_size, "dueling": True}
    )
    rng, steps, batch = np.random.default_rng(0), agent.rollout_length, agent.num_envs
    rows = TimeStep(
        obs={
            "observation": rng.integers(91, size=(steps + 1, batch, 85), dtype=np.int32),
            "valid_actions": None,
        },
        mask=rng.random((steps + 1, batch, 91)) < 0.2,
        reward=rng.random((steps + 1, batch), np.float32),
        terminated=rng.random((steps + 1, batch)) < 1 / 13,
        truncated=np.zeros((steps + 1, batch), bool),
    )
    stored = steps // agent.sequence_length + 1
    rollout = jm.pure.Rollout(
        rows=rows,
        action=rows.mask[:-1].argmax(2).astype(np.int32),
        extras={},
        carry=jax.tree.map(lambda x: np.stack([x] * stored), agent.empty_carry(batch)),
        prev_action=np.zeros(batch, np.int32),
        first=np.ones(batch, bool),
    )
    rollout = jax.device_put(rollout)
    learn = jax.jit(lambda state, key, i: agent.learn(state, rollout, key, iteration=i), donate_argnums=0)
    state = jax.jit(agent.init)(jax.random.key(0))
    for _ in range(buffer_size // (steps * batch) + 1):  # iteration 0 only stores
        state, _ = jax.block_until_ready(learn(state, jax.random.key(0), 0))

    def seconds() -> float:
        nonlocal state
        key, began = jax.random.key(rng.integers(2**31)), time.perf_counter()
        state, metrics = jax.block_until_ready(learn(state, key, 10**6))
        return (time.perf_counter() - began) / int(metrics["gradient_steps"])

    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--steps", type=int, default=10_000, help="of each run whose memory is measured")
    arguments = parser.parse_args()

    added = [
        peak_bytes(MILLION, arguments.steps) - peak_bytes(TINY, arguments.steps)
        for _ in range(arguments.repeats)
    ]
    print(
        f"Peak memory of a million rows, over their raw data: {spread([x / RAW_BYTES for x in added], '.2f')}"
    )
    for memory in ("none", "gru"):
        small, large = timer(MILLION // 10, memory), timer(MILLION, memory)
        medians = []
        for _ in range(arguments.repeats):
            pairs = [(small(), large()) for _ in range(30)]
            medians.append([1000 * statistics.median(side) for side in zip(*pairs, strict=True)])
        few, many = zip(*medians, strict=True)
        ratio = spread([b / a for a, b in medians], ".2f")
        print(f"ms, memory={memory}: {spread(few, '.1f')}, ten times {spread(many, '.1f')}, ratio {ratio}")


if __name__ == "__main__":
    main()
