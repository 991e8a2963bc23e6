"""PettingZoo's two protocols: turns (its AEC, or agent environment cycle), and simultaneous moves."""

import math
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from jaxrl_masked.codec.numbers import as_scalar
from jaxrl_masked.envs.games.host_game import HostGame
from jaxrl_masked.errors import RowError, format_value

_PERFECT_INFORMATION = ("chess_v", "connect_four_v", "go_v", "tictactoe_v")  # how their names begin
_REWARD_TOLERANCE = 1e-4  # relative; it allows for a game that accumulates rewards in float32
_DEAD_STEP = "When the agent to move is out, let step return self._was_dead_step(action)."


class _PettingZooGame(HostGame):
    """What the two share. Seats are numbered in the order of `possible_agents`."""

    def __init__(self, env: Any) -> None:
        names, metadata = list(env.possible_agents), getattr(env, "metadata", {})
        super().__init__(env, names, [(env.observation_space(x), env.action_space(x)) for x in names])
        self._seat_of, title = {name: seat for seat, name in enumerate(names)}, metadata.get("name", "")
        self.teams = metadata.get("teams", [names] if title.startswith("hanabi_v") else None)
        self.hidden_information = metadata.get(
            "hidden_information", not title.startswith(_PERFECT_INFORMATION)
        )

    def describe(self, seat: int) -> Any:
        return self.original.render() if getattr(self.original, "render_mode", None) else None

    def action_name(self, action: int) -> str | None:
        names = getattr(getattr(self.original, "unwrapped", self.original), "action_names", ())
        return dict(names if isinstance(names, Mapping) else enumerate(names)).get(action)

    def get_action_space(self) -> Any:
        return self.original.action_space(self.names[self.seat])

    def _seat(self, name: Any, where: str) -> int:
        if name not in self._seat_of:
            fix = "Name each player alike everywhere."
            raise RowError(f"{where} has {name!r}, but possible_agents is {self.names}.\n{fix}")
        return self._seat_of[name]

    def _by_seat(self, rewards: Any) -> np.ndarray:
        """The `rewards` by name, as [S]."""
        if not isinstance(rewards, Mapping):
            raise RowError(f"rewards is {format_value(rewards)}.\nGive a dict, with a number for each agent.")
        paid = np.zeros(len(self.names))
        for name, x in rewards.items():
            x = x if type(x) in (int, float) else as_scalar(x, f"the reward of {name}")
            player_id = self._seat(name, "rewards")
            if not math.isfinite(x):
                raise self.make_reward_error(player_id, x)
            paid[player_id] = x
        return paid

    def _clear_flags(self) -> None:
        self.terminated, self.truncated = [False] * len(self.names), [False] * len(self.names)

    def _note_flags(self, terminations: Any, truncations: Any) -> None:
        """Keep the flags that are set, since a player's are deleted when it leaves."""
        for kept, flags in ((self.terminated, terminations), (self.truncated, truncations)):
            for seat, name in enumerate(self.names):
                kept[seat] = kept[seat] or bool(flags.get(name))

    def _is_out(self, seat: int) -> bool:
        return self.terminated[seat] or self.truncated[seat]


class AECGame(_PettingZooGame):
    """A PettingZoo `AECEnv`."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        # These wrap RLCard's games, whose dealer and raise counts survive every reset that has no seed.
        self._needs_seed = getattr(env, "metadata", {}).get("name", "").startswith("texas_holdem")
        self._rng = np.random.default_rng(0)

    def begin(self, seed: int | None) -> None:
        if self._needs_seed:
            self._rng = self._rng if seed is None else np.random.default_rng(seed)
            seed = int(self._rng.integers(2**31)) if seed is None else seed
        self.original.reset(seed=seed)
        self._clear_flags()
        self._last_views: dict[int, tuple[Any, dict[str, Any]]] = {}  # of the players who have left
        # For each player, the sum of `rewards` since its last move, and the sum of their absolute values.
        self._pending_rewards = np.zeros(len(self.names))
        self._pending_magnitudes = np.zeros(len(self.names))
        self._find_turn()
        if self.seat < 0:
            raise RowError(
                "The game has no agent left to move.\nBring each of possible_agents into every game."
            )

    def move(self, action: Any) -> np.ndarray:
        self.original.step(action)
        rewards = self._by_seat(self.original.rewards)
        self._pending_rewards[self.seat] = self._pending_magnitudes[self.seat] = 0
        self._pending_rewards += rewards
        self._pending_magnitudes += np.abs(rewards)
        self._find_turn()
        return rewards

    def view(self, seat: int) -> tuple[Any, dict[str, Any]]:
        env, name = self.original, self.names[seat]
        return self._last_views.get(seat) or (env.observe(name), env.infos.get(name, {}))

    def shows_own_mask(self, seat: int) -> bool:
        return seat not in self._last_views and self.original.agent_selection == self.names[seat]

    def _remove(self, seat: int) -> None:
        """Take a player who is out from the game, by the empty step that AEC asks for."""
        obs, info = self.view(seat)
        self._last_views[seat] = deepcopy(obs), dict(info)
        try:
            self.original.step(None)
        except (TypeError, AssertionError, IndexError, KeyError, ValueError) as error:
            raise RowError(
                f"step(None) for {self.names[seat]}, who is out, raised {error!r}.\n{_DEAD_STEP}"
            ) from error

    def _check_cumulative_reward(self, player_id: int) -> None:
        """Raise a RowError if `last()` would give the player another reward than `rewards` has summed to."""
        name = self.names[player_id]
        actual = getattr(self.original, "_cumulative_rewards", {}).get(name)
        if actual is None:
            return
        if type(actual) not in (int, float):
            actual = as_scalar(actual, "The reward from last()")
        expected = self._pending_rewards[player_id]
        if abs(actual - expected) > _REWARD_TOLERANCE * self._pending_magnitudes[player_id]:
            raise RowError(
                f"Since its previous move, {name} got {expected:g} by `rewards` after each move, but "
                f"{actual:g} by last(), so its return is ambiguous.\n"
                "In step, set the mover's _cumulative_rewards to 0, clear and fill `rewards`, and then call "
                "_accumulate_rewards()."
            )

    def _find_turn(self) -> None:
        env = self.original
        while True:
            self._note_flags(env.terminations, env.truncations)
            if all(self._is_out(self._seat(name, "agents")) for name in env.agents):
                for name in env.agents:
                    self._check_cumulative_reward(self._seat_of[name])
                self.seat = -1
                return
            self.seat = self._seat(env.agent_selection, "agent_selection")
            self._check_cumulative_reward(self.seat)
            if not self._is_out(self.seat):
                return
            if self.seat in self._last_views:
                raise RowError(
                    f"agent_selection stays with {self.names[self.seat]}, who is out, while others play on.\n"
                    + _DEAD_STEP
                )
            self._remove(self.seat)


class ParallelGame(_PettingZooGame):
    """A PettingZoo `ParallelEnv`. Its seats choose in turn, unseen by each other, and then it steps."""

    def begin(self, seed: int | None) -> None:
        result = self.original.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise RowError(f"reset returned {format_value(result)}.\nReturn (observations, infos), by agent.")
        self._observations, self._infos = map(dict, result)
        self._clear_flags()
        self._next_round()
        if self.seat < 0:
            raise RowError("The game has no agent to move.\nIn reset, set self.agents from possible_agents.")

    def move(self, action: Any) -> np.ndarray:
        self._actions[self.names[self.seat]] = action
        if self._waiting:
            self.seat = self._waiting.pop(0)
            return np.zeros(len(self.names))
        if len(result := self.original.step(self._actions)) != 5:
            fix = "Return observations, rewards, terminations, truncations and infos, each by agent."
            raise RowError(f"step returned {len(result)} values, not five.\n{fix}")
        observations, rewards, terminations, truncations, infos = result
        self._observations |= observations
        self._infos |= infos
        rewards = self._by_seat(rewards)
        self._note_flags(terminations, truncations)
        self._next_round()
        return rewards

    def view(self, seat: int) -> tuple[Any, dict[str, Any]]:
        if (name := self.names[seat]) not in self._observations:
            raise RowError(f"There is no observation for {name}.\nGive one to each agent, from reset on.")
        return self._observations[name], self._infos.get(name, {})

    def shows_own_mask(self, seat: int) -> bool:
        return self.seat < 0

    def _next_round(self) -> None:
        present = (self._seat(name, "agents") for name in self.original.agents)
        self._waiting, self._actions = [x for x in present if not self._is_out(x)], dict[Any, Any]()
        self.seat = self._waiting.pop(0) if self._waiting else -1
