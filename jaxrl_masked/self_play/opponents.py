"""Seating a game: deciding who holds which seat, and making an environment of the learner's turns."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from jaxrl_masked.config.sections import SelfPlayConfig
from jaxrl_masked.core.types import Tree
from jaxrl_masked.envs.games.jax_game import GameEnv
from jaxrl_masked.envs.games.jax_on_host import on_host
from jaxrl_masked.envs.games.seated_host import Answer, Question, SeatedEnv
from jaxrl_masked.envs.games.seated_jax import SeatedParams, seated_env
from jaxrl_masked.envs.games.seating import LEARNER, RANDOM, Seating
from jaxrl_masked.envs.opening import OpenedEnv
from jaxrl_masked.policy.file import PolicyData
from jaxrl_masked.self_play.loading import AT_RANDOM, POOL, SELF, Opponent
from jaxrl_masked.self_play.pool import Pool
from jaxrl_masked.self_play.seat_policy import SeatPolicy


class Opponents:
    """All the players of a game but the learner, or but the player who is being evaluated.

    Args:
      partner: who takes the other seats of the learner's own side: `LEARNER` for the learner itself, or
        "random", a `SeatPolicy` or a script
      other_roles: who takes those of them that have another role; it may be filled in until first use
      seat_by_seed, opening_moves: as in `Seating`
    """

    def __init__(
        self,
        opened: OpenedEnv,
        opponent: Opponent,
        partner: Any,
        other_roles: Mapping[Any, Any],
        *,
        seat_by_seed: bool = False,
        opening_moves: int = 0,
    ) -> None:
        assert opened.game
        self._opened, self._game, self._opponent, self.name = opened, opened.game, opponent, opponent.name
        self._partner, self.other_roles, self._seat_by_seed = partner, other_roles, seat_by_seed
        self._opening_moves = opening_moves
        self.own_seats = own_seats(opened, opponent)
        self._lineups: list[tuple[Any, ...]] = [opponent.seats]  # who faces the learner's side in each
        self.shares = np.ones(1, np.float32)

    @property
    def in_jit(self) -> bool:
        """Whether the seated game is a JAX environment. A script is Python, and keeps it on the host."""
        has_scripts = self._opponent.has_scripts or any(
            map(callable, [self._partner, *self.other_roles.values()])
        )
        return isinstance(self._opened.env, GameEnv) and not has_scripts

    @property
    def partners_roles(self) -> list[str | None]:
        """The roles of the other seats that the learner's side may have. Without roles, each is None."""
        pairs = ((own, seat) for own in self.own_seats for seat in range(self._game.seats) if seat != own)
        return list(
            dict.fromkeys(self._game.role_of(seat) for own, seat in pairs if self._is_own_side(own, seat))
        )

    @property
    def holds_several(self) -> bool:
        """Whether the learner itself may hold more than one seat of a game."""
        return self._partner == LEARNER and self._game.role in self.partners_roles

    @property
    def has_players(self) -> bool:
        """Whether any policy or script holds a seat."""
        return bool(self._seated[1])

    @property
    def policies(self) -> list[SeatPolicy]:
        """Those that hold seats, in the order of their numbers."""
        return [x for x in self._seated[1] if isinstance(x, SeatPolicy)]

    @property
    def params(self) -> SeatedParams:
        """The policies' weights and the lineups' shares, which apply from the next rollout on."""
        return SeatedParams(tuple(x.inference.weights for x in self.policies), self.shares)

    @params.setter
    def params(self, params: SeatedParams) -> None:
        self.shares = params.shares
        for policy, weights in zip(self.policies, params.weights, strict=True):
            policy.inference.weights = weights

    def seated(self) -> OpenedEnv:
        """The game as an environment of the learner's turns."""
        opened, (seating, players) = self._opened, self._seated
        interface = replace(opened.interface, seats=self._game.seats if self.holds_several else 1)
        reading = [
            opened.interfaces[int(np.argwhere(seating.lineups == i)[0, 2])] for i in range(len(players))
        ]
        if self.in_jit:
            assert isinstance(opened.env, GameEnv)
            opponents = [x.in_jit(own) for x, own in zip(players, reading, strict=True)]
            env = seated_env(opened.env.game, opened.interface, seating, opponents, self.params)
            return opened._replace(env=env, interface=interface)
        make: Any = on_host(opened.env.game) if isinstance(opened.env, GameEnv) else opened.env
        remote = [
            x.on_host(own) if isinstance(x, SeatPolicy) else x
            for x, own in zip(players, reading, strict=True)
        ]
        each = [x.for_acting() for x in opened.interfaces]
        seated = partial(SeatedEnv, make, each, seating, remote, self.shares)
        return opened._replace(env=seated, interface=interface, policies=self if self.policies else None)

    def answer(self, questions: list[Question]) -> list[Answer]:
        """What the policies do in those turns of games on the host, with one call to each."""
        players, answers = self._seated[1], dict[int, Answer]()
        for number in {number for number, _ in questions}:
            own = [i for i, question in enumerate(questions) if question[0] == number]
            answers.update(zip(own, players[number].answer([questions[i][1] for i in own]), strict=True))
        return [answers[i] for i in range(len(questions))]

    def _is_own_side(self, own: int, seat: int, lineup: tuple[Any, ...] | None = None) -> bool:
        """Whether a `seat` is the learner's or its partner's, in a game whose own seat is `own`."""
        is_teammate = self._game.teammates[own, seat] and not (
            self._opponent.by_seat or self._game.cooperative
        )
        return bool(is_teammate) or (lineup or self._opponent.seats)[seat] == SELF

    @cached_property
    def _seated(self) -> tuple[Seating, list[Any]]:
        """The seating, and the policies and scripts that its numbers stand for."""
        game, players = self._game, list[Any]()
        lineups = np.full((len(self._lineups), game.seats, game.seats), LEARNER, np.int32)
        for k, own, seat in np.ndindex(lineups.shape):
            if own not in self.own_seats or seat == own:
                continue
            player = self._lineups[k][seat]
            if self._is_own_side(own, seat, self._lineups[k]):
                player = self._partner if seat in game.own_seats else self.other_roles[game.role_of(seat)]
            if player not in (LEARNER, AT_RANDOM, *players):
                players.append(player)
            if player != LEARNER:
                lineups[k, own, seat] = RANDOM if player == AT_RANDOM else players.index(player)
        return Seating(game, self.own_seats, lineups, self._seat_by_seed, self._opening_moves), players


def own_seats(opened: OpenedEnv, opponent: Opponent) -> tuple[int, ...]:
    """The seats from which each game draws the player's own."""
    assert opened.game
    return tuple(x for x in opened.game.own_seats if not opponent.by_seat or opponent.seats[x] == SELF)


class TrainingOpponents(Opponents):
    """The `Opponents` of a run, among whom may be copies of the learner, as it is or as it was.

    The pool has two places, so that games which have begun go on against one past self while new ones meet
    the next.

    Args:
      plays_all_seats: whether the agent can hold several seats; if not, its latest copy is its partner
    """

    def __init__(
        self, opened: OpenedEnv, opponent: Opponent, config: SelfPlayConfig, plays_all_seats: bool
    ) -> None:
        super().__init__(opened, opponent, LEARNER, {})
        self._needs_copy = self.holds_several and not plays_all_seats
        self._partner = None if self._needs_copy else LEARNER
        self._config, self._pool_share = config, 1.0 if config.opponent == POOL else config.pool_share

    def copy_from(self, learner: PolicyData) -> None:
        """Make the copies of the `learner`, before first use. Its agent needs `holds_several` to be built."""
        if self._needs_copy:
            self._partner = SeatPolicy.awaiting_weights(learner)
        if self.has_pool:
            self._places = [SeatPolicy.awaiting_weights(learner) for _ in range(2)]
            # Checkpoints know the lineups by their order.
            facing = [self._places[0], AT_RANDOM, self._places[1], *[SELF] * (self._config.opponent == SELF)]
            self._lineups, self.shares = [(x,) * self._game.seats for x in facing], self._shares(0)

    @property
    def has_pool(self) -> bool:
        return self._pool_share > 0

    @property
    def change(self) -> bool:
        """Whether the host gives some of them new weights between rollouts."""
        return self.has_pool or self._needs_copy or bool(self._game.roles)

    def next_params(self, pool: Pool | None, steps: int, latest: Callable[[], Tree]) -> SeatedParams:
        """The `params` for the rollout after `steps`. `latest` gives a copy of the learner's weights."""
        new, shares = {self._partner: latest()} if self._needs_copy else {}, self.shares
        if pool:
            weights, current = pool.opponents(steps, latest)
            new, shares = new | dict(zip(self._places, weights, strict=True)), self._shares(current)
        return SeatedParams(tuple(new.get(x, x.inference.weights) for x in self.policies), shares)

    def _shares(self, place: int) -> np.ndarray:
        """The chance of each lineup, while new games meet the past self in that `place`."""
        random = self._pool_share * (self._config.random_share or 0)
        past = self._pool_share - random
        own = [1 - self._pool_share] * (self._config.opponent == SELF)
        return np.array([past * (place == 0), random, past * (place == 1), *own], np.float32)
