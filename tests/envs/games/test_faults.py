"""Games whose seats' rewards, turns or masks do not fit together."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Discrete

import jaxrl_masked as jm
from jaxrl_masked.evaluation.checking import random_play
from tests.games import Bids, Gifts, jax_gifts
from tests.helpers import prepared


@pytest.fixture(autouse=True)
def brief_checks(monkeypatch):
    monkeypatch.setattr(random_play, "EPISODES", 10)


def spoiled(change):
    class Spoiled(Gifts):
        def step(self, action):
            super().step(action)
            if self.t == 2:
                change(self)

    return Spoiled


@pytest.mark.parametrize(
    "game, message",
    [
        (spoiled(lambda x: x.rewards.update(d=1)), "rewards has 'd', but possible_agents is"),
        (spoiled(lambda x: x.rewards.update(c=np.nan)), "A move of b paid c nan"),
        (spoiled(lambda x: setattr(x, "rewards", [1, 2, 3])), "Give a dict"),
        (spoiled(lambda x: setattr(x, "agent_selection", 2)), "agent_selection has 2"),
        (spoiled(lambda x: setattr(x, "agent_selection", "a")), "allows no action"),
        (
            lambda: replace(jax_gifts(), step=lambda key, t, action, params: (t + 1, 1.0)),
            "rewards of shape ()",
        ),
        (lambda: replace(jax_gifts(), step=lambda key, t, action, params: t + 1), "Return (state, rewards)"),
        (lambda: replace(jax_gifts(), turn=lambda t: t), "turn is 3, but its seats are 0 to 2"),
        (lambda: replace(jax_gifts(), turn=lambda t: t / 2), "turn is float32[]"),
        (lambda: replace(jax_gifts(), mask=lambda t: jnp.ones(3) * (t != 4)), "allows no action"),
        (lambda: replace(jax_gifts(), teams=[[0, 1], [1, 2]]), "has the seat 1 twice"),
    ],
)
def test_check_names_the_fault(game, message):
    (fault,) = jm.check(game).faults
    assert message in fault


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda x: setattr(x, "_cumulative_rewards", {"c": 3}), r"c got 10 by `rewards` .* but 3 by last"),
        (lambda x: x.rewards.update(a=np.inf), "A move of b paid a inf"),
        (lambda x: setattr(x, "action_space", lambda agent: Discrete(4)), "action_space changed from"),
    ],
)
def test_fit_and_evaluate_stop_where_check_does(change, message):
    with pytest.raises(jm.UsageError, match=message):
        prepared(env=spoiled(change))
    with pytest.raises(jm.UsageError, match=message):
        jm.evaluate("random", spoiled(change))


def test_a_game_that_cannot_remove_a_player_is_told_how():
    (fault,) = jm.check(spoiled(lambda x: x.terminations.update(c=True))).faults
    assert "c, who is out" in fault and "_was_dead_step" in fault


def test_a_seat_that_is_paid_before_it_moves_is_no_fault():
    assert jm.check(jax_gifts, env_kwargs={"moves": 2}).ok


def test_check_tries_every_role():
    class Loud(Bids):
        def shown(self, total):
            return super().shown(total) | {"hand_1": np.float32([500, 0])}

    result = jm.check(Loud, env_kwargs={"first": 5, "seats": 2})
    assert "hand [1]" in result.facts["roles"] and any("As hand: obs reached 500" in x for x in result.hints)


def test_seats_that_always_win_together_get_a_hint_to_name_their_teams():
    def step(key, t, action, params):
        return t + 1, action * jnp.array([1, -1, 1])

    game = replace(jax_gifts(), step=step)
    assert any("self_play.teams=[[0,2],[1]]" in hint for hint in jm.check(game).hints)
    assert not any("teams" in hint for hint in jm.check(game, self_play={"teams": [[0, 2]]}).hints)


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"self_play.teams": [[0, 4]]}, "has the seat 4, which this game lacks"),
        ({"self_play.teams": [0, 2]}, "a list of seats for each team"),
        ({"self_play.roles": {"a": ["boss"], "b": [1, 2]}}, r"leaves out seat 3 \(hand_3\)"),
        ({"self_play.roles": {"../a": [0], "b": [1, 2, 3]}}, "a name of letters and digits"),
        ({"self_play.roles": {"a": [0, 1], "b": [2, 3]}, "env_kwargs.first": 5}, "One policy plays a role"),
        ({"self_play.opponent": "[self, random]"}, "lists 2 players, but the game has 4 seats"),
        ({"self_play.opponent": ["random"] * 4}, "has self in the player's own seats"),
        ({"self_play.opponent": "self", "record": "games"}, "a recording holds one"),
        ({"self_play.opponent": "pool", "env_kwargs.first": 5}, "the game has the roles boss, hand"),
        ({"ppo.rollout_length": 4, "self_play.opponent": "self"}, "Raise it to at least 8"),
        ({"eval.opponent": lambda obs, mask, env: None}, "playing hand_1, chose None"),
        ({"network.critic_input": "info.hands"}, "reset's info lacks it"),
        ({"network.critic_input": "obs.hands", "agent": "c51"}, "c51 has no critic"),
    ],
)
def test_a_key_that_does_not_fit_the_game_is_named(keys, message):
    with pytest.raises(jm.UsageError, match=message):
        prepared(env=Bids, **keys)
