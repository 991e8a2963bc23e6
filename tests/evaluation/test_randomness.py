"""Environments whose episodes depend on more than their seeds."""

import random

import gymnasium as gym
import numpy as np
import pytest

import jaxrl_masked as jm
from tests.fixtures.faults import Base, FixedSeed, GlobalGenerator, ProblemDrawnInInit


def choose_zero(obs, *, mask, env):
    return 0


class OwnGeneratorInInit(ProblemDrawnInInit):
    def __init__(self):
        self.prize = np.random.default_rng().random()


class UnseededRewards(Base):
    length = 2

    def get_reward(self, action):
        return random.random()


class FixedSeedWithNoise(FixedSeed):
    def get_reward(self, action):
        return self.generator.random() + 1e-6 * random.random()


@pytest.mark.parametrize("env", [ProblemDrawnInInit, OwnGeneratorInInit])
def test_all_players_get_the_same_copies(env):
    result = jm.compare({"a": "random", "b": choose_zero}, env)
    first, second = result.evaluations.values()
    assert first.returns == second.returns and result.same_episodes and "clearly" not in str(result)
    prizes = np.unique(first.returns)
    assert len(prizes) == 16 and first.return_sem == pytest.approx(prizes.std(ddof=1) / 4)


def test_one_copy_of_many_possible_gives_no_interval():
    result = jm.evaluate("random", ProblemDrawnInInit, num_envs=1)
    assert result.summary()["eval_return_interval"] == [None, None] and "no interval" in str(result)


@pytest.mark.parametrize("player", ["random", choose_zero])
def test_a_fixed_seed_repeats_no_episode(player):
    result = jm.evaluate(player, FixedSeed)
    assert result.returns == pytest.approx(np.random.default_rng(42).random(100))
    assert result.return_interval[0] < 0.5 < result.return_interval[1]


@pytest.mark.parametrize("player", ["random", choose_zero])
def test_nearly_repeated_episodes_count_once(player):
    result = jm.evaluate(player, FixedSeedWithNoise, 96)
    assert result.return_sem == pytest.approx(np.random.default_rng(42).random(6).std(ddof=1) / 6**0.5, 1e-3)


def test_a_seeded_global_generator_is_paired():
    result = jm.compare({"a": "random", "b": choose_zero}, GlobalGenerator)
    assert result.same_episodes and result.evaluations["a"].returns == result.evaluations["b"].returns


def test_hidden_unseeded_randomness_is_unpaired():
    result = jm.compare({"a": "random", "b": choose_zero}, UnseededRewards)
    assert not result.same_episodes and "unpaired" in str(result) and result.difference("a", "b").has_interval


def test_vector_environments_are_classified_too():
    assert jm.evaluate("random", gym.make_vec("CartPole-v1", 4), 8).randomness == "seed"
    assert jm.evaluate("random", gym.vector.SyncVectorEnv([ProblemDrawnInInit] * 4), 8).randomness == "copy"


def test_best_of_rejects_tries_on_different_problems():
    with pytest.raises(jm.UsageError, match="depend on more than their seed"):
        jm.evaluate("random", ProblemDrawnInInit, 1, best_of=4)


def test_a_seeded_environment_is_made_no_more_often():
    closed = []

    class Counted(Base):
        def close(self):
            closed.append(self)

    result = jm.evaluate("random", Counted, 8, num_envs=4)
    assert result.randomness == "seed" and len(closed) == 1 + 4
