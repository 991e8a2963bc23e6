"""Masks in an inner observation, under wrappers that hide them."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import jaxrl_masked as jm
from jaxrl_masked.envs.gym.hidden_masks import METHOD_MASK
from tests.fixtures.faults import Base
from tests.helpers import opened, untrained


class MaskInObservation(Base):
    """A legal action earns up to 1, and an illegal one -10."""

    observation_space = spaces.Dict(
        day=spaces.Discrete(3), action_mask=spaces.MultiBinary(4), price=spaces.Box(0, 1, (2,))
    )
    action_space = spaces.Discrete(4)
    length = 5

    def get_observation(self):
        self.mask = self.np_random.permutation(np.int8([1, 1, 0, 0]))
        return {"day": 1, "action_mask": self.mask, "price": np.float32([0, 1])}

    def get_reward(self, action):
        return self.np_random.random() if self.mask[action] else -10.0


def make_flat():
    return wrappers.FlattenObservation(MaskInObservation())


def make_vector():
    return gym.vector.SyncVectorEnv([MaskInObservation] * 2)


@pytest.mark.parametrize(
    "make, expected_mask",
    [
        (make_flat, "obs[3:7]"),
        (lambda: wrappers.TimeLimit(make_flat(), 9), "obs[3:7]"),
        (lambda: wrappers.NormalizeObservation(make_flat()), METHOD_MASK),
        (lambda: wrappers.FrameStackObservation(make_flat(), 2), METHOD_MASK),
        (lambda: wrappers.FrameStackObservation(MaskInObservation(), 2), METHOD_MASK),
        (lambda: wrappers.DelayObservation(MaskInObservation(), 1), METHOD_MASK),
        (lambda: wrappers.FilterObservation(MaskInObservation(), ["price"]), METHOD_MASK),
        (lambda: gym.vector.SyncVectorEnv([make_flat] * 2), "obs[3:7]"),
        (
            lambda: wrappers.vector.NormalizeObservation(gym.vector.SyncVectorEnv([make_flat] * 2)),
            METHOD_MASK,
        ),
        (lambda: wrappers.vector.FlattenObservation(make_vector()), "obs[3:7]"),
        (lambda: wrappers.vector.FilterObservation(make_vector(), ["price"]), METHOD_MASK),
    ],
)
def test_mask_is_found_under_the_wrapper(make, expected_mask):
    assert opened(make).interface.mask == expected_mask
    for mask in ("auto", expected_mask):  # the second is what a saved config has
        assert min(jm.evaluate("random", make, 4, mask=mask).returns) > 0


def test_policy_that_was_trained_without_the_mask_keeps_its_inputs():
    assert len(jm.evaluate(untrained(make_flat, "none"), make_flat, 2).returns) == 2


def test_hidden_mask_under_an_action_wrapper_is_rejected():
    with pytest.raises(jm.UsageError, match="a wrapper changes the actions"):
        opened(lambda: wrappers.TransformAction(make_flat(), lambda action: 3 - action, None))
