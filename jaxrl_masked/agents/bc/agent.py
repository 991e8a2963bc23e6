"""Behaviour cloning with masks and memory: supervised learning of the recorded actions.

Each rollout goes on where the previous one ended, so the state keeps the carry between them.
"""

from functools import partial
from typing import NamedTuple

import chex
from jax import Array

from jaxrl_masked.agents import actor_critic, lazy_adam
from jaxrl_masked.agents.contract import Agent, Metrics, Traced, count_steps, hyperparameters
from jaxrl_masked.agents.imitation import AuxLossSettings, DemoBatch, MatchScores, cloning_scores, demo_loss
from jaxrl_masked.config.agents.bc import BCConfig
from jaxrl_masked.config.agents.spec import AgentSettings
from jaxrl_masked.core.spec import Task
from jaxrl_masked.core.statistics import Count
from jaxrl_masked.core.types import Rollout, Tree
from jaxrl_masked.networks.encoders import normalizer
from jaxrl_masked.networks.network import make_actor_critic
from jaxrl_masked.runtime.sharding import ONE_DEVICE


class Hyper(NamedTuple):
    """The traced settings of the `bc` section, each a [] float32."""

    lr: Array
    max_grad_norm: Array
    total_steps: Array  # the recorded steps to learn from, over all epochs


class State(NamedTuple):
    """All that cloning keeps between updates. Checkpoints hold its arrays under these names."""

    weights: actor_critic.Weights
    optimizer: Tree
    hyper: Hyper
    terms: AuxLossSettings
    steps: Count
    carry: Tree  # [B], where the previous rollout ended


def make_agent(task: Task, settings: AgentSettings[BCConfig]) -> Agent:
    """The agent whose `learn` is one gradient step on a rollout of recorded rows."""
    network = make_actor_critic(task, settings.network)
    actor = actor_critic.make_actor(task, settings.network)
    steps, batch = settings.imitation.sequence_length, settings.imitation.batch_size

    def init(key: Array, traced: Traced | None = None) -> State:
        weights, traced = actor.init(key), traced or settings.traced()
        hyper, carry = hyperparameters(Hyper, "bc", traced), actor.empty_carry(batch)
        aux = hyperparameters(AuxLossSettings, "imitation", traced)
        return State(weights, lazy_adam.init(weights.params), hyper, aux, Count.zero(), carry)

    def learn(
        state: State, rollout: Rollout, key: Array, *, iteration: Array | int, demos: None = None
    ) -> tuple[State, Metrics]:
        del key, iteration, demos  # the rollout is the recording, and one step on it draws nothing
        chex.assert_shape(rollout.action, (None, batch, *task.actions.code.shape))
        statistics = normalizer.update_from(task, settings.network, state.weights.normalizer, rollout)
        weights, recorded = state.weights._replace(normalizer=statistics), DemoBatch.of(statistics, rollout)
        hyper, progress = state.hyper, state.steps.fraction_of(state.hyper.total_steps)

        def loss(params: Tree) -> tuple[Array, tuple[Tree, Metrics]]:
            current, extra = weights._replace(params=params), settings.extra_loss.function
            return demo_loss(network, current, state.carry, recorded, state.terms, progress, extra)

        named = lazy_adam.named_rows(weights.params, [(recorded.inputs, rollout.valid)], ONE_DEVICE)
        grads, (carry, metrics) = lazy_adam.gradient(loss, weights.params, named)
        lr = hyper.lr * (1 - progress if settings.own.anneal_lr else 1)
        params, adam, norm = lazy_adam.step(
            weights.params, state.optimizer, grads, named, lr, hyper.max_grad_norm
        )
        count = count_steps(state.steps, rollout, settings)
        state = State(
            weights._replace(params=actor_critic.within_bounds(params)),
            adam,
            hyper,
            state.terms,
            count,
            carry,
        )
        return state, metrics | {"grad_norm": norm, "lr": lr}

    def score(weights: actor_critic.Weights, carry: Tree, rollout: Rollout) -> tuple[Tree, MatchScores]:
        recorded = DemoBatch.of(weights.normalizer, rollout)
        carry, outputs = network.apply(weights.params, carry, recorded.inputs)
        return carry, cloning_scores(task.actions, outputs.logits, recorded.raw)

    return Agent(
        init=init,
        act=partial(actor_critic.act, actor),
        learn=learn,
        score=score,
        empty_carry=actor.empty_carry,
        weights=lambda state: state.weights,
        inherit=actor_critic.inherit,
        adopt=actor_critic.adopt,
        num_envs=batch,
        rollout_length=steps,
        sequence_length=steps,
    )
