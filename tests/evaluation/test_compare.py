import json
import re
from pathlib import Path

import numpy as np
import pytest

import jaxrl_masked as jm
from examples.tasks import Cards85
from jaxrl_masked.cli.main import main
from tests import quirks
from tests.evaluation.envs import Noisy, Queue, Unseeded
from tests.helpers import TASKS, Counter, lowest, untrained


def always(action):
    return lambda obs, *, mask, env: action


@pytest.mark.parametrize("seed", range(3))
def test_a_difference_of_a_tenth_shows_under_a_noise_of_ten(seed):
    result = jm.compare({"worse": always(0), "better": always(1), "twin": always(0)}, Noisy, 100, seed=seed)
    found, alone = result.difference("better", "worse"), result.evaluations["better"]
    assert 0.05 < found.interval[0] < found.mean < found.interval[1] < 0.15 and alone.return_sem > 0.8
    assert result.difference("worse", "better").mean == -found.mean
    assert "better is clearly better than worse" in str(result) and "worse and twin cannot be told" in str(
        result
    )


@pytest.mark.slow
def test_one_command_compares_a_run_its_script_and_random_play(capsys):
    untrained(Cards85).save("run/policy.safetensors")
    Path("run/config.yaml").write_text(f"env: {TASKS}:Cards85")
    assert main(["trust", "run"]) == 0
    capsys.readouterr()
    players = ["run", f"{TASKS}:scripted", "random"]
    assert main(["compare", *players, "--episodes", "100", "--json", "--plot", "players.png"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert list(found["evaluations"]) == players and Path("players.png").read_bytes().startswith(b"\x89PNG")
    assert found["evaluations"]["run"] == jm.evaluate("run").summary()
    leads = [x["interval"][0] for x in found["differences"] if x["a"] == players[1]]
    assert len(leads) == 2 and min(leads) > 0
    assert main(["compare", *players, "--plot", "players.png"]) == 2


def test_players_that_met_other_episodes_are_not_said_to_have_met_the_same():
    result = jm.compare({"a": "random", "b": always(1)}, Unseeded, 4)
    assert "but not the same" in str(result) and list(result.evaluations) == ["a", "b"]
    assert jm.compare({"a": "random", "b": lowest, "c": untrained(Cards85)}, Cards85, 20).same_episodes


def test_plot_displays_without_the_inline_backend():
    figure = jm.compare({"a": "random", "b": always(1)}, Noisy, 4).plot()
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_script_that_fails_is_named():
    with pytest.raises(jm.UsageError, match="For the player mine: Episode 0, step 0"):
        jm.compare({"random": "random", "mine": always(7)}, Noisy)


def test_instances_come_side_by_side():
    def shortest(obs, *, mask, env):
        return np.where(mask, obs, np.inf).argmin()

    instances = [{"name": "a", "best": -10}, {"name": "b", "env_kwargs": {"jobs": [1, 2, 9]}}]
    result = jm.compare({"first": lowest, "shortest": shortest}, Queue, instances=instances, info_keys="cost")
    assert re.search(r"a +-10 +-10 \(gap 0.0%\) +-14 \(gap 40.0%\)\nb +-16 +-16", str(result))


def test_the_others_read_the_environment_as_the_policy_does():
    policy = untrained(quirks.LegalList, keys=quirks.ALL[quirks.LegalList])
    assert (
        jm.compare({"random": "random", "mine": policy}, quirks.LegalList, 4).evaluations["random"].episodes
        == 4
    )


@pytest.mark.parametrize(
    "last, keys, message",
    [
        (lambda obs: 0, {}, "The player last is <lambda>"),
        (untrained, {}, "For the player last: .*action_mask.* is missing"),
        ("random", {"best": 3}, "Did you mean best_of"),
    ],
)
def test_a_mistake_in_the_last_player_is_named_before_the_first_moves(last, keys, message):
    players = {"first": lambda obs, *, mask, env: pytest.fail("it moved"), "fits": untrained(Queue)}
    with pytest.raises(jm.UsageError, match=message):
        jm.compare(players | {"last": untrained(Counter) if last is untrained else last}, Queue, **keys)
