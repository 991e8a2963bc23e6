"""Matches between two players, in which each deal is played from every seat."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from jaxrl_masked.config.sections import EvalConfig
from jaxrl_masked.envs.opening import OpenedEnv
from jaxrl_masked.evaluation.evaluator import MAX_STEPS, NUM_ENVS, Episode, Evaluator, Seeds
from jaxrl_masked.evaluation.opening import open_env_for
from jaxrl_masked.evaluation.players import BatchPlayer, PolicyPlayer, as_player
from jaxrl_masked.policy.file import PolicyData
from jaxrl_masked.self_play.loading import load_opponent


class Match(NamedTuple):
    """One player's games against another, who takes all the seats that its side does not."""

    episodes: list[Episode]  # by deal, and then by seat
    seats: int

    @property
    def returns(self) -> np.ndarray:
        """Its return in each deal and seat, [D, S]."""
        return np.reshape([x.total for x in self.episodes], (len(self.episodes) // self.seats, self.seats))

    @property
    def points(self) -> np.ndarray:
        """For each deal [D], its wins and half its draws."""
        return np.reshape([(1 + x.standing[1]) / 2 for x in self.episodes], self.returns.shape).sum(1)


class Contestant:
    """A player of a game, with the game opened and checked for each of its roles.

    Args:
      given: whatever `jm.evaluate` takes for its `policy`
      like: a policy by whose keys a script reads the game
      reading: as for `open_env_for`
    """

    def __init__(
        self,
        given: Any,
        env: Any,
        like: PolicyData | None = None,
        *,
        env_kwargs: Mapping[str, Any] | None = None,
        greedy: bool | None = None,
        seed: int = 0,
        num_envs: int = NUM_ENVS,
        max_steps: int = MAX_STEPS,
        **reading: Any,
    ) -> None:
        player, settings = as_player(given, greedy=greedy), EvalConfig(opponent=given, max_steps=max_steps)
        self._as_opponent, self._greedy, self._max_steps = settings.opponent, greedy, settings.max_steps
        like = player.data or like
        self._config, first = open_env_for(like, env, env_kwargs, seed, num_envs, **reading)
        assert first.game
        self.game, self._roles = first.game, list[tuple[BatchPlayer, OpenedEnv]]()
        for role in first.game.roles or [None]:
            own = like and like.of_role(role)
            is_first = role == first.game.role
            opened = (
                first if is_first else open_env_for(own, env, env_kwargs, seed, num_envs, role, **reading)[1]
            )
            is_other = own and player.data and not is_first
            self._roles.append((PolicyPlayer(own, greedy=greedy) if own and is_other else player, opened))

    def play(self, other: "Contestant", deals: int, opening_moves: int = 0) -> tuple[Match, Evaluator]:
        """So many `deals` against the `other`, the same in every match; and an evaluator of them."""
        seats, played = self.game.seats, dict[int, Episode]()
        for player, opened in self._roles:
            opponent = load_opponent("An opponent", other._as_opponent, opened, greedy=self._greedy)
            evaluator = Evaluator(opened, opponent, self._max_steps, self._config.num_envs)
            evaluator.opening_moves = opening_moves
            drawn = evaluator.seeds(self._config.seed, range(deals), seats)  # each with noise for every seat
            plays = [
                Seeds(i, x.env // seats * seats + i % seats, x.noise)
                for i, x in enumerate(drawn)
                if i % seats in evaluator.own_seats
            ]
            with closing(evaluator):
                episodes = evaluator.play(player, plays, probe=True)
                played.update(zip((x.episode for x in plays), episodes, strict=True))
        return Match([played[i] for i in sorted(played)], seats), evaluator
