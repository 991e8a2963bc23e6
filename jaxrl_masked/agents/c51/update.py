"""C51's state, and one gradient step: sample windows, learn from them, and give them new priorities."""

from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.agents import lazy_adam
from jaxrl_masked.agents.c51 import replay
from jaxrl_masked.agents.c51.actor import Weights
from jaxrl_masked.agents.c51.demo_replay import DemoReplay
from jaxrl_masked.agents.c51.loss import LossDetails, c51_loss
from jaxrl_masked.agents.c51.replay import Replay, Rows
from jaxrl_masked.agents.c51.support import adapt, widen
from jaxrl_masked.agents.contract import Metrics
from jaxrl_masked.agents.extra_loss import LossOutputs, extra_loss, function_on, loss_batch
from jaxrl_masked.agents.imitation import AuxLossSettings, large_margin_scores
from jaxrl_masked.agents.truncation import EpisodeLengths, is_truncation_terminal
from jaxrl_masked.config.agents.c51 import C51Settings, ReplayPlan, demo_replay_plan, replay_plan
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.masking import in_slots, masked_max
from jaxrl_masked.core.projection import Support
from jaxrl_masked.core.statistics import Count, masked_mean
from jaxrl_masked.core.types import Tree, index, zero_invalid
from jaxrl_masked.networks.categorical import CategoricalNetwork
from jaxrl_masked.runtime.branching import copy_if
from jaxrl_masked.runtime.sharding import Shards

_MAX_SHARE = 0.9  # as in R2D2, a window's error is this much its largest error, and for the rest its mean
_MIN_ERROR = 1e-3  # so that every window can be drawn again
_WIDEN_UNTIL = 0.9  # of the run; a support that doubled later could not be learned in time
METRICS = ("loss", "value", "grad_norm", "clipped_below", "clipped_above")


class Hyper(NamedTuple):
    """The traced settings of the `c51` section, each a [] float32."""

    lr: Array
    gamma: Array
    epsilon_start: Array
    epsilon_fraction: Array
    epsilon_spread: Array
    target_period: Array
    priority_exponent: Array
    importance_exponent: Array
    max_grad_norm: Array
    total_steps: Array


class Learner(NamedTuple):
    """What an update changes, apart from the priorities."""

    online: Weights
    target: Weights
    optimizer: Tree
    age: Array  # [] int32, updates since the target was copied
    clipped: Array  # [2], the sum over those updates of the mass below and above the support


class State(NamedTuple):
    """All that C51 keeps between rollouts. Checkpoints hold its arrays under these names."""

    learner: Learner
    replay: Replay
    hyper: Hyper
    steps: Count
    warm: Array  # [] bool, whether learning has begun
    returns_seen: Support  # in the warm-up and the demonstrations
    terms: AuxLossSettings
    demos: DemoReplay | None
    largest_reward: Array | None  # [], where rewards are limited
    episode_lengths: EpisodeLengths | None  # with `c51.truncation=auto`

    @property
    def progress(self) -> Array:
        """The share [] of the run that is done."""
        return self.steps.fraction_of(self.hyper.total_steps)


def device_plans(settings: C51Settings) -> list[ReplayPlan]:
    """One device's plan for the buffer of the agent's own play, and then for any of demonstrations."""
    plans = [replay_plan(settings), *([demo_replay_plan(settings)] if settings.demo_shape else [])]
    return [plan._replace(batch_size=plan.batch_size // settings.devices) for plan in plans]


def update(
    network: CategoricalNetwork, settings: C51Settings, state: State, buffers: list[Replay], key: Array
) -> tuple[Learner, list[Replay], Metrics]:
    """The learner, the `buffers` and the metrics after one gradient step on a batch sampled from them.

    `buffers` are this device's, in the order of `device_plans`. Those in `state` are not read.
    """
    learner, online, hyper, plans = state.learner, state.learner.online, state.hyper, device_plans(settings)
    plan, keys, shards = plans[0], [key, jax.random.fold_in(key, 1)], Shards(settings.devices)
    drawn = [replay.sample(*arguments) for arguments in zip(buffers, plans, keys, strict=False)]
    exponent = 1 - (1 - hyper.importance_exponent) * (1 - state.progress)
    importance = jnp.concatenate([replay.importance(part.probability, exponent, shards) for part in drawn])
    rows = jax.tree.map(lambda *x: jnp.concatenate(x, axis=1), *(part.rows for part in drawn))
    # Applied on sampling, so that it also covers the transitions that were stored before the decision.
    is_terminal = is_truncation_terminal(settings.own.truncation, state.episode_lengths)
    rows = rows._replace(terminated=rows.terminated | (rows.truncated & is_terminal))
    carry = jax.tree.map(lambda *x: jnp.concatenate(x), *(part.carry for part in drawn))
    # Only the auxiliary losses need a gradient for every action's value.
    first_with_values = 0 if function_on("rollout", settings.extra_loss) else plan.batch_size
    with_values = slice(first_with_values, None) if first_with_values < len(importance) else None

    actions = network.task.actions

    def loss(params: Tree) -> tuple[Array, tuple[LossDetails, Metrics]]:
        given = (network, plan, online._replace(params=params), learner.target, rows, carry)
        total, details = c51_loss(*given, gamma=hyper.gamma, importance=importance, with_values=with_values)
        added, parts = _aux_loss(actions, settings, plan, state, rows, details) if with_values else (0, {})
        return total + added, (details, parts | {"loss": total})

    # No gradient reaches the burn-in or the bootstrap, and most losses score only the action taken.
    learned = index(rows, slice(plan.burn_in, plan.burn_in + plan.sequence_length))
    valid = ~(learned.terminated | learned.truncated)
    taken = jnp.where(valid, rows.inputs.prev_action[plan.burn_in + 1 :][: plan.sequence_length], -1)
    scored = None if settings.own.dueling or with_values else taken
    named = lazy_adam.named_rows(online.params, [(learned.inputs, valid)], shards, scored)
    grads, (details, means) = lazy_adam.gradient(loss, online.params, named)
    per_row = {"value": details.value, "clipped_below": details.below, "clipped_above": details.above}
    means |= {name: masked_mean(x, details.valid) for name, x in per_row.items()}
    grads, means = shards.mean((grads, means), details.valid)
    lr = hyper.lr * (1 - state.progress if settings.own.anneal_lr else 1)
    params, adam, norm = lazy_adam.step(
        online.params, learner.optimizer, grads, named, lr, hyper.max_grad_norm
    )
    clipped = learner.clipped + jnp.stack([means["clipped_below"], means["clipped_above"]])
    if state.largest_reward is not None:  # once there has been a reward, and as fast as the network learns
        pace = (state.largest_reward > 0) * (1 - state.progress if settings.own.anneal_lr else 1.0)
        online = online._replace(support=adapt(online.support, details, pace, settings.own, shards))
    learner = Learner(online._replace(params=params), learner.target, adam, learner.age + 1, clipped)
    mean_error = details.error.sum(0) / jnp.maximum(details.valid.sum(0), 1)
    error = _MAX_SHARE * details.error.max(0) + (1 - _MAX_SHARE) * mean_error
    priority = jnp.split((jnp.maximum(error, 0) + _MIN_ERROR) ** hyper.priority_exponent, [plan.batch_size])
    buffers = [replay.reprioritize(*arguments) for arguments in zip(buffers, drawn, priority, strict=False)]
    learner = _sync_target(learner, hyper, settings, state.progress, has_tables=bool(named))
    return learner, buffers, means | {"grad_norm": norm}


def _aux_loss(
    actions: Actions, settings: C51Settings, plan: ReplayPlan, state: State, rows: Rows, details: LossDetails
) -> tuple[Array, Metrics]:
    """The sum [] of the margin loss and the user's own, each times its coefficient, and the two apart.

    Of the windows `rows` [window, N], the first `plan.batch_size` are the agent's own, and the rest demos.
    """
    values, windows, (low, high) = details.values, details.valid.shape[1], state.learner.online.support
    assert values is not None
    chex.assert_shape(values, (plan.sequence_length, None, None))
    learned = index(rows, slice(plan.burn_in, plan.burn_in + plan.sequence_length + 1))
    batch = zero_invalid(loss_batch(learned.inputs, learned.reward, details.valid), details.valid)
    first_demo = values.shape[1] - (windows - plan.batch_size)  # `values` may lack the agent's own windows
    own = (values[:, :first_demo], index(batch, (slice(None), slice(plan.batch_size))))
    demos = (values[:, first_demo:], index(batch, (slice(None), slice(plan.batch_size, None))))

    total, parts = jnp.float32(0), {}
    if windows > plan.batch_size:
        parts = large_margin_scores(actions, *demos, state.terms.margin * (high - low)).means()
        total += state.terms.imitation_coefficient(state.progress) * parts["imitation_loss"]
    for name, (logits, steps) in {"rollout": own, "recordings": demos}.items():
        if extra := function_on(name, settings.extra_loss):
            legal, _ = in_slots(actions, steps.mask, steps.action)
            outputs = LossOutputs(logits=logits, value=masked_max(logits, legal))
            parts["extra_loss"] = extra_loss(extra, actions, outputs, steps, steps.weight)
            total += state.terms.extra_weight * parts["extra_loss"]
    return total, parts


def _sync_target(
    learner: Learner, hyper: Hyper, settings: C51Settings, progress: Array, *, has_tables: bool
) -> Learner:
    """Once a period, copy the online weights to the target, and only then widen a plain online support.

    The target keeps the support that it was trained on, so its returns keep their meaning, and the online
    network has a whole period to learn the new atoms from it.
    """
    below, above = learner.clipped / learner.age * (progress < _WIDEN_UNTIL)
    support = learner.online.support
    support = (
        widen(support, below, above, settings.own) if settings.network.normalizer == "plain" else support
    )
    due = learner.age >= hyper.target_period
    fresh = (learner.online, support, jnp.int32(0), jnp.zeros(2, jnp.float32))
    stale = (learner.target, learner.online.support, learner.age, learner.clipped)
    target, support, age, clipped = jax.tree.map(partial(jnp.where, due), fresh, stale)
    if has_tables:
        target = target._replace(params=copy_if(due, learner.online.params, learner.target.params))
    return Learner(learner.online._replace(support=support), target, learner.optimizer, age, clipped)
