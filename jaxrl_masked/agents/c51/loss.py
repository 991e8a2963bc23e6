"""C51's objective on a batch of windows (Bellemare et al. 2017, algorithm 1).

Targets sum n rewards, and the online network chooses the action that the target network values (double
Q-learning, van Hasselt et al. 2016). The carry is refreshed by a burn-in (Kapturowski et al. 2019).
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.agents.c51.actor import Weights
from jaxrl_masked.agents.c51.replay import Rows
from jaxrl_masked.config.agents.c51 import ReplayPlan
from jaxrl_masked.core.masking import greedy_action
from jaxrl_masked.core.projection import project
from jaxrl_masked.core.returns import n_step
from jaxrl_masked.core.statistics import masked_mean
from jaxrl_masked.core.types import Inputs, Tree, fill_invalid, index, select, zero_invalid
from jaxrl_masked.networks.categorical import CategoricalNetwork, expected_return
from jaxrl_masked.networks.encoders import normalizer
from jaxrl_masked.networks.torso import initial_carry


class LossDetails(NamedTuple):
    """What the loss found on each of the L rows that are learned from. Those that are not valid hold 0."""

    valid: Array  # [L, N] bool
    target: Array  # [L, N, K]
    error: Array  # [L, N], the KL divergence from the target
    value: Array  # [L, N], of the action taken
    below: Array  # [L, N], the target's mass that lay below the support
    above: Array  # [L, N]
    values: Array | None = None  # [L, n, A], of every action in the `with_values` windows, with gradients


def c51_loss(
    network: CategoricalNetwork,
    plan: ReplayPlan,
    online: Weights,
    target: Weights,
    rows: Rows,
    carry: Tree,
    *,
    gamma: Array,
    importance: Array,
    with_values: slice | None = None,
) -> tuple[Array, LossDetails]:
    """The loss [] on the windows `rows` [window, N], and its details.

    Args:
      carry: [N], before row 0
      importance: [N], what each window's errors are multiplied by
      with_values: the windows for which the details also hold the value of every action
    """
    chex.assert_tree_shape_prefix(rows, (plan.window, *importance.shape))
    length, count = plan.sequence_length, network.settings.atoms
    # Nothing depends on a terminal row: it has no value, and the row after it clears the memory.
    inputs = replace(rows.inputs, obs=fill_invalid(rows.inputs.obs, ~rows.terminated))
    carry = select(~rows.terminated[0], carry, initial_carry(network.config, len(importance)))
    _, reward, terminated, truncated = index(rows, slice(plan.burn_in, None))
    valid = ~(terminated | truncated)[:length]
    sums = n_step(reward=reward, terminated=terminated, truncated=truncated, gamma=gamma, n=plan.n_step)
    learned, bootstrap = slice(length), (sums.row, jnp.arange(len(importance))[None])
    mask, action = inputs.mask[plan.burn_in :], inputs.prev_action[plan.burn_in + 1 :][learned]

    def head(weights: Weights, *arguments: Any) -> Any:
        return network.apply({"params": weights.params}, *arguments, method=lambda net, *x: net.head(*x))

    online_at, target_at = (_feature_lookup(network, plan, w, inputs, carry) for w in (online, target))
    next_logits = head(*jax.lax.stop_gradient((online, online_at(bootstrap))), mask[bootstrap])
    next_values = expected_return(next_logits, online.support.atoms(count))
    best = greedy_action(network.task.actions, next_values, mask[bootstrap])
    probabilities = jax.nn.softmax(head(target, target_at(bootstrap), mask[bootstrap], best))
    returns = sums.reward[..., None] + sums.discount[..., None] * target.support.atoms(count)[None, None]
    low, high = online.support
    projected = jax.lax.stop_gradient(project(returns, probabilities, v_min=low, v_max=high, atoms=count))

    logits = head(online, online_at(learned), mask[learned], action)
    error = (jax.scipy.special.xlogy(projected, projected) - projected * jax.nn.log_softmax(logits)).sum(2)
    slack = 1e-5 * (high - low)  # for rounding
    value = expected_return(logits, online.support.atoms(count))
    below = (probabilities * (returns < low - slack)).sum(2)
    above = (probabilities * (returns > high + slack)).sum(2)
    details = zero_invalid(LossDetails(valid, projected, error, value, below, above), valid)
    if with_values is not None:
        table = head(online, online_at((learned, with_values)), mask[learned, with_values])
        details = details._replace(values=expected_return(table, online.support.atoms(count)))
    return masked_mean(error * importance[None], valid), details


def apply_torso(network: CategoricalNetwork, weights: Weights, carry: Tree, inputs: Inputs) -> Any:
    """The carry [B] after raw `inputs` [T, B], and the features [T, B]."""
    inputs = normalizer.standardize(weights.normalizer, inputs)
    return network.apply({"params": weights.params}, carry, inputs, method=lambda net, *x: net.torso(*x))


def _feature_lookup(
    network: CategoricalNetwork, plan: ReplayPlan, weights: Weights, inputs: Inputs, carry: Tree
) -> Any:
    """A function from an index into the rows after the burn-in to the torso's features [L, N] there.

    Args:
      inputs: [window, N], raw
      carry: [N], before row 0
    """
    chex.assert_tree_shape_prefix(carry, inputs.first.shape[1:])
    run, burn_in = partial(apply_torso, network, weights), plan.burn_in
    if not carry:  # the rows between an action and its bootstrap need not be seen at all
        return lambda at: run((), index(inputs, at))[1]
    if burn_in:
        carry = jax.lax.stop_gradient(run(carry, index(inputs, slice(burn_in)))[0])
    _, features = run(carry, index(inputs, slice(burn_in, None)))
    return partial(index, features)
