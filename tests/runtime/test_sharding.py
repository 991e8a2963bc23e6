import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_masked.runtime.sharding import Shards

VALUES = np.arange(4, dtype=np.float32)


def test_jit_accepts_empty_constant():
    empty = np.zeros(0, np.float32)
    double = Shards(2).jit(lambda values: jnp.concatenate([empty, 2 * values]), (0,), 0)
    np.testing.assert_array_equal(double(VALUES), 2 * VALUES)


@pytest.mark.parametrize("axis", [None, 0])
def test_jit_accepts_empty_argument(axis):
    double = Shards(2).jit(lambda empty, values: (empty, 2 * values + empty.sum()), (axis, 0), (axis, 0))
    empty, doubled = double(np.zeros((4, 0), np.float32), VALUES)
    assert empty.shape == (4, 0)
    np.testing.assert_array_equal(doubled, 2 * VALUES)
