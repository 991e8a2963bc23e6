"""Games on the host whose other seats are held by policies, each of which acts for all of them at once."""

from typing import Any, Protocol

import numpy as np

from jaxrl_masked.envs.games.seated_host import Answer, Question
from jaxrl_masked.envs.gym.batch import GymBatch, env_error
from jaxrl_masked.errors import RowError


class Policies(Protocol):
    """The policies that hold seats in a batch's games."""

    @property
    def shares(self) -> np.ndarray:
        """The chance [K] of each lineup in a new game."""

    def answer(self, questions: list[Question]) -> list[Answer]:
        """What they do in those turns."""


class GameBatch(GymBatch):
    """A `GymBatch` of `SeatedEnv`s, which plays each on to the learner's next turn before it reads them."""

    def __init__(self, *arguments: Any, policies: Policies) -> None:
        super().__init__(*arguments)
        self._policies = policies

    def step(self, actions: np.ndarray) -> np.ndarray:
        games, shares, i = self.envs, self._policies.shares, 0
        try:
            for i, action in enumerate(self._interface.actions.decode_to_list(actions)):
                if not self._last[i]:
                    games[i].move(action)
                elif not self._once or self._seeds[i] is not None:
                    games[i].shares = shares
                    games[i].begin(self._seeds[i])
            while waiting := [i for i, game in enumerate(games) if game.question]:
                answers = self._policies.answer([games[i].question for i in waiting])
                for i, answer in zip(waiting, answers, strict=True):
                    games[i].answer(answer)
        except RowError as problem:
            raise env_error(
                problem, self._first_index + i, 0 if self._last[i] else self._ages[i] + 1
            ) from None
        return super().step(actions)
