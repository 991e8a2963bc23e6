import chex
import jax
import numpy as np

from jaxrl_masked.agents import soap
from jaxrl_masked.core.statistics import ONE_DEVICE

RNG = np.random.default_rng(0)
PARAMS = {"bias": np.zeros(5, np.float32), "kernel": np.zeros((3, 5), np.float32)}
GRADS = [jax.tree.map(lambda x: np.float32(RNG.normal(size=x.shape)), PARAMS) for _ in range(6)]
step = jax.jit(lambda params, state, grads, skip=False: soap.step(params, state, grads, 0.1, 1e6, skip))
update_bases = jax.jit(lambda state: soap.update_bases(state, PARAMS, ONE_DEVICE))


def test_the_steps_equal_a_naive_versions():
    params, state = PARAMS, soap.init(PARAMS)
    kernel, mean, square, basis, covariance = *np.zeros((3, 3, 5)), np.eye(3), np.zeros((3, 3))
    for count, grads in enumerate(GRADS):
        params, state, _ = step(params, update_bases(state), grads)
        covariance = 0.97 * covariance + mean @ mean.T  # here neither of them is rotated
        if count in (1, 2, 4):
            old, basis = basis, np.linalg.eigh(covariance)[1]
            square = (basis.T @ old) ** 2 @ square
        mean = 0.9 * mean + 0.1 * grads["kernel"]
        square = 0.999 * square + 0.001 * (basis.T @ grads["kernel"]) ** 2
        rotated = basis.T @ mean / (1 - 0.9 ** (count + 1)) / np.sqrt(square / (1 - 0.999 ** (count + 1)))
        kernel = kernel - 0.1 * basis @ rotated
        np.testing.assert_allclose(params["kernel"], kernel, atol=1e-4)
    assert state.bases[0] is None and not np.allclose(abs(state.bases[1]), np.eye(3), atol=0.1)


def test_a_skipped_step_changes_nothing():
    params, state, _ = step(PARAMS, soap.init(PARAMS), GRADS[0])
    state = update_bases(state)
    chex.assert_trees_all_equal(step(params, state, GRADS[1], True)[:2], (params, state))


def test_under_vmap_only_the_runs_that_are_due_get_a_new_basis():
    _, state, _ = step(PARAMS, soap.init(PARAMS), GRADS[0])
    both = jax.tree.map(lambda *x: np.stack(x), state, state._replace(due=np.int32(9)))
    bases = jax.vmap(update_bases)(both).bases[1]
    np.testing.assert_allclose(abs(bases[0]), abs(update_bases(state).bases[1]), atol=1e-5)
    np.testing.assert_array_equal(bases[1], np.eye(3))


def test_a_kernel_with_too_many_inputs_is_not_rotated():
    assert soap.init([np.zeros((soap.MAX_INPUTS + 1, 2))]).bases == [None]
