import dataclasses
import sys
from importlib import import_module

import gym as old_gym
import jax
import jax.numpy as jnp
import nbclient
import nbformat
import numpy as np
import pytest
import shimmy
from gymnasium import spaces

import jaxrl_masked as jm
from tests.helpers import ROOT, Counter, fit, opened, untrained


def first_legal(obs, *, mask, env):
    return mask.argmax()


def test_gymnax_keeps_the_final_observation_and_calls_a_time_limit_truncation():
    states = []

    def spy(obs, *, mask, env):
        states.append(env)
        return len(states) % 2

    (episode,) = jm.record(spy, "Gymnax/cartpole-v1", 1, out="d", env_kwargs={"max_steps_in_episode": 5})
    assert (len(episode["action"]), episode["terminated"], episode["truncated"]) == (5, False, True)
    env, params = pytest.importorskip("gymnax").make("CartPole-v1")
    wanted = env.step(jax.random.key(0), states[-1], 1, params)[0]
    np.testing.assert_allclose(episode["obs"][-1], wanted, atol=1e-6)


def test_jumanjis_time_limit_is_truncation_and_its_mask_is_found():
    kwargs = {"num_rows": 8, "num_cols": 8, "time_limit": 2}
    for episode in jm.record(first_legal, "jumanji/Snake-v1", 3, out="d", env_kwargs=kwargs):
        assert (len(episode["action"]), episode["terminated"], episode["truncated"]) == (2, False, True)
        assert (episode["mask"] == episode["obs"]["action_mask"]).all()


@pytest.mark.slow
def test_jumanji_trains_inside_jit_and_ends_by_termination():
    run = fit(env="jumanji/Knapsack-v1", network={"memory": "none"}, record="d")
    assert run.config.mask == "obs.action_mask" and run.summary["eval_return_mean"] > 5
    for episode in jm.Recording("d"):
        assert episode["terminated"] and len(set(episode["action"].tolist())) == len(episode["action"])
        assert episode["reward"].sum() == pytest.approx(episode["obs"]["values"][0, episode["action"]].sum())


@pytest.mark.slow
def test_pgx_gives_its_own_mask_and_rewards():
    (episode,) = jm.record(first_legal, "pgx/2048", 1, out="d")
    assert episode["terminated"] and episode["reward"].sum() > 50 and not episode["mask"][:-1].all()


def test_popgyms_ids_work_as_they_are():
    assert opened("popgym-RepeatPreviousEasy-v0").interface.actions.width == 4


@pytest.mark.parametrize(
    "env, kwargs, message",
    [
        ("gymnax/CartPole", {}, "Did you mean gymnax/CartPole-v1"),
        ("gymnax/CartPole-v1", {"size": 3}, "env_kwargs does not fit gymnax/CartPole-v1"),
        ("gymnax/MNISTBandit-bsuite", {}, "would download"),
        ("jumanji/Sokoban-v0", {}, "would download"),
        ("pgx/bridge_bidding", {}, "downloads nothing"),
        ("pettingzoo/connect_four-v3", {}, "Did you mean pettingzoo/classic/connect_four-v3"),
        ("pettingzoo/classic/connect_four-v3", {"rows": 3}, "env_kwargs does not fit"),
        ("pgx/2048", {"size": 3}, "env_kwargs does not fit"),
    ],
)
def test_what_cannot_be_used_is_refused_by_name(env, kwargs, message):
    with pytest.raises(jm.UsageError, match=message):
        opened(env, **kwargs)


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pgx", None)
    with pytest.raises(jm.UsageError, match=r"jaxrl-masked\[pgx\]"):
        opened("pgx/2048")


class OldCountdown(old_gym.Env):
    observation_space = old_gym.spaces.Discrete(4)
    action_space = old_gym.spaces.Discrete(2)

    def seed(self, seed):
        pass

    def reset(self):
        self.left = 3
        return self.left

    def step(self, action):
        self.left -= 1
        return self.left, 1.0, self.left == 0, {}

    def action_masks(self):
        return [False, True]


def test_an_old_gym_environment_works_by_the_key_that_its_error_names_and_under_shimmy():
    with pytest.raises(jm.UsageError, match="old_gym=true"):
        opened(OldCountdown)
    jm.record(first_legal, OldCountdown, 1, out="d", old_gym=True)
    for episode in jm.record(
        first_legal, lambda: shimmy.GymV21CompatibilityV0(env=OldCountdown()), 1, out="d"
    ):
        assert (episode["obs"].tolist(), episode["action"].tolist()) == ([3, 2, 1, 0], [1, 1, 1])


def test_gymnax_categories_are_one_hot_unless_stored_weights_took_them_for_a_quantity():
    lake = "gymnax/FrozenLake-misc"
    assert opened(lake).interface.obs.counts == (16,)
    as_released = dataclasses.replace(
        jm.pure.make_env(lake), observation_space=spaces.Box(0, 15, (), np.int32)
    )
    assert len(jm.evaluate(untrained(as_released), lake, 2).returns) == 2


@pytest.mark.parametrize(
    "space, mask, wanted, terminated",
    [
        (spaces.Discrete(2), [0, 0], [0, 0], True),
        (spaces.Discrete(2), [0, 1], [0, 1], False),
        (spaces.MultiDiscrete([2, 3]), [[0, 0, 0], [0, 0, 1]], [[0, 0, 0], [0, 0, 1]], False),
        (spaces.MultiDiscrete([3, 3]), [[0, 0, 0], [0, 0, 1]], [[1, 0, 0], [0, 0, 1]], False),
        (spaces.MultiDiscrete([3, 3]), [[0, 0, 0], [0, 0, 0]], [[1, 0, 0], [1, 0, 0]], True),
    ],
)
def test_a_dead_end_in_jumanji_ends_the_episode(space, mask, wanted, terminated):
    no = jnp.bool_(False)
    row = jm.TimeStep(obs={"action_mask": jnp.array(mask, bool)}, terminated=no, truncated=no)
    row = import_module("jaxrl_masked.envs.libraries.from_jumanji")._without_dead_ends(row, space)
    assert (row.obs["action_mask"].tolist(), row.terminated) == (wanted, terminated)


@pytest.mark.slow
def test_a_snake_that_traps_itself_does_not_stop_the_run():
    run = fit(env="jumanji/Snake-v1", env_kwargs={"num_rows": 3, "num_cols": 3}, total_steps=2000, record="d")
    assert run.summary["env_steps"] > 1900 and any(x["terminated"] for x in jm.Recording("d"))


@pytest.mark.slow
def test_jumanji_leaves_a_notebooks_plots_alone():
    code = "import jaxrl_masked as jm; jm.pure.make_env('jumanji/Snake-v1'); assert __IPYTHON__"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    assert nbclient.execute(notebook, cwd=ROOT).cells[0].execution_count == 1


def test_a_job_shop_gets_a_table_of_its_available_operations():
    class Shop(Counter):
        __module__, action_space = "job_shop_lib.learning", spaces.MultiDiscrete([3, 2], start=[0, -1])

        def get_available_actions_with_ids(self):
            return [(0, 1, 0), (5, 0, 2), (5, 1, 2)]  # operation, machine, job

    env = opened(Shop, "method").env()
    assert (np.argwhere(env.action_masks()) + env.action_space.start).tolist() == [[0, -1], [2, 0], [2, 1]]
