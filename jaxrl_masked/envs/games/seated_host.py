"""A `HostGame` with opponents: random play and scripts in its own process, and policies that it asks."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from jaxrl_masked.codec.action_spaces import legal_code
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.codec.rows import RowWriter
from jaxrl_masked.codec.sequences import pad_sequences
from jaxrl_masked.envs.games.host_game import HostGame
from jaxrl_masked.envs.games.seating import LEARNER, RANDOM, Seating, compute_standing
from jaxrl_masked.envs.gym import calls as gym_calls
from jaxrl_masked.envs.gym.adapter import Adapter, SeatInfo
from jaxrl_masked.envs.gym.space_guard import ActionSpaceGuard
from jaxrl_masked.errors import RowError
from jaxrl_masked.system.imports import ImportPath

MAX_OPPONENT_TURNS = 10_000  # consecutive ones, after which the episode is truncated

Question = tuple[int, bytes]  # a policy's number, and the record that it is to act on
Answer = tuple[np.ndarray, np.ndarray]  # the action's code, and the policy's next carry [M]


class RemotePolicy(NamedTuple):
    """All that a game must know of a policy that holds some of its seats, and acts elsewhere."""

    interface: Interface
    memory_size: int


class SeatReader:
    """Reads one seat's turns into a record [1], and checks them."""

    def __init__(self, game: HostGame, seat: int, interface: Interface, memory_size: int = 0) -> None:
        self._game, self._seat, self._interface = game, seat, interface
        self._method = gym_calls.mask_method(game, interface.method)
        self._writer = RowWriter(interface, np.zeros(1, interface.layout(memory_size)))
        self._space_guard = ActionSpaceGuard(interface.actions)
        self.record, self.actions = self._writer.records, interface.actions

    def read(self, *, with_obs: bool = False) -> Any:
        """Put the mask in the record, and return the observation, which goes there too `with_obs`."""
        interface, writer = self._interface, self._writer
        obs, info = self._game.get_view(self._seat, interface.obs)
        try:
            if with_obs:
                writer.put_obs(0, pad_sequences(interface.obs, obs) if interface.sequences else obs)
            if interface.task.masked:
                writer.put_mask(
                    0, gym_calls.read_mask(interface.source, self._method, obs, info), interface.source
                )
            (writer.finish if with_obs else writer.finish_masks)(np.zeros(1, bool))
            if self._space_guard.has_changed(space := self._game.get_action_space()):
                mask = self.record["mask"] if interface.task.masked else None
                self._space_guard.check_changed_space(space, mask)
        except RowError as problem:
            raise RowError(f"On the turn of {self._game.names[self._seat]}: {problem}") from None
        return obs

    @property
    def flags(self) -> np.ndarray:
        """The mask that was read last, as users get it."""
        return self.actions.flags(self.record["mask"])[0].reshape(self.actions.mask_shape).copy()

    def draw(self, rng: np.random.Generator) -> Any:
        """A random legal action for the seat, as `move` takes it."""
        self.read()
        return self.actions.decode_to_list(np.array([self.actions.draw(rng, self.record["mask"][0])]))[0]


class SeatedEnv(Adapter):
    """A game as a Gymnasium environment whose rows are the learner's turns.

    If policies hold seats, a `GameBatch` must drive it: that calls `begin` or `move`, and then `answer` as
    long as there is a `question`. `reset` and `step` then only hand back the result.

    Args:
      make: makes the `HostGame`
      interfaces: each seat's
      players: what the lineups' numbers stand for: a `RemotePolicy`, a script, or a script's `ImportPath`

    Attributes:
      shares: [K], the chance of each lineup in a new game
    """

    def __init__(
        self,
        make: Callable[[], Any],
        interfaces: Sequence[Interface],
        seating: Seating,
        players: Sequence[Any] = (),
        shares: Any = (1.0,),
    ) -> None:
        self._env = make()
        self.game: HostGame = self._env.unwrapped
        self.original, self._interfaces, self._seating = self.game.original, interfaces, seating
        self.observation_space, self.action_space = self.game.spaces[seating.own_seats[0]]
        self._players = [x.load() if isinstance(x, ImportPath) else x for x in players]
        self._is_driven = any(isinstance(x, RemotePolicy) for x in players)
        self._readers: dict[tuple[int, int], SeatReader] = {}  # by holder and seat, as are the scripts
        self._scripts: dict[tuple[int, int], Any] = {}
        self._several, self.shares = seating.holds_several, shares
        self.question: Question | None = None
        self._owed, self._ending = np.zeros(seating.game.seats), (False, False)

    @property
    def out(self) -> bool:
        """Whether the learner has no move left."""
        return any(self._ending)

    def get_wrapper_attr(self, name: str) -> Any:
        return self.game.get_wrapper_attr(name)

    def get_action_space(self) -> Any:
        return self.action_space if self.out else self.game.get_action_space()

    def close(self) -> None:
        self._env.close()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if not self._is_driven:
            self.begin(seed)
        return self._observe(self._interfaces[self._seat].actions.lowest_only_mask() if self.out else None)

    def step(self, action: Any) -> Any:
        if not self._is_driven:
            self.move(action)
        obs, info = self._observe(None)
        owed, self._owed = self._owed, np.zeros(len(self._owed))
        return obs, owed[self._seat], *self._ending, info

    def begin(self, seed: int | None) -> None:
        """Deal a new game, and play on to the learner's turn or a policy's."""
        super().reset(seed=seed)
        rng, seating, seats = self.np_random, self._seating, len(self.game.names)
        self._seat = seating.own_seats[int(rng.random() * len(seating.own_seats))]
        if seating.seat_by_seed and seed is not None:
            seed, self._seat = divmod(seed, seats)
        self.game.begin(seed and seed % 2**31)
        lineup = rng.choice(len(self.shares), p=self.shares) if len(self.shares) > 1 else 0
        self._holders = seating.lineups[lineup, self._seat].tolist()
        self._held = [seat for seat in range(seats) if self._holders[seat] == LEARNER]
        self._totals, self._owed, self._moved = np.zeros(seats), np.zeros(seats), set[int]()
        self._ending, self._turns, self.question = (False, False), 0, None
        if seating.opening_moves:
            self._play_opening(np.random.default_rng(seed).spawn(1)[0])
        self._play_others()

    def _play_opening(self, rng: np.random.Generator) -> None:
        """Play `opening_moves` random legal moves, or fewer if the game ends."""
        for _ in range(self._seating.opening_moves):
            if self.game.seat >= 0:
                self._pay(self.game.move(self._reader(RANDOM, self.game.seat).draw(rng)))

    def move(self, action: Any) -> None:
        """Play the learner's `action`, and play on to its next turn or a policy's."""
        if not self.out:
            self._turns = 0
            self._pay(self.game.move(action))
            self._play_others()

    def answer(self, answer: Answer) -> None:
        """Play what a policy has answered to the `question`, and play on."""
        seat, self.question = self.game.seat, None
        reader = self._readers[self._holders[seat], seat]
        reader.record["prev_action"], reader.record["memory"] = answer
        self._pay(self.game.move(reader.actions.decode_to_list(reader.record["prev_action"].copy())[0]))
        self._play_others()

    def _pay(self, rewards: np.ndarray) -> None:
        rewards = self._seating.game.team_means @ rewards if self._seating.game.has_partners else rewards
        self._totals += rewards
        self._owed += rewards

    def _play_others(self) -> None:
        """Let the others move. Once the learner is out they play to the end, which decides its standing."""
        game = self.game
        while True:
            if game.seat < 0 or all(game.terminated[x] or game.truncated[x] for x in self._held):
                truncated = any(game.truncated[x] for x in self._held)
                self._ending = (not truncated or all(game.terminated[x] for x in self._held), truncated)
            if (seat := game.seat) < 0 or (holder := self._holders[seat]) == LEARNER:
                return
            if (turns := self._turns + 1) > MAX_OPPONENT_TURNS:
                self._ending = self._ending if self.out else (False, True)
                return
            self._turns, first, reader = turns, seat not in self._moved, self._reader(holder, seat)
            self._moved.add(seat)
            if holder == RANDOM:
                self._pay(game.move(reader.draw(self.np_random)))
            elif isinstance(self._players[holder], RemotePolicy):
                reader.read(with_obs=True)
                reader.record["first"], reader.record["key"] = first, (self.np_random.integers(2**32), 0)
                self.question = holder, reader.record.tobytes()
                return
            else:
                self._pay(game.move(self._ask_script(holder, seat, first)))

    def _reader(self, holder: int, seat: int) -> SeatReader:
        if (holder, seat) not in self._readers:
            is_policy = holder != RANDOM and isinstance(self._players[holder], RemotePolicy)
            reading = self._players[holder] if is_policy else (self._interfaces[seat],)
            self._readers[holder, seat] = SeatReader(self.game, seat, *reading)
        return self._readers[holder, seat]

    def _ask_script(self, holder: int, seat: int, first: bool) -> Any:
        """A script's action. If it has a `reset`, each seat of each game has a copy with its own memory."""
        if (holder, seat) not in self._scripts:
            script = self._players[holder]
            self._scripts[holder, seat] = deepcopy(script) if hasattr(script, "reset") else script
        script, reader = self._scripts[holder, seat], self._readers[holder, seat]
        if first:
            getattr(script, "reset", lambda: None)()
        chosen = script(reader.read(), mask=reader.flags, env=self.game.for_scripts)
        who = f"{getattr(script, '__name__', 'the script')}, playing {self.game.names[seat]},"
        code = legal_code(reader.actions, chosen, reader.actions.flags(reader.record["mask"]), who)
        return reader.actions.decode_to_list(code)[0]

    def _observe(self, mask_when_out: Any) -> tuple[Any, SeatInfo]:
        """The view of the seat to move or, at the end, of the own seat."""
        game, seating = self.game, self._seating
        seat = self._seat if self.out else game.seat
        obs, given = game.view(seat)
        info = SeatInfo(given)
        info.fields, info.mask = {}, mask_when_out
        info.off_turn = self.out and (mask_when_out is not None or not game.shows_own_mask(seat))
        if self._several:
            out = (
                ~(seating.game.teammates & ~np.array(game.terminated)).any(1)
                if any(game.terminated)
                else False
            )
            info.fields = {"seat": seat, "rewards": self._owed, "out": out}
        if seating.seat_by_seed:
            info.fields["standing"] = compute_standing(self._totals, ~seating.game.teammates[seat], seat)
        return obs, info
