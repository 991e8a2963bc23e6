import numpy as np
import pytest

import jaxrl_masked as jm
from jaxrl_masked.evaluation.checking import random_play
from tests.games import Gifts, jax_gifts
from tests.helpers import untrained

both = pytest.mark.parametrize("game", [Gifts, jax_gifts])


@both
def test_a_seat_sees_its_own_turns_and_gets_what_others_turns_pay_it(game):
    gifts = {0: [100, 100_000], 1: [1 + 1000, 0], 2: [10 + 10_000, 0]}
    seats = set()
    for episode in jm.record(untrained(game), game, 12, out="played", greedy=False):
        seat = int(episode["obs"][0, 0])
        seats.add(seat)
        assert episode["obs"].tolist() == [[seat, seat], [seat, seat + 3], [seat, 6]]
        assert (episode["reward"] - episode["action"]).tolist() == gifts[seat]
    assert seats == {0, 1, 2}


@pytest.mark.slow
@both
def test_a_game_that_ends_before_a_seat_moves_still_pays_it(game):
    result = jm.evaluate(untrained(game, memory="none"), game, 30, env_kwargs={"moves": 2})
    assert result.returns.count(10) == 10 and result.length_mean == 1
    assert result.by_seat == ((0, 0, 10), (0, 0, 10), (10, 0, 0))
    assert (result.opponent, result.wins, result.draws, result.losses) == ("random", 10, 0, 20)


def test_a_player_is_not_asked_to_move_in_a_finished_game():
    def player(obs, *, mask, env):
        assert env.t < 2
        return mask.argmax()

    assert 10 in jm.record(player, Gifts, 12, out="played", env_kwargs={"moves": 2}).returns


def test_a_seat_that_is_knocked_out_loses_to_whoever_wins_later():
    class KnockOut(Gifts):
        """Each move puts the mover out, and the last pays 1."""

        def step(self, action):
            mover = self.agent_selection
            self.rewards = dict.fromkeys(self.agents, 0) | {"c": int(mover == "c")}
            self.terminations[mover] = True
            self.agent_selection = {"a": "b"}.get(mover, "c")
            self.infos[self.agent_selection]["action_mask"] = np.ones(3)

    assert jm.evaluate(untrained(KnockOut, memory="none"), KnockOut, 6).by_seat == (
        (0, 0, 2),
        (0, 0, 2),
        (2, 0, 0),
    )


@pytest.mark.slow
def test_a_game_that_is_already_seated_is_an_ordinary_environment():
    env = jm.pure.make_env(jax_gifts)
    result = jm.evaluate(untrained(env), env, 9)
    assert (result.episodes, result.by_seat) == (9, None)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["pgx/tic_tac_toe", "pettingzoo/classic/tictactoe-v3"])
def test_tic_tac_toe_is_scored_as_its_final_boards_say(env):
    lines = np.array([[0, 1, 2], [3, 4, 5], [6, 7, 8], [0, 3, 6], [1, 4, 7], [2, 5, 8], [0, 4, 8], [2, 4, 6]])
    recording = jm.record(lambda obs, mask, env: mask.argmax(), env, 40, out="played")
    for episode in recording:
        board = (episode["obs"] if env.startswith("pgx") else episode["obs"]["observation"])[-1]
        own, other = board.reshape(9, 2)[lines].all(1).any(0).tolist()
        assert episode["reward"].sum() == own - other
    assert {-1, 1} <= set(recording.returns)


def test_check_plays_every_seat(monkeypatch):
    monkeypatch.setattr(random_play, "EPISODES", 60)

    class Rigged(Gifts):
        def step(self, action):
            assert (self.t, action) != (2, 1)
            super().step(action)

    assert jm.check(Gifts).ok and not jm.check(Rigged).ok


def test_a_pettingzoo_method_is_told_whose_turn_it_is():
    class Asked(Gifts):
        def legal_moves(self, agent):
            return {0, 1, 2} - {self.possible_agents.index(agent)}

    assert jm.check(Asked, mask="method.legal_moves", mask_form="indices").ok
