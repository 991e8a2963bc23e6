"""What every memory cell in the registry must do."""

from functools import cache

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_masked.config.cells import CELLS
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.types import index
from jaxrl_masked.networks.torso import make_cells
from jaxrl_masked.policy.flat_carry import flatten_carry, unflatten_carry

T, B, F, WIDTH = 5, 3, 2, 4
X = np.random.default_rng(0).normal(size=(T, B, F)).astype(np.float32)
FIRST = np.zeros((T, B), bool)
FIRST[3, 0] = True

pytestmark = pytest.mark.parametrize("name", CELLS)


@cache
def cell(name):
    """Its initial carry, and `(carry, x, first) -> carry, outputs` with random params."""
    (module,) = make_cells(NetworkConfig(memory=name, memory_sizes=[WIDTH]))
    initial, rng = module.initial_carry(B), np.random.default_rng(1)
    shapes = jax.eval_shape(module.init, jax.random.key(0), initial, X, FIRST)
    params = jax.tree.map(lambda x: rng.normal(-0.3, 0.5, x.shape).astype(x.dtype), shapes)
    return initial, jax.jit(lambda *given: module.apply(params, *given))


def test_the_carry_leads_with_the_batch_and_keeps_its_types(name):
    initial, apply = cell(name)
    carry, outputs = apply(initial, X, FIRST)
    chex.assert_tree_shape_prefix(initial, (B,))
    chex.assert_trees_all_equal_shapes_and_dtypes(initial, carry)
    assert outputs.shape == (T, B, WIDTH) and np.isfinite(outputs).all()


def test_acting_row_by_row_equals_one_pass(name):
    initial, apply = cell(name)
    carry, rows = initial, []
    for t in range(T):
        carry, output = apply(carry, X[t : t + 1], FIRST[t : t + 1])
        rows.append(output)
    chex.assert_trees_all_close((carry, np.concatenate(rows)), apply(initial, X, FIRST), atol=1e-5)


def test_an_episode_starts_from_the_initial_carry_whatever_it_was_given(name):
    initial, apply = cell(name)
    starts = FIRST | (np.arange(T) == 0)[:, None]
    zeros = jax.tree.map(np.zeros_like, initial)
    for spoilt in (zeros, jax.tree.map(lambda x: x + np.nan if x.dtype.kind == "f" else x - 7, zeros)):
        chex.assert_trees_all_equal(apply(spoilt, X, starts), apply(initial, X, FIRST))


def test_an_input_reaches_the_later_rows_of_its_own_episode_and_no_others(name):
    initial, apply = cell(name)
    changed = X.copy()
    changed[1, 0] += 1
    reached = np.any(apply(initial, changed, FIRST)[1] != apply(initial, X, FIRST)[1], axis=2)
    assert np.argwhere(reached).tolist() == [[1, 0], [2, 0]]
    gradient = jax.jit(jax.grad(lambda x: apply(initial, x, FIRST)[1][np.array([2, 4]), 0].sum()))(X)
    assert np.any(gradient != 0, axis=2).T.tolist() == [[True] * T, [False] * T, [False] * T]
    assert np.isfinite(gradient).all()


def test_the_carry_survives_a_policys_state(name):
    initial, apply = cell(name)
    carry, _ = apply(initial, X, FIRST)
    floats = jax.jit(flatten_carry, static_argnums=1)(carry, B)
    assert floats.dtype == jnp.float32 and len(floats) == B
    chex.assert_trees_all_equal(
        jax.jit(unflatten_carry)(floats, index(initial, slice(1))), carry, strict=True
    )


@pytest.mark.slow
def test_each_seat_has_its_own_memory_and_gradient(name):
    (module,) = make_cells(NetworkConfig(memory=name, memory_sizes=[WIDTH]))
    seat, rng = np.array([[0, 1, 1], [1, 1, 0], [0, 1, 0], [0, 1, 1], [1, 1, 0]]), np.random.default_rng(1)
    shapes = jax.eval_shape(module.init, jax.random.key(0), module.initial_carry(B), X, FIRST)
    params = jax.tree.map(lambda x: rng.normal(-0.3, 0.5, x.shape).astype(x.dtype), shapes)
    earlier = [
        cell(name)[1](cell(name)[0], X * x, FIRST)[0] for x in (1, -1)
    ]  # so that the seats start apart
    start = jax.tree.map(lambda *x: np.stack(x, 1), *earlier)

    def together(params):
        carry, outputs = module.apply(params, start, X, FIRST, seat, method="across_seats")
        return jnp.sin(outputs[:, 0]).sum(), index(carry, 0)

    def apart(params):
        each = [
            (index(earlier[i], slice(1)), X[seat[:, 0] == i, :1], FIRST[seat[:, 0] == i, :1]) for i in (0, 1)
        ]
        carries, outputs = zip(*(module.apply(params, *x) for x in each), strict=True)
        return jnp.sin(jnp.concatenate(outputs)).sum(), jax.tree.map(lambda *x: jnp.concatenate(x), *carries)

    results = (jax.jit(jax.value_and_grad(x, has_aux=True))(params) for x in (together, apart))
    chex.assert_trees_all_close(*results, atol=1e-4)
