from functools import partial

import jax
import numpy as np
import pytest

from jaxrl_masked.agents.c51.loss import LossDetails
from jaxrl_masked.agents.c51.support import adapt, initial_support, widen
from jaxrl_masked.config.agents.c51 import C51Config
from jaxrl_masked.core.projection import Support
from jaxrl_masked.core.statistics import ONE_DEVICE


@pytest.mark.parametrize(
    "seen, fixed, wanted",
    [
        ((-2, 5), {}, (-2, 5)),
        ((0, 0), {}, (-1, 1)),
        ((-2, 5), {"v_min": 0, "v_max": 1}, (0, 1)),
        ((-2, 0), {"v_min": 0}, (0, 1)),
        ((0, 5), {"v_max": -3}, (-6, -3)),
    ],
)
def test_the_first_support_is_never_of_zero_width(seen, fixed, wanted):
    assert initial_support(Support(*np.float32(seen)), C51Config(**fixed)) == wanted


@pytest.mark.parametrize(
    "clipped, fixed, wanted",
    [
        ((0.009, 0.009), {}, (1, 3)),
        ((0, 0.011), {}, (1, 5)),
        ((0.011, 0), {}, (-1, 3)),
        ((1, 1), {"v_min": 1}, (1, 5)),
    ],
)
def test_the_support_doubles_toward_an_edge_that_clips(clipped, fixed, wanted):
    assert widen(Support(1.0, 3.0), *np.float32(clipped), C51Config(**fixed)) == wanted


def targets(*atoms, below=0.0, above=0.0, valid=True):
    """The details of one window, each of whose rows has its whole target on one of 20 atoms."""
    rows = np.zeros((len(atoms), 1), np.float32)
    clipped = rows + np.eye(len(atoms), 1, dtype=np.float32)  # only in the first row
    target = np.eye(20, dtype=np.float32)[list(atoms)][:, None] * valid
    return LossDetails((rows == 0) & valid, target, rows, rows, clipped * below, clipped * above)


@pytest.mark.parametrize(
    "details, fixed, wanted",
    [
        (targets(1, 18), {}, (-0.6, 99.4)),
        (targets(0, 9), {}, (-0.6, 99)),
        (targets(12, 19), {}, (-0.1, 99.4)),
        (targets(19), {}, (0, 99.4)),
        (targets(12, 19), {"v_min": -0.6}, (-0.6, 99.4)),
        (targets(19, *[0] * 999, above=1), {}, (-0.6, 101.4)),
        (targets(0, 19, below=0.03), {}, (-2.6, 99.4)),
        (targets(5, valid=False), {}, (-0.6, 99.4)),
    ],
)
def test_a_robust_support_follows_the_targets_both_ways(details, fixed, wanted):
    move = partial(adapt, config=C51Config(atoms=20, **fixed), shards=ONE_DEVICE)
    moved = jax.jit(move)(Support(*np.float32([-0.6, 99.4])), details, np.float32(1))
    np.testing.assert_allclose(moved, wanted, atol=1e-4)


def test_a_support_never_shrinks_to_what_float32_cannot_resolve():
    narrow = Support(*np.float32([1000, 1001]))
    assert adapt(narrow, targets(10), np.float32(1), C51Config(atoms=20), ONE_DEVICE) == narrow
