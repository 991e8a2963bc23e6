import itertools
import json
import re
from functools import partial
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from examples.tasks import Cards85
from jaxrl_masked.cli.main import main
from jaxrl_masked.evaluation import evaluator
from jaxrl_masked.evaluation.evaluator import Evaluator
from tests.evaluation.envs import Noisy, Queue, Unseeded
from tests.games import Gifts
from tests.helpers import Counter, jax_counter, jax_duel, lowest, opened, untrained


def test_each_environment_has_a_quota_so_short_episodes_are_not_favoured():
    lengths = itertools.cycle([1, 20])
    result = jm.evaluate(untrained(Counter), lambda: Counter(next(lengths)), 10, num_envs=2)
    assert sorted(result.returns) == [1] * 5 + [210] * 5
    assert (result.return_mean, result.return_std, result.length_mean, result.capped) == (
        105.5,
        104.5,
        10.5,
        0,
    )


@pytest.mark.parametrize("env", [Counter, jax_counter])
@pytest.mark.parametrize("length, capped", [(10**9, 7), (4, 0)])
def test_an_endless_episode_is_cut_and_reported(env, length, capped):
    result = jm.evaluate(untrained(env), env, 7, env_kwargs={"length": length}, max_steps=4, num_envs=3)
    assert (result.episodes, result.capped, result.return_mean) == (7, capped, 10)
    assert ("cut at the step cap" in str(result)) == bool(capped)


@pytest.mark.slow
def test_evaluation_plays_as_the_policy_does():
    policy, env, returns = untrained(Cards85), Cards85(), []
    player = policy.player()
    for seeds in Evaluator(opened(Cards85), None, 99, 1).seeds(3, range(6)):
        obs, _ = env.reset(seed=seeds.env)
        player.reset()
        returns.append(0)
        for _ in range(12):
            obs, reward, *_ = env.step(player(obs))
            returns[-1] += reward
    assert list(jm.evaluate(policy, Cards85(), 6, seed=3).returns) == returns
    assert not np.array_equal(jm.evaluate(policy, Cards85(), 6, seed=3, greedy=False).returns, returns)


def test_other_spaces_are_shown_side_by_side():
    with pytest.raises(
        jm.UsageError, match=r"(?s)trained on obs float32\[4\]; 2 actions.*has obs int32\[1\]"
    ):
        jm.evaluate(untrained("builtin/CartPole"), "examples.tasks:TwentyOne")


def test_a_policy_from_a_jax_environment_plays_its_gymnasium_twin():
    assert jm.evaluate(untrained(jax_counter), Counter, 2).returns == (6, 6)


@pytest.mark.slow
@pytest.mark.parametrize("env", [Cards85, "builtin/Pairs", Gifts, jax_duel])
def test_episode_i_depends_only_on_the_seed_and_on_i(env):
    for player in ("random", untrained(env)):
        many = jm.evaluate(player, env, 9, greedy=False, num_envs=4, seed=1).returns
        assert jm.evaluate(player, env, 5, greedy=False, num_envs=1, seed=1).returns == many[:5]
    assert len({jm.evaluate("random", env, 9, seed=seed).returns for seed in (1, 2)}) == 2


@pytest.mark.slow
@pytest.mark.parametrize("env", [Cards85, "builtin/Pairs"])
def test_every_player_meets_the_same_episodes_and_a_recording_meets_others(env):
    def starts(recording):
        return [repr(jax.tree.map(lambda x: x[0], [x["obs"], x["mask"]])) for x in recording]

    for i, player in enumerate(["random", lowest, untrained(env)]):
        result = jm.evaluate(player, env, 6, record=f"scored{i}")
        assert tuple(jm.Recording(f"scored{i}").returns) == result.returns
    scored = [starts(jm.Recording(f"scored{i}")) for i in range(3)]
    assert scored[0] == scored[1] == scored[2] and len(set(scored[0])) > 3
    shown = starts(jm.record("random", env, 6, out="demos"))
    assert sum(a == b for a, b in zip(scored[0], shown, strict=True)) <= 1  # Pairs has few first cards


def test_a_vector_environment_plays_the_same_episodes():
    vector = gym.vector.SyncVectorEnv([Cards85] * 3)
    for player in ("random", lowest):
        assert jm.evaluate(player, vector, 7).returns == jm.evaluate(player, Cards85, 7).returns


def test_random_play_is_uniform_over_what_is_legal_in_each_part():
    env = partial(
        type("Parts", (Counter,), {"action_space": spaces.MultiDiscrete([3, 2])}), mask=[1, 0, 1, 1, 1]
    )
    moves = np.concatenate([x["action"] for x in jm.record("random", partial(env, length=100), 20, out="d")])
    pairs, counts = np.unique(moves, axis=0, return_counts=True)
    assert pairs.tolist() == [[0, 0], [0, 1], [2, 0], [2, 1]] and abs(counts - 500).max() < 70


def test_identical_episodes_are_called_so():
    with pytest.warns(UserWarning, match="All 10 episodes were identical"):
        jm.evaluate(lowest, Queue, 10)


INSTANCES = """
- {name: small, best: "10", env_kwargs: {jobs: [3, 2, 1]}}
- {name: large, best: {cost: 20}, env_kwargs: {jobs: [2, 4, 6]}}
- jobs: [1, 1, 1]
"""


def test_each_instance_is_played_once_in_order_with_its_gap(capsys):
    Path("shop.yaml").write_text(INSTANCES, "utf-8-sig", newline="\r\n")
    result = jm.evaluate(lowest, Queue, instances="shop.yaml", info_keys=["cost", "more.end"])
    assert result.returns == (-14, -20, -6) and result.infos == {"cost": (14, 20, 6), "more.end": (6, 12, 3)}
    assert [(x.name, x.gap) for x in result.instances] == [("small", 0.4), ("large", 0), ("2", None)]
    assert re.search(r"small +-14 +14 +6 +10 +40.0%", str(result)) and result.gap_mean == 0.2
    assert "mean gap 20.0%, on 2 of the 3 instances" in str(result)
    with pytest.warns(UserWarning, match="evenly"):
        result = jm.evaluate(lowest, Queue, 5, instances=[{}, {"jobs": [1, 1, 1]}])
    assert result.returns == (-14, -6, -14, -6, -14)
    once, repeated = (jm.evaluate(lowest, Queue, n, instances=[{}, {"jobs": [1, 1, 1]}]) for n in (2, 20))
    assert repeated.return_interval == pytest.approx(once.return_interval)

    words = ["random", "--env", "tests.evaluation.envs:Queue", "--instances", "shop.yaml", "info_keys=cost"]
    assert main(["evaluate", *words, "--best-of", "60", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["eval_gap_mean"] == 0 and found["actions"][:2] == [[2, 1, 0], [0, 1, 2]]


def test_a_gap_never_flatters():
    def gap(env, best, **options):
        return jm.evaluate(lowest, env, instances=[{"best": best}], **options).gap_mean

    assert gap(Queue, 10, max_steps=1) is None and gap(Queue, {"return": 20}) == 1.7
    with pytest.warns(UserWarning, match="read as a cost"):
        assert gap(Queue, 20) == -0.3
    mixed = jm.evaluate(lowest, Noisy, instances=[{"best": 50}] * 8)
    assert min(mixed.returns) < 0 < max(mixed.returns)
    assert mixed.gap_mean == pytest.approx(1 - mixed.return_mean / 50)


def test_tries_that_begin_differently_are_refused():
    with pytest.raises(jm.UsageError, match="began differently"):
        jm.evaluate("random", Unseeded, 1, best_of=4)


@pytest.mark.slow
def test_the_best_of_many_tries_is_one_batch_and_can_be_played_again():
    steps, policy = [], untrained(Cards85)

    class Watched(Cards85):
        def step(self, action):
            steps.append(self)
            return super().step(action)

    result = jm.evaluate(policy, Watched, 1, best_of=20)
    assert (
        len(set(steps[-20:])) == 20
        and result.return_mean > jm.evaluate(policy, Cards85, 1, best_of=1).return_mean
    )
    moves = iter(result.actions[0])
    assert jm.evaluate(lambda obs, *, mask, env: next(moves), Cards85, 1).returns == result.returns


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"policy": "runs/nowhere"}, "There is no policy"),
        ({"policy": lambda obs: 0}, r"Give a function \(obs, \*, mask, env\)"),
        ({"instances": "nowhere.yaml"}, "Cannot read the instances"),
        ({"instances": []}, "a list of 1 to"),
        ({"instances": [{}, {"job": [1]}]}, "In the instance 1: env_kwargs does not fit Queue"),
        ({"instances": [{}, {"jobs": "abc"}]}, "In the instance 1: The environment raised ValueError"),
        ({"instances": [{"best": 3, "jobs": [1]}]}, "unknown key jobs.*\n.*under env_kwargs"),
        ({"instances": [{"best": "low"}]}, "no number"),
        ({"instances": [{"best": {"cost": 3}}]}, "not in info_keys"),
        ({"instances": [{"name": "a", "best": 1}] * 2}, "two instances named a"),
        ({"best_of": 0}, "best_of is 0"),
        ({"info_keys": "more"}, "info's more is .* must be a number"),
        ({"env": jax_counter, "info_keys": "cost"}, "has no info"),
        ({"env": None}, "Give env="),
    ],
)
def test_a_mistake_is_named_before_the_player_moves(keys, message):
    with pytest.raises(jm.UsageError, match=message):
        jm.evaluate(**{"policy": lambda obs, *, mask, env: pytest.fail("it moved"), "env": Queue} | keys)


def test_a_list_of_episodes_as_the_policy_gives_a_short_error():
    episodes = [{"obs": [[0.123456789] * 9] * 9, "action": np.zeros((9, 9)), "reward": [[[1.5] * 9] * 9]}] * 9
    with pytest.raises(jm.UsageError, match="Give a function") as error:
        jm.evaluate(episodes, Queue)
    assert len(str(error.value)) < 400


def test_an_info_that_never_comes_is_named():
    with pytest.warns(UserWarning, match="info_keys has cots"):
        assert jm.evaluate("random", Queue, 9, info_keys="cots").summary()["eval_info_cots"] is None


@pytest.mark.parametrize("seconds, episodes", [(1e9, 400), (0, 100)])
def test_auto_plays_400_episodes_unless_that_is_slow(seconds, episodes, monkeypatch):
    monkeypatch.setattr(evaluator, "AUTO_SECONDS", seconds)
    assert jm.evaluate("random", Queue, "auto").episodes == episodes
