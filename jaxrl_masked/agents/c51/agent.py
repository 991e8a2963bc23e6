"""C51 with masks and memory: the agent, its exploration, and what it does with each rollout.

It is Rainbow (Hessel et al. 2018) without noisy layers, on R2D2's replay of sequences (Kapturowski et al.
2019).
"""

from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_masked.agents import lazy_adam, truncation
from jaxrl_masked.agents.c51 import demo_replay, joint, replay, support
from jaxrl_masked.agents.c51.actor import make_actor
from jaxrl_masked.agents.c51.update import METRICS, Hyper, Learner, State, device_plans, update
from jaxrl_masked.agents.contract import Agent, Metrics, Traced, count_steps, hyperparameters, matching_parts
from jaxrl_masked.agents.imitation import AuxLossSettings, check_demos, zero_metrics
from jaxrl_masked.config.agents.c51 import C51Config, C51Settings
from jaxrl_masked.core.outliers import limit_rewards
from jaxrl_masked.core.projection import Support
from jaxrl_masked.core.spec import Task
from jaxrl_masked.core.statistics import Count
from jaxrl_masked.core.types import Inputs, Rollout, Tree, index, select
from jaxrl_masked.networks.categorical import CategoricalNetwork, HeadSettings
from jaxrl_masked.networks.encoders import normalizer
from jaxrl_masked.runtime.sharding import Shards


def make_agent(task: Task, settings: C51Settings) -> Agent:
    """The agent whose `learn` adds a rollout to replay and, after the warm-up, makes some updates."""
    if task.actions.factored:
        return joint.factored_agent(make_agent(joint.joint_task(task), settings), task.actions)
    joint.check_count(task.actions)
    c51, num_envs, shards = settings.own, settings.num_envs, Shards(settings.devices, settings.hosts)
    assert c51.gamma is not None
    head, demo_returns = HeadSettings(c51.atoms, c51.rank, c51.dueling), settings.demo_returns(c51.gamma)
    actor = make_actor(task, settings.network, **head._asdict())
    network = CategoricalNetwork(task, settings.network, head)
    plan, *demo_plans = device_plans(settings)

    def init(key: Array, traced: Traced | None = None) -> State:
        zero, traced, demos = Support(jnp.float32(0), jnp.float32(0)), traced or settings.traced(), None
        epsilon = jnp.float32(traced["c51.epsilon"])
        online = actor.init(key)._replace(support=support.initial_support(zero, c51), epsilon=epsilon)
        # The first target puts every return at 0. An untrained one would spill over any support's edges.
        target = jax.tree.map(jnp.copy, online._replace(support=zero))
        if settings.demo_shape:
            carry = actor.empty_carry(batch := settings.imitation.batch_size)
            demos = demo_replay.DemoReplay(replay.empty(task, demo_plans[0], carry, batch, shards), carry)
        adam = lazy_adam.init(online.params, c51.optimizer)
        return State(
            learner=Learner(online, target, adam, age=jnp.int32(0), clipped=jnp.zeros(2, jnp.float32)),
            replay=replay.empty(task, plan, actor.empty_carry(num_envs), num_envs, shards),
            hyper=hyperparameters(Hyper, "c51", traced),
            steps=Count.zero(),
            warm=jnp.bool_(False),
            returns_seen=Support(*map(jnp.float32, demo_returns)),
            terms=hyperparameters(AuxLossSettings, "imitation", traced),
            demos=demos,
            largest_reward=jnp.float32(0) if settings.network.normalizer == "robust" else None,
            episode_lengths=truncation.init_lengths(c51.truncation, num_envs),
        )

    def act(
        state: State, carry: Tree, inputs: Inputs, key: Array, *, greedy: bool = False
    ) -> tuple[Tree, Array, dict[str, Array]]:
        last_env = (num_envs if shards.count > 1 else len(inputs.first)) - 1
        positions = (shards.env_indices(len(inputs.first)) / max(last_env, 1)).astype(jnp.float32)
        exploring = state.learner.online._replace(epsilon=_epsilons(state, positions))
        carry, (policy, _, _) = actor.apply(exploring, carry, inputs)
        return carry, policy.mode() if greedy else policy.sample(key), {}

    def learn(
        state: State, rollout: Rollout, key: Array, *, iteration: Array | int, demos: Rollout | None = None
    ) -> tuple[State, Metrics]:
        chex.assert_shape(rollout.action, (c51.rollout_length, num_envs // shards.count))
        check_demos(demos, settings.demo_shape)
        if state.largest_reward is not None:
            largest, rollout = limit_rewards(state.largest_reward, rollout, shards)
            state = state._replace(largest_reward=largest)
        state = state._replace(
            episode_lengths=truncation.update_lengths(state.episode_lengths, rollout, shards)
        )
        own, online = replay.add(state.replay, plan, rollout), state.learner.online
        warmup = index(tuple(own.rows[1:]), slice(plan.warmup_rollouts * c51.rollout_length))

        def first_support() -> tuple[Support, Support]:
            """The support to begin learning on, and the range of returns in the warm-up and any demos."""
            low, high = support.returns_seen(*warmup, gamma=state.hyper.gamma)
            seen = Support(-shards.max(-low), shards.max(high)).union(state.returns_seen)
            # By now the target has a support only if it was inherited, and the head was trained on that one.
            target = state.learner.target.support
            return select(target.high > target.low, target, support.initial_support(seen, c51)), seen

        warmup_ends = iteration == plan.warmup_rollouts - 1
        edges, seen = jax.lax.cond(warmup_ends, first_support, lambda: (online.support, state.returns_seen))
        demos = demos and demo_replay.own_share(demos, shards)
        statistics = normalizer.update_from(
            task, settings.network, online.normalizer, rollout, demos, shards=shards
        )
        online = online._replace(support=edges, normalizer=statistics)
        buffers, stored_demos = [own], state.demos
        if demos and stored_demos:
            stored_demos = demo_replay.add(network, demo_plans[0], online, stored_demos, demos)
            buffers.append(stored_demos.replay)
        warm = jnp.asarray(iteration >= plan.warmup_rollouts - 1)
        adam = lazy_adam.begin_round(state.learner.optimizer, online.params, shards)
        learner = state.learner._replace(online=online, optimizer=adam)
        state = state._replace(learner=learner, warm=warm, returns_seen=seen)

        # The rows stay outside the loop's state, where nothing can copy them.
        def without_rows(buffers: list[replay.Replay]) -> list[dict[str, Tree]]:
            return [{"priorities": buffer.priorities, "highest": buffer.highest} for buffer in buffers]

        def with_rows(priorities: list[dict[str, Tree]]) -> list[replay.Replay]:
            return [buffer._replace(**fields) for buffer, fields in zip(buffers, priorities, strict=True)]

        def step(i: Array, loop: Any) -> Any:
            learner, priorities, sums = loop
            current, step_key = state._replace(learner=learner), jax.random.fold_in(key, i)
            learner, after, means = update(network, settings, current, with_rows(priorities), step_key)
            return learner, without_rows(after), jax.tree.map(jnp.add, sums, means)

        if shards.count > 1:
            key = jax.random.fold_in(key, shards.own_indices(shards.count)[0])
        updates = warm * plan.updates
        loop = (state.learner, without_rows(buffers), zero_metrics(METRICS, settings))
        learner, priorities, sums = jax.lax.fori_loop(0, updates, step, loop)
        metrics = {name: jnp.where(warm, total / plan.updates, jnp.nan) for name, total in sums.items()} | {
            "gradient_steps": updates,
            "epsilon": _epsilons(state, jnp.linspace(0, 1, num_envs, dtype=jnp.float32)).mean(),
            "v_min": learner.online.support.low,
            "v_max": learner.online.support.high,
            "warmup_return_min": seen.low,
            "warmup_return_max": seen.high,
        }
        own, *recorded = (x._replace(highest=shards.max(x.highest)) for x in with_rows(priorities))
        if stored_demos:
            stored_demos = stored_demos._replace(replay=recorded[0])
            metrics["imitation_weight"] = state.terms.imitation_coefficient(state.progress)
        steps = count_steps(state.steps, rollout, settings)
        return state._replace(learner=learner, replay=own, demos=stored_demos, steps=steps), metrics

    split_axes = {"replay": replay.AXES, "demos": demo_replay.AXES if settings.demo_shape else None}
    split_axes["episode_lengths"] = truncation.AXES if c51.truncation == "auto" else None
    return Agent(
        init=init,
        act=act,
        learn=learn,
        empty_carry=actor.empty_carry,
        weights=lambda state: state.learner.online,
        inherit=partial(_inherit, c51),
        adopt=_adopt,
        head=head._asdict(),
        advice=partial(support.advice, config=c51),
        traced_paths=("hyper/", "terms/", "learner/online/epsilon", "learner/target/epsilon"),
        num_envs=num_envs,
        rollout_length=c51.rollout_length,
        sequence_length=plan.sequence_length,
        shards=shards,
        state_axes=State._make(map(split_axes.get, State._fields)),
    )


def _epsilons(state: State, positions: Array) -> Array:
    """Each environment's epsilon [B], spread as in Ape-X (Horgan et al. 2018), or 1 in the warm-up.

    `positions` [B] run from 0 for the first environment, which follows the schedule, to 1 for the last.
    """
    chex.assert_rank(positions, 1)
    hyper, final = state.hyper, state.learner.online.epsilon
    remaining = jnp.maximum(1 - state.progress / hyper.epsilon_fraction, 0)
    epsilon = jnp.where(state.warm, final + (hyper.epsilon_start - final) * remaining, 1)
    return epsilon ** (1 + hyper.epsilon_spread * positions)


def _inherit(c51: C51Config, wanted: dict[str, Tree], offered: Tree) -> dict[str, Tree]:
    """`Agent.inherit` for C51: a head comes with its support, so not at all if the config fixes another."""
    fields = matching_parts(wanted, offered)
    edges = zip((c51.v_min, c51.v_max), offered.support, strict=True) if "head" in fields["params"] else ()
    if any(fixed is not None and np.float32(fixed) != edge for fixed, edge in edges):
        del fields["params"]["head"]
    return fields | ({"support": offered.support} if "head" in fields["params"] else {})


def _adopt(state: State, fields: dict[str, Tree]) -> State:
    """`Agent.adopt` for C51: the online weights and the target's each get their own copy of the `fields`."""
    online, target = (weights._replace(**jax.tree.map(jnp.copy, fields)) for weights in state.learner[:2])
    return state._replace(learner=state.learner._replace(online=online, target=target))
