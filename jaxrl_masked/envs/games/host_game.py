"""`HostGame`, the contract for a game that is stepped on the host, one move at a time."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl_masked.core.spec import Spec
from jaxrl_masked.envs.gym.adapter import Adapter
from jaxrl_masked.errors import RowError


class HostGame(Adapter):
    """A game of S seats, which is also a Gymnasium environment in which the caller takes every turn.

    A subclass has `begin`, `move` and `view`. As an environment it pays the first seat's rewards.

    Attributes:
      names, spaces: for each seat, its name, and its observation and action spaces
      teams, roles, hidden_information, max_legal: what the game's library knows, if anything
      seat: the one to move, or -1 once the game is over
      terminated, truncated: each seat's flags
    """

    teams: Any = None
    roles: Any = None
    hidden_information: bool = True
    max_legal: int | None = None
    seat: int
    terminated: list[bool]
    truncated: list[bool]

    def __init__(self, original: Any, names: list[Any], spaces: list[tuple[Any, Any]]) -> None:
        self.original, self.names, self.spaces = original, names, spaces
        self.observation_space, self.action_space = spaces[0]

    def begin(self, seed: int | None) -> None:
        """Deal a new game. Without a `seed`, the random stream goes on."""
        raise NotImplementedError

    def move(self, action: Any) -> np.ndarray:
        """Play `action` for the seat to move, and return what that pays each seat: [S]."""
        raise NotImplementedError

    def view(self, seat: int) -> tuple[Any, dict[str, Any]]:
        """The observation and the info of the seat to move, or of any that is out."""
        raise NotImplementedError

    def select_observation(self, spec: Spec) -> None:
        """Make `spaces` and `view` match stored weights that read `spec`, if the game has such a format."""

    def get_view(self, seat: int, spec: Spec) -> tuple[Any, dict[str, Any]]:
        """Return the `view` of `seat` for a player that reads `spec`, one of `get_observation_specs`."""
        return self.view(seat)

    def get_observation_specs(self) -> tuple[Spec, ...]:
        """Return the observation formats that `get_view` supports, if there are several."""
        return ()

    def shows_own_mask(self, seat: int) -> bool:
        """Whether the view of a seat that is out has a mask of its own, to bootstrap with."""
        return False

    @property
    def for_scripts(self) -> Any:
        """What a script gets as its `env`."""
        return self.original

    def describe(self, seat: int) -> Any:
        """The game's own text for a person in that seat, or None if it has none."""
        return None

    def action_name(self, action: int) -> str | None:
        """The game's own name for an action of the seat to move, or None if it has none."""
        return None

    def set_turn(self, seat: int, truncated: bool = False) -> None:
        """Note the `seat` to move, in a game that ends for all its seats at once."""
        self.seat, count = -1 if truncated else seat, len(self.names)
        self.terminated, self.truncated = [seat < 0 and not truncated] * count, [truncated] * count

    def get_action_space(self) -> Any:
        return self.spaces[self.seat][1]

    def make_reward_error(self, player_id: int, reward: float) -> RowError:
        """Return the error for a non-finite `reward` that the current move has paid to `player_id`."""
        return RowError(
            f"A move of {self.names[self.seat]} paid {self.names[player_id]} {reward}.\n"
            "Give every seat a finite reward, and 0 if it gets none."
        )

    def get_wrapper_attr(self, name: str) -> Any:
        """The game's attribute. A method whose one argument is `agent` is given the player to move."""
        found = getattr(self.original, name)
        if inspect.ismethod(found) and list(inspect.signature(found).parameters) == ["agent"]:
            return lambda: found(self.names[self.seat])
        return found

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.begin(seed)
        return self.view(self.seat)

    def step(self, action: Any) -> Any:
        mover, rewards = self.seat, self.move(action)
        seat = mover if self.seat < 0 else self.seat
        obs, info = self.view(seat)
        return obs, rewards[0], self.terminated[seat], self.truncated[seat], info

    def close(self) -> None:
        getattr(self.original, "close", lambda: None)()


def with_mask(legal: Any, actions: int) -> dict[str, Any]:
    """An info whose mask allows the `legal` indices among so many `actions`."""
    mask = np.zeros(actions, bool)
    mask[legal] = True
    return {"action_mask": mask}


def as_text(value: Any) -> str:
    """An observation for a person to read: a line for each key, and a board of planes as one grid."""
    if isinstance(value, Mapping):
        return "\n".join(f"{key}: {as_text(x)}" for key, x in value.items() if key != "action_mask")
    if isinstance(value, np.ndarray) and value.ndim == 3 and value.shape[2] < 10:
        planes = value != 0
        if (planes.sum(2) <= 1).all():  # each cell shows the number of the plane that has it
            cells = np.where(planes.any(2), (planes.argmax(2) + 1).astype(str), ".")
            return "".join(f"\n{' '.join(line)}" for line in cells)
    return str(value)
