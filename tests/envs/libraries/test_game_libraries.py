"""OpenSpiel, RLCard, JaxMARL and PettingZoo, and objects of any library that the user makes."""

import importlib

import jax
import numpy as np
import pytest

import jaxrl_masked as jm
from jaxrl_masked.envs.games.jax_on_host import on_host
from jaxrl_masked.envs.loading import env_factory
from tests.helpers import opened, untrained


def make_game(name, **kwargs):
    pytest.importorskip(name.partition("/")[0])
    game = env_factory(name, kwargs)()
    return on_host(game.game)() if isinstance(game, jm.Env) else game


def play_game(game, seed, max_moves=30):
    """Return the players and observations of the first moves, which are random but fixed by `seed`."""
    rng = np.random.default_rng(seed)
    turns = []
    game.begin(seed)
    while game.seat >= 0 and len(turns) < max_moves:
        obs, info = game.view(game.seat)
        turns.append((game.seat, np.asarray(obs, np.float32).tobytes()))
        game.move(int(rng.choice(np.flatnonzero(info["action_mask"]))))
    return turns


@pytest.mark.parametrize(
    "name, appended_count",
    [
        ("pig", 2),
        ("catch", 0),
        ("gin_rummy", 0),
        ("kuhn_poker", 0),
        ("leduc_poker", 0),
        ("liars_dice", 0),
        ("universal_poker", 0),
        ("matrix_rps", 0),
    ],
)
def test_open_spiel_observation_identifies_the_player_once(name, appended_count):
    game = make_game(f"open_spiel/{name}")
    tensor_size = make_game(f"open_spiel/{name}", append_player_id=False).observation_space.shape[0]
    assert game.observation_space.shape == (tensor_size + appended_count,)
    players, observations = zip(*(x for seed in range(5) for x in play_game(game, seed)), strict=True)
    observations = np.stack([np.frombuffer(x, np.float32) for x in observations])
    assert (observations == np.equal(players, 0)[:, None]).all(0).any() or len(game.names) == 1


@pytest.mark.slow
def test_open_spiel_policies_with_and_without_the_player_id_play_each_other():
    name = "open_spiel/tic_tac_toe"
    old = untrained(lambda: make_game(name, append_player_id=False))
    new = untrained(name)
    assert [x._data.interface.obs.shape for x in (old, new)] == [(27,), (29,)]
    old_returns = jm.evaluate(old, name, 2, opponent=new.player(greedy=True), opening_moves=0).returns
    new_returns = jm.evaluate(new, name, 2, opponent=old.player(greedy=True), opening_moves=0).returns
    assert sum(old_returns) == -sum(new_returns)


@pytest.mark.parametrize(
    "name",
    ["negotiation", "negotiation(rng_seed=3)", "bridge_uncontested_bidding", "zerosum(game=negotiation())"],
)
def test_open_spiel_sampled_deal_follows_the_seed(name):
    game = make_game(f"open_spiel/{name}")
    deals = [play_game(game, seed, 1)[0] for seed in range(20)]
    assert len(set(deals)) > 15
    assert deals == [play_game(game, seed, 1)[0] for seed in range(20)]


@pytest.mark.parametrize(
    "name",
    ["blackjack", "bridge", "gin-rummy", "leduc-holdem", "limit-holdem", "mahjong", "no-limit-holdem", "uno"],
)
def test_rlcard_game_depends_only_on_its_seed(name):
    used_game = make_game(f"rlcard/{name}")
    for seed in range(6):
        assert play_game(used_game, seed) == play_game(make_game(f"rlcard/{name}"), seed)


@pytest.mark.slow
def test_rlcard_players_may_have_different_shapes():
    assert [space.shape for space, _ in make_game("rlcard/doudizhu").spaces] == [(790,), (901,), (901,)]


def test_pettingzoo_poker_draws_a_dealer_in_unseeded_games():
    pytest.importorskip("pygame")
    game = make_game("pettingzoo/classic/texas_holdem_no_limit-v6")
    first_players = set()
    for seed in [0, *[None] * 9]:
        game.begin(seed)
        first_players.add(game.seat)
    assert first_players == {0, 1}


def test_rlcard_dealer_is_random_unless_configured():
    for dealer_id, expected_count in [(None, 2), (1, 1)]:
        game = make_game("rlcard/no-limit-holdem", dealer_id=dealer_id)
        assert len({play_game(game, seed, 1)[0][0] for seed in range(10)}) == expected_count


@pytest.mark.parametrize("name, count", [("leduc-holdem", 3), ("limit-holdem", 1), ("no-limit-holdem", 24)])
def test_rlcard_rejects_unsupported_player_count(name, count):
    with pytest.raises(jm.UsageError, match=f"game_num_players is {count}, but rlcard/{name} supports 2"):
        make_game(f"rlcard/{name}", game_num_players=count)


def test_rlcard_env_class_gets_env_kwargs_as_its_config():
    class OwnEnv(pytest.importorskip("rlcard.envs.limitholdem").LimitholdemEnv):
        pass

    assert opened(OwnEnv, game_num_players=3).seats == 3


@pytest.mark.slow
@pytest.mark.parametrize("action, is_truncated", [(0, True), (2, False)])  # 2 ends the game
def test_jaxmarl_time_limit_is_truncation(action, is_truncated):
    game = make_game("jaxmarl/switch_riddle")
    game.begin(0)
    while game.seat >= 0:
        game.move(action)
    assert (game.truncated[0], game.terminated[0]) == (is_truncated, not is_truncated)


@pytest.mark.slow
def test_jaxmarl_team_may_have_several_agent_types():
    with jax.numpy_rank_promotion("allow"):
        assert make_game("jaxmarl/MPE_simple_crypto_v3").teams == [[0], [1, 2]]


@pytest.mark.parametrize(
    "library, function, name",
    [
        ("open_spiel", "pyspiel.load_game", "pig"),
        ("rlcard", "rlcard.make", "uno"),
        pytest.param("pgx", "pgx.make", "tic_tac_toe", marks=pytest.mark.slow),
        pytest.param("gymnax", "gymnax.make", "CartPole-v1", marks=pytest.mark.slow),
        pytest.param("jumanji", "jumanji.make", "Knapsack-v1", marks=pytest.mark.slow),
        pytest.param("jaxmarl", "jaxmarl.make", "switch_riddle", marks=pytest.mark.slow),
    ],
)
def test_library_object_loads_like_its_id(library, function, name):
    pytest.importorskip(library)
    expected = env_factory(f"{library}/{name}", {})()
    module, attribute = function.split(".")
    actual = env_factory(lambda: getattr(importlib.import_module(module), attribute)(name), {})()
    assert type(actual) is type(expected)
    assert (actual.observation_space, actual.action_space) == (
        expected.observation_space,
        expected.action_space,
    )


def test_turn_based_parallel_game_plays_like_its_aec_game():
    name = "pettingzoo/classic/tictactoe-v3"
    conversions = pytest.importorskip("pettingzoo.utils.conversions")
    actual = jm.evaluate(
        "random", lambda: conversions.turn_based_aec_to_parallel(make_game(name).original), 4
    )
    assert list(actual.returns) == list(jm.evaluate("random", name, 4).returns)


@pytest.mark.filterwarnings("ignore:.*identical")
def test_id_of_the_old_gym_loads_with_its_kwargs_and_time_limit(monkeypatch):
    old_gym = pytest.importorskip("gym")

    class Endless(old_gym.Env):
        observation_space = old_gym.spaces.Discrete(1)
        action_space = old_gym.spaces.Discrete(2)

        def __init__(self, reward):
            self.reward = reward

        def reset(self):
            return 0

        def step(self, action):
            return 0, self.reward, False, {}

    spec = old_gym.envs.registration.EnvSpec("Endless-v0", Endless, max_episode_steps=3, kwargs={"reward": 2})
    monkeypatch.setitem(old_gym.envs.registry, spec.id, spec)
    assert list(jm.evaluate("random", spec.id, 2).returns) == [6, 6]
    assert list(jm.evaluate("random", spec.id, 2, env_kwargs={"reward": 1}, old_gym=True).returns) == [3, 3]
