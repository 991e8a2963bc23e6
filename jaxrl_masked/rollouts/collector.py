"""Collecting from a JAX environment, in one `lax.scan`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.agents.contract import Agent
from jaxrl_masked.codec import jax_rows
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.core.types import Inputs, Rollout, TimeStep, Tree, index, prepend, select
from jaxrl_masked.envs.jax.env import Env, split_params
from jaxrl_masked.rollouts.resets import reset_where
from jaxrl_masked.runtime.tuning import tuning


class Fault(NamedTuple):
    """The earliest row that the environment should not have given."""

    found: Array  # [D] bool, for each device; the rest means nothing without it
    step: Array  # [D]
    env: Array  # [D]
    age: Array  # [D], steps since its episode's reset
    raw: TimeStep  # [D] rows of `jax_rows.raw_row`


class Position(NamedTuple):
    """Where each environment stands. Checkpoints hold its arrays under these names."""

    env_state: Tree  # [B]
    row: TimeStep  # [B]
    prev_action: Array  # [B]
    age: Array  # [B], steps since the reset
    carry: Tree  # [B], before `row`


class CollectorState(NamedTuple):
    """What a collector keeps between rollouts."""

    position: Position
    params: list[Array]  # the arrays among the environment's params
    fault: Fault  # of the latest call


@dataclass(frozen=True, kw_only=True)
class Collector:
    """Collects rollouts from a JAX environment, as pure functions.

    `envs` is its opaque state, which holds the environments and the agent's carry.

    Attributes:
      init: `key -> envs`
      collect: `(agent_state, envs, key) -> envs, rollout`
    """

    init: Callable[[Array], Any]
    collect: Callable[[Tree, Any, Array], tuple[Any, Rollout]]


def make_collector(env: Env, interface: Interface, agent: Agent, *, own_keys: bool = False) -> Collector:
    """The collector of one device's environments.

    Each environment has a random stream that is the same on any number of devices. With `own_keys`,
    `agent.act` gets a key for each environment [B], so that its draws are the same too.
    """
    batch, length, actions = agent.num_envs // agent.shards.count, agent.sequence_length, interface.actions
    given_arrays, params_from = split_params(env)
    unroll = tuning().rollout_unroll

    def as_raw(result: tuple[Any, TimeStep]) -> tuple[Any, TimeStep]:
        state, timestep = jax_rows.with_strong_types(result)
        return state, jax_rows.raw_row(interface, timestep)

    def reset(key: Array, arrays: list[Array]) -> tuple[Any, TimeStep]:
        state, raw = as_raw(env.reset(key, params_from(arrays)))
        no = jnp.bool_(False)
        return state, replace(raw, reward=jnp.float32(0), terminated=no, truncated=no)

    def advance(keys: Array, state: Any, action: Array, last: Array, arrays: list[Array]) -> Any:
        """The next states and rows [B]. Each is from a step or from a reset, so the two can share a key."""

        def step(key: Array, state: Any, action: Array) -> Any:
            return as_raw(env.step(key, state, jax_rows.decode_action(actions, action), params_from(arrays)))

        restart = partial(reset, arrays=arrays)
        fresh = reset_where(last, restart, keys) if tuning().resets_on_demand else jax.vmap(restart)(keys)
        return select(last, fresh, jax.vmap(step)(keys, state, action))

    def row_of(raw: TimeStep, mask: Array) -> TimeStep:
        turn = raw.turn if interface.seats > 1 else None
        return replace(raw, obs=jax_rows.network_obs(interface, raw.obs), mask=mask, turn=turn)

    def streams(key: Array) -> Array:
        return jax.vmap(jax.random.fold_in, (None, 0))(key, agent.shards.own_indices(agent.num_envs))

    def init(key: Array) -> CollectorState:
        arrays = list(map(jnp.array, given_arrays))
        state, raw = jax.vmap(reset, (0, None))(streams(key), arrays)
        none, age = jnp.zeros((batch, *actions.code.shape), actions.code.base), jnp.zeros(batch, jnp.int32)
        # Of no weak type, or a resumed run would compile anew.
        legal = jax_rows.row_mask(actions, raw).astype(actions.mask_dtype)
        position = Position(state, row_of(raw, legal), none, age, agent.empty_carry(batch))
        return CollectorState(position, arrays, _fault(interface, index(raw, None), age[None]))

    def collect(agent_state: Tree, envs: CollectorState, key: Array) -> tuple[CollectorState, Rollout]:
        def step(at: Position, keys: Array) -> tuple[Position, Any]:
            row = at.row
            inputs = Inputs.of(row, at.prev_action, at.age == 0)
            act_key = keys[0] if own_keys else keys[0, 0]
            carry, action, extras = agent.act(agent_state, at.carry, inputs, act_key, greedy=False)
            state, raw = advance(keys[1], at.env_state, action, row.last, envs.params)
            age = jnp.where(row.last, 0, jnp.minimum(at.age, 2**31 - 2) + 1)
            legal = jax_rows.row_mask(actions, raw)
            mask = select(actions.has_legal_action(legal) & ~raw.terminated, legal, row.mask)
            after = Position(state, row_of(raw, mask), action, age, carry)
            return after, (raw, mask, age, action, extras)

        def sequence(at: Position, keys: Array) -> tuple[Position, Any]:
            at, steps = jax.lax.scan(step, at, keys, unroll=min(unroll, length))
            return at, (steps, at.carry)

        start, sequences = envs.position, agent.rollout_length // length
        keys = jax.vmap(lambda own: jax.random.split(own, (sequences, length, 2)), out_axes=3)(streams(key))
        end, (steps, carries) = jax.lax.scan(sequence, start, keys, unroll=unroll if length == 1 else 1)
        steps = jax.tree.map(lambda x: x.reshape(sequences * length, *x.shape[2:]), steps)
        raw, mask, age, action, extras = steps
        rollout = Rollout(
            rows=prepend(start.row, row_of(raw, mask)),
            action=action,
            extras=extras,
            carry=prepend(start.carry, carries),
            prev_action=start.prev_action,
            first=start.age == 0,
        )
        return CollectorState(end, envs.params, _fault(interface, raw, age)), rollout

    return Collector(init=init, collect=collect)


def _fault(interface: Interface, raw: TimeStep, age: Array) -> Fault:
    """The first fault among `raw` [T, B], whose rows have the ages `age` [T, B]."""
    wrong = ~jax_rows.passes_checks(interface, raw)
    chex.assert_equal_shape([wrong, age])
    step = wrong.any(1).argmax()
    env = wrong[step].argmax()
    row = index(raw, (step, env))
    # Reset and step may differ in dtype, but the collector's state keeps its types from call to call.
    obs, mask = jax.tree.map(lambda x: x.astype(jnp.float32), (row.obs, row.mask))
    return index(Fault(wrong[step, env], step, env, age[step, env], replace(row, obs=obs, mask=mask)), None)
