"""Environments as users bring them. Each raises on an illegal action, so that playing one is the proof."""

import dataclasses
import itertools
from functools import partial
from pathlib import Path

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from jaxrl_masked.cli.main import main
from jaxrl_masked.codec.building import InterfaceSettings
from jaxrl_masked.config.reading import resolve
from jaxrl_masked.envs.gym.batch import GymBatch
from jaxrl_masked.envs.opening import open_env
from jaxrl_masked.evaluation.checking import random_play
from tests import quirks
from tests.helpers import SMALL, Counter, dataset, fit, jax_counter, train, untrained
from tests.quirks import Pick

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
EACH = pytest.mark.parametrize("env", quirks.ALL, ids=lambda env: env.__name__)


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(random_play, "STEPS", 200)


def opened(env, **keys):
    config = resolve({"env": env}, keys)
    return open_env(env, config.env_kwargs, InterfaceSettings.of(config), 0, for_training=True)


def own_mask(env, info):
    """The mask as the environment gives it outside the observation, or None."""
    for name in ("valid_action_mask", "action_masks"):
        if hasattr(env, name):
            return method() if callable(method := getattr(env, name)) else method
    return next(iter(info.values()), None)


def play(policy, env):
    (obs, info), state = (env.reset(), {}) if isinstance(env, quirks.OldReset) else env.reset(seed=0), None
    for _ in range(5):
        action, state = policy.act(obs, state, mask=own_mask(env, info), greedy=False)
        assert action in env.action_space
        obs, _, terminated, _, info = env.step(action)
    assert terminated


@EACH
def test_check_passes_with_the_keys_and_has_nothing_to_add(env):
    result = jm.check(env, **quirks.ALL[env])
    assert (result.faults, result.hints) == ((), ())


@pytest.mark.parametrize("env", [x for x in quirks.ALL if x.action_space == Pick.action_space])
def test_the_rows_have_the_masks_of_the_plain_environment(env):
    def masks(env, **keys):
        make, interface, *_ = opened(env, **keys)
        batch, action, seen = GymBatch(make, interface, [3]), np.zeros(1, np.int32), []
        for _ in range(12):
            seen.append(batch.step(action)["mask"][0].tolist())
            action[0] = seen[-1].index(True)
        return seen

    assert masks(env, **quirks.ALL[env]) == masks(Pick)


@pytest.mark.slow
@pytest.mark.parametrize("env, agent", list(zip(quirks.ALL, itertools.cycle(["ppo", "ppo", "c51"]))))
def test_it_trains_and_its_saved_policy_plays_and_records(env, agent, capsys):
    fit(env=env, agent=agent, out="run", total_steps=64, **quirks.ALL[env], checkpoint={"seconds": None})
    play(policy := jm.load("run"), env())
    assert main(["evaluate", "run", "--sample"]) == 0 and "over 4 episodes" in capsys.readouterr().out
    recording = jm.record(policy, env, 4, out="demos", num_envs=4)
    assert recording.lengths.tolist() == [5] * 4 and recording.action_space == env.action_space
    again = jm.save_episodes(recording[:], "again", env, **quirks.ALL[env])
    np.testing.assert_equal(again[:], recording[:])


@pytest.mark.parametrize(
    "env, keys, message",
    [
        (quirks.WithMission, {}, r"ignore=\[obs.mission\]"),
        (quirks.WithMission, {"ignore": "obs.misson"}, "Did you mean obs.mission"),
        (quirks.WithMission, {"ignore": "obs.mission,obs.values"}, "nothing is left"),
        (quirks.OldReset, {}, "old_gym=true"),
        (quirks.OtherMethod, {"mask": "method.valid_mask"}, "Did you mean method.valid_action_mask"),
        (quirks.OtherMethod, {"mask": "method.step"}, "needs arguments"),
        (quirks.LegalList, {"mask": "info.legal_actions"}, "mask_form=indices"),
        (quirks.LegalList, {"mask_form": "indices"}, "no mask was found.\n.*\n.*mask=info.legal_actions"),
        (quirks.TupleAction, {"mask": "info.legal"}, "is a set.*\n.*mask_form=indices"),
        (quirks.RowForEachPart, {}, "could be a table.*\n.*mask_form=parts"),
        (Counter, {"mask_form": "indices"}, "looks like flags"),
        (jax_counter, {"mask_form": "indices"}, "looks like flags"),
        (Counter, {"mask_form": "indices", "env_kwargs.mask": [0, 3]}, "lists 3, but .* from 0 to 2"),
        (Counter, {"mask_form": "indices", "env_kwargs.mask": 1}, "Give a list"),
        (Counter, {"mask_form": "indices", "env_kwargs.mask": []}, "allows no action"),
    ],
)
def test_a_refusal_names_the_keys_that_would_work(env, keys, message):
    with pytest.raises(jm.UsageError, match=message):
        opened(env, **keys)


@pytest.mark.parametrize(
    "legal",
    [
        [2, 0],
        {0, 2},
        (np.array([0, 2]),),
        range(0, 3, 2),
        [0, 2, -1],
        {0: 1, 1: 0, 2: True},
        {0: None, 2: None},
    ],
)
def test_any_collection_lists_the_legal_actions(legal):
    make, interface, *_ = opened(Counter, mask_form="indices", env_kwargs={"mask": legal})
    assert GymBatch(make, interface, [0]).step(np.zeros(1, np.int32))["mask"].tolist() == [[1, 0, 1]]


@pytest.mark.slow
def test_a_policy_that_takes_lists_also_takes_bools_and_batches():
    policy = untrained(quirks.LegalList, keys=quirks.ALL[quirks.LegalList], memory="none")
    obs = np.zeros((2, 6), np.float32)
    assert policy.act_batch(obs, mask=[[4], {1}])[0].tolist() == [4, 1]
    assert policy.act_batch(obs, mask=np.eye(6, dtype=bool)[[4, 1]])[0].tolist() == [4, 1]
    with pytest.raises(jm.UsageError, match="looks like flags"):
        policy.act(obs[0], mask=[0, 0, 0, 0, 1, 0])


@pytest.mark.slow
def test_a_batch_of_dict_actions_is_a_dict_of_arrays():
    policy, obs = untrained(quirks.DictAction), np.zeros((2, 6), np.float32)
    by_member = {"card": np.eye(6)[[4, 1]], "call": np.eye(2)[[1, 0]]}
    by_env = [{key: x[i] for key, x in by_member.items()} for i in range(2)]
    for mask in (by_member, by_env):
        actions, state = policy.act_batch(obs, None, mask=mask)
        np.testing.assert_equal(actions, {"card": [4, 1], "call": [1, 0]})
    np.testing.assert_equal(policy.act_batch(obs, state, mask=by_env, prev_action=actions)[0], actions)
    assert policy.act(obs[0], None, mask={"card": np.eye(6)[3], "call": None})[0]["card"] == 3
    with pytest.raises(jm.UsageError, match=r'mask\["call"\] is missing'):
        policy.act(obs[0], None, mask={"card": np.ones(6)})


def test_an_ignored_part_may_be_absent_and_is_dropped_from_a_recording_that_has_it():
    class Noted(Pick):
        observation_space = spaces.Dict(note=spaces.Discrete(9), values=Pick.observation_space)

        def observe(self):
            return {"note": 7, "values": self.values}

    policy = untrained(Noted, keys={"ignore": ["obs.note"]}, memory="none")
    assert policy.act({"values": np.zeros(6)}, mask=np.eye(6)[2])[0] == 2
    whole = jm.record(lambda obs, *, mask, env: mask.argmax(), Noted, 2, out="whole")
    less = jm.save_episodes("whole", "less", ignore=["obs.note"])
    np.testing.assert_equal(less[1], whole[1] | {"obs": {"values": whole[1]["obs"]["values"]}})
    assert dataset("less").interface.task == policy._interface.task


@pytest.mark.parametrize("env", [quirks.DictAction, quirks.OtherMethod, quirks.WithMission, quirks.LegalList])
def test_a_vector_of_them_is_read_alike(env):
    vector, single = (
        opened(x, **quirks.ALL[env]) for x in (lambda: gym.vector.SyncVectorEnv([env] * 3), env)
    )
    assert vector.interface == single.interface and vector.interface.task.masked


def test_a_vector_that_drops_an_undeclared_mask_is_refused():
    with pytest.raises(jm.UsageError, match=r"has the mask obs.action_mask, but its space does not"):
        opened(lambda: gym.vector.SyncVectorEnv([quirks.UndeclaredMask] * 2))


class Ancient:
    """No subclass of anything, with Gym's spaces, `seed`, and a time limit in the info."""

    def __init__(self):
        import gym as old

        self.observation_space = old.spaces.Tuple(
            [old.spaces.Discrete(99), old.spaces.Dict(t=old.spaces.Box(0, 9, ()))]
        )
        self.action_space = old.spaces.Discrete(2)

    def seed(self, seed):
        self.card = seed % 99

    def reset(self):
        self.t = 0
        return self.card, {"t": 0}

    def step(self, action):
        self.t += 1
        return (
            (self.card, {"t": self.t}),
            1,
            bool(action) or self.t == 2,
            {"TimeLimit.truncated": not action and self.t == 2},
        )


def test_the_old_gym_interface_keeps_its_seed_and_tells_a_time_limit_from_an_ending():
    make, interface, *_ = opened(Ancient, old_gym=True)
    batch, actions = GymBatch(make, interface, [5, 7]), np.array([0, 1], np.int32)
    assert batch.step(actions)["obs0"].tolist() == [5, 7]
    rows = [batch.step(actions).copy() for _ in range(2)]
    assert [(x["terminated"].tolist(), x["truncated"].tolist()) for x in rows] == [
        ([0, 1], [0, 0]),
        ([0, 0], [1, 0]),
    ]


def test_an_old_environment_under_gymnasiums_wrappers(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Old-v0", quirks.OldReset, max_episode_steps=3)
    monkeypatch.setitem(gym.registry, "Old-v0", spec)
    result = jm.check("Old-v0", old_gym=True)
    assert (result.faults, result.hints, result.facts["lengths"]) == ((), (), "3 to 3, mean 3")


def test_a_list_becomes_an_array_where_only_that_is_taken():
    def make(table: np.ndarray, names: list):
        assert (table.shape, names) == ((1, 2), [1])
        return Pick()

    def content(goal: np.ndarray | None):
        assert goal == [1, 2]
        return Pick()

    assert jm.check(content, env_kwargs={"goal": [1, 2]}).ok
    assert jm.check(make, env_kwargs={"table": [[1, 2]], "names": [1]}).ok


def test_an_observation_that_will_not_become_an_array():
    class Tensor:
        def __array__(self, *_, **__):
            raise RuntimeError("it requires grad")

        tolist = __array__

    space = spaces.Dict(hand=Counter.observation_space)
    with pytest.raises(jm.UsageError, match=r'obs\["hand"\] is .*\n.*Tensor: it requires grad'):
        opened(Counter, env_kwargs={"space": space, "obs": {"hand": Tensor()}})


@pytest.mark.parametrize(
    "space, message",
    [
        (spaces.Box(-np.inf, np.inf, (2,), np.int64), "too many to choose from"),
        (spaces.Dict(card=spaces.Discrete(2), bid=spaces.Box(0, 1)), "mixes discrete parts with floats"),
    ],
)
def test_action_spaces_that_stay_refused(space, message):
    with pytest.raises(jm.UsageError, match=message):
        opened(type("Odd", (Pick,), {"action_space": space}))


def jax_with(action_space, mask, pay):
    def timestep(t, reward):
        return t, jm.TimeStep(obs=t[None] * 1.0, mask=mask, reward=reward, terminated=t == 2)

    calls = {"reset": lambda key, params: timestep(jnp.int32(0), 0.0)}
    calls["step"] = lambda key, t, action, params: timestep(t + 1, pay(action) * 1.0)
    return partial(dataclasses.replace, jax_counter(), action_space=action_space, **calls)


@pytest.mark.slow
@pytest.mark.parametrize(
    "space, mask, form, pay",
    [
        (quirks.DictAction.action_space, {"card": np.eye(6)[4], "call": None}, "auto", lambda a: a["card"]),
        (spaces.Discrete(6, start=1), np.array([4, -1]), "indices", lambda a: a),
        (quirks.TupleAction.action_space, np.array([[2, 2], [-1, -1]]), "indices", lambda a: a[0] * a[1]),
    ],
)
def test_a_jax_environment_takes_the_same_forms(space, mask, form, pay):
    assert jm.check(jax_with(space, mask, pay), mask_form=form).facts["returns"] == "8 to 8, mean 8"


@pytest.mark.slow
def test_a_jax_list_is_checked_inside_jit():
    env = partial(jax_counter, length=99, at=40, mask=[0, 7, -1])
    listed = lambda: dataclasses.replace(env(), action_space=spaces.Discrete(2))  # noqa: E731
    with pytest.raises(jm.UsageError, match=r"step 40 .* lists what is none of the actions from 0 to 1"):
        train(env=listed, mask_form="indices")


@pytest.mark.slow
def test_a_dict_of_boxes_is_continuous():
    class Steer(Counter):
        action_space = spaces.Dict(turn=spaces.Box(-1, 1, ()), push=spaces.Box(0, 5, (2,)))

        def step(self, action):
            assert action in self.action_space
            return super().step(action)

    assert fit(env=Steer, env_kwargs={"mask": None}, total_steps=64).summary["eval_return_mean"] == 6


@pytest.mark.slow
def test_a_clone_and_a_minari_copy_keep_what_the_recording_was_read_with(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").resolve()))
    for env in (quirks.DictMaskInObservation, quirks.LegalList, quirks.WithMission, quirks.UndeclaredMask):
        keys, name = quirks.ALL[env], env.__name__
        recording = jm.record(untrained(env, keys=keys), env, 4, out=name, num_envs=4)
        recording.to_minari(f"{name}-v0")
        np.testing.assert_equal(jm.save_episodes(f"{name}-v0", f"{name}2", env, **keys)[:], recording[:])
    clone = jm.fit(agent="bc", imitation={"data": "LegalList"}, bc={"epochs": 1}, network=SMALL, quiet=True)
    play(clone.policy, quirks.LegalList())


def test_check_takes_a_config_file(capsys):
    Path("c.yaml").write_text("env: tests.quirks:OldReset\nold_gym: true\nppo: {lr: 0.1}")
    assert main(["check", "c.yaml", "seed=3"]) == 0 and "action_masks()" in capsys.readouterr().out
