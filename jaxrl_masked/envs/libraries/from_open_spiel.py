"""OpenSpiel's games, named `open_spiel/NAME`, such as `open_spiel/leduc_poker`."""

import math
from functools import cache
from typing import Any

import numpy as np
import pyspiel
from gymnasium import spaces

from jaxrl_masked.core.spec import Leaf, Spec
from jaxrl_masked.envs.games.host_game import HostGame, with_mask
from jaxrl_masked.envs.libraries.common import DOU_DIZHU_LEGAL, known_id
from jaxrl_masked.errors import UsageError, suggest

_Kind = pyspiel.GameType
_TEAMS = dict.fromkeys(("bridge", "euchre", "spades", "tiny_bridge_4p"), ((0, 2), (1, 3)))
# The games whose tensor includes the observer's id. The last wraps every simultaneous game.
GAMES_WITH_PLAYER_ID = (
    "gin_rummy",
    "kuhn_poker",
    "leduc_poker",
    "liars_dice",
    "universal_poker",
    "turn_based_simultaneous_game",
)
_SEED_RANGE = 2**30  # within int32, also after a game has incremented its seed


def make(name: str, /, *, append_player_id: bool | None = None, **kwargs: Any) -> "OpenSpielGame":
    """The game of that name. Its parameters are the `kwargs`, or follow the name: `kuhn_poker(players=3)`."""
    kinds, (short, bracket, rest) = {x.short_name: x for x in pyspiel.registered_games()}, name.partition("(")
    short = known_id("open_spiel", short, kinds)
    for unknown in kwargs.keys() - (known := kinds[short].parameter_specification.keys()):
        fix = suggest(unknown, known) if known else "It has no parameters."
        raise UsageError(f"env_kwargs does not fit open_spiel/{short}: it has no {unknown}.\n{fix}")
    try:
        parameters = pyspiel.game_parameters_from_string(short + bracket + rest) | kwargs
        return adapt(pyspiel.load_game(parameters.pop("name"), parameters), append_player_id)
    except (pyspiel.SpielError, IndexError, TypeError) as error:
        raise UsageError(
            f"OpenSpiel cannot load {name}: {error}\nSee its manual for the parameters."
        ) from None


def adapt(game: Any, append_player_id: bool | None = None) -> "OpenSpielGame":
    """Return a `pyspiel.Game` as a `HostGame`."""
    kind = game.get_type()
    has_tensor = kind.provides_information_state_tensor or kind.provides_observation_tensor
    if not has_tensor or kind.dynamics == _Kind.Dynamics.MEAN_FIELD:
        why = "is a mean-field game" if has_tensor else "gives its players no tensor to observe"
        raise UsageError(f"open_spiel/{kind.short_name} {why}.\nChoose another game.")
    in_turns = kind.dynamics == _Kind.Dynamics.SEQUENTIAL
    sequential_game = game if in_turns else pyspiel.convert_to_turn_based(game)
    return OpenSpielGame(sequential_game, kind.short_name, append_player_id)


class OpenSpielGame(HostGame):
    """An OpenSpiel game, whose chance nodes are drawn here.

    A seat observes its flat information-state tensor, or its observation tensor if the game has none.

    Args:
      append_player_id: whether the one-hot player id follows the tensor. By default it does, unless the
        tensor includes it, since one policy plays every seat.
    """

    def __init__(self, game: Any, name: str, append_player_id: bool | None = None) -> None:
        kind, seats = game.get_type(), range(game.num_players())
        self._recalls, self._actions = kind.provides_information_state_tensor, game.num_distinct_actions()
        shape = game.information_state_tensor_shape() if self._recalls else game.observation_tensor_shape()
        self._tensor_size = math.prod(shape)
        if append_player_id is None:
            append_player_id = len(seats) > 1 and kind.short_name not in GAMES_WITH_PLAYER_ID
        size = self._tensor_size + (len(seats) if append_player_id else 0)
        super().__init__(game, [f"player_{i}" for i in seats], [self._make_spaces(size)] * len(seats))
        self.hidden_information = kind.information != _Kind.Information.PERFECT_INFORMATION
        self.teams = [list(seats)] if kind.utility == _Kind.Utility.IDENTICAL else _TEAMS.get(name)
        self.max_legal = DOU_DIZHU_LEGAL if name == "dou_dizhu" else None
        self._rng = np.random.default_rng(0)
        self._parameters = game.get_parameters() | {"name": kind.short_name}
        self._has_rng_seed = _offset_seeds(self._parameters, 1) != _offset_seeds(self._parameters, 2)

    def get_observation_specs(self) -> tuple[Spec, ...]:
        sizes = (self._tensor_size, self._tensor_size + len(self.names))
        return tuple(Leaf(kind="quantity", shape=(size,), dtype="float32") for size in sizes)

    def select_observation(self, spec: Spec) -> None:
        if isinstance(spec, Leaf) and spec in self.get_observation_specs():
            self.spaces = [self._make_spaces(spec.shape[0])] * len(self.names)
            self.observation_space = self.spaces[0][0]

    def begin(self, seed: int | None) -> None:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        game = self.original
        if self._has_rng_seed:  # such a game samples from its own generator, which only loading can seed
            parameters = _offset_seeds(self._parameters, int(self._rng.integers(_SEED_RANGE)))
            game = pyspiel.load_game(parameters.pop("name"), parameters)
        self._state, self._returns = game.new_initial_state(), np.zeros(len(self.names))
        self._play_chance()

    def move(self, action: Any) -> np.ndarray:
        self._state.apply_action(action)
        self._play_chance()
        before, self._returns = self._returns, np.array(self._state.returns())
        return self._returns - before

    def observe(self, state: Any, seat: int, size: int | None = None) -> np.ndarray:
        """Return the observation [size] of `seat` in any `state`. `size` defaults to that of the space."""
        obs = np.zeros(size or self.spaces[seat][0].shape[0], np.float32)
        tensor = state.information_state_tensor(seat) if self._recalls else state.observation_tensor(seat)
        obs[: self._tensor_size] = tensor
        if len(obs) > self._tensor_size:
            obs[self._tensor_size + seat] = 1
        return obs

    def view(self, seat: int) -> tuple[Any, dict[str, Any]]:
        return self.get_view(seat, None)

    def get_view(self, seat: int, spec: Spec) -> tuple[Any, dict[str, Any]]:
        obs = self.observe(self._state, seat, spec.shape[0] if isinstance(spec, Leaf) else None)
        return obs, with_mask(self._state.legal_actions(), self._actions)

    @property
    def for_scripts(self) -> Any:
        return self._state

    def describe(self, seat: int) -> Any:
        kind, state = self.original.get_type(), self._state
        if not self.hidden_information:
            return str(state)
        if kind.provides_information_state_string:
            return state.information_state_string(seat)
        return state.observation_string(seat) if kind.provides_observation_string else None

    def action_name(self, action: int) -> str | None:
        return self._state.action_to_string(self.seat, action)

    def _make_spaces(self, observation_size: int) -> tuple[Any, Any]:
        return spaces.Box(-np.inf, np.inf, (observation_size,), np.float32), spaces.Discrete(self._actions)

    def _play_chance(self) -> None:
        state = self._state
        while state.is_chance_node():
            state.apply_action(pyspiel.sample_action(state.chance_outcomes(), self._rng.random())[0])
        self.set_turn(max(state.current_player(), -1))


def _offset_seeds(parameters: dict[str, Any], offset: int) -> dict[str, Any]:
    """Return a game's `parameters` with `offset` added to its `rng_seed`, and that of any wrapped game."""
    result: dict[str, Any] = {
        key: _offset_seeds(x, offset) if isinstance(x, dict) else x for key, x in parameters.items()
    }
    if "rng_seed" in _get_game_parameters(result.get("name")):
        result["rng_seed"] = (result.get("rng_seed", 0) + offset) % _SEED_RANGE
    return result


@cache
def _get_game_parameters(name: str | None) -> frozenset[str]:
    """Return the parameter names of the registered game `name`; none if it is not registered."""
    game_types = (x for x in pyspiel.registered_games() if x.short_name == name)
    return frozenset(key for game_type in game_types for key in game_type.parameter_specification)
