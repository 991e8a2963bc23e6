import chex
import jax
import numpy as np
import optax

from jaxrl_masked.agents import optimizer

RNG = np.random.default_rng(0)
PARAMS, *GRADS = ({"a": RNG.normal(size=(3, 2)), "b": RNG.normal(size=4)} for _ in range(6))
PARAMS, GRADS = jax.tree.map(np.float32, (PARAMS, GRADS))


def test_steps_are_those_of_optax():
    theirs = optax.chain(optax.clip_by_global_norm(3.0), optax.adam(0.1, eps=1e-5))
    params, state, wanted, their_state = PARAMS, optimizer.init(PARAMS), PARAMS, theirs.init(PARAMS)
    for grads in GRADS:
        params, state, norm = optimizer.step(params, state, grads, 0.1, 3.0)
        updates, their_state = theirs.update(grads, their_state)
        wanted = optax.apply_updates(wanted, updates)
        np.testing.assert_allclose(norm, np.sqrt(sum((x**2).sum() for x in grads.values())), rtol=1e-6)
    chex.assert_trees_all_close(params, wanted, atol=1e-5)


def test_a_skipped_step_changes_nothing_even_with_a_gradient_of_nan():
    before = optimizer.step(PARAMS, optimizer.init(PARAMS), GRADS[0], 0.1, 3.0)[:2]
    broken = jax.tree.map(lambda x: x * np.nan, GRADS[1])
    chex.assert_trees_all_equal(optimizer.step(*before, broken, 0.1, 3.0, skip=True)[:2], before)
