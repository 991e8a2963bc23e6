"""Episodes that are cut at max_steps, in comparisons and in sweeps."""

import json

import pytest

import jaxrl_masked as jm
from jaxrl_masked.evaluation import evaluator
from jaxrl_masked.sweeps.folder import claim_folder
from jaxrl_masked.sweeps.plan import SweepPlan
from jaxrl_masked.sweeps.ranking import get_comparable_returns
from tests.fixtures.faults import CostAtTheEnd, Endless


def choose_zero(obs, *, mask, env):
    return 0


def choose_one(obs, *, mask, env):
    return 1


def finish_half(obs, *, mask, env):
    if env.step_count == 0:
        env.step_count = 1 if obs[0] < 0.5 else 2
    return int(env.step_count == 1)


class Survival(Endless):
    def step(self, action):
        return self.get_observation(), 1.0, bool(action), False, {}


class SurvivalWithPenalty(Endless):
    def step(self, action):
        return self.get_observation(), -1.0 if action else 1.0, bool(action), False, {}


@pytest.mark.parametrize("player", [choose_zero, finish_half])
def test_unpaid_costs_win_no_comparison(player):
    result = jm.compare({"stalls": player, "finishes": choose_one}, CostAtTheEnd, 20, max_steps=5)
    assert result.difference("stalls", "finishes").clearly_positive
    assert "clearly better" not in str(result) and "cannot be ranked" in str(result)
    (pair,) = result.summary()["differences"]
    assert (pair["a"], pair["clearly_better"]) == ("finishes", False)


@pytest.mark.parametrize(
    "env, better", [(Endless, choose_one), (Survival, choose_zero), (SurvivalWithPenalty, choose_zero)]
)
def test_a_capped_lead_counts_if_no_cost_is_outstanding(env, better):
    result = jm.compare({"better": better, "random": "random"}, env, 20, max_steps=20)
    assert "better is clearly better than random over the first 20 steps" in str(result)


@pytest.mark.parametrize("episodes, expected", [(None, 16), ("auto", 16), (20, 20)])
def test_an_automatic_count_stops_early_if_no_episode_ends(episodes, expected, monkeypatch):
    monkeypatch.setattr(evaluator, "MAX_STEPS", 5)
    assert jm.evaluate("random", Endless, episodes, max_steps=5).episodes == expected


def test_a_truncation_at_the_cap_is_a_completed_episode():
    assert jm.evaluate("random", "MountainCar-v0", 2, max_steps=200).capped == 0


def test_a_sweep_ranks_a_stalling_setting_last():
    players = [choose_zero, finish_half, choose_one]
    plan = SweepPlan({"out": "s"}, {"sweep": {"grid": {"ppo.lr": [0.1, 0.2, 0.3]}}})
    with claim_folder(plan) as sweep_directory:
        for trial, player in zip(sweep_directory.waiting(), players, strict=True):
            directory = sweep_directory.trial_path(trial)
            directory.mkdir(parents=True)
            summary = jm.evaluate(player, CostAtTheEnd, 20, max_steps=5).summary()
            (directory / "summary.json").write_text(json.dumps(summary))
            (directory / "config.yaml").write_text("seed: 0")
    ranking = sweep_directory.ranking()
    assert [line["setting"] for line in ranking] == [2, 1, 0]
    assert (ranking[2]["capped_fraction"], ranking[2]["low"]) == (1, None)


def test_endless_evaluations_of_different_lengths_rank_by_reward_per_step():
    summaries = {
        "short": jm.evaluate(choose_one, Endless, 2, max_steps=5).summary(),
        "long": jm.evaluate("random", Endless, 2, max_steps=50).summary(),
    }
    assert get_comparable_returns(summaries) == {"short": 50, "long": summaries["long"]["eval_return_mean"]}
