"""`network.ids_input` and `network.action_features`."""

import jax
import numpy as np
import pytest

from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.spec import Leaf, Task
from jaxrl_masked.core.types import Inputs
from jaxrl_masked.networks.encoders import normalizer
from jaxrl_masked.networks.encoders.observation import ObservationEncoder
from jaxrl_masked.networks.encoders.parts import find_parts
from tests.helpers import Counter, opened

ACTIONS: Actions = opened(Counter).interface.actions  # three of them
BARE = {"prev_action_input": False}


def box(shape, span=()):
    return Leaf(kind="quantity", shape=shape, dtype="int32" if span else "float32", span=span)


def encode(leaf, obs, mask=(True, True, True), **keys):
    task, config = Task(obs=leaf, actions=ACTIONS, masked=False), NetworkConfig(**BARE | keys)
    row = np.zeros((1, 1), np.int32)
    inputs = Inputs(
        obs=np.array([[obs]], leaf.dtype), mask=np.array([[mask]]), prev_action=row, first=row == 0
    )
    inputs = normalizer.standardize(normalizer.init(task, config), inputs)
    return jax.jit(ObservationEncoder(task, config).init_with_output)(jax.random.key(0), inputs)[0]


@pytest.mark.parametrize("normalize_obs", [True, False])
def test_the_values_of_an_integer_box_are_flagged_even_beyond_the_normalisers_clip(normalize_obs):
    features = encode(box((5,), (20, 24)), [23, 20, 23, 19, 25], normalize_obs=normalize_obs).context
    assert features[0, 0, 5:].tolist() == [0.5, 0, 0, 0.5, 0]


def test_shuffling_the_rows_shuffles_their_features_and_leaves_their_summary():
    rows, order = np.float32([[1, 2], [3, -1], [0, 5]]), np.array([2, 0, 1])
    mask = np.array([True, False, True])
    plain, shuffled = encode(box((3, 2)), rows, mask), encode(box((3, 2)), rows[order], mask[order])
    np.testing.assert_allclose(shuffled.candidates, plain.candidates[:, :, order], atol=1e-6)
    np.testing.assert_allclose(shuffled.context[..., 6:], plain.context[..., 6:], atol=1e-6)
    assert plain.context[0, 0, :6].tolist() == rows.ravel().tolist() and plain.context[..., 6:].any()


@pytest.mark.parametrize(
    "leaf, keys, with_ids, per_action",
    [
        (box((3,), (0, 255)), {}, True, True),
        (box((3,), (0, 255)), {"ids_input": False, "action_features": False}, False, False),
        (box((3,), (0, 255)), {"categories": ["obs"]}, False, False),
        (box((3,), (0, 256)), {"candidates": "obs"}, False, False),
        (box((), (0, 9)), {}, True, False),
        (box((4,), (0, 256)), {}, False, False),
        (box((3, 2), (0, 9)), {}, False, True),
        (box((3, 33)), {}, False, False),
        (box((3, 3, 3)), {}, False, False),
    ],
)
def test_which_arrays_are_read_so(leaf, keys, with_ids, per_action):
    parts = find_parts(Task(obs=leaf, actions=ACTIONS, masked=False), NetworkConfig(**keys))
    assert (bool(parts.with_ids), bool(parts.per_action)) == (with_ids, per_action)
