"""Whist for two pairs, with 32 cards: a `jm.Game`, and a scripted player for it.

Each seat is dealt 8 cards, and the dealer's last card is shown and names the trumps. Players must follow
suit if they can. The highest trump takes the trick, or else the highest card of the suit that was led. Each
trick wins its pair a point from the other.

    jaxrl-masked train configs/whist.yaml out=runs/whist
    jaxrl-masked compare runs/whist examples/whist.py:scripted --episodes 2000
    jaxrl-masked play runs/whist
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import jaxrl_masked as jm

NAMES = [rank + suit for suit in "CDHS" for rank in "789TJQKA"]
SUIT, RANK = np.divmod(np.arange(32, dtype=np.int32), 8)
DEALER = 3


class State(NamedTuple):
    owner: jax.Array  # [32], the seat that was dealt each card
    played_at: jax.Array  # [32], the move at which each card was played, or -1
    shown: jax.Array  # the dealer's card that names the trumps
    seat: jax.Array  # to move
    moves: jax.Array
    tricks: jax.Array  # [2], of each pair
    void: jax.Array  # [4, 4], the suits that each seat has failed to follow


def reset(key, params):
    deck = jax.random.permutation(key, 32)
    owner = jnp.zeros(32, jnp.int32).at[deck].set(np.arange(32, dtype=np.int32) % 4)
    zero, tricks, void = jnp.int32(0), jnp.zeros(2, jnp.int32), jnp.zeros((4, 4), bool)
    return State(owner, jnp.full(32, -1, jnp.int32), deck[-1], zero, zero, tricks, void)


def trick(state, start):
    """Of the trick that began at the move `start`: its cards, the suit led, and each card's strength."""
    led = (state.played_at == start).argmax() // 8
    strength = jnp.where(state.shown // 8 == SUIT, 9 + RANK, jnp.where(led == SUIT, 1 + RANK, 0))
    return state.played_at >= start, led, strength


def hand(state, seat):
    return (state.owner == seat) & (state.played_at < 0)


def legal(state):
    cards, (_, led, _) = hand(state, state.seat), trick(state, state.moves // 4 * 4)
    following = cards & (led == SUIT) & (state.moves % 4 > 0)
    return jnp.where(following.any(), following, cards)


def step(key, state, card, params):
    state = state._replace(played_at=state.played_at.at[card].set(state.moves))
    on_table, led, strength = trick(state, state.moves // 4 * 4)
    winner, is_full = state.owner[(on_table * strength).argmax()], state.moves % 4 == 3
    after = state._replace(
        seat=jnp.where(is_full, winner, (state.seat + 1) % 4),
        moves=state.moves + 1,
        tricks=state.tricks.at[winner % 2].add(is_full),
        void=state.void.at[state.seat, led].max(card // 8 != led),
    )
    return after, is_full * jnp.where(jnp.arange(4) % 2 == winner % 2, 1.0, -1.0)


def observe(state, seat):
    """A row of flags for each card, so that shared weights can score them all. Seats count from one's own."""
    on_table, led, strength = trick(state, state.moves // 4 * 4)
    own, played, others = hand(state, seat), state.played_at >= 0, [(seat + i) % 4 for i in (1, 2, 3)]
    best, unseen = (on_table * strength).max(), ~own & ~played
    above = (SUIT[:, None] == SUIT[None]) & (RANK[:, None] < RANK[None])
    columns = {
        "own": own,
        "played": played,
        "trump": state.shown // 8 == SUIT,
        "led": (led == SUIT) & on_table.any(),
        "wins so far": strength > best,
        "highest left": ~(above & unseen[None]).any(1),
        "shown": jnp.arange(32) == state.shown,
    }
    at_seats = [on_table & (state.owner == x) for x in others] + [state.void[x, SUIT] for x in others]
    leader = (state.owner[(on_table * strength).argmax()] - seat) % 4
    return {
        "cards": jnp.stack([*columns.values(), *at_seats, *(rank == RANK for rank in range(8))], axis=1),
        "place": state.moves % 4,
        "winning": jnp.where(on_table.any(), leader, 0),
        "seat": jnp.int32(seat),
    }


def render(state, seat):
    order = [card for card in np.argsort(state.played_at) if state.played_at[card] >= 0]
    start, cards = state.moves // 4 * 4, [f"seat {state.owner[x]} {NAMES[x]}" for x in order]
    return (
        f"Trumps: {NAMES[state.shown]}, shown by seat {DEALER}. "
        f"Tricks: {state.tricks[seat % 2]} to your pair, and {state.tricks[1 - seat % 2]} to the other.\n"
        f"Last trick: {', '.join(cards[max(start - 4, 0) : start]) or '-'}\n"
        f"This trick: {', '.join(cards[start:]) or '-'}\n"
        f"Your hand:  {' '.join(NAMES[x] for x in np.flatnonzero(hand(state, seat))) or '-'}"
    )


def whist():
    counts = dict.fromkeys(("place", "winning", "seat"), spaces.Discrete(4))
    return jm.Game(
        seats=4,
        teams=[[0, 2], [1, 3]],
        reset=reset,
        step=step,
        turn=lambda state: jnp.where(state.moves == 32, -1, state.seat),
        observe=observe,
        mask=legal,
        observation_space=spaces.Dict({"cards": spaces.MultiBinary((32, 21)), **counts}),
        action_space=spaces.Discrete(32),
        render=render,
        action_names=NAMES,
    )


def scripted(obs, *, mask, env):
    """Lead a sure winner, leave a trick to the partner, win cheaply, and otherwise throw the least card."""
    _, _, trump, _, wins, highest = obs["cards"].T[:6].astype(bool)
    cards, worth = np.flatnonzero(mask), RANK + 8 * trump
    least = cards[worth[cards].argmin()]
    if obs["place"] == 0:
        opponents_void = obs["cards"][:, 10] | obs["cards"][:, 12]
        sure = [x for x in cards if highest[x] and (trump[x] or not opponents_void[x])]
        return max(sure, key=worth.__getitem__, default=least)
    winners = [x for x in cards if wins[x]]
    if obs["winning"] == 2 or not winners:
        return least
    sure = [x for x in winners if highest[x]] if obs["place"] < 3 else []
    return min(sure or winners, key=worth.__getitem__)
