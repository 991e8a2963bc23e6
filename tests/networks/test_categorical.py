import jax
import numpy as np
import pytest

from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.networks.categorical import CategoricalHead, expected_return
from jaxrl_masked.networks.encoders.observation import Features


def head(actions, rank, dueling, atoms=5, features=4, candidates=False):
    rng = np.random.default_rng(0)
    module = CategoricalHead(NetworkConfig(head_sizes=[]), Actions.discrete(actions), atoms, rank, dueling)
    x, mask = rng.normal(size=(3, 3, features)).astype(np.float32), rng.random((3, 3, actions)) < 0.5
    mask[..., 0] = True
    x = Features(x, rng.normal(size=(3, 3, actions, 2)).astype(np.float32) if candidates else None)
    shapes = jax.eval_shape(module.init, jax.random.key(0), x, mask)
    return module, jax.tree.map(lambda s: rng.normal(size=s.shape).astype(np.float32), shapes), x, mask


@pytest.mark.parametrize(
    "actions, rank, dueling, candidates",
    [(3, 8, True, False), (6, 2, True, False), (6, 2, False, False), (6, 2, True, True)],
)
def test_one_actions_logits_are_those_in_the_table(actions, rank, dueling, candidates):
    module, params, x, mask = head(actions, rank, dueling, candidates=candidates)
    action = np.arange(9).reshape(3, 3) % actions
    both = jax.jit(lambda *given: (module.apply(*given, action), module.apply(*given)))
    one, table = jax.device_get(both(params, x, mask))
    np.testing.assert_allclose(one, np.take_along_axis(table, action[..., None, None], 2)[:, :, 0], atol=1e-4)


def test_the_dueling_mean_is_over_legal_actions():
    module, params, x, mask = head(6, 2, True)
    base = x.context @ params["params"]["base"]["kernel"] + params["params"]["base"]["bias"]
    np.testing.assert_allclose(
        np.mean(np.asarray(jax.jit(module.apply)(params, x, mask)), 2, where=mask[..., None]), base, atol=1e-4
    )


def test_a_gradient_costs_actions_plus_atoms_and_not_their_product():
    def operations(actions, atoms):
        module, params, x, mask = head(actions, 8, True, atoms, features=64)
        gradient = jax.grad(lambda params: (module.apply(params, x, mask, mask.argmax(2)) ** 2).sum())
        return jax.jit(gradient).lower(params).cost_analysis()["flops"]

    assert operations(910, 510) < 11 * operations(91, 51)


def test_the_mean_of_a_distribution():
    logits = np.log(np.float32([[1, 1, 2], [1e-30, 1, 1e-30]])) + 100
    np.testing.assert_allclose(jax.jit(expected_return)(logits, np.float32([-4, 0, 4])), [1, 0], atol=1e-4)
