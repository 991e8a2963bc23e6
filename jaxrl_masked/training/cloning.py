"""Training an offline agent on recordings, in epochs."""

import math
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxrl_masked.core.types import Rollout, Tree
from jaxrl_masked.recordings.stream import StreamPosition, stream_rollouts
from jaxrl_masked.runtime.named_arrays import as_tree, named_arrays
from jaxrl_masked.runtime.seeds import Stream, generator
from jaxrl_masked.training.loop import Report, StepResult, Stopwatch, check_finite
from jaxrl_masked.training.setup import Setup


class CloningTrainer:
    """The `Trainer` of one offline run. A step is one update, and each epoch ends in a report.

    The run's weights are those of the epoch with the lowest held-out loss so far.

    Args:
      saved: the snapshot to go on from, which is empty for a new run
    """

    ahead = False

    def __init__(self, setup: Setup, saved: dict[str, Any]) -> None:
        assert setup.dataset and setup.split and setup.agent.score
        self._agent, self._split, self._actions = (agent := setup.agent), setup.split, setup.interface.actions
        self._state = state = setup.first_state(saved.get("agent"))
        self._rollouts = partial(stream_rollouts, setup.dataset, shape=(agent.rollout_length, agent.num_envs))
        self._rng = generator(setup.config.seed, Stream.IMITATION)
        self._first_carry = agent.empty_carry(agent.num_envs)
        example = next(self._rollouts(self._split.training))

        def learn(state: Tree, rollout: Rollout) -> Tree:
            return agent.learn(state, rollout, None, iteration=0)

        self._learn = jax.jit(learn, donate_argnums=0).lower(state, example).compile()
        score = jax.jit(setup.agent.score).lower(agent.weights(state), self._first_carry, example)
        self._score = score.compile()

        self.stopwatch, self._earlier_seconds = Stopwatch(), saved.get("seconds", 0)
        (self._steps, self._epochs), self._best = saved.get("counts", (0, 0)), saved.get("best", {})
        self._best_weights = as_tree(agent.weights(state), saved["kept"]) if self._best else None
        epoch = saved.get("epoch", {"rng": self._rng.bit_generator.state, "read": {}, "sums": {}})
        self._rng.bit_generator.state = epoch["rng"]
        self._begin_epoch(StreamPosition(**epoch["read"]), epoch["sums"])

    def step(self, runs: list[int]) -> dict[int, StepResult]:
        rollout = self._next
        self._state, metrics = self._learn(self._state, rollout)
        steps = int(rollout.valid.sum())
        choices = int((rollout.valid & self._actions.has_choice(rollout.rows.mask[:-1])).sum())
        self._steps += steps
        figures = {name: float(value) for name, value in metrics.items()}
        check_finite(figures, self._steps)
        for name, value in figures.items():
            count = choices if name == "imitation_accuracy" else steps
            total, counted = self._sums.get(name, (0, 0))
            self._sums[name] = (total + value * count, counted + count)
        return {0: None if self._read_ahead() else self._end_epoch()}

    def done(self, run: int) -> bool:
        return self._epochs >= self._split.epochs

    def env_steps(self, run: int) -> int:
        return self._steps

    def intact(self, run: int) -> bool:
        return False  # a failure may leave half an epoch counted

    def weights(self, run: int) -> Tree:
        return self._best_weights or jax.tree.map(np.array, self._agent.weights(self._state))

    def snapshot(self, run: int) -> dict[str, Any]:
        return {
            "agent": named_arrays(jax.device_get(self._state)),
            "counts": [self._steps, self._epochs],
            "seconds": self._earlier_seconds + self.stopwatch.read(),
            "epoch": {"rng": self._epoch_rng, "read": self._learned, "sums": self._sums},
            "best": self._best,
            "kept": named_arrays(self._best_weights),
        }

    def _begin_epoch(self, position: StreamPosition, sums: dict[str, tuple[float, int]]) -> None:
        """Start an epoch's stream at `position`. `sums` has each metric's total and count up to there."""
        self._epoch_rng, self._position, self._sums = self._rng.bit_generator.state, position, sums
        self._stream = self._rollouts(self._rng.permutation(self._split.training), position=position)
        self._read_ahead()

    def _read_ahead(self) -> bool:
        """Read the epoch's next rollout, and tell whether it has one."""
        self._learned = dict(vars(self._position))
        self._next: Any = next(self._stream, None)
        return self._next is not None

    def _end_epoch(self) -> Report:
        self._epochs += 1
        epoch, split, held_out = self._epochs, self._split, self._held_out_metrics()
        metrics = {name: total / max(count, 1) for name, (total, count) in self._sums.items()}
        # With nothing held out the loss is NaN, and the latest is the best.
        if not self._best or not held_out["held_out_loss"] >= self._best["held_out_loss"]:
            self._best = held_out | {"best_epoch": epoch}
            self._best_weights = jax.tree.map(np.array, self._agent.weights(self._state))
        self._begin_epoch(StreamPosition(), {})
        return Report(
            env_steps=self._steps,
            episodes=epoch * len(split.training),
            seconds=self._earlier_seconds + self.stopwatch.read(),
            return_mean=math.nan,
            length_mean=math.nan,
            metrics={"epoch": epoch} | metrics | held_out,
            weights=self._best_weights,
            summary=self._best | {"epochs": epoch, "held_out_episodes": len(split.held_out)},
        )

    def _held_out_metrics(self) -> dict[str, float]:
        """The loss and the accuracy on the held-out episodes. NaN stands for a mean over nothing."""
        carry, sums = self._first_carry, np.zeros(4)
        for rollout in self._rollouts(self._split.held_out):
            carry, scores = self._score(self._agent.weights(self._state), carry, rollout)
            sums += [np.asarray(x).sum(dtype=float) for x in scores]
        loss, correct, steps, choices = sums.tolist()
        loss, accuracy = loss / steps if steps else math.nan, correct / choices if choices else math.nan
        return {"held_out_loss": loss, "held_out_accuracy": accuracy}
