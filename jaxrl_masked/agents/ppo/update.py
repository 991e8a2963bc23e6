"""PPO's state, and the epochs of minibatch steps that update it."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.agents import lazy_adam
from jaxrl_masked.agents.actor_critic import Weights, within_bounds
from jaxrl_masked.agents.contract import Metrics
from jaxrl_masked.agents.extra_loss import LossOutputs, extra_loss, function_on
from jaxrl_masked.agents.imitation import AuxLossSettings, DemoBatch, demo_loss, zero_metrics
from jaxrl_masked.agents.ppo.loss import Batch, ppo_loss
from jaxrl_masked.agents.ppo.magnet import Magnet
from jaxrl_masked.agents.ppo.minibatches import minibatch_indices, sequence_starts, split_into_sequences
from jaxrl_masked.agents.truncation import EpisodeLengths
from jaxrl_masked.config.agents.ppo import PPOSettings, sequence_length
from jaxrl_masked.core.statistics import Count
from jaxrl_masked.core.types import Tree, index, select
from jaxrl_masked.networks.network import Network
from jaxrl_masked.runtime.branching import in_any_run
from jaxrl_masked.runtime.sharding import Shards

_METRICS = ("policy_loss", "value_loss", "entropy", "kl", "clip_fraction", "grad_norm")


class Hyper(NamedTuple):
    """The traced settings of the `ppo` section, each a [] float32."""

    lr: Array
    gamma: Array
    gae_lambda: Array
    clip: Array
    entropy: Array
    value_weight: Array
    max_grad_norm: Array
    target_kl: Array  # infinite when off
    total_steps: Array
    magnet_period: Array


class State(NamedTuple):
    """All that PPO keeps between rollouts. Checkpoints hold its arrays under these names."""

    weights: Weights
    optimizer: Tree
    hyper: Hyper
    steps: Count
    running_return: Array  # [B]
    return_moments: Tree  # of the kind that `network.normalizer` names
    terms: AuxLossSettings
    demo_carry: Tree  # [imitation.batch_size], where the previous demos ended
    largest_reward: Array | None  # [], where rewards are limited
    magnet: Magnet | None
    average: Tree  # of the params, with `ppo.average_weights`
    episode_lengths: EpisodeLengths | None  # with `ppo.truncation=auto`


def run_epochs(
    network: Network,
    demo_network: Network,
    settings: PPOSettings,
    state: State,
    batch: Batch,
    carry: Tree,
    demos: DemoBatch | None,
    key: Array,
) -> tuple[State, Metrics]:
    """The state after all the gradient steps on `batch` [T, B] and any `demos`, and their mean metrics.

    The batch's sequences start from `carry` [T / L, B], or [T / L, B, S] in several seats. The epochs end
    early at the first minibatch whose KL is above the target, and that step is dropped.
    """
    ppo, hyper, shards = settings.own, state.hyper, Shards(settings.devices)
    remaining = 1 - state.steps.fraction_of(hyper.total_steps)
    lr = hyper.lr * (remaining if ppo.anneal_lr else 1)
    clip = hyper.clip * (remaining if ppo.anneal_clip else 1)
    entropy = hyper.entropy * (remaining if ppo.anneal_entropy else 1)
    shares = {}
    if ppo.critic_warmup:  # the actor's steps are 0 for so long, and then grow to full size in as long again
        shares = dict.fromkeys(
            ("torso", "actor"), jnp.clip(state.steps.as_float() / ppo.critic_warmup - 1, 0, 1)
        )

    sequences = split_into_sequences(batch, sequence_length(settings))
    count, starts = sequences.valid.shape[1], sequence_starts(carry)
    assert ppo.epochs
    indices = minibatch_indices(key, count, ppo.epochs, ppo.minibatches, shards)

    def rows_of(number: Array) -> Batch:
        """The rows [L, N] of the minibatch of that `number`."""
        minibatch = index(sequences, (slice(None), indices[number]))
        return minibatch._replace(valid=minibatch.valid & (indices[number] >= 0)[None])

    def named_rows(params: Tree, number: Array) -> lazy_adam.Named:
        """The rows of any action tables that the minibatch of that `number` names."""
        batches = [(rows_of(number).inputs, rows_of(number).valid)]
        if demos:
            _, recorded = _demo_minibatch(demos, state.demo_carry, number, ppo.minibatches)
            batches.append((recorded.inputs, recorded.raw.weight))
        return lazy_adam.named_rows(params, batches, shards)

    def loss(params: Tree, number: Array) -> tuple[Array, tuple[Metrics, Array]]:
        """The loss [] on the minibatch of that `number`, with its parts and its valid rows [L, N]."""
        chosen, weights, minibatch = indices[number], state.weights._replace(params=params), rows_of(number)
        _, outputs = network.apply(params, index(starts, chosen), minibatch.inputs)
        total, metrics = ppo_loss(
            network.actions, outputs, minibatch, clip, entropy, hyper.value_weight, ppo.log_barrier or 0
        )
        if ppo.magnet:
            total += ppo.magnet * metrics["magnet_kl"]
        if extra := function_on("rollout", settings.extra_loss):
            assert minibatch.raw is not None
            loss_outputs = LossOutputs(logits=outputs.logits, value=outputs.value * weights.value_scale)
            metrics["extra_loss"] = extra_loss(
                extra, network.actions, loss_outputs, minibatch.raw, minibatch.valid
            )
            total += state.terms.extra_weight * metrics["extra_loss"]
        if demos:
            recorded = _demo_minibatch(demos, state.demo_carry, number, ppo.minibatches)
            extra = function_on("recordings", settings.extra_loss)
            added, (_, parts) = demo_loss(demo_network, weights, *recorded, state.terms, 1 - remaining, extra)
            total, metrics = total + added, metrics | parts
        return total, (metrics, minibatch.valid)

    def step(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        tried, stopped, params, adam, sums = loop
        named = named_rows(params, tried)
        grads, (metrics, valid) = lazy_adam.gradient(partial(loss, number=tried), params, named)
        grads, metrics = shards.mean((grads, metrics), valid)
        stop = stopped | (metrics["kl"] > hyper.target_kl)
        params, adam, norm = lazy_adam.step(params, adam, grads, named, lr, hyper.max_grad_norm, stop, shares)
        # In a vmapped group, a run that has stopped stays as it is until the others have.
        sums = select(stopped, sums, jax.tree.map(jnp.add, sums, metrics | {"grad_norm": norm}))
        return tried + ~stopped, stop, within_bounds(params), adam, sums

    def unfinished(loop: tuple[Any, ...]) -> Array:
        tried, stopped, *_ = loop
        return in_any_run((tried < len(indices)) & ~stopped)

    zeros = zero_metrics(_METRICS + (("magnet_kl",) if ppo.magnet else ()), settings)
    adam = lazy_adam.begin_round(state.optimizer, state.weights.params, shards)
    loop = (jnp.int32(0), jnp.bool_(False), state.weights.params, adam, zeros)
    tried, stopped, params, adam, sums = jax.lax.while_loop(unfinished, step, loop)
    metrics = {name: total / tried for name, total in sums.items()}
    metrics |= {"lr": lr, "clip": clip, "entropy_weight": entropy, "gradient_steps": tried - stopped}
    if demos:
        metrics["imitation_weight"] = state.terms.imitation_coefficient(1 - remaining)
    return state._replace(weights=state.weights._replace(params=params), optimizer=adam), metrics


def _demo_minibatch(demos: DemoBatch, carry: Tree, number: Array, minibatches: int) -> tuple[Tree, DemoBatch]:
    """One minibatch's share of `carry` [B] and `demos` [T, B]. Each epoch goes once through all B."""
    batch = demos.inputs.first.shape[1]
    size = -(-batch // minibatches)
    chosen = (number * size + jnp.arange(size)) % batch
    return index(carry, chosen), index(demos, (slice(None), chosen))
