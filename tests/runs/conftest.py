"""A stand-in for learning. With it and `scores`, a whole `fit` on Gymnasium compiles nothing."""

import jax
import numpy as np
import pytest

from jaxrl_masked.runs import fit
from jaxrl_masked.training.loop import Report, Stopwatch


class FakeTrainer:
    """A `Trainer` whose every step counts as 100,000, and whose weights all equal the steps so far."""

    ahead = False

    def __init__(self, setup, runner, saved):
        self.stopwatch, self.shapes = Stopwatch(), setup.policy_data(None).weight_shapes()
        self.steps, self.total_steps = int(saved.get("steps", 0)), setup.config.total_steps

    def step(self, runs):
        self.steps += 100_000
        return {0: Report(self.steps, 0, self.stopwatch.read(), 0.0, 1.0, {}, self.weights(0))}

    def done(self, run):
        return self.steps + 100_000 > self.total_steps

    def env_steps(self, run):
        return self.steps

    def intact(self, run):
        return True

    def weights(self, run):
        return jax.tree.map(lambda x: np.full(x.shape, self.steps, x.dtype), self.shapes)

    def snapshot(self, run):
        return {"steps": np.array(self.steps)}


@pytest.fixture
def fake_trainer(monkeypatch):
    """Has `fit` step a `FakeTrainer`. The result is that class."""
    monkeypatch.setattr(fit, "SingleTrainer", FakeTrainer)
    return FakeTrainer
