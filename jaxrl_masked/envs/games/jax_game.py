"""`jm.Game`, the contract for a game for several players that is written in JAX."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrl_masked.codec import jax_rows
from jaxrl_masked.config.game_parsers import MAX_SEATS
from jaxrl_masked.core.types import TimeStep
from jaxrl_masked.envs.jax.env import Env
from jaxrl_masked.errors import UsageError, format_value
from jaxrl_masked.system.imports import check_call

_ARGUMENTS = {
    "reset": ("key", "params"),
    "step": ("key", "state", "action", "params"),
    "turn": ("state",),
    "observe": ("state", "seat"),
    "mask": ("state",),
    "truncated": ("state",),
    "render": ("state", "seat"),
}


@dataclass(frozen=True, kw_only=True)
class Game:
    """One game of S seats as pure functions. It neither batches nor resets by itself.

    Attributes:
      seats: the number of players, S
      reset: `(key, params) -> state`
      step: `(key, state, action, params) -> state, rewards [S]`, which plays for the seat to move
      turn: `state ->` the seat to move, or -1 once the game is over
      observe: `(state, seat) ->` that seat's observation, with only what it may know
      mask: `state ->` [A] bool, the legal actions of the seat to move; without it, all are legal
      truncated: `state ->` whether a time limit has cut the game short
      observation_space: a Gymnasium space, which all the seats share
      action_space: a Gymnasium space, which all the seats share
      params: any pytree
      teams: the seats that win together, as in `[[0, 2], [1, 3]]`
      roles: `{name: seats}`, for seats that need policies of their own
      hidden_information: whether seats know different things. A `self_play` key overrides each of the three.
      render: `(state, seat) ->` text, for a person who plays that seat
      action_names: a name for each action, which that person can type
    """

    seats: int
    reset: Callable[[Array, Any], Any]
    step: Callable[[Array, Any, Array, Any], tuple[Any, Array]]
    turn: Callable[[Any], Array]
    observe: Callable[[Any, Array], Any]
    observation_space: Any
    action_space: Any
    mask: Callable[[Any], Array] | None = None
    truncated: Callable[[Any], Array] | None = None
    params: Any = None
    teams: Sequence[Sequence[int]] | None = None
    roles: Mapping[str, Sequence[int]] | None = None
    hidden_information: bool = True
    render: Callable[[Any, int], str] | None = None
    action_names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.seats, int) or not 2 <= self.seats <= MAX_SEATS:
            fix = f"Give a number from 2 to {MAX_SEATS}. For one player, write a jm.Env."
            raise UsageError(f"The jm.Game's seats is {format_value(self.seats)}.\n{fix}")
        for name, arguments in _ARGUMENTS.items():
            if (function := getattr(self, name)) is not None:
                check_call(function, f"The jm.Game's {name}", f"of ({', '.join(arguments)})", *arguments)

    def _as_env(self) -> "GameEnv":
        def reset(key: Array, params: None) -> tuple[Any, TimeStep]:
            state = begin(self, key)
            return state, view(self, state, jnp.maximum(turn(self, state), 0))

        def step(key: Array, state: Any, action: Array, params: None) -> tuple[Any, TimeStep]:
            state, rewards = move(self, key, state, action)
            return state, replace(view(self, state, jnp.maximum(turn(self, state), 0)), reward=rewards[0])

        spaces = {"observation_space": self.observation_space, "action_space": self.action_space}
        return GameEnv(reset=reset, step=step, game=self, **spaces)


@dataclass(frozen=True, kw_only=True)
class GameEnv(Env):
    """A `Game` as an `Env` in which the caller takes every turn, and which pays the first seat's rewards."""

    game: Game


def begin(game: Game, key: Array) -> Any:
    """The state of a new game, in arrays of no weak type."""
    return jax_rows.with_strong_types((game.reset(key, game.params), None))[0]


def move(game: Game, key: Array, state: Any, action: Any) -> tuple[Any, Array]:
    """The state after the seat to move has played `action`, and the rewards [S] float32."""
    result = game.step(key, state, action, game.params)
    if type(result) is not tuple or len(result) != 2:
        raise UsageError("The jm.Game's step did not return two values.\nReturn (state, rewards).")
    rewards = jax_rows.as_array(result[1], "The second value from step").astype(jnp.float32)
    if rewards.shape != (game.seats,):
        raise UsageError(
            f"The jm.Game's step gave rewards of shape {rewards.shape}, but it has {game.seats} seats.\n"
            "Give one number for each seat, also on the moves that pay nothing."
        )
    return jax_rows.with_strong_types(result)[0], rewards


def turn(game: Game, state: Any) -> Array:
    """The seat to move, or -1 if the game has ended in either way: [] int32."""
    seat = jax_rows.as_array(game.turn(state), "The game's turn")
    if seat.shape or not jnp.issubdtype(seat.dtype, jnp.integer):
        fix = "Give the number of one seat, or -1 once the game is over."
        raise UsageError(f"The jm.Game's turn is {seat.dtype}{list(seat.shape)}.\n{fix}")
    return jnp.where(_is_truncated(game, state), -1, seat.astype(jnp.int32))


def view(game: Game, state: Any, seat: Array) -> TimeStep:
    """What a `seat` [] sees, with the mask of the seat to move, and no reward."""
    flags: Any = {"terminated": game.turn(state) == -1, "truncated": _is_truncated(game, state)}
    mask = game.mask and jax_rows.as_array(game.mask(state), "The game's mask")
    return TimeStep(obs=game.observe(state, seat), mask=mask, **flags)


def _is_truncated(game: Game, state: Any) -> Array:
    return jnp.asarray(game.truncated(state) if game.truncated else False, bool)


def users_state(state: Any) -> Any:
    """A game's `state` as scripts get it: a library's own, from inside that of its adapter."""
    return getattr(state, "library_state", state)
