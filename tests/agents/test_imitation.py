from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_masked as jm
from examples.tasks import Echo86
from jaxrl_masked.agents.contract import hyperparameters
from jaxrl_masked.agents.extra_loss import extra_loss
from jaxrl_masked.agents.imitation import (
    AuxLossSettings,
    DemoBatch,
    cloning_scores,
    demo_loss,
    large_margin_scores,
)
from jaxrl_masked.config.reading import resolve
from jaxrl_masked.config.schema import agent_settings
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.networks.network import make_actor_critic
from jaxrl_masked.recordings.stream import stream_rollouts
from tests.helpers import TINY, Counter, dataset, lowest, scripted, untrained

# One column: a free choice, a choice where the best is illegal, a forced step, and padding.
BATCH = jm.pure.LossBatch(
    obs=np.float32([[1], [2], [4], [0]]),
    mask=np.array([[[1, 1, 1]], [[1, 1, 0]], [[0, 1, 0]], [[0, 0, 0]]], bool),
    action=np.int32([[0], [1], [1], [0]]),
    reward=np.zeros((4, 1), np.float32),
    first=np.array([[1], [0], [0], [0]], bool),
    weight=np.array([[1], [1], [1], [0]], bool),
)


def aux_settings(**imitation):
    return hyperparameters(
        AuxLossSettings, "imitation", agent_settings(resolve(TINY, {"imitation": imitation})).traced()
    )


def test_cloning_on_paper():
    logits = np.log(np.float32([[[1, 2, 1]], [[1, 3, 99]], [[5, 1, 5]], [[1, 1, 1]]]))
    means = jax.jit(lambda x: cloning_scores(Actions.discrete(x.shape[2]), x, BATCH).means())(logits)
    assert means["imitation_loss"] == pytest.approx((np.log(4) + np.log(4 / 3) + 0) / 3)
    assert means["imitation_accuracy"] == 0.5  # the forced step is left out


def test_the_margin_on_paper():
    values = np.float32([[[1, 2, 1]], [[2.75, 3, 99]], [[5, 1, 5]], [[1, 2, 3]]])
    loss = jax.jit(lambda x: large_margin_scores(Actions.discrete(3), x, BATCH, 0.5).loss)
    assert loss(values)[:, 0].tolist() == [3, 0.5, 0, 0]
    slopes = jax.jit(jax.grad(lambda x: loss(x).sum()))(values)
    assert slopes[:, 0].tolist() == [[-2, 2, 0], [2, -2, 0], [0, 0, 0], [0, 0, 0]]


def test_the_coefficient_moves_linearly_and_then_stays():
    moving = aux_settings(data="d", weight=2, final_weight=1, weight_fraction=0.5)
    assert moving.imitation_coefficient(np.float32([0, 0.25, 1])).tolist() == [2, 1.5, 1]
    assert aux_settings(data="d", weight=2).imitation_coefficient(1.0) == 2


def test_a_users_term_never_meets_padding():
    def loss(value):
        outputs = jm.pure.LossOutputs(logits=jnp.zeros((4, 1, 3)), value=value)
        return extra_loss(
            lambda o, b: o.value / b.obs + jnp.log(b.mask.sum(2)),
            Actions.discrete(3),
            outputs,
            BATCH,
            BATCH.weight,
        )

    total, slopes = jax.jit(jax.value_and_grad(loss))(np.float32([[3], [6], [12], [np.nan]]))
    assert total == pytest.approx(3 + np.log(6) / 3)
    np.testing.assert_allclose(slopes[:, 0], [1 / 3, 1 / 6, 1 / 12, 0])


@pytest.mark.parametrize("memory", ["gru", "lstm"])
def test_the_loss_on_whole_episodes_equals_the_loss_on_rollouts_of_20(memory):
    data, model = dataset(jm.record(scripted, Echo86, 5, out="d")), untrained(Echo86, memory=memory)._data
    keys = {"env": Echo86, "network": model.network, "imitation": {"data": "d"}, "total_steps": 1000}
    agent = jm.pure.make_agent(keys, agent="bc")
    score = jax.jit(agent.score)

    def loss(shape, remembering=True):
        empty = carry = agent.empty_carry(shape[1])
        total = 0
        for rollout in stream_rollouts(data, range(5), shape):
            carry, scores = score(model.weights, carry if remembering else empty, rollout)
            total += np.sum(np.asarray(scores.loss), dtype=float)
        return total / (5 * 86)

    whole = loss((86, 5))
    assert loss((20, 2)) == pytest.approx(whole, abs=1e-5)
    assert abs(loss((20, 2), remembering=False) - whole) > 1e-4


@pytest.mark.slow
def test_padding_full_of_nan_changes_neither_loss_nor_gradient():
    data, model = dataset(jm.record(lowest, Counter, 1, out="d")), untrained(Counter)._data
    network, aux = (
        make_actor_critic(model.interface.task, model.network),
        aux_settings(),
    )

    def loss(params, rollout):
        weights, carry = model.weights._replace(params=params), network.empty_carry(len(rollout.first))
        shown = DemoBatch.of(weights.normalizer, rollout)
        return demo_loss(
            network, weights, carry, shown, aux, 0.0, lambda o, b: o.value * b.reward / (b.obs[..., 0] + 1)
        )[0]

    tight, padded = (next(stream_rollouts(data, [0], shape)) for shape in [(3, 1), (6, 2)])
    spoilt = np.where(padded.rows.last[..., None], np.nan, padded.rows.obs)
    padded = replace(padded, rows=replace(padded.rows, obs=spoilt))
    both = [jax.jit(jax.value_and_grad(loss))(model.weights.params, rollout) for rollout in (tight, padded)]
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(both))
    chex.assert_trees_all_close(*both, atol=1e-5)
