import json
import sys
from pathlib import Path

import cloudpickle
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from jaxrl_masked.agents.c51.joint import joint_task
from jaxrl_masked.codec import mask_forms
from jaxrl_masked.codec.action_spaces import actions_of
from jaxrl_masked.codec.numbers import as_numbers
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.distributions import joint_mask
from jaxrl_masked.core.types import Inputs
from jaxrl_masked.networks.encoders.observation import ObservationEncoder
from jaxrl_masked.policy import file
from jaxrl_masked.training.inheritance import resolve_with_parent
from jaxrl_masked.training.setup import prepare
from tests.helpers import ROOT, fit, opened, untrained

PARTS = spaces.MultiDiscrete([2, 3], start=[1, -1])
BOX = spaces.Box(np.float32([0, -3]), np.float32([0.1, 5]))


class Strict(gym.Env):
    """Four steps, with a new mask in each, and an exception for anything but a legal action."""

    observation_space = spaces.Box(0, 1, (2,))

    def __init__(self, space=PARTS, form="tuple"):
        self.action_space, self.form = space, form
        if form != "none":
            self.counts = getattr(space, "nvec", np.full(space.shape, 2))
            self.action_masks = self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.dealt(), {}

    def dealt(self):
        rng = self.np_random
        if self.form == "table":
            self.legal = rng.permutation([1, 1, 0, 0, 0, 0]).reshape(2, 3)
        elif self.form != "none":
            self.legal = tuple(rng.permutation([1, *rng.integers(2, size=n - 1)]) for n in self.counts)
        return rng.random(2, np.float32)

    def mask(self):
        return np.concatenate(self.legal) if self.form == "side by side" else self.legal

    def step(self, action):
        assert action in self.action_space and action.dtype == self.action_space.dtype
        digits = action - getattr(self.action_space, "start", 0)
        if self.form == "table":
            assert self.legal[tuple(digits)]
        elif self.form != "none":
            assert all(part[i] for part, i in zip(self.legal, digits, strict=True))
        self.t += 1
        return self.dealt(), float(action.sum()), self.t == 4, False, {}


KINDS = {
    "parts": {},
    "table": {"form": "table"},
    "binary": {"space": spaces.MultiBinary(3)},
    "box": {"space": BOX, "form": "none"},
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind, agent", [*((kind, "ppo") for kind in KINDS), ("parts", "c51"), ("table", "c51")]
)
def test_every_kind_goes_through_imitation_training_recording_and_the_saved_policy(kind, agent):
    def make():
        return Strict(**KINDS[kind])

    def player(obs, *, mask, env):
        if kind == "table":
            return np.argwhere(mask)[0] + PARTS.start
        return BOX.sample() if kind == "box" else np.array([p.argmax() for p in env.legal]) + start

    start = PARTS.start if kind == "parts" else 0
    assert jm.check(make).ok
    jm.record(player, make, 4, out="shown")
    run = fit(env=make, agent=agent, imitation={"data": "shown", "batch_size": 2}, record="trained")
    policy, env, state = jm.load(run.path), make(), None
    obs, _ = env.reset(seed=0)
    for _ in range(4):
        mask = None if kind == "box" else env.action_masks()
        if kind != "box":
            chances = policy.probabilities(obs, state, mask=mask)
            assert ((chances > 0) == (mask if kind == "table" else np.concatenate(mask))).all()
        batch, _ = policy.act_batch([obs] * 2, None, mask=None if kind == "box" else [mask] * 2)
        np.testing.assert_allclose(batch, [policy.act(obs, None, mask=mask)[0]] * 2, atol=1e-6)
        action, state = policy.act(obs, state, mask=mask, greedy=False)
        obs, *_ = env.step(action)
    recording = jm.Recording("trained")
    assert recording.action_space == env.action_space
    for episode in recording:
        np.testing.assert_allclose(episode["action"].sum(1), episode["reward"], atol=1e-6)


@pytest.mark.slow
def test_a_tuple_a_concatenation_and_workers_give_the_same_run():
    cloudpickle.register_pickle_by_value(sys.modules[__name__])  # a worker would import pgx's `tests` package
    runs = [fit(env=Strict), fit(env=Strict, env_kwargs={"form": "side by side"}, workers=1)]
    jax.tree.map(np.testing.assert_array_equal, *(run.policy._data.weights for run in runs))


def test_c51_starts_from_the_memory_of_another_agent_and_reads_the_same_inputs():
    parent = untrained(Strict)
    file.save_policy(parent._data, Path("parent"))
    assert "took over the encoder and memory" in str(
        prepare(*resolve_with_parent({"env": Strict}, {"agent": "c51", "init_from": "parent"})).inherited
    )
    task = parent._data.interface.task
    mask = np.array([[[0, 1, 1, 0, 1]]], bool)
    given = Inputs(
        obs=np.zeros((1, 1, 2)),
        mask=jax.jit(lambda: joint_mask(task.actions, mask))(),
        prev_action=np.int32([[4]]),
        first=np.zeros((1, 1), bool),
    )
    seen = np.asarray(jax.jit(ObservationEncoder(joint_task(task), NetworkConfig()).apply)({}, given).context)
    assert seen[0, 0, 2:].tolist() == [0, 1, 0, 1, 0, *mask[0, 0]]


class Aim(gym.Env):
    """One step, which pays for being near `best`."""

    observation_space = spaces.Discrete(2)

    def __init__(self, space, best):
        self.action_space, self.best = space, np.array(best)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = int(self.np_random.integers(2))
        return self.shown, {}

    def step(self, action):
        return self.shown, -float(np.abs(action - self.best[self.shown]).sum()), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent, space, best",
    [
        ("ppo", PARTS, [[1, 1], [2, -1]]),
        ("c51", PARTS, [[1, 1], [2, -1]]),
        ("ppo", spaces.Box(10, 14, (1,)), [[11], [13.5]]),
    ],
)
def test_the_best_action_is_learned_and_cloned(agent, space, best):
    settings = {"env_kwargs": {"space": space, "best": best}, "network": {"memory": "none"}}
    policy = fit(env=Aim, agent=agent, total_steps=3000, **settings, **{agent: {"lr": 0.02}}).policy
    np.testing.assert_allclose([policy.act(0)[0], policy.act(1)[0]], best, atol=0.4)
    if agent == "ppo":
        episodes = [{"obs": np.array([i % 2]), "action": np.array([best[i % 2]])} for i in range(20)]
        policy = fit(
            env=Aim,
            agent="bc",
            imitation={"data": episodes, "batch_size": 4, "sequence_length": 4},
            bc={"lr": 0.02},
            **settings,
        ).policy
        np.testing.assert_allclose([policy.act(0)[0], policy.act(1)[0]], best, atol=0.1)


@pytest.mark.parametrize("training", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("form", ["tuple", "table"])
def test_a_jax_environment_keeps_to_its_masks(form, training):
    def shown(key, t, reward):
        legal = jax.random.randint(key, (2,), 0, jnp.array([2, 3]))
        mask = (jnp.arange(2) == legal[0], jnp.arange(3) != legal[1])
        mask = mask if form == "tuple" else mask[0][:, None] & mask[1][None]
        return (t, legal), jm.TimeStep(obs=jnp.zeros(2), mask=mask, reward=reward, terminated=t == 4)

    def step(key, state, action, params):
        digits = action - PARTS.start
        return shown(key, state[0] + 1, (digits[0] == state[1][0]) & (digits[1] != state[1][1]))

    env = jm.Env(
        reset=lambda key, params: shown(key, jnp.int32(0), False),
        step=step,
        observation_space=Strict.observation_space,
        action_space=PARTS,
    )
    if training:
        fit(env=env, record="played")
    else:
        jm.record(untrained(env, memory="none"), env, 48, out="played", greedy=False)
    assert set(jm.Recording("played").returns) == {4}


@pytest.mark.slow
def test_jumanjis_minesweeper_never_opens_a_square_twice():
    fit(env="jumanji/Minesweeper-v0", record="played")
    squares = [list(map(tuple, episode["action"])) for episode in jm.Recording("played")]
    assert max(map(len, squares)) > 3 and all(len(set(each)) == len(each) for each in squares)


def read(space, mask):
    actions = mask_forms.match_actions(actions_of(space), mask)
    return actions.joint, mask_forms.flatten_mask(mask, actions, "mask", as_numbers).tolist()


def test_the_forms_of_a_mask_are_told_apart():
    square = spaces.MultiDiscrete([2, 2])
    assert read(square, np.eye(2)) == (True, [1, 0, 0, 1])
    assert read(square, ([1, 0], [0, 1])) == (False, [1, 0, 0, 1])
    assert read(PARTS, [[1, 0], [0, 1, 1]]) == (False, [1, 0, 0, 1, 1])
    assert read(spaces.MultiDiscrete([3, 3]), np.eye(3)[:2]) == (False, [1, 0, 0, 0, 1, 0])
    with pytest.raises(jm.UsageError, match="could be a table"):
        read(square, [[1, 0], [0, 1]])
    with pytest.raises(jm.UsageError, match=r"a tuple of 2 arrays, or all 5 side by side.*shape \(2, 3\)"):
        read(PARTS, np.ones(7))
    assert read(PARTS, np.arange(6) == 2) == read(PARTS, np.array([[[0, 0, 1], [0, 0, 0]]]))


def test_a_part_with_no_legal_value_stops_the_run():
    class Stuck(Strict):
        def mask(self):
            return [1, 1], [0, 0, 0]

    with pytest.raises(jm.UsageError, match="part 1"):
        opened(Stuck)


@pytest.mark.parametrize(
    "space, agent, message",
    [
        (spaces.Dict(a=spaces.Text(3)), "ppo", r"has Text.*\nUse one of them"),
        (BOX, "c51", r"is Box.*\nUse agent=ppo"),
        (spaces.MultiDiscrete([101, 100]), "c51", "more than 10_000 combinations"),
    ],
)
def test_other_spaces_are_refused_by_name(space, agent, message):
    with pytest.raises(jm.UsageError, match=message):
        fit(env=lambda: Strict(space, "none"), agent=agent)


@pytest.mark.parametrize("kind", ["parts", "table", "box"])
def test_a_policy_of_version_3_and_a_recording_of_version_2_open_whole(kind):
    folder = ROOT / "tests" / "data" / f"{kind}_v3"
    wanted, policy = json.loads((folder / "answers.json").read_text()), jm.load(folder)
    (episode,), state = jm.Recording(folder / "recording_v2"), None
    assert jax.tree.map(lambda x: np.asarray(x).tolist(), episode) == wanted["episode"]
    for t, action in enumerate(episode["action"]):
        mask = None if kind == "box" else episode["mask"][t]
        assert policy.value(episode["obs"][t], state, mask=mask) == pytest.approx(
            wanted["values"][t], abs=1e-3
        )
        got, state = policy.act(episode["obs"][t], state, mask=mask)
        np.testing.assert_allclose(got, action, atol=1e-4)
