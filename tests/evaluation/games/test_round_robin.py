import json

import jax.numpy as jnp
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from jaxrl_masked.cli.main import main
from tests.games import Bids, highest, lowest
from tests.helpers import ROOT, untrained


@pytest.mark.slow
@pytest.mark.parametrize("env", ["open_spiel/kuhn_poker", "pgx/kuhn_poker"])
def test_the_luck_of_the_deal_cancels_between_equal_players(env):
    policy = untrained(env)
    result = jm.compare({"a": policy, "b": policy}, env, 40)
    returns = result.evaluations["a"].returns
    assert len(set(returns)) > 1 and returns[::2] == tuple(-x for x in returns[1::2])
    assert result.difference("a", "b").interval == (0, 0) and result.ratings["a"].mean == pytest.approx(0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* played the same games")
def test_players_are_ranked_by_their_games_against_each_other():
    result = jm.compare(
        {"low": lowest, "random": "random", "high": highest}, Bids, 40, env_kwargs={"seats": 2}
    )
    low, random, high = result.ratings.values()
    assert low.mean < random.mean < high.mean and low.interval[1] < 0 < high.interval[0]
    assert result.difference("high", "low").mean == 4 and result.evaluations["high"].episodes == 80
    assert "high is clearly better than random" in str(result) and result.plot().axes


def make_sums(move_count):
    """Two players alternately choose 0, 1 or 2. The one with the larger sum wins 1 from the other."""

    def step(key, state, action, params):
        index, sums = state
        sums = sums.at[index % 2].add(action)
        return (index + 1, sums), jnp.sign(sums - sums[::-1]) * (index + 1 == move_count) * 1.0

    return jm.Game(
        seats=2,
        reset=lambda key, params: (0, jnp.zeros(2, int)),
        step=step,
        turn=lambda state: jnp.where(state[0] >= move_count, -1, state[0] % 2),
        observe=lambda state, seat: state[1] * 1.0,
        observation_space=spaces.Box(0, 99, (2,)),
        action_space=spaces.Discrete(3),
    )


@pytest.mark.slow
def test_the_lead_in_a_zero_sum_game_is_what_one_player_wins():
    with pytest.warns(UserWarning, match="played the same games"):
        result = jm.compare({"high": highest, "low": lowest}, make_sums(2), 20)
    assert result.difference("high", "low").mean == 1 and "the lead per game is 1 " in str(result)


@pytest.mark.slow
def test_deterministic_players_get_shared_random_openings():
    players = {"a": highest, "b": highest}
    result = jm.compare(players, Bids, 20, env_kwargs={"seats": 2, "rounds": 3})
    first, second = result.evaluations.values()
    assert first.opening_moves == 2 and set(first.returns) == {4, 5, 6} and first.returns == second.returns
    assert (first.wins, first.draws) == (first.losses, second.draws) and first.wins > 0
    assert jm.evaluate(highest, Bids, 8, env_kwargs={"rounds": 6}, opponent=lowest).opening_moves == 8
    assert jm.evaluate(highest, Bids, 8, env_kwargs={"rounds": 6}).opening_moves == 0


def test_the_command_takes_opening_moves(capsys):
    arguments = ["tests.games:highest", "--env", "tests.games:Bids", "--episodes", "40", "--json"]
    assert main(["evaluate", *arguments, "--opening-moves", "4"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["eval_opening_moves"] == 4 and summary["eval_return_mean"] == pytest.approx(3, abs=0.4)
    with pytest.raises(jm.UsageError, match="opening_moves is set, but env is not a game"):
        jm.evaluate("random", "CartPole-v1", opening_moves=2)


@pytest.mark.slow
def test_openings_in_jit_are_shared_by_both_seats():
    policy = untrained(make_sums(6))
    result = jm.compare({"a": policy, "b": policy}, make_sums(6), 40)
    returns = result.evaluations["a"].returns
    assert len(set(returns[::2])) > 1 and returns[::2] == tuple(-value for value in returns[1::2])


@pytest.mark.parametrize("last, expected", [(lowest, (4, 0, 0)), (highest, (0, 4, 0))])
def test_a_shared_highest_return_is_a_win_unless_all_share_it(last, expected):
    result = jm.evaluate(highest, Bids, 4, env_kwargs={"seats": 3}, opponent=["self", highest, last])
    assert (result.wins, result.draws, result.losses) == expected


def test_a_capped_game_is_no_win():
    assert jm.evaluate(highest, Bids, 4, opponent=lowest, max_steps=1).wins == 0


def test_with_an_opponent_they_all_meet_that_one():
    result = jm.compare({"low": lowest, "high": highest}, Bids, 4, opponent=lowest)
    assert not result.ratings and result.evaluations["low"].draws == 4


@pytest.mark.slow
def test_the_trick_taking_example_and_its_script(capsys):
    example = ROOT / "examples" / "whist.py"
    words = [
        "compare",
        f"{example}:scripted",
        "random",
        "--env",
        f"{example}:whist",
        "--episodes",
        "40",
        "--json",
    ]
    assert main(words) == 0
    (pair,) = json.loads(capsys.readouterr().out)["differences"]
    assert pair["b"] == "random" and pair["interval"][0] > 0


def test_the_gin_rummy_script_beats_random_play():
    assert jm.evaluate(f"{ROOT}/examples/gin_rummy.py:expert", "rlcard/gin-rummy", 10).wins == 10
