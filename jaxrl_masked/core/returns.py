"""Discounted sums of rewards: advantages, running returns and n-step targets."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.core.types import Scalar, TimeStep, Tree, index, select

_UNROLL = 16  # on an accelerator, where a turn of a loop costs more than a row's few additions


def _scan(step: Callable[..., Any], start: Tree, rows: Tree, reverse: bool = False) -> Any:
    """The outputs [T, B] of `lax.scan` from `start` [B] over `rows` [T, B]."""
    chex.assert_tree_shape_prefix(start, jax.tree.leaves(rows)[0].shape[1:2])
    scan = partial(jax.lax.scan, step, reverse=reverse)
    return jax.lax.platform_dependent(start, rows, cpu=scan, default=partial(scan, unroll=_UNROLL))[1]


def gae(
    *, reward: Array, value: Array, terminated: Array, truncated: Array, gamma: Scalar, gae_lambda: Scalar
) -> Array:
    """Generalised advantage estimates (Schulman et al. 2016, equation 16).

    Add `value[:-1]` for the critic's targets. A time limit bootstraps from the value of the episode's last
    row (Pardo et al. 2018). Termination does not, and counts where both flags are set. Last rows get 0, and
    stop the trace.

    Args:
      reward, terminated, truncated: [T + 1, B], of arriving at each row
      value: [T + 1, B], of each row

    Returns:
      [T, B]
    """
    chex.assert_rank(reward, 2)
    chex.assert_equal_shape([reward, value, terminated, truncated])
    chex.assert_type([terminated, truncated], bool)
    valid = ~(terminated | truncated)[:-1]
    value = jnp.where(terminated, 0, value)
    td_error = jnp.where(valid, reward[1:] + gamma * value[1:] - value[:-1], 0)

    def step(next_advantage: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        td_error, valid = row
        advantage = jnp.where(valid, td_error + gamma * gae_lambda * next_advantage, 0)
        return advantage, advantage

    return _scan(step, jnp.zeros_like(td_error[0]), (td_error, valid), reverse=True)


class Moves(NamedTuple):
    """What came of the moves of several seats, [T, B] each. One that is not `finished` has zeros."""

    advantage: Array
    reward: Array  # all that its seat was paid up to its next turn
    finished: Array  # bool, whether the rows reach that turn, or the seat's end


class _NextTurn(NamedTuple):
    """What lies ahead of each seat, [B, S] each, as the rows are gone through backwards."""

    known: Array  # bool
    reward: Array  # on the way there
    value: Array
    advantage: Array


def gae_by_seat(rows: TimeStep, value: Array, gamma: Scalar, gae_lambda: Scalar) -> Moves:
    """`gae` over each seat's own moves, in games whose `rows` [T + 1, B] have a `turn`.

    A move is one step of discounting, however many others follow it. A seat's last move before row T, or
    before a time limit, is only bootstrapped from, unless that row is the seat's own.

    Args:
      value: [T + 1, B], of each row to its seat
    """
    assert rows.turn
    chex.assert_equal_shape([value, rows.last, rows.turn.seat])
    chex.assert_shape([rows.turn.rewards, rows.turn.out], (*value.shape, None))
    movers = rows.turn.seat[:, :, None] == jnp.arange(rows.turn.out.shape[2])[None, None]
    zeros = jnp.zeros(movers.shape[1:], jnp.float32)
    ended = _NextTurn(jnp.ones(zeros.shape, bool), zeros, zeros, zeros)

    def only(mover: Array, value: Array, advantage: Array) -> _NextTurn:
        return _NextTurn(mover, zeros, *(jnp.where(mover, x[:, None], 0) for x in (value, advantage)))

    def step(ahead: _NextTurn, row: Any) -> tuple[_NextTurn, Moves]:
        (mover, value, valid), (next_mover, next_value, last, out, paid) = row
        ahead = select(last, only(next_mover, next_value, zeros[:, 0]), ahead)
        ahead = select(out, ended, ahead)
        ahead = ahead._replace(reward=ahead.reward + paid)
        own = _NextTurn._make(jnp.where(mover, x, 0).sum(1) for x in ahead)
        finished = valid & (own.known > 0)
        estimate = own.reward + gamma * (own.value + gae_lambda * own.advantage) - value
        moves = Moves(jnp.where(finished, estimate, 0), jnp.where(finished, own.reward, 0), finished)
        return select(mover, only(mover, value, moves.advantage), ahead), moves

    arrivals = (movers, value, rows.last, rows.turn.out | rows.terminated[:, :, None], rows.turn.rewards)
    pairs = index((movers, value, ~rows.last), slice(-1)), index(arrivals, slice(1, None))
    return _scan(step, only(movers[-1], value[-1], zeros[:, 0]), pairs, reverse=True)


def running_return(initial: Array, reward: Array, valid: Array, gamma: Scalar) -> Array:
    """The discounted sum of each episode's rewards so far, whose size is the scale of its returns.

    Args:
      initial: [B], the last row of the previous result
      reward: [T, B], for each action
      valid: [T, B] bool; the sum starts again after a row that is not valid

    Returns:
      [T, B]
    """
    chex.assert_shape([reward, valid], (None, *initial.shape))

    def step(total: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        reward, valid = row
        total = jnp.where(valid, gamma * total + reward, 0)
        return total, total

    return _scan(step, initial, (reward, valid))


class NStep(NamedTuple):
    """The terms of n-step targets, [T, B] each. A target is `reward + discount * value[row]`.

    A last row has reward and discount 0.
    """

    reward: Array
    discount: Array
    row: Array  # int32, the row to bootstrap from


def n_step(*, reward: Array, terminated: Array, truncated: Array, gamma: Scalar, n: int) -> NStep:
    """The n-step returns (Sutton and Barto 2018, section 7.1), without the values that they bootstrap from.

    Each sums up to `n` rewards. One that reaches a last row after k steps stops there, with a discount of
    gamma^k, or of 0 if the episode terminated.

    Args:
      reward, terminated, truncated: [T + n, B], of arriving at each row

    Returns:
      `reward`, `discount` and `row`, [T, B] each. A target is `reward + discount * value[row]`.
    """
    chex.assert_rank(reward, 2)
    chex.assert_equal_shape([reward, terminated, truncated])
    steps, last = len(reward) - n, terminated | truncated
    ongoing = ~last[:steps]
    total, discount = jnp.zeros(ongoing.shape, jnp.float32), ongoing.astype(jnp.float32)
    row = jnp.broadcast_to(jnp.arange(steps, dtype=jnp.int32)[:, None], ongoing.shape)

    def extend(k: Array, sums: tuple[Array, NStep]) -> tuple[Array, NStep]:
        ongoing, (total, discount, row) = sums
        ahead = (jax.lax.dynamic_slice_in_dim(x, k, steps) for x in (reward, terminated, last))
        reward_k, terminated_k, last_k = ahead
        total += discount * jnp.where(ongoing, reward_k, 0)
        discount = jnp.where(ongoing, jnp.where(terminated_k, 0, gamma * discount), discount)
        return ongoing & ~last_k, NStep(total, discount, row + ongoing)

    return jax.lax.fori_loop(1, n + 1, extend, (ongoing, NStep(total, discount, row)))[1]
