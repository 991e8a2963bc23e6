"""pgx's games, named `pgx/ID`."""

from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import pgx
from gymnasium import spaces
from jax import Array

from jaxrl_masked.core.types import TimeStep
from jaxrl_masked.envs.games.jax_game import Game
from jaxrl_masked.envs.jax.env import Env
from jaxrl_masked.envs.libraries.common import box, known_id
from jaxrl_masked.errors import UsageError


class GameState(NamedTuple):
    """The state of a pgx game. pgx draws which player moves first, so seats count from that player."""

    state: Any  # pgx's own
    opener: Array  # [], the id of the player in seat 0

    @property
    def library_state(self) -> Any:
        return self.state


def make(name: str, /) -> Env | Game:
    """A pgx game as a `Game`, or as a plain `jm.Env` if it has one player."""
    name = known_id("pgx", name, get_args(pgx.EnvId))
    if name == "bridge_bidding":
        raise UsageError(
            f"pgx/{name} needs tables that must be downloaded, and jaxrl_masked downloads nothing.\n"
            "Make it yourself, and wrap it in a jm.Game."
        )
    return adapt(pgx.make(name))  # type: ignore[arg-type]


def adapt(env: Any) -> Env | Game:
    """Return a `pgx.Env` as a `Game`, or as a `jm.Env` if it has one player."""

    def reset(key: Array, params: None) -> tuple[Any, TimeStep]:
        state = env.init(key)
        return state, _timestep(state)

    def step(key: Array, state: Any, action: Array, params: None) -> tuple[Any, TimeStep]:
        state = env.step(state, action, key)
        return state, _timestep(state)

    traced = jax.eval_shape(lambda: reset(jax.random.key(0), None)[1])
    actions: Any = spaces.Discrete(len(traced.mask))
    base = Env(reset=reset, step=step, observation_space=box(traced.obs), action_space=actions)
    return base if env.num_players == 1 else _as_game(env, base)


def _timestep(state: Any) -> TimeStep:
    return TimeStep(
        obs=state.observation,
        mask=state.legal_action_mask,
        reward=state.rewards[0],
        terminated=state.terminated,
        truncated=state.truncated,
    )


def _as_game(env: Any, base: Env) -> Game:
    """The `Game` for pgx's `env`, which has the spaces of `base`."""
    seats = env.num_players

    def reset(key: Array, params: None) -> GameState:
        state = env.init(key)
        return GameState(state, state.current_player)

    def step(key: Array, game: GameState, action: Array, params: None) -> tuple[GameState, Array]:
        state = env.step(game.state, action, key)
        return game._replace(state=state), state.rewards[(game.opener + jnp.arange(seats)) % seats]

    return Game(
        seats=seats,
        reset=reset,
        step=step,
        turn=lambda game: jnp.where(
            game.state.terminated, -1, (game.state.current_player - game.opener) % seats
        ),
        # `observe` is the same call, but warns that its second argument is deprecated.
        observe=lambda game, seat: env._observe(game.state, (game.opener + seat) % seats),
        mask=lambda game: game.state.legal_action_mask,
        truncated=lambda game: game.state.truncated,
        observation_space=base.observation_space,
        action_space=base.action_space,
        hidden_information=env.id.endswith(("poker", "holdem", "mahjong")),
    )
