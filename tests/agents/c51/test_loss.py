"""The loss on windows written out by hand, with networks whose outputs are known."""

from dataclasses import replace
from functools import cache, partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_masked.agents.c51.actor import make_actor
from jaxrl_masked.agents.c51.loss import c51_loss
from jaxrl_masked.agents.c51.replay import Rows
from jaxrl_masked.config.agents.c51 import ReplayPlan
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.projection import Support
from jaxrl_masked.core.spec import Leaf, Task
from jaxrl_masked.core.types import Inputs
from jaxrl_masked.networks.categorical import CategoricalNetwork, HeadSettings

TASK = Task(obs=Leaf(kind="quantity", shape=(1,), dtype="float32"), actions=Actions.discrete(3), masked=True)
HEAD = HeadSettings(atoms=9, rank=3, dueling=False)  # the atoms are 0 to 8


def config(memory):
    return NetworkConfig(
        memory=memory, encoder_sizes=[], memory_sizes=[4], head_sizes=[], normalize_obs=False
    )


@cache
def shapes(memory):
    return jax.eval_shape(make_actor(TASK, config(memory), **HEAD._asdict()).init, jax.random.key(0))


def weights(memory, fill):
    params = jax.tree.map(lambda x: np.float32(fill(x.shape)), shapes(memory).params)
    return shapes(memory)._replace(params=params, support=Support(*np.float32([0, 8])), epsilon=np.float32(0))


def certain(*returns):
    """A network that is always sure of each action's return: that atom has +100, and the others -100."""
    result = weights("none", np.zeros)
    result.params["head"]["mixing"] = np.eye(3, dtype=np.float32)
    result.params["head"]["patterns"]["bias"] = np.float32(200 * np.eye(9)[list(returns)] - 100).ravel()
    return result


def window(rewards, terminated=(), truncated=(), masks=None):
    t = np.arange(len(rewards))[:, None]
    inputs = Inputs(
        obs=np.float32(t[..., None]),
        mask=np.array(masks or [[1, 1, 1]] * len(t), bool)[:, None],
        prev_action=np.zeros(t.shape, np.int32),
        first=np.isin(t - 1, [*terminated, *truncated]),
    )
    return Rows(inputs, np.float32(rewards)[:, None], np.isin(t, terminated), np.isin(t, truncated))


def loss_and_details(online, target, rows, n, burn_in=0, memory="none", carry=()):
    plan = ReplayPlan(burn_in, len(rows.reward) - burn_in - n, n, 0, 1, 0, 0)
    network = CategoricalNetwork(TASK, config(memory), HEAD)
    return c51_loss(network, plan, online, target, rows, carry, gamma=0.5, importance=jnp.ones(1))


@partial(jax.jit, static_argnames="n")
def details_of(online, target, rows, *, n):
    return loss_and_details(online, target, rows, n)[1]


@partial(jax.jit, static_argnames=("n", "burn_in", "memory"))
def differentiated(online, target, rows, *, n, burn_in=0, memory="none", carry=()):
    """The loss, and its gradients for the params and the observations."""

    def loss(params, obs):
        given = rows._replace(inputs=replace(rows.inputs, obs=obs))
        return loss_and_details(online._replace(params=params), target, given, n, burn_in, memory, carry)[0]

    value, grads = jax.value_and_grad(loss, (0, 1))(online.params, rows.inputs.obs)
    return value, *grads


def means(details):
    np.testing.assert_allclose(np.asarray(details.target).sum(2), details.valid, atol=1e-6)
    return (np.asarray(details.target)[:, 0] @ np.arange(9)).tolist()


@pytest.mark.parametrize("terminated, truncated, value", [((2,), (), 0), ((), (2,), 8), ((2,), (2,), 0)])
def test_targets_on_paper(terminated, truncated, value):
    rows = window([0, 1, 2, 0, 1, 2, 4], terminated, truncated)
    details = details_of(certain(8, 0, 0), certain(8, 0, 0), rows, n=3)
    assert means(details) == pytest.approx(
        [1 + 2 / 2 + value / 4, 2 + value / 2, 0, 1 + 2 / 2 + 4 / 4 + 8 / 8]
    )


@pytest.mark.slow
def test_the_online_network_chooses_among_legal_actions_and_the_target_gives_the_distribution():
    rows = window([0, 0, 0], masks=[[1, 1, 1], [1, 1, 0], [1, 1, 1]])
    details = details_of(certain(1, 2, 7), certain(8, 4, 6), rows, n=1)
    assert means(details) == pytest.approx([4 / 2, 6 / 2])


@pytest.mark.slow
def test_the_target_keeps_its_own_support_and_clipped_mass_is_counted():
    target = certain(8, 0, 0)._replace(support=Support(*np.float32([0, 4])))
    details = details_of(certain(8, 0, 0), target, window([0, 1, 6, 7, -3]), n=1)
    assert means(details) == pytest.approx([3, 8, 8, 0])
    assert np.ravel(details.above).tolist() == [0, 0, 1, 0] and np.ravel(details.below).tolist() == [
        0,
        0,
        0,
        1,
    ]


@pytest.mark.slow
def test_a_target_on_the_unlikely_atom_has_a_finite_loss_and_a_gradient():
    loss, grads, _ = differentiated(certain(8, 0, 0), certain(0, 0, 0), window([0, 0]), n=1)
    assert loss == pytest.approx(200)
    assert grads["head"]["patterns"]["bias"].tolist()[:9] == [-1, 0, 0, 0, 0, 0, 0, 0, 1]


def recurrent(rows, carry=0.5):
    rng = np.random.default_rng(0)
    online, target = (weights("gru", lambda shape: rng.normal(0, 0.3, shape)) for _ in range(2))
    carry = ((np.full((1, 4), carry, np.float32),),)
    return jax.device_get(differentiated(online, target, rows, n=2, burn_in=2, memory="gru", carry=carry))


@pytest.mark.slow
def test_burn_in_sets_the_memory_but_has_no_gradient():
    loss, _, by_obs = recurrent(window([1] * 7))
    assert (by_obs[:, 0, 0] != 0).tolist() == [False, False, True, True, True, False, False]
    assert abs(recurrent(window([1] * 7), carry=-0.5)[0] - loss) > 1e-4


@pytest.mark.slow
def test_padding_full_of_nan_changes_nothing():
    padded = window([np.nan, 0, 1, 2, 3, np.nan, np.nan, np.nan, np.nan], terminated=(0, 4, 5, 6, 7, 8))
    obs = np.where(padded.terminated[..., None], np.nan, padded.inputs.obs)
    loss, grads, _ = recurrent(padded._replace(inputs=replace(padded.inputs, obs=obs)), carry=np.nan)
    wanted, wanted_grads, _ = recurrent(window([0, 0, 1, 2, 3, 0], terminated=(0, 4, 5)))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(grads))
    chex.assert_trees_all_close((loss, grads), (wanted, wanted_grads), atol=1e-6)
