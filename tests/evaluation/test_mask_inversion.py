import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from jaxrl_masked.evaluation.checking import mask_inversion, random_play
from tests.fixtures.faults import Base


@pytest.fixture(autouse=True)
def limit_checks_by_steps(monkeypatch):
    monkeypatch.setattr(random_play, "EPISODES", 5)
    monkeypatch.setattr(mask_inversion, "_TIMEOUT_SECONDS", 60)


class Penalising(Base):
    """A legal action earns up to `legal_reward`. An illegal one is ignored, and earns `illegal_reward`."""

    action_space = spaces.Discrete(4)
    length = 10
    is_legal = np.array([True, True, False, False])

    def __init__(self, is_inverted, legal_reward, illegal_reward):
        self.is_inverted = is_inverted
        self.legal_reward = legal_reward
        self.illegal_reward = illegal_reward

    def action_masks(self):
        return self.is_legal != self.is_inverted

    def get_reward(self, action):
        if not self.is_legal[action]:
            assert self.illegal_reward is not None
            return self.illegal_reward
        self.is_legal = self.np_random.permutation(self.is_legal)
        return self.legal_reward * self.np_random.random()


@pytest.mark.parametrize(
    "is_inverted, legal_reward, illegal_reward",
    [(True, 1, -1), (True, 1, 0), (True, -1, -5), (False, 1, -1), (False, -1, 0), (False, 1, None)],
)
def test_check_hints_only_at_an_inverted_mask(is_inverted, legal_reward, illegal_reward):
    result = jm.check(lambda: Penalising(is_inverted, legal_reward, illegal_reward))
    assert result.ok
    assert any("may be inverted" in hint for hint in result.hints) == is_inverted
