"""`GameInfo`: a game's seats, teams and roles. It is plain data, which a policy's file keeps."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

Seats = tuple[int, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class GameInfo:
    """What is known of a game for several players, from its library and from the `self_play` section."""

    names: tuple[str, ...]  # of its S seats
    teams: tuple[Seats, ...]  # the seats that win together; a seat with no partner is a team of one
    hidden_information: bool
    roles: Mapping[str, Seats] = dataclasses.field(default_factory=dict)  # empty if one policy plays all
    role: str | None = None  # the one that is being trained or evaluated

    @property
    def seats(self) -> int:
        return len(self.names)

    @property
    def cooperative(self) -> bool:
        """Whether all seats are one team."""
        return len(self.teams) == 1

    @property
    def has_partners(self) -> bool:
        """Whether any team has several seats."""
        return len(self.teams) < self.seats

    @property
    def own_seats(self) -> Seats:
        """The seats that the policy of `role` can take."""
        return tuple(range(self.seats)) if self.role is None else self.roles[self.role]

    @cached_property
    def teammates(self) -> np.ndarray:
        """Whether two seats are of one team, [S, S] bool."""
        team_of = np.array(
            [next(i for i, x in enumerate(self.teams) if seat in x) for seat in range(self.seats)]
        )
        return team_of[:, None] == team_of[None]

    @cached_property
    def team_means(self) -> np.ndarray:
        """The matrix [S, S] that turns the seats' rewards into the mean of each one's team."""
        return self.teammates / self.teammates.sum(1, keepdims=True)

    def role_of(self, seat: int) -> str | None:
        return next((name for name, seats in self.roles.items() if seat in seats), None)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "GameInfo":
        roles = {name: tuple(seats) for name, seats in data["roles"].items()}
        lists: Any = {
            "names": tuple(data["names"]),
            "teams": tuple(map(tuple, data["teams"])),
            "roles": roles,
        }
        return cls(**data | lists)
