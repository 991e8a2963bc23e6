import jax
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from jaxrl_masked.codec.limits import ItemLimits
from jaxrl_masked.codec.spaces import observation_spec
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.spec import Task
from jaxrl_masked.core.types import Inputs
from jaxrl_masked.networks.encoders import normalizer
from jaxrl_masked.networks.encoders.observation import ObservationEncoder
from tests.helpers import Counter, rollout_of, untrained

SPACE = spaces.Dict(
    b=spaces.MultiDiscrete([2, 3], start=[0, -1]),
    a=spaces.Discrete(3, start=5),
    c=spaces.Box(0, 2, (1, 2), np.uint8),
)
TASK = Task(
    obs=observation_spec(SPACE, Actions.discrete(2), ItemLimits()), actions=Actions.discrete(2), masked=True
)
INPUTS = Inputs(
    obs={
        "a": np.array([[5], [7]]),
        "b": np.array([[[1, -1]], [[0, 1]]]),
        "c": np.uint8([[[[0, 2]]], [[[1, 2]]]]),
    },
    mask=np.array([[[True, False]], [[True, True]]]),
    prev_action=np.array([[1], [1]]),
    first=np.array([[True], [False]]),
)


def context(config):
    return np.asarray(jax.jit(ObservationEncoder(TASK, config).apply)({}, INPUTS).context)[:, 0].tolist()


def test_what_the_network_sees():
    """Categories count from their start, a board is not divided by 255, and a first row has no action."""
    # fmt: off
    wanted = [
        # a      b[0]  b[1]     c     action  mask
        [1, 0, 0, 0, 1, 1, 0, 0, 0, 2, 0, 0, 1, 0],
        [0, 0, 1, 1, 0, 0, 0, 1, 1, 2, 0, 1, 1, 1],
    ]
    # fmt: on
    assert context(NetworkConfig()) == wanted
    bare = NetworkConfig(prev_action_input=False, mask_input=False)
    assert context(bare) == [row[:10] for row in wanted]


def test_only_quantities_are_standardised():
    @jax.jit
    def standardised(inputs):
        empty = normalizer.init(TASK, NetworkConfig())
        statistics = normalizer.update(TASK, NetworkConfig(), empty, rollout_of(inputs.obs))
        seen = normalizer.standardize(statistics, inputs)
        assert seen.mask is inputs.mask
        assert seen.obs["a"] is inputs.obs["a"] and seen.obs["b"] is inputs.obs["b"]
        return seen.obs["c"][:, 0, 0]

    np.testing.assert_allclose(standardised(INPUTS), [[-1, 0], [1, 0]], atol=1e-6)
    assert not jax.tree.leaves(normalizer.init(TASK, NetworkConfig(normalize_obs=False)))


@pytest.mark.parametrize("obs_only", [True, False])
def test_a_critic_can_be_narrow_and_blind_to_actions_and_masks(obs_only):
    policy = untrained(Counter, shared=False, critic_width=3, critic_obs_only=obs_only, memory="lstm")
    _, state = policy.act([0], None, mask=[1, 1, 1])
    calls = [
        {"mask": [1, 1, 1], "prev_action": 0},
        {"mask": [1, 1, 1], "prev_action": 1},
        {"mask": [1, 1, 0], "prev_action": 1},
    ]
    assert len({policy.value([1], state, **call) for call in calls}) == (1 if obs_only else 3)
    assert len({policy.probabilities([1], state, **call)[0] for call in calls}) == 3
    assert state.memory.shape == (1, 2 * (8 + 3))


def test_the_critics_keys_need_a_critic_of_its_own():
    with pytest.raises(jm.UsageError, match=r"Add network\.shared=false"):
        jm.Config(network={"critic_width": 3})
