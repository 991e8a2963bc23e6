"""PPO's objective on one minibatch (Schulman et al. 2017, equations 7 and 9)."""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.agents.contract import Metrics
from jaxrl_masked.agents.extra_loss import LossBatch
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.distributions import distribution
from jaxrl_masked.core.statistics import masked_mean
from jaxrl_masked.core.types import Inputs
from jaxrl_masked.networks.network import ActorCriticOutputs


class Batch(NamedTuple):
    """Rows to learn from. Last rows hold zeros."""

    inputs: Inputs  # [T, B], already standardised
    action: Array  # [T, B] codes
    log_prob: Array  # [T, B], of the action when it was taken
    advantage: Array  # [T, B]
    target: Array  # [T, B], for the critic
    valid: Array  # [T, B] bool
    raw: LossBatch | None = None  # [T, B], for a user's extra loss
    magnet_logits: Array | None = None  # [T, B, A], with `ppo.magnet`


def ppo_loss(
    actions: Actions,
    outputs: ActorCriticOutputs,
    batch: Batch,
    clip: Array,
    entropy: Array,
    value: Array,
    barrier: float = 0,
) -> tuple[Array, Metrics]:
    """The clipped surrogate loss [] and its parts, from the network's `outputs` [T, B] for `batch.inputs`.

    `entropy` and `value` [] are the coefficients of the entropy bonus and of the critic's loss, and
    `barrier` is that of the log barrier (Agarwal et al. 2021, section 5.2). A magnet's KL divergence is among
    the parts, but not in the loss.
    """
    policy, valid = distribution(actions, outputs.logits, batch.inputs.mask), batch.valid
    chex.assert_equal_shape([outputs.value, batch.log_prob, batch.advantage, batch.target, valid])
    log_prob = policy.log_prob(batch.action)
    # Capped, or one very unlikely action could overflow the exponential.
    log_ratio = jnp.minimum(jnp.where(valid, log_prob - batch.log_prob, 0), 20)
    ratio = jnp.exp(log_ratio)
    surrogate = jnp.minimum(ratio * batch.advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * batch.advantage)
    per_row = {
        "policy_loss": -surrogate,
        "value_loss": 0.5 * jnp.square(outputs.value - batch.target),
        "entropy": policy.entropy(),
        "kl": ratio - 1 - log_ratio,  # an estimate that is never negative (Schulman 2020)
        "clip_fraction": (jnp.abs(ratio - 1) > clip).astype(jnp.float32),
    }
    if outputs.uninformed_value is not None:  # which a saved policy reports
        per_row["value_loss"] += 0.5 * jnp.square(outputs.uninformed_value - batch.target)
    if batch.magnet_logits is not None:
        per_row["magnet_kl"] = policy.kl(distribution(actions, batch.magnet_logits, batch.inputs.mask))
    parts = {name: masked_mean(values, valid) for name, values in per_row.items()}
    total = parts["policy_loss"] + value * parts["value_loss"] - entropy * parts["entropy"]
    if barrier:  # the divergence from uniform play to the policy, whose gradient lasts where entropy's fades
        uniform = distribution(actions, jnp.zeros_like(outputs.logits), batch.inputs.mask)
        total += barrier * masked_mean(uniform.kl(policy), valid)
    return total, parts
