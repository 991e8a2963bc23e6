"""The accelerator's way over time, against the CPU's."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.networks.memory.associative import linear_recurrence
from jaxrl_masked.networks.torso import make_cells

T, B, F, WIDTH = 11, 4, 2, 3
FIRST = np.zeros((T, B), bool)
FIRST[[0, 3, 4, T - 1], [0, 1, 1, 2]] = True  # at either end and twice running; the last stream has none


def loss_and_gradients(name):
    """A new function and its arguments, so that it is traced with the choices of the moment."""
    (cell,), rng = make_cells(NetworkConfig(memory=name, memory_sizes=[WIDTH])), np.random.default_rng(0)
    carry, x = cell.initial_carry(B), np.zeros((T, B, F), np.float32)
    shapes = (jax.eval_shape(cell.init, jax.random.key(0), carry, x, FIRST), carry, x)

    def loss(params, carry, x):
        results = cell.apply(params, carry, x, FIRST)
        return sum(jnp.sin(y + i).sum() for i, y in enumerate(jax.tree.leaves(results))), results

    given = jax.tree.map(lambda x: rng.normal(-0.5, 1, x.shape).astype(np.float32), shapes)
    return jax.jit(jax.grad(loss, (0, 1, 2), has_aux=True)).trace(*given), given


@pytest.mark.parametrize("name", ["mingru", "lru"])
def test_outputs_carry_and_gradients_are_those_of_the_loop(name, request):
    looped, given = loss_and_gradients(name)
    request.getfixturevalue("as_accelerator")
    associative, _ = loss_and_gradients(name)
    assert "scan[" in str(looped.jaxpr) and "scan[" not in str(associative.jaxpr)
    results = (traced.lower().compile()(*given) for traced in (associative, looped))
    chex.assert_trees_all_close(*results, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gru", "lstm"])
def test_unrolling_both_passes_changes_nothing(name, request):
    looped, given = loss_and_gradients(name)
    request.getfixturevalue("as_accelerator")(cell_unroll=4)
    unrolled, _ = loss_and_gradients(name)
    assert str(looped.jaxpr).count("unroll=1") == str(unrolled.jaxpr).count("unroll=4") == 2
    results = (traced.lower().compile()(*given) for traced in (unrolled, looped))
    chex.assert_trees_all_close(*results, rtol=1e-4, atol=1e-5)


def test_a_nan_ends_with_its_episode():
    added = np.ones((T, B, 1), np.float32)
    added[1, 1] = np.nan
    start = np.float32([[np.nan], [0], [0], [0]])
    states = jax.jit(linear_recurrence)(start, np.ones((T, 1, 1), np.float32), added, FIRST)[:, :, 0]
    np.testing.assert_array_equal(states[:, 0], np.arange(1, T + 1))
    np.testing.assert_array_equal(states[:6, 1], [1, np.nan, np.nan, 1, 1, 2])


def test_acting_is_traced_as_on_a_cpu(request):
    def acting():
        (cell,) = make_cells(NetworkConfig(memory="lru", memory_sizes=[WIDTH]))
        given = (jax.random.key(0), cell.initial_carry(B), np.zeros((1, B, F), np.float32), FIRST[:1])
        return str(jax.make_jaxpr(lambda *x: cell.init_with_output(*x))(*given))

    usual = acting()
    request.getfixturevalue("as_accelerator")
    assert acting() == usual
