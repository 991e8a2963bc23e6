"""The losses on recorded steps: cloning for a policy, and DQfD's large margin for action values."""

from dataclasses import replace
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.agents.actor_critic import Weights
from jaxrl_masked.agents.contract import Metrics
from jaxrl_masked.agents.extra_loss import LossBatch, LossFunction, LossOutputs, extra_loss, loss_batch
from jaxrl_masked.config.agents.spec import AgentSettings
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.distributions import distribution
from jaxrl_masked.core.masking import in_slots, masked_argmax, masked_max
from jaxrl_masked.core.statistics import masked_mean
from jaxrl_masked.core.types import Inputs, Rollout, Tree, fill_invalid, index, zero_invalid
from jaxrl_masked.errors import UsageError
from jaxrl_masked.networks.encoders import normalizer
from jaxrl_masked.networks.network import Network


class AuxLossSettings(NamedTuple):
    """The traced settings of the imitation loss and the user's own, each a [] float32 named as its key."""

    weight: Array
    final_weight: Array
    weight_fraction: Array
    margin: Array
    extra_weight: Array

    def imitation_coefficient(self, progress: Array) -> Array:
        """The imitation loss's coefficient [] at `progress` [], the share of the run that is done."""
        annealed = jnp.minimum(progress / self.weight_fraction, 1)
        return self.weight + (self.final_weight - self.weight) * annealed


def zero_metrics(names: tuple[str, ...], settings: AgentSettings[Any]) -> Metrics:
    """Zeros [] to sum metrics into: for `names`, and for the imitation loss and the user's own, if in use."""
    imitating = ("imitation_loss", "imitation_accuracy") if settings.demo_shape else ()
    extra = () if settings.extra_loss.function is None else ("extra_loss",)
    return dict.fromkeys(names + imitating + extra, jnp.float32(0))


def check_demos(demos: Rollout | None, wanted: tuple[int, int] | None) -> None:
    """Refuse the `demos` of a call to `learn`, unless they have the `wanted` [T, B]."""
    if (got := None if demos is None else demos.action.shape[:2]) != wanted:
        raise UsageError(
            f"learn got demos with [T, B] = {got}, but the imitation keys call for {wanted}.\n"
            "Pass a Rollout of that shape just when imitation.data is set."
        )


class DemoBatch(NamedTuple):
    """Recorded rows in two forms: as the network's inputs, and raw for the losses."""

    inputs: Inputs  # [T, B], standardised
    raw: LossBatch  # [T, B]

    @classmethod
    def of(cls, statistics: Tree, demos: Rollout) -> "DemoBatch":
        """The batch [T, B] of a rollout of `demos`, standardised by a normaliser's `statistics`."""
        valid, inputs = demos.valid, normalizer.standardize(statistics, index(demos.inputs, slice(-1)))
        inputs = replace(zero_invalid(inputs, valid), obs=fill_invalid(inputs.obs, valid))
        return cls(inputs, zero_invalid(loss_batch(demos.inputs, demos.rows.reward, valid), valid))


class MatchScores(NamedTuple):
    """How well each recorded step was matched. Each is [T, B]."""

    loss: Array
    correct: Array  # bool
    valid: Array  # bool, the real steps
    has_choice: Array  # bool, those of them with more than one legal action, which alone count for accuracy

    @classmethod
    def of(cls, loss: Array, matched: Array, valid: Array, has_choice: Array) -> "MatchScores":
        """The scores from each row's `loss`, and whether the greedy action `matched` it. All are [T, B]."""
        chex.assert_equal_shape([loss, matched, valid, has_choice])
        return cls(zero_invalid(loss, valid), valid & has_choice & matched, valid, valid & has_choice)

    def means(self) -> Metrics:
        """The mean loss and the accuracy, [] each, under their names as metrics."""
        accuracy = masked_mean(self.correct.astype(jnp.float32), self.has_choice)
        return {"imitation_loss": masked_mean(self.loss, self.valid), "imitation_accuracy": accuracy}


def cloning_scores(actions: Actions, logits: Array, batch: LossBatch) -> MatchScores:
    """Behaviour cloning's scores [T, B] for an actor's `logits` [T, B, A].

    The loss is the cross-entropy of the recorded actions, over the legal ones.
    """
    policy = distribution(actions, logits, batch.mask)
    loss, matched = -policy.log_prob(batch.action), policy.matches(batch.action)
    return MatchScores.of(loss, matched, batch.weight, actions.has_choice(batch.mask))


def large_margin_scores(actions: Actions, values: Array, batch: LossBatch, margin: Array) -> MatchScores:
    """DQfD's large-margin loss (Hester et al. 2018), over the legal actions.

    It is how far the recorded action falls short of leading every other by `margin` [], where `values`
    [T, B, A] are in the same unit. The loss is counted in margins, so a tie costs 1 at any scale of rewards.
    """
    chex.assert_equal_shape([values, batch.mask])
    mask, action = in_slots(actions, batch.mask, batch.action)
    taken = jax.nn.one_hot(action, values.shape[2], dtype=bool)
    highest = masked_max(values / margin + ~taken, mask | taken)
    loss = highest - jnp.where(taken, values / margin, 0).sum(2)
    matched = masked_argmax(values, mask) == action
    return MatchScores.of(loss, matched, batch.weight, mask.sum(2) > 1)


def demo_loss(
    network: Network,
    weights: Weights,
    carry: Tree,
    demos: DemoBatch,
    aux: AuxLossSettings,
    progress: Array,
    extra: LossFunction | None,
) -> tuple[Array, tuple[Tree, Metrics]]:
    """An actor-critic's loss [] on `demos` [T, B], with the carry [B] after them and the loss's parts.

    The loss is cloning's and any `extra` one of the user's, each times its coefficient.
    """
    carry, (logits, value, _) = network.apply(weights.params, carry, demos.inputs)
    metrics = cloning_scores(network.actions, logits, demos.raw).means()
    total = aux.imitation_coefficient(progress) * metrics["imitation_loss"]
    if extra:
        outputs = LossOutputs(logits=logits, value=value * weights.value_scale)
        metrics["extra_loss"] = extra_loss(extra, network.actions, outputs, demos.raw, demos.raw.weight)
        total += aux.extra_weight * metrics["extra_loss"]
    return total, (carry, metrics)
