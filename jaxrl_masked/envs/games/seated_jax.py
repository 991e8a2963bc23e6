"""A `jm.Game` with opponents who move inside `jit`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.codec import jax_rows
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.core.distributions import distribution
from jaxrl_masked.core.types import Inputs, TimeStep, Tree, Turn, as_key, index, select
from jaxrl_masked.envs.games import jax_game
from jaxrl_masked.envs.games.jax_game import Game
from jaxrl_masked.envs.games.seating import LEARNER, RANDOM, Seating, compute_standing
from jaxrl_masked.envs.jax.env import Env

_OPENING_STREAM = 2**31 - 1  # an index that the game's own splits of the deal's key do not reach


class JaxOpponent(NamedTuple):
    """A policy that holds seats. `act` returns its new carry and its action's code [1]."""

    act: Callable[[Tree, Tree, Inputs, Array], tuple[Tree, Array]]  # weights, carry [1], inputs [1], key
    empty_carry: Callable[[int], Tree]
    interface: Interface  # by which it reads the game


class SeatedParams(NamedTuple):
    """The params of a `seated_env`, which self-play changes between rollouts."""

    weights: tuple[Tree, ...]  # of each opponent
    shares: Any  # [K] float32, the chance of each lineup in a new game


class SeatedState(NamedTuple):
    """The state of a `seated_env`. Checkpoints hold its arrays under these names."""

    game: Any  # the game's own state
    seat: Array  # [], the own seat
    lineup: Array  # [], the number of the one that this game drew
    carry: tuple[Tree, ...]  # for each opponent [S], its memory in each seat
    prev_action: Array  # [S] codes
    moved: Array  # [S] bool
    totals: Array  # [S], each seat's return so far
    owed: Array  # [S], the rewards since the learner last moved
    out: Array  # [] bool, whether the game is over
    # Only for an evaluation:
    chance: Array | None  # the key of the game's own draws, which is the same whoever sits where
    standing: Array | None  # [2] int32, from `compute_standing`


def seated_env(
    game: Game, interface: Interface, seating: Seating, opponents: Sequence[JaxOpponent], params: SeatedParams
) -> Env:
    """A game as an environment whose rows are the learner's turns. Every row has a `turn`."""
    seats, actions, info = game.seats, interface.actions, seating.game
    has_flags = game.mask is not None and actions.mask_form != "indices"

    def holder(state: SeatedState, seat: Array) -> Array:
        return jnp.asarray(seating.lineups)[state.lineup, state.seat, seat]

    def move(key: Array, state: SeatedState, action: Any) -> SeatedState:
        if state.chance is not None:
            key, later = jax.random.split(state.chance)
            state = state._replace(chance=later)
        after, rewards = jax_game.move(game, key, state.game, action)
        if info.has_partners:
            rewards = jnp.where(info.teammates, rewards[None], 0).sum(1) / info.teammates.sum(
                1, dtype="float32"
            )
        return state._replace(game=after, totals=state.totals + rewards, owed=state.owed + rewards)

    def draw_action(key: Array, view: TimeStep) -> Array:
        mask = jax_rows.row_mask(actions, jax_rows.raw_row(interface, view))[None]
        outputs = jnp.zeros((1, actions.mask_size * (1 + actions.continuous)), jnp.float32)
        return distribution(actions, outputs, mask).sample(key)[0]

    def play_opening_move(state: SeatedState, key: Array) -> tuple[SeatedState, None]:
        seat = jax_game.turn(game, state.game)
        action_key, move_key = jax.random.split(key)
        code = draw_action(action_key, jax_game.view(game, state.game, jnp.maximum(seat, 0)))
        after = move(move_key, state, jax_rows.decode_action(actions, code))
        return jax.lax.cond(seat >= 0, lambda: after, lambda: state), None

    def others_move(weights: tuple[Tree, ...], key: Array, state: SeatedState) -> SeatedState:
        seat, (action_key, move_key) = jax_game.turn(game, state.game), jax.random.split(key)
        view, code, carries = jax_game.view(game, state.game, seat), state.prev_action[seat], []
        if seating.has(RANDOM):
            code = draw_action(action_key, view)
        for number, (opponent, carry) in enumerate(zip(opponents, state.carry, strict=True)):
            raw, own = jax_rows.raw_row(opponent.interface, view), opponent.interface
            inputs = Inputs(
                obs=jax_rows.network_obs(own, raw.obs),
                mask=jax_rows.row_mask(own.actions, raw),
                prev_action=state.prev_action[seat],
                first=~state.moved[seat],
            )
            after, chosen = opponent.act(
                weights[number], index(carry, seat[None]), index(inputs, None), action_key
            )
            code = jnp.where(holder(state, seat) == number, chosen[0], code)
            carries.append(jax.tree.map(lambda old, new: old.at[seat].set(new[0]), carry, after))
        played = {
            "prev_action": state.prev_action.at[seat].set(code),
            "moved": state.moved.at[seat].set(True),
        }
        return move(
            move_key, state._replace(carry=tuple(carries), **played), jax_rows.decode_action(actions, code)
        )

    def is_others_turn(state: SeatedState) -> Array:
        """False too for a view that is faulty, which then becomes the learner's row and is refused."""
        seat = jax_game.turn(game, state.game)
        raw = jax_rows.raw_row(interface, jax_game.view(game, state.game, seat))
        is_sound = jax_rows.passes_checks(interface, index(raw, (None, None)))[0, 0]
        return (seat >= 0) & (seat < seats) & (holder(state, seat) != LEARNER) & is_sound

    def play_others(
        weights: tuple[Tree, ...], key: Array, state: SeatedState
    ) -> tuple[SeatedState, TimeStep]:
        """The state and the learner's view at its next turn, or at the game's end."""

        def play_turn(loop: tuple[Array, SeatedState]) -> tuple[Array, SeatedState]:
            return loop[0] + 1, others_move(weights, jax.random.fold_in(key, loop[0]), loop[1])

        if opponents or seating.has(RANDOM):
            _, state = jax.lax.while_loop(
                lambda loop: is_others_turn(loop[1]), play_turn, (jnp.int32(0), state)
            )
        turn = jax_game.turn(game, state.game)
        seat, state = jnp.where(turn == -1, state.seat, turn), state._replace(out=turn == -1)
        if seating.seat_by_seed:
            others = ~jnp.asarray(info.teammates)[state.seat]
            state = state._replace(standing=compute_standing(state.totals, others, state.seat, jnp))
        # Another seat's non-finite reward would corrupt the standing, so it must fail the row checks too.
        reward = jnp.where(jnp.isfinite(state.owed).all(), state.owed[state.seat], jnp.nan)
        paid: Any = {"reward": reward, "turn": Turn(seat, state.owed, jnp.zeros(seats, bool))}
        view = replace(jax_game.view(game, state.game, seat), **paid)
        if game.truncated and has_flags:  # at a time limit the mask may be another seat's
            view = replace(view, mask=jnp.where(game.turn(state.game) == seat, view.mask, False))
        return state, view

    def reset(key: Array, params: SeatedParams) -> tuple[SeatedState, TimeStep]:
        chex.assert_shape(params.shares, (len(seating.lineups),))
        deal, seat_key, lineup_key, others_key = jax.random.split(key, 4)
        seat, chance = jax.random.choice(seat_key, jnp.array(seating.own_seats, jnp.int32)), None
        if seating.seat_by_seed:
            data = jax.random.key_data(key)
            seat = (data[0] % seats).astype(jnp.int32)
            deal, chance = jax.random.split(as_key(data.at[0].set(data[0] // seats)))
        state = SeatedState(
            game=jax_game.begin(game, deal),
            seat=seat,
            lineup=jax.random.choice(lineup_key, len(params.shares), p=params.shares).astype(jnp.int32),
            carry=tuple(opponent.empty_carry(seats) for opponent in opponents),
            prev_action=jnp.zeros((seats, *actions.code.shape), actions.code.base),
            moved=jnp.zeros(seats, bool),
            totals=jnp.zeros(seats, jnp.float32),
            owed=jnp.zeros(seats, jnp.float32),
            out=jnp.bool_(False),
            chance=chance,
            standing=None,
        )
        if seating.opening_moves:
            opening_keys = jax.random.split(jax.random.fold_in(deal, _OPENING_STREAM), seating.opening_moves)
            state, _ = jax.lax.scan(play_opening_move, state, opening_keys)
        state, view = play_others(params.weights, others_key, state)
        mask = view.mask
        if has_flags:  # no choice, if it is over
            mask = jnp.where(state.out, actions.lowest_only_mask().reshape(jnp.shape(mask)), mask)
        return state, TimeStep(obs=view.obs, mask=mask, turn=view.turn)

    def step(
        key: Array, state: SeatedState, action: Any, params: SeatedParams
    ) -> tuple[SeatedState, TimeStep]:
        move_key, others_key = jax.random.split(key)
        after = move(move_key, state, action)
        kept = select(
            state.out, (state.game, state.totals, state.owed), (after.game, after.totals, after.owed)
        )
        after = after._replace(game=kept[0], totals=kept[1], owed=kept[2])
        state, view = play_others(params.weights, others_key, after)
        return state._replace(owed=jnp.zeros_like(state.owed)), view

    spaces = {"observation_space": game.observation_space, "action_space": game.action_space}
    return Env(reset=reset, step=step, params=params, **spaces)
