import json
from pathlib import Path

import pytest

import jaxrl_masked as jm
from jaxrl_masked.cli.main import main
from jaxrl_masked.config.reading import resolve
from tests.games import Gifts, jax_gifts
from tests.helpers import Counter, fit, untrained


@pytest.mark.slow
@pytest.mark.parametrize(
    "env, agent", [("pgx/kuhn_poker", "ppo"), (jax_gifts, "c51"), (Gifts, "ppo"), (Gifts, "c51")]
)
def test_self_play_runs_through_to_a_saved_policy_that_can_be_an_opponent(env, agent):
    run = fit(env=env, agent=agent, eval={"episodes": 6})
    summary = json.loads((run.path / "summary.json").read_text())
    assert summary["eval_wins"] + summary["eval_draws"] + summary["eval_losses"] == 6
    assert resolve(run.path / "config.yaml", {"env": env}).self_play.opponent == (
        "self" if agent == "ppo" else "pool"
    )
    result = jm.evaluate(untrained(env), env, 6, opponent=run.path)
    assert result.opponent == str(run.path) and len(set(map(sum, result.by_seat))) == 1


@pytest.mark.slow
def test_a_saved_opponent_is_the_one_that_plays(capsys):
    """The first clone never bets or calls, so the second learns to win an ante in every hand."""
    env, folded = "pgx/kuhn_poker", jm.record(lambda obs, mask, env: 1, "pgx/kuhn_poker", 30, out="folded")
    small = {
        "env": env,
        "network": {"memory": "none", "encoder_sizes": [8], "head_sizes": []},
        "quiet": True,
        "devices": 1,
    }
    jm.fit(agent="bc", imitation={"data": folded.path}, bc={"lr": 0.05}, out="meek", **small)
    jm.fit(self_play={"opponent": "meek"}, total_steps=4000, out="bold", **small)
    assert main(["evaluate", "bold", "--opponent", "meek", "--episodes", "60", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["eval_wins"] == 60
    assert resolve("bold/config.yaml").self_play.opponent == str(Path("meek").resolve())


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"env": Counter, "self_play": {"opponent": "random"}}, "not a game for several players"),
        ({"env": Counter, "eval": {"opponent": "random"}}, "not a game for several players"),
        ({"env": Gifts, "self_play": {"opponent": "nowhere"}}, "nowhere, where there is no policy"),
        ({"env": Gifts, "self_play": {"opponent": "random", "pool_size": 3}}, "opponent is not the pool"),
    ],
)
def test_a_setting_that_does_not_fit_is_named(settings, message):
    with pytest.raises(jm.UsageError, match=message):
        fit(**settings)


def test_an_opponent_from_another_game_is_refused():
    with pytest.raises(jm.UsageError, match="trained on this game"):
        jm.evaluate(untrained(Gifts), Gifts, opponent=untrained(Counter))
