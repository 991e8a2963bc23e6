"""Who moves in which seat, and what the learner's rows then hold."""

from contextlib import closing

import jax
import numpy as np
import pytest

import jaxrl_masked as jm
from jaxrl_masked.rollouts.collector import make_collector
from jaxrl_masked.rollouts.runner import make_batch
from jaxrl_masked.self_play.seat_policy import SeatPolicy
from tests.games import Bids, Gifts, highest, jax_gifts, lowest
from tests.helpers import prepared, untrained

both = pytest.mark.parametrize("game", [Gifts, jax_gifts])


def first_game(setup):
    """The seats [7] and the rewards [7, S] of the rows of one game, and its actions."""
    if setup.on_device:
        collector, key = make_collector(*setup.jax_env(), setup.agent), jax.random.key(0)
        _, rollout = jax.jit(lambda: collector.collect(setup.agent.init(key), collector.init(key), key))()
        return jax.tree.map(lambda x: np.array(x)[:7, 0], (*rollout.rows.turn[:2], rollout.action))
    with closing(make_batch(setup.played(), [0])) as batch:
        rows = [batch.step(np.zeros(1, np.int32)).copy()]
        while len(rows) < 7:
            rows.append(batch.step(np.int32(rows[-1]["mask"].argmax(1))).copy())
    rows = np.concatenate(rows)
    return rows["seat"], rows["rewards"], rows["prev_action"][1:]


@pytest.mark.slow
@both
def test_in_self_play_every_move_is_a_row_with_the_rewards_of_every_seat(game):
    seat, rewards, actions = first_game(prepared(env=game))
    assert seat[:6].tolist() == [0, 1, 2] * 2
    for t in range(6):
        assert np.roll(rewards[t + 1], -t).tolist() == [actions[t], 10**t, 0]


@both
def test_a_list_puts_a_script_in_its_seat_and_partners_share_their_rewards(game):
    setup = prepared(env=game, self_play={"opponent": ["self", highest, "self"], "teams": [[0, 2]]})
    seat, rewards, actions = first_game(setup)
    assert seat[:4].tolist() == [0, 2, 0, 2] and not setup.on_device
    assert rewards[1].tolist() == [(actions[0] + 10) / 2, 1 + 2, (actions[0] + 10) / 2]


@pytest.mark.slow
@both
def test_an_opponent_has_a_memory_for_each_seat_that_it_holds(game):
    """Seat 0 never sees what the others do, but is paid its share of their actions."""
    policy, wanted = untrained(game, seed=3), 0
    for seat in (1, 2):
        player, mask = policy.player(), np.arange(3) != seat
        wanted += sum(player(np.float32([seat, t]), mask=mask) for t in (seat, seat + 3))
    seats = ["self", *[policy.player()] * 2]
    result = jm.evaluate(lowest, game, 1, opponent=seats, teams=[[0, 1, 2]])
    assert 3 * result.return_mean == pytest.approx(111_111 + 2 + wanted, abs=0.05)
    assert result.wins is None and "score" in str(result)


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_policy_acts_for_all_the_games_in_one_call(workers, monkeypatch):
    calls, answer = [], SeatPolicy.answer
    monkeypatch.setattr(SeatPolicy, "answer", lambda self, x: calls.append(len(x)) or answer(self, x))
    policy = untrained(Gifts)
    setup = prepared(env=Gifts, self_play={"opponent": [policy, policy, "self"]})
    with closing(make_batch(setup.played(), list(range(6)), workers=workers)) as batch:
        rows = batch.step(np.zeros(6, np.int32))
    assert calls == [6, 6] and rows["obs0"].tolist() == [[2, 2]] * 6


def test_a_teams_win_is_a_win_and_the_player_is_its_own_partner():
    result = jm.evaluate(highest, Bids, 8, opponent=lowest, teams=[[0, 2], [1, 3]])
    assert (result.wins, result.draws, result.returns) == (8, 0, (4,) * 8)


def test_seats_that_move_at_once_do_not_see_each_others_choice():
    seen = []
    jm.evaluate(lambda obs, mask, env: seen.append(obs.tolist()) or 2, Bids, 1, opponent="self")
    assert seen == [[seat, total] for total in (0, 8) for seat in range(4)]


def test_a_script_with_a_reset_has_a_copy_in_each_seat_of_each_game():
    class Counting:
        def reset(self):
            self.moves = 0

        def __call__(self, obs, *, mask, env):
            self.moves += 1
            assert self.moves == env.t + 1
            return self.moves

    assert jm.evaluate("random", Bids, 8, opponent=Counting()).wins < 8


def test_a_scripts_illegal_move_names_its_seat():
    with pytest.raises(jm.UsageError, match=r"playing b, chose 1, but the legal actions are \[0, 2\]"):
        jm.evaluate(lowest, Gifts, 1, opponent=lambda obs, mask, env: 1)


def test_the_pool_takes_its_share_of_the_games():
    setup = prepared(env=Gifts, self_play={"pool_share": 0.5, "random_share": 0.4})
    assert setup.opponent.shares == pytest.approx([0.3, 0.2, 0, 0.5])
    with closing(make_batch(setup.played(), list(range(200)))) as batch:
        late_starts = batch.step(np.zeros(200, np.int32))["seat"] > 0
    assert late_starts.mean() == pytest.approx(0.5 * 2 / 3, abs=0.1)
