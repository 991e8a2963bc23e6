import io
import re

import numpy as np
from gymnasium import spaces

from jaxrl_masked.cli.main import main
from jaxrl_masked.envs.games.host_game import as_text
from jaxrl_masked.evaluation.games import terminal
from tests.games import Bids
from tests.helpers import untrained


def play(env, typed, monkeypatch, capsys, *words):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    assert main(["play", str(untrained(env).save("policy")), "--env", env, "--seed", "0", *words]) == 0
    return capsys.readouterr().out


def test_a_person_plays_by_name_or_number_and_sees_no_hidden_card(monkeypatch, capsys):
    shown = play("open_spiel/kuhn_poker", "raise\n BET\n1\nq\n", monkeypatch, capsys)
    assert "0: Pass   1: Bet" in shown and shown.count("none of the legal moves") == 1
    assert "You are player_1" in shown and "Your total after 2 games" in shown
    assert re.search(r"The moves of player_1 were (Pass|Bet)\.\nThe game is over: player_0 gains", shown)
    assert re.search(r"^\d[pb]*$", shown, re.M) and not re.search(r"^\d \d", shown, re.M)


def test_with_perfect_information_each_move_is_shown_at_once(monkeypatch, capsys):
    shown = play("open_spiel/tic_tac_toe", "", monkeypatch, capsys, "--seat", "1")
    assert re.search(r"player_0: x\(\d,\d\)\n\n[.x]{3}\n", shown)


def test_neither_an_ignored_part_nor_a_simultaneous_move_is_shown(monkeypatch, capsys):
    class Open(Bids):
        def __init__(self):
            super().__init__()
            self.metadata = {"hidden_information": False}

        def observation_space(self, agent):
            return spaces.Dict(dict.fromkeys(("mine", "hands"), super().observation_space(agent)))

        def shown(self, total):
            return {name: {"mine": x, "hands": x} for name, x in super().shown(total).items()}

    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    terminal.play(untrained(Open, keys={"ignore": "obs.hands"})._data, Open, {}, seat=1, greedy=None, seed=0)
    shown = capsys.readouterr().out
    assert "mine" in shown and "hands" not in shown and "boss:" not in shown


def test_a_board_of_planes_is_shown_as_one_grid():
    board = np.array([[[1, 0], [0, 0]], [[0, 1], [1, 0]]])
    assert as_text({"observation": board, "action_mask": 0}) == "observation: \n1 .\n2 1"
