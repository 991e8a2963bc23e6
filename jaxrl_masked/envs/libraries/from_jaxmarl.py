"""JaxMARL's games with discrete actions, named `jaxmarl/NAME`, such as `jaxmarl/hanabi`."""

from dataclasses import replace
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import jaxmarl
import numpy as np
from gymnasium import spaces
from jax import Array

from jaxrl_masked.core.types import select
from jaxrl_masked.envs.games.jax_game import Game
from jaxrl_masked.envs.libraries.common import box, call_constructor, known_id
from jaxrl_masked.errors import UsageError

# Parts of the class names of the games in which all seats are one team.
_COOPERATIVE = ("Hanabi", "Overcooked", "EnemySMAX", "SwitchRiddle", "Spread", "Reference", "Speaker")
_TERMINATED = -1  # the values of `GameState.seat` after a game's end
_TRUNCATED = -2


class GameState(NamedTuple):
    """The state of a JaxMARL game. Seats that move at once choose in turn, unseen by each other."""

    library_state: Any
    obs: Array  # [S, *shape]
    chosen: Array  # [S], the actions of this round so far; in Hanabi, each seat's latest
    seat: Array  # [], or _TERMINATED or _TRUNCATED at the end


def make(name: str, /, **kwargs: Any) -> Game:
    """Return the game of that name."""
    name = known_id("jaxmarl", name, jaxmarl.registered_envs)
    arrays = {key: np.array(x) if key == "num_cards_of_rank" else x for key, x in kwargs.items()}
    try:
        env = call_constructor(f"jaxmarl/{name}", jaxmarl.make, name, **arrays)
    except (ImportError, ValueError) as error:
        raise UsageError(f"JaxMARL cannot make {name}: {error}") from None
    return adapt(env, f"jaxmarl/{name}")


def adapt(env: Any, name: str | None = None) -> Game:
    """Return a `MultiAgentEnv` as a `Game`. Spaces that differ are padded, and each agent type is a role."""
    class_names = " ".join(x.__name__ for x in type(env).__mro__ if x.__module__.startswith("jaxmarl."))
    agents = [] if "InThe" in class_names else list(env.agents)  # the STORM games
    if len(agents) < 2 or not all(hasattr(env.action_space(x), "n") for x in agents):
        raise UsageError(
            f"{name or type(env).__name__} does not have several named agents with Discrete actions.\n"
            "Wrap it in a jm.Game."
        )
    counts, (obs, start) = (
        [int(env.action_space(x).n) for x in agents],
        jax.eval_shape(env.reset, jax.random.key(0)),
    )
    shape, in_turns = max(obs[x].shape for x in agents), "Hanabi" in class_names
    user_classes = [x for x in type(env).__mro__ if not x.__module__.startswith("jaxmarl.")]
    has_user_masks = any("get_avail_actions" in vars(x) for x in user_classes)
    has_own_masks = in_turns or "SMAX" in class_names or has_user_masks

    def arrive(state: Any, obs: Any, done: Any, timed_out: Any = False) -> GameState:
        padded = [
            jnp.pad(obs[x], [(0, a - b) for a, b in zip(shape, obs[x].shape, strict=True)]) for x in agents
        ]
        seat = state.seat_order[state.cur_player_idx.argmax()] if in_turns else 0
        state = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), state, start)
        nothing = jnp.zeros(len(agents), jnp.int32)
        seat = jnp.where(done, jnp.where(timed_out, _TRUNCATED, _TERMINATED), seat)
        return GameState(state, jnp.stack(padded).astype(jnp.float32), nothing, jnp.int32(seat))

    def step(key: Array, game: GameState, action: Array, params: None) -> tuple[GameState, Array]:
        chosen = game.chosen.at[game.seat].set(action)
        obs, state, paid, done, _ = env.step_env(
            key, game.library_state, dict(zip(agents, chosen, strict=True))
        )
        timed_out = _is_time_limit(env, class_names, game.library_state, chosen, state)
        after = arrive(state, obs, done["__all__"], timed_out)
        rewards = jnp.array([paid[x] for x in agents], jnp.float32)
        if in_turns:
            return after._replace(chosen=chosen), rewards
        waiting = game._replace(chosen=chosen, seat=game.seat + 1), jnp.zeros_like(rewards)
        return select(game.seat + 1 == len(agents), (after, rewards), waiting)

    def get_turn(game: GameState) -> Array:
        return jnp.where(game.seat == _TRUNCATED, 0, game.seat)

    def mask(game: GameState) -> Array:
        if not has_own_masks:
            return jnp.arange(max(counts)) < jnp.array(counts)[get_turn(game)]
        legal = (env.get_legal_moves if in_turns else env.get_avail_actions)(game.library_state)
        padded = [jnp.pad(legal[x] == 1, (0, max(counts) - len(legal[x]))) for x in agents]
        return jnp.stack(padded)[get_turn(game)]

    kinds = _grouped([str(x).rstrip("_0123456789") or "agent" for x in agents])
    differ = len({(obs[x].shape, count) for x, count in zip(agents, counts, strict=True)}) > 1
    sides = list(kinds.values()) if len(kinds) == 2 else None
    if good_agents := getattr(env, "good_agents", None):  # MPE, where a team may have several agent types
        sides = list(_grouped([str(x in good_agents) for x in agents]).values())
    game = Game(
        seats=len(agents),
        reset=lambda key, params: arrive(*reversed(env.reset(key)), False),  # type: ignore[call-arg]
        step=step,
        turn=get_turn,
        truncated=lambda game: game.seat == _TRUNCATED,
        observe=lambda game, seat: game.obs[seat],
        mask=mask if has_own_masks or len(set(counts)) > 1 else None,
        observation_space=box(jax.ShapeDtypeStruct(shape, jnp.float32)),
        action_space=spaces.Discrete(max(counts)),
        teams=[list(range(len(agents)))] if any(x in class_names for x in _COOPERATIVE) else sides,
        roles=kinds if differ and len(kinds) > 1 else None,
    )
    if not in_turns:
        return game
    names = list(env.action_encoding.values())

    def render(game: GameState, seat: int) -> str:
        table = env.get_obs_str(jax.device_put(game.library_state), action=0).partition("Last action")[0]
        moves = (f"seat {i} {names[x]}" for i, x in enumerate(game.chosen) if i != seat)
        return table + f"Latest moves: {', '.join(moves)}" * bool(game.library_state.step >= len(agents) - 1)

    return replace(game, action_names=names, render=render)


def _is_time_limit(env: Any, class_names: str, state: Any, actions: Array, next_state: Any) -> Any:
    """Return whether a step that JaxMARL reports as done was ended by the step limit alone: [] bool.

    JaxMARL has one flag for both endings, so each game's own terminal condition is evaluated here.

    Args:
      actions: [S], the actions of the step from `state` to `next_state`
    """
    chex.assert_shape(actions, (len(env.agents),))
    if "SMAX" in class_names:
        is_alive = getattr(next_state, "state", next_state).unit_alive
        return is_alive[: env.num_allies].any() & is_alive[env.num_allies :].any()
    if "SwitchRiddle" in class_names:
        return actions[state.agent_in_room] != env.game_actions["TELL"]
    if "JaxNav" in class_names:
        return ~(next_state.goal_reached | next_state.move_term | state.done).all()
    if "MPE" in class_names or "Overcooked" in class_names:
        return next_state.step >= env.max_steps
    return "CoinGame" in class_names  # which has no other ending


def _grouped(kinds: list[str]) -> dict[str, list[int]]:
    """The seats of each kind."""
    return {kind: [seat for seat, x in enumerate(kinds) if x == kind] for kind in kinds}
