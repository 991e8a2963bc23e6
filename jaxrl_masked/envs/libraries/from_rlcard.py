"""RLCard's games, named `rlcard/NAME`, such as `rlcard/gin-rummy`."""

from typing import Any

import numpy as np
import rlcard
from gymnasium import spaces
from rlcard.envs.registration import DEFAULT_CONFIG, registry
from rlcard.games.limitholdem import Game as LimitHoldemGame
from rlcard.games.nolimitholdem import Game as NoLimitHoldemGame

from jaxrl_masked.envs.games.host_game import HostGame, as_text, with_mask
from jaxrl_masked.envs.libraries.common import DOU_DIZHU_LEGAL, known_id
from jaxrl_masked.errors import UsageError, suggest

# The games whose settings RLCard applies, with the player counts that it supports. Leduc's observation has
# no room for a third player's chips, and in hold'em one deck serves at most 23 players.
_PLAYER_COUNTS = {
    "blackjack": range(1, 8),
    "leduc-holdem": range(2, 3),
    "limit-holdem": range(2, 24),
    "no-limit-holdem": range(2, 24),
}


def make(name: str, /, **kwargs: Any) -> "RLCardGame":
    """The game of that name, with the `kwargs` as RLCard's config."""
    name = known_id(
        "rlcard", name if name in registry.env_specs else name.replace("_", "-"), registry.env_specs
    )
    known = rlcard.make(name).default_game_config if name in _PLAYER_COUNTS else {}
    for unknown in kwargs.keys() - known.keys():
        fix = suggest(unknown, known) if known else "It has no settings."
        raise UsageError(f"env_kwargs does not fit rlcard/{name}: it has no {unknown}.\n{fix}")
    return adapt(rlcard.make(name, {"seed": 0} | kwargs))


def make_config(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return the `config` argument of an RLCard `Env` class: its defaults, updated with `kwargs`."""
    settings = {key: value for key, value in kwargs.items() if key != "config"}
    return DEFAULT_CONFIG | kwargs.get("config", {}) | settings


def adapt(env: Any) -> "RLCardGame":
    """Return an RLCard `Env` as a `HostGame`."""
    name = getattr(env, "name", "")
    if name in _PLAYER_COUNTS and env.num_players not in (counts := _PLAYER_COUNTS[name]):
        expected = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
        hint = " For more players, use open_spiel/leduc_poker." if name == "leduc-holdem" else ""
        raise UsageError(
            f"game_num_players is {env.num_players}, but rlcard/{name} supports {expected}.\n"
            f"Change env_kwargs.game_num_players.{hint}"
        )
    return RLCardGame(env, name)


class RLCardGame(HostGame):
    """An RLCard game, which pays its payoffs at the end. A seat observes the `obs` of its state."""

    def __init__(self, env: Any, name: str) -> None:
        self.original = env
        self._dealer_id = getattr(env.game, "dealer_id", None)  # as configured; None for a random one
        # `state_shape` is optional, and wrong in bridge, so it is read only where the players' shapes differ.
        shapes = [tuple(shape) for shape in getattr(env, "state_shape", ())]
        if len(set(shapes)) < 2:
            shapes = [np.shape(self._reset_env()[0]["obs"])] * env.num_players
        own: Any = [
            (spaces.Box(-np.inf, np.inf, x, np.float32), spaces.Discrete(env.num_actions)) for x in shapes
        ]
        super().__init__(env, [f"player_{i}" for i in range(env.num_players)], own)
        self._name, self.teams = name, {"bridge": [[0, 2], [1, 3]], "doudizhu": [[0], [1, 2]]}.get(name)
        if name == "doudizhu":
            self.roles, self.max_legal = {"landlord": [0], "peasant": [1, 2]}, DOU_DIZHU_LEGAL

    def begin(self, seed: int | None) -> None:
        if seed is not None:
            self.original.seed(seed)
        self._state, seat = self._reset_env()
        self.set_turn(int(seat))

    def move(self, action: Any) -> np.ndarray:
        self._state, seat = self.original.step(action)
        self.set_turn(-1 if self.original.is_over() else int(seat))
        return np.array(self.original.get_payoffs(), float) if self.seat < 0 else np.zeros(len(self.names))

    def view(self, seat: int) -> tuple[Any, dict[str, Any]]:
        state = self._state if seat == self.seat else self.original.get_state(seat)
        return state["obs"], with_mask(list(state["legal_actions"]), self.original.num_actions)

    def describe(self, seat: int) -> Any:
        raw = self.original.game.get_state(seat)
        if self._name == "bridge":  # whose state holds objects
            return f"hand: {' '.join(map(str, self.original.game.round.players[seat].hand))}"
        unseen = ("state", "num_cards", "others_hand", "unknown_cards", "legal_actions", "actions")
        cards = {key: list(map(_card_text, x)) if isinstance(x, list) else x for key, x in raw.items()}
        return as_text({key: x for key, x in cards.items() if key not in unseen})

    def action_name(self, action: int) -> str | None:
        return _card_text(self.original._decode_action(action))

    def _reset_env(self) -> tuple[Any, Any]:
        """Reset the environment, after clearing the state that RLCard's poker keeps from the last game."""
        game = self.original.game
        if isinstance(game, LimitHoldemGame):  # which builds the first observation before it clears these
            game.history_raise_nums = [0] * 4
        if isinstance(game, NoLimitHoldemGame):  # which keeps the first dealer that it draws
            game.dealer_id = self._dealer_id
        return self.original.reset()


def _card_text(card: Any) -> str:
    return card.get_str() if hasattr(card, "get_str") else str(card)
