"""PPO with masks and memory (Schulman et al. 2017, algorithm 1): the agent, its advantages and targets."""

from dataclasses import replace
from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.agents import actor_critic, lazy_adam, truncation
from jaxrl_masked.agents.contract import Agent, Metrics, Traced, count_steps, hyperparameters
from jaxrl_masked.agents.extra_loss import function_on, loss_batch
from jaxrl_masked.agents.imitation import AuxLossSettings, DemoBatch, check_demos
from jaxrl_masked.agents.ppo import seats
from jaxrl_masked.agents.ppo.averaging import add_to_average
from jaxrl_masked.agents.ppo.loss import Batch
from jaxrl_masked.agents.ppo.magnet import Magnet
from jaxrl_masked.agents.ppo.update import Hyper, State, run_epochs
from jaxrl_masked.config.agents.ppo import PPOSettings, sequence_length
from jaxrl_masked.core.outliers import add_rows, limit_rewards
from jaxrl_masked.core.returns import Moves, gae, gae_by_seat, running_return
from jaxrl_masked.core.seats import for_each_seat
from jaxrl_masked.core.spec import Task
from jaxrl_masked.core.statistics import Count, Moments
from jaxrl_masked.core.types import Inputs, Rollout, Tree, fill_invalid, index, zero_invalid
from jaxrl_masked.networks.encoders import normalizer
from jaxrl_masked.networks.network import INFORMED_CRITIC, make_actor_critic
from jaxrl_masked.runtime.sharding import Shards

_ADVANTAGE_FLOOR = 0.05  # the least deviation that advantages are divided by, as a share of the returns' size
_INHERITED_ROWS = 50_000  # an inherited critic's unit counts as having been measured on this many rows


def make_agent(task: Task, settings: PPOSettings) -> Agent:
    """The agent whose `learn` is several epochs of minibatch steps on one rollout."""
    network = make_actor_critic(task, settings.network, settings.critic_input)
    actor = actor_critic.make_actor(task, settings.network, settings.critic_input)
    plain_network = make_actor_critic(task, settings.network)  # for recordings, which hold no critic's input
    ppo, shards = settings.own, Shards(settings.devices, settings.hosts)
    limits_rewards = ppo.normalize_reward and settings.network.normalizer == "robust"
    act: Any = partial(actor_critic.act, actor)
    act = partial(seats.act, act) if settings.seats > 1 else act

    def empty_memory(batch: int) -> Tree:
        memory = actor.empty_carry(batch)
        return for_each_seat(memory, settings.seats) if settings.seats > 1 else memory

    def empty_carry(batch: int) -> Tree:
        memory = actor.empty_carry(batch)
        return (
            seats.SeatCarry.empty(memory, batch, settings.seats, task.actions)
            if settings.seats > 1
            else memory
        )

    def init(key: Array, traced: Traced | None = None) -> State:
        weights, traced = actor.init(key), traced or settings.traced()
        return State(
            weights=weights,
            optimizer=lazy_adam.init(weights.params, ppo.optimizer),
            hyper=hyperparameters(Hyper, "ppo", traced),
            steps=Count.zero(),
            running_return=jnp.zeros(settings.num_envs, jnp.float32),
            return_moments=normalizer.moments_kind(settings.network).empty(),
            terms=hyperparameters(AuxLossSettings, "imitation", traced),
            demo_carry=actor.empty_carry(settings.imitation.batch_size) if settings.demo_shape else (),
            largest_reward=jnp.float32(0) if limits_rewards else None,
            magnet=Magnet.of(weights, empty_memory(settings.num_envs)) if ppo.magnet else None,
            average=jax.tree.map(jnp.copy, weights.params) if ppo.average_weights else None,
            episode_lengths=truncation.init_lengths(ppo.truncation, settings.num_envs),
        )

    def learn(
        state: State, rollout: Rollout, key: Array, *, iteration: Array | int, demos: Rollout | None = None
    ) -> tuple[State, Metrics]:
        del iteration  # schedules follow the steps that the state counts
        chex.assert_shape(rollout.action, (None, settings.num_envs // shards.count, *task.actions.code.shape))
        check_demos(demos, settings.demo_shape)
        *_, final = act(state, index(rollout.carry, -1), index(rollout.inputs, -1), key, greedy=True)
        (inputs, carries), limited = seats.as_seen(rollout), rollout
        if state.largest_reward is not None:
            largest, limited = limit_rewards(state.largest_reward, rollout, shards)
            state = state._replace(largest_reward=largest)
        if ppo.normalize_reward:
            state = _update_value_scale(state, limited, shards)
        value = jnp.concatenate([rollout.extras["value"], final["value"][None]]) / state.weights.value_scale
        lengths = truncation.update_lengths(state.episode_lengths, rollout, shards)
        state = state._replace(episode_lengths=lengths)
        is_terminal = truncation.is_truncation_terminal(ppo.truncation, lengths)
        moves = _advantages(state, truncation.terminate_truncations(limited, is_terminal), value)
        batch, measured = _make_batch(state, rollout, inputs, moves, value, ppo.normalize_advantage, shards)
        if state.magnet:
            seen, logits = state.magnet.unroll(plain_network, inputs, rollout.valid)
            state, batch = state._replace(magnet=seen), batch._replace(magnet_logits=logits)
        if function_on("rollout", settings.extra_loss):
            raw = loss_batch(rollout.inputs, rollout.rows.reward, batch.valid)
            if rollout.rows.turn:
                raw = replace(raw, reward=moves.reward * state.weights.value_scale, first=inputs.first)
            batch = batch._replace(raw=raw)
        recorded = DemoBatch.of(state.weights.normalizer, demos) if demos else None
        # What was carried into a last row may be anything, and the row after it resets the memory.
        starts = zero_invalid(index(carries, slice(-1)), rollout.valid[:: sequence_length(settings)])
        state, metrics = run_epochs(network, plain_network, settings, state, batch, starts, recorded, key)
        if recorded:
            carry, _ = plain_network.apply(state.weights.params, state.demo_carry, recorded.inputs)
            state = state._replace(demo_carry=carry)

        # Only now, so that the epochs saw each observation just as the actor did.
        add_to = partial(normalizer.update_from, task, settings.network)
        statistics = add_to(state.weights.normalizer, rollout, shards=shards)
        weights = state.weights._replace(normalizer=add_to(statistics, demos))
        steps = count_steps(state.steps, rollout, settings)
        span = (state.steps.as_float(), steps.as_float())
        magnet = state.magnet and state.magnet.renewed(
            weights, index(carries, -1), *span, state.hyper.magnet_period
        )
        average = state.average and add_to_average(state.average, weights.params, *span)
        return state._replace(
            weights=weights, steps=steps, magnet=magnet, average=average
        ), metrics | measured

    split_axes: dict[str, Any] = {
        "running_return": 0,
        "magnet": Magnet._make([None, 0]) if ppo.magnet else None,
    }
    split_axes["episode_lengths"] = truncation.AXES if ppo.truncation == "auto" else None
    return Agent(
        init=init,
        act=act,
        learn=learn,
        empty_carry=empty_carry,
        weights=_policy_weights,
        playing_weights=lambda state: _policy_weights(state._replace(average=None)),
        inherit=actor_critic.inherit,
        adopt=_adopt,
        for_acting=lambda state: State._make([None] * len(state))._replace(weights=state.weights),
        num_envs=settings.num_envs,
        rollout_length=ppo.rollout_length,
        sequence_length=sequence_length(settings),
        shards=shards,
        state_axes=State._make(map(split_axes.get, State._fields)),
    )


def _policy_weights(state: State) -> actor_critic.Weights:
    """`Agent.weights` for PPO, with any average, and without the head that reads the critic's own input."""
    params = {
        name: x for name, x in (state.average or state.weights.params).items() if name != INFORMED_CRITIC
    }
    return state.weights._replace(params=params)


def _adopt(state: State, fields: dict[str, Tree]) -> State:
    """`Agent.adopt` for PPO: an inherited critic keeps its unit, which then moves as in a long run."""
    if "value_scale" in fields:
        measured = {"variance": jnp.square(fields["value_scale"]), "rows": jnp.float32(_INHERITED_ROWS)}
        state = state._replace(return_moments=state.return_moments._replace(**measured))
    state = actor_critic.adopt(state, fields | {"params": state.weights.params | fields["params"]})
    magnet = state.magnet and Magnet.of(state.weights, state.magnet.carry)
    return state._replace(
        magnet=magnet, average=state.average and jax.tree.map(jnp.copy, state.weights.params)
    )


def _update_value_scale(state: State, rollout: Rollout, shards: Shards) -> State:
    """Set the critic's unit to the root mean square of the discounted return, this rollout's included.

    Reward scaling (Engstrom et al. 2020) divides by the deviation alone. That is 0 for a constant reward, and
    needs rewards to be clipped.
    """
    returns = running_return(state.running_return, rollout.rows.reward[1:], rollout.valid, state.hyper.gamma)
    # A rare return is no outlier here, and the rewards are limited already.
    moments = add_rows(state.return_moments, returns, rollout.valid, rollout, shards, clip=False)
    scale = jnp.sqrt(moments.variance + jnp.square(moments.mean))
    weights = state.weights._replace(value_scale=jnp.where(scale > 0, scale, state.weights.value_scale))
    return state._replace(weights=weights, running_return=returns[-1], return_moments=moments)


def _advantages(state: State, rollout: Rollout, value: Array) -> Moves:
    """The advantages [T, B] of the `rollout`, in the critic's unit, as its rows' `value` [T + 1, B] is."""
    rows, scale, hyper = rollout.rows, state.weights.value_scale, state.hyper
    chex.assert_equal_shape([value, rows.reward])
    if rows.turn:
        scaled = replace(rows, turn=rows.turn._replace(rewards=rows.turn.rewards / scale))
        return gae_by_seat(scaled, value, hyper.gamma, hyper.gae_lambda)
    reward, flags = rows.reward / scale, {"terminated": rows.terminated, "truncated": rows.truncated}
    advantage = gae(reward=reward, value=value, **flags, gamma=hyper.gamma, gae_lambda=hyper.gae_lambda)
    return Moves(advantage, reward[1:], rollout.valid)


def _make_batch(
    state: State,
    rollout: Rollout,
    inputs: Inputs,
    moves: Moves,
    value: Array,
    standardize: bool,
    shards: Shards,
) -> tuple[Batch, Metrics]:
    """The rows [T, B] to learn from, and how well the critic's `value` [T + 1, B] explained their returns.

    With `standardize`, the advantages are standardised over all `shards`.
    """
    valid, (advantage, _, finished) = rollout.valid, moves
    chex.assert_equal_shape([valid, inputs.first, advantage, value[:-1]])
    target = advantage + value[:-1]
    errors, targets = (Moments.empty().update(x, finished, shards) for x in (advantage, target))
    if standardize:
        # Once a task is solved the advantages are only noise, which must not be blown up to full size.
        floor = _ADVANTAGE_FLOOR**2 * (targets.variance + jnp.square(targets.mean))
        advantage = errors._replace(variance=errors.variance + floor).standardize(advantage)
    inputs = normalizer.standardize(state.weights.normalizer, inputs)
    batch = Batch(inputs, rollout.action, rollout.extras["log_prob"], advantage, target, finished)
    batch = zero_invalid(batch, valid)  # which loses nothing: the row after a last one resets the memory
    batch = batch._replace(inputs=replace(batch.inputs, obs=fill_invalid(inputs.obs, valid)))
    metrics = {"explained_variance": 1 - errors.variance / jnp.maximum(targets.variance, 1e-8)}
    if rollout.rows.turn:
        metrics["learned_share"] = errors.rows / jnp.maximum(shards.sum(valid.sum()), 1)
    return batch, metrics
