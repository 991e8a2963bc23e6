"""A `jm.Game` that the host steps, so that scripts and people can take its seats."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_masked.codec.action_spaces import action_values, actions_of
from jaxrl_masked.codec.rows import check_turn
from jaxrl_masked.core.types import Tree, as_key
from jaxrl_masked.envs.games import jax_game
from jaxrl_masked.envs.games.host_game import HostGame
from jaxrl_masked.envs.games.jax_game import Game
from jaxrl_masked.runtime.seeds import key_data


def on_host(game: Game) -> Callable[[], "JaxGameOnHost"]:
    """A function that makes copies of the `game` for the host, which all share its compiled programs."""
    actions = actions_of(game.action_space)

    def arrive(state: Any, key: Array, rewards: Any) -> Any:
        seat = jax_game.turn(game, state)
        return (
            state,
            jax.random.key_data(key),
            (rewards, seat, jax_game.view(game, state, jnp.maximum(seat, 0))),
        )

    def begin(data: Array) -> Any:
        key, later = jax.random.split(as_key(data))
        return arrive(jax_game.begin(game, key), later, None)

    def move(data: Array, state: Any, values: Array) -> Any:
        key, later = jax.random.split(as_key(data))
        state, rewards = jax_game.move(game, key, state, actions.nest(values))
        return arrive(state, later, rewards)

    return partial(JaxGameOnHost, game, jax.jit(begin), jax.jit(move), jax.jit(game.observe))


class JaxGameOnHost(HostGame):
    """One `jm.Game`, with a compiled call for each move. `info["timestep"]` holds its mask."""

    def __init__(self, game: Game, begin: Any, move: Any, observe: Any) -> None:
        spaces = [(game.observation_space, game.action_space)] * game.seats
        super().__init__(object(), [f"seat {i}" for i in range(game.seats)], spaces)
        self.teams, self.roles, self.hidden_information = game.teams, game.roles, game.hidden_information
        self._game, self._begin, self._move, self._observe = game, begin, move, observe
        self._actions, self._rng = actions_of(game.action_space), np.random.default_rng()

    def begin(self, seed: int | None) -> None:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        self._arrive(*self._begin(key_data(self._rng)))

    def move(self, action: Any) -> np.ndarray:
        values = action_values(self._actions, action).astype(self._actions.code.base)
        return self._arrive(*self._move(self._key, self._state, values))

    def view(self, seat: int) -> tuple[Any, dict[str, Any]]:
        obs = self._shown.obs if seat == self.seat else in_numpy(self._observe(self._state, np.int32(seat)))
        return obs, {"timestep": self._shown.mask}

    @property
    def for_scripts(self) -> Any:
        return in_numpy(jax_game.users_state(self._state))

    def describe(self, seat: int) -> Any:
        return self._game.render and self._game.render(in_numpy(self._state), seat)

    def action_name(self, action: int) -> str | None:
        return dict(enumerate(self._game.action_names or ())).get(action)

    def _arrive(self, state: Any, key: Array, results: Any) -> np.ndarray:
        self._state, self._key, (rewards, seat, self._shown) = state, key, in_numpy(results)
        for player_id in () if rewards is None else np.flatnonzero(~np.isfinite(rewards)).tolist():
            raise self.make_reward_error(player_id, rewards[player_id])
        if seat != -1:
            check_turn(int(seat), len(self.names))
        self.set_turn(int(seat), bool(self._shown.truncated and not self._shown.terminated))
        return rewards


def in_numpy(tree: Tree) -> Tree:
    """`tree` in NumPy, but for random keys, which NumPy has no type for."""
    return jax.tree.map(
        lambda x: x if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) else np.asarray(x), tree
    )
