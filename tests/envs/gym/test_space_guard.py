"""Environments that change their spaces while they run."""

from contextlib import nullcontext
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from jaxrl_masked.envs.gym.batch import GymBatch
from tests.fixtures.faults import Base, ResizedActionSpace
from tests.helpers import opened, prepared

MESSAGE = "Declare the largest action_space in __init__, and add a mask"


class LateChange(Base):
    """Calls `change` on itself in step 50, later than any probe plays."""

    length = 60

    def __init__(self, action_space, change):
        self.action_space = action_space
        self.change = change

    def get_reward(self, action):
        if self.step_count == 50:
            self.change(self)
        return 0.0


def play_steps(make, step_count):
    env = opened(make)
    batch = GymBatch(env.env, env.interface, [0])
    for _ in range(step_count):
        batch.step(np.zeros(1, env.interface.actions.code))


@pytest.mark.parametrize(
    "call",
    [
        lambda env: prepared(env=env),
        lambda env: prepared(env=env, agent="c51"),
        lambda env: prepared(env=env, mask="none"),
        lambda env: prepared(env=env, old_gym=True),
        lambda env: jm.evaluate("random", env),
        lambda env: opened(lambda: gym.wrappers.TimeLimit(env(), 5)),
        lambda env: opened(lambda: gym.vector.SyncVectorEnv([env] * 2), "none"),
    ],
)
def test_resized_action_space_is_rejected(call):
    with pytest.raises(jm.UsageError, match=MESSAGE):
        call(ResizedActionSpace)


def test_check_reports_resized_action_space():
    (error,) = jm.check(ResizedActionSpace).faults
    assert MESSAGE in error


def test_mask_that_is_resized_with_its_space_gets_the_same_hint():
    class Masked(ResizedActionSpace):
        def action_masks(self):
            return np.ones(self.action_space.n)

    with pytest.raises(jm.UsageError, match=MESSAGE):
        opened(Masked)


@pytest.mark.parametrize(
    "space, change",
    [
        (spaces.Discrete(3), lambda env: setattr(env, "action_space", spaces.Discrete(4))),
        (spaces.Discrete(3), lambda env: setattr(env, "action_space", spaces.MultiBinary(3))),
        (spaces.Discrete(3), lambda env: setattr(env.action_space, "n", 2)),
        (spaces.MultiDiscrete([2, 3]), lambda env: env.action_space.nvec.fill(2)),
        (spaces.Box(0, 1), lambda env: env.action_space.high.fill(2)),
        (spaces.Dict(a=spaces.Discrete(3)), lambda env: setattr(env.action_space["a"], "n", 2)),
    ],
)
def test_change_in_a_late_step_is_rejected(space, change):
    with pytest.raises(jm.UsageError, match="step 50 of an episode: action_space changed from"):
        play_steps(partial(LateChange, space, change), 60)


@pytest.mark.parametrize("mask, is_accepted", [([1, 1, 0], True), ([1, 0, 1], False)])
def test_narrowed_space_is_accepted_if_it_contains_the_legal_actions(mask, is_accepted):
    def make():
        env = LateChange(spaces.Discrete(3), lambda env: setattr(env, "action_space", spaces.Discrete(2)))
        env.action_masks = lambda: mask
        return env

    with nullcontext() if is_accepted else pytest.raises(jm.UsageError, match=MESSAGE):
        play_steps(make, 60)


def test_observation_space_that_gains_a_key_is_rejected():
    class Growing(Base):
        length = 40
        observation_space = spaces.Dict(a=spaces.Discrete(2))

        def get_observation(self):
            if self.step_count == self.length:
                self.observation_space = spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(2))
            return dict.fromkeys(self.observation_space, 0)

    with pytest.raises(jm.UsageError, match="observation_space gained the key b"):
        play_steps(Growing, 50)
