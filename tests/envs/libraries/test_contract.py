"""What the environments of every library in the registry must do, once they are opened."""

import tomllib
from contextlib import closing
from functools import cache, partial

import numpy as np
import pytest

import jaxrl_masked as jm
from jaxrl_masked.envs.games.jax_game import GameEnv
from jaxrl_masked.envs.games.jax_on_host import on_host
from jaxrl_masked.envs.games.seated_host import SeatedEnv
from jaxrl_masked.envs.games.seating import against_random
from jaxrl_masked.envs.gym.batch import GymBatch
from jaxrl_masked.envs.jax.as_gym import AsGym
from jaxrl_masked.envs.loading import LIBRARIES
from tests.helpers import ROOT, opened

# For each library: an id with short episodes, its seats, and whether it has a mask.
EXAMPLES = {
    "builtin": ("Pairs", 1, True),
    "gymnax": ("Catch-bsuite", 1, False),
    "jaxmarl": ("switch_riddle", 3, False),
    "jumanji": ("Knapsack-v1", 1, True),
    "open_spiel": ("leduc_poker", 2, True),
    "pettingzoo": ("classic/tictactoe-v3", 2, True),
    "pgx": ("tic_tac_toe", 2, True),
    "rlcard": ("leduc-holdem", 2, True),
}

pytestmark = pytest.mark.parametrize("library", ["builtin", *LIBRARIES])


@cache
def example(library):
    """Its example, opened, and a function that makes it as a Gymnasium environment for one player."""
    env = opened(f"{library}/{EXAMPLES[library][0]}")
    make = on_host(env.env.game) if isinstance(env.env, GameEnv) else env.env
    make = partial(SeatedEnv, make, env.interfaces, against_random(env.game)) if env.game else make
    return env, cache(partial(AsGym, make)) if isinstance(make, jm.Env) else make


def random_play(library, seed):
    """80 rows of random legal play. Each passes the checks that training makes."""
    (env, make), rng, rows = example(library), np.random.default_rng(0), []
    action = np.zeros(1, env.interface.actions.code)
    with closing(GymBatch(make, env.interface, [seed])) as batch:
        for _ in range(80):
            rows.append(batch.step(action).copy())
            action[0] = env.interface.actions.draw(rng, rows[-1]["mask"][0])
    return np.concatenate(rows)


def test_its_seats_and_its_mask_are_found(library):
    env, _ = example(library)
    assert (env.seats, env.interface.task.masked) == EXAMPLES[library][1:]
    assert random_play(library, 0)["mask"].all() != env.interface.task.masked


def test_episodes_end_in_a_row_of_their_own_and_begin_with_no_reward(library):
    rows = random_play(library, 0)
    last = rows["terminated"] | rows["truncated"]
    assert last.sum() >= 2 and rows["first"].tolist() == [True, *last[:-1]]
    assert not (rows["first"] & last).any() and not rows["reward"][rows["first"]].any()
    assert rows["reward"].any() and rows["mask"].any(1).all()


def test_the_seed_decides_the_episodes(library):
    first, again, other = (random_play(library, seed) for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_a_mistake_in_the_id_or_its_keywords_is_named(library):
    name = f"{library}/{EXAMPLES[library][0]}"
    assert opened(name.upper()).interface == example(library)[0].interface
    with pytest.raises(jm.UsageError, match=f"Did you mean {name}"):
        opened(name + "x")
    with pytest.raises(jm.UsageError, match=r"env_kwargs does not fit.*no_such_keyword"):
        opened(name, no_such_keyword=1)


def test_the_extra_that_users_are_told_to_install_exists(library):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert (library in extras and library in " ".join(extras["test"])) == (library != "builtin")
