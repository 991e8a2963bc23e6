"""A run's verdict and best policy on environments that invite a false one."""

from contextlib import nullcontext

import numpy as np
import pytest

import jaxrl_masked as jm
from jaxrl_masked.runs.best import BestPolicy
from jaxrl_masked.training.loop import Report
from tests.fixtures.faults import CostAtTheEnd, Endless, GlobalGenerator, ProblemDrawnInInit
from tests.helpers import fit


def test_a_problem_drawn_in_init_never_beats_random_play(fake_trainer):
    summary = fit(env=ProblemDrawnInInit, total_steps=100_000, eval={"episodes": 32}).summary
    assert summary["eval_return_mean"] == summary["random_return_mean"] and not summary["beats_random"]


def test_a_stalling_policy_neither_beats_random_play_nor_is_the_best(fake_trainer, capsys):
    keys = {"eval": {"episodes": 20, "max_steps": 20}, "out": "run"}
    run = fit(env=CostAtTheEnd, total_steps=100_000, quiet=False, **keys)  # equal logits choose action 0
    assert (run.summary["eval_capped"], run.summary["beats_random"]) == (20, False)
    assert run.summary["best_eval_return_mean"] is None and not (run.path / "best.safetensors").exists()
    assert "That lead does not count" in capsys.readouterr().out
    assert jm.fit(out="run", resume=True, total_steps=200_000).summary["best_env_steps"] is None


@pytest.mark.parametrize("actions", [(0, 1), (1, 0)])
def test_the_best_policy_is_the_one_that_finishes(actions):
    def evaluate(weights, seed, **_):
        return jm.evaluate(lambda obs, *, mask, env: weights, CostAtTheEnd, 4, max_steps=3)

    saved = []
    best = BestPolicy(jm.Config(env=CostAtTheEnd), [], evaluate, saved.append)
    for steps, action in enumerate(actions, 1):
        best.evaluate(Report(steps, 1, 1.0, 0.0, 1.0, {}, action))
    assert saved[-1] == 1 and best.figures["best_eval_capped"] == 0


def test_an_evaluation_beside_training_does_not_reseed_its_global_generator():
    def evaluate(weights, seed, **_):
        return jm.evaluate("random", GlobalGenerator, 2)

    best = BestPolicy(jm.Config(env=GlobalGenerator, eval={"every": 1}), [], evaluate, lambda weights: None)
    draws = set()
    for steps in (1, 2):
        best.review(Report(steps, 1, 1.0, 0.0, 1.0, {}, 0), nullcontext, last=False)
        draws.add(np.random.random())
    assert len(draws) == 2 and best.figures["best_env_steps"] == 2


@pytest.mark.slow
def test_evaluating_an_endless_task_costs_a_fraction_of_training(fake_trainer):
    class Counted(Endless):
        total_step_count = 0

        def step(self, action):
            Counted.total_step_count += 1
            return super().step(action)

    keys = {"eval": {"episodes": None, "max_steps": 10_000}, "network": {"memory": "none"}}
    summary = fit(env=Counted, total_steps=200_000, **keys).summary
    assert Counted.total_step_count < 20_000
    assert summary["random_return_mean"] / summary["eval_length_mean"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.slow
def test_progress_shows_the_reward_per_step_until_an_episode_ends(no_evaluation, capsys):
    class Constant(Endless):
        def get_reward(self, action):
            return np.float32(0.25)

    fit(env=Constant, quiet=False)
    lines = [line for line in capsys.readouterr().out.splitlines() if "steps/s" in line]
    assert lines and all("reward per step 0.25 " in line for line in lines)
