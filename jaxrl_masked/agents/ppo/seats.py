"""Acting in several seats of each game with one network, and a memory for each seat."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import chex
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.seats import for_each_seat, of_seat, with_seat
from jaxrl_masked.core.types import Inputs, Rollout, Tree, index


class SeatCarry(NamedTuple):
    """The agent's carry in such games."""

    memory: Tree  # [B, S], the network's carry
    prev_action: Array  # [B, S] codes
    moved: Array  # [B, S] bool, whether the seat has moved in this game

    @classmethod
    def empty(cls, memory: Tree, batch: int, seats: int, actions: Actions) -> "SeatCarry":
        """The carry before any game, from the network's empty `memory` [B]."""
        none = jnp.zeros((batch, *actions.code.shape), actions.code.base)
        return for_each_seat(cls(memory, none, jnp.zeros(batch, bool)), seats)


def act(
    act_alone: Callable[..., Any], state: Tree, carry: SeatCarry, inputs: Inputs, key: Array, **options: Any
) -> tuple[SeatCarry, Array, dict[str, Array]]:
    """`Agent.act` for each game's `inputs.seat` [B], where `inputs.first` tells the start of a game.

    The extras also have the seat's own previous action and `first`, which are what the network saw.
    """
    chex.assert_equal_shape([inputs.first, inputs.seat])
    carry = carry._replace(moved=carry.moved & ~inputs.first[:, None])
    own = of_seat(carry, inputs.seat)
    seen = replace(inputs, prev_action=own.prev_action, first=~own.moved, seat=None)
    memory, action, extras = act_alone(state, own.memory, seen, key, **options)
    after = with_seat(carry, inputs.seat, SeatCarry(memory, action, jnp.ones_like(own.moved)))
    return after, action, extras | {"prev_action": own.prev_action, "first": seen.first.astype(jnp.int32)}


def as_seen(rollout: Rollout) -> tuple[Inputs, Tree]:
    """The inputs [T, B] that the network saw, and its carries [T / L + 1, B] or [T / L + 1, B, S]."""
    inputs, extras = index(rollout.inputs, slice(-1)), rollout.extras
    if inputs.seat is None:
        return inputs, rollout.carry
    return replace(
        inputs, prev_action=extras["prev_action"], first=extras["first"] == 1
    ), rollout.carry.memory
