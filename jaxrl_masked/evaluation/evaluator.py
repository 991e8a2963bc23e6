"""The `Evaluator`, which plays numbered episodes with any player, in any kind of environment.

Episode i has a seed for its environment and one for its player's choices, which depend only on the
evaluation's seed and on i. A batch of episodes begins together, and the next when all have ended.

If a probe finds that the seed does not determine an episode, the copies of the environment are used so:

  GLOBAL, HISTORY   one copy plays every episode, since copies would interfere or repeat each other
  COPY              every player gets the same copies, which stay open until `close`
  UNSEEDED          the episodes are spread over several copies, a script's too
"""

import copy
import itertools
import math
import time
import weakref
import zlib
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from jaxrl_masked.codec.action_spaces import IllegalChoice
from jaxrl_masked.envs.gym.workers import WorkerBatch
from jaxrl_masked.envs.jax.batch import JaxBatch
from jaxrl_masked.envs.jax.env import Env, FiniteEnv
from jaxrl_masked.envs.opening import OpenedEnv
from jaxrl_masked.errors import UsageError
from jaxrl_masked.evaluation.players import BatchPlayer, RandomPlayer
from jaxrl_masked.evaluation.randomness import CopyView, Randomness, classify_batch, classify_sequentially
from jaxrl_masked.recordings.records import is_last
from jaxrl_masked.rollouts.runner import make_batch
from jaxrl_masked.runtime.packing import from_words, to_words
from jaxrl_masked.runtime.seeds import Stream
from jaxrl_masked.self_play.loading import Opponent
from jaxrl_masked.self_play.opponents import Opponents, own_seats
from jaxrl_masked.system.watchdog import Watchdog, interrupt_hung_steps

NUM_ENVS = 16
# eval.episodes=auto plays the larger number, unless by the smaller it is plain that they take too long.
FEW_EPISODES, MANY_EPISODES, AUTO_SECONDS = 100, 400, 10.0
MAX_STEPS = 10_000  # the default cap
_PROBE_MAX_STEPS = 1_000
_CHECKSUM_BASE = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying by it loses no bits
_JAX_ENVS, _JAX_BYTES = 128, 2**25  # the most in one batch, and in its records


class Seeds(NamedTuple):
    """What decides one play of an episode."""

    episode: int
    env: int  # in a game, its remainder by the number of seats is the player's seat; the rest is the deal
    noise: int


class Episode(NamedTuple):
    """One episode as it was played."""

    total: float  # its return
    length: int
    capped: bool
    standing: tuple[int, int]  # in a game: the seat, and 1, 0 or -1 for a win, a draw or a loss
    infos: np.ndarray  # [K], the numbers of `info_keys`, or NaN
    start: int  # a checksum of its first row
    words: np.ndarray | None  # [T + 1, W], its records, if they were asked for
    checksum: int  # of all its observations, actions and rewards
    reward_min: float
    is_zero_sum: bool  # in a game: whether the returns of all the players sum to zero
    randomness: Randomness = Randomness.SEED
    copy_index: int = 0  # of the environment copy that played it
    round_index: int = 0  # the number of episodes that this copy played before it


class Evaluator:
    """Plays episodes of one environment. What it compiles for that serves every player.

    Args:
      opponent: in a game, who takes the seats that the player's side does not. The player holds one seat of
        that side, and a copy of it each of the others.
      max_steps: the step at which an episode is cut
      num_envs: the most Gymnasium environments to make
      workers, timeout: as for `make_batch`

    Attributes:
      seconds: spent playing in the latest call, without making environments or compiling
      opening_moves: in a game, the number of random moves that start each episode
      randomness: the probe's result, by whether it ran copies side by side; evaluators may share this dict
      keeps_copies: whether copies may stay open between calls
    """

    def __init__(
        self,
        opened: OpenedEnv,
        opponent: Opponent | None,
        max_steps: int,
        num_envs: int,
        workers: int = 0,
        timeout: float | None = None,
    ) -> None:
        self.opened, self.opponent, self.seconds = opened, opponent, 0.0
        self._num_envs, self._workers, self._timeout = num_envs, workers, timeout
        self.max_steps = max_steps
        if isinstance(opened.env, FiniteEnv) and max_steps == MAX_STEPS:
            self.max_steps = max(max_steps, opened.env.horizon)  # the default only stops endless episodes
        self.opening_moves = 0
        self.randomness: dict[bool, Randomness] = {}
        self.keeps_copies = True
        self._cached_batches: dict[tuple[int, int], Any] = {}
        self._cache_stack = ExitStack()
        weakref.finalize(self, self._cache_stack.close)
        self.own_seats = own_seats(opened, opponent) if opponent else (0,)
        self._prepared: dict[Any, tuple[OpenedEnv, Opponents | None, JaxBatch | None]] = {}

    def copy_with_params(self, params: Any) -> "Evaluator":
        """Return an evaluator of this JAX environment with other `params`. They share compiled programs."""
        assert isinstance(self.opened.env, Env)
        evaluator = copy.copy(self)
        evaluator.opened = self.opened._replace(env=replace(self.opened.env, params=params))
        return evaluator

    def seeds(
        self, seed: int, numbers: Iterable[int], tries: int = 1, stream: Stream = Stream.EVALUATION
    ) -> list[Seeds]:
        """The seeds of the episodes with those `numbers`, each played so many times with other noise."""
        seats, plays = self.opened.seats, []
        for number in numbers:
            drawn, *noise = (
                np.random.SeedSequence(seed, spawn_key=(stream, number)).generate_state(1 + tries).tolist()
            )
            env = (
                drawn % (2**31 // seats) * seats + self.own_seats[number % len(self.own_seats)]
            )  # under 2^31, for any library
            plays += [Seeds(number, env, x) for x in noise]
        return plays

    def play(
        self,
        player: BatchPlayer,
        plays: Sequence[Seeds],
        *,
        keep_rows: bool = False,
        at_once: int = 1,
        budget: float = math.inf,
        probe: bool = False,
    ) -> Generator[Episode]:
        """Yield the episode of each of the `plays`, in their order.

        Args:
          at_once: the plays that should share a batch, if the environment allows so many
          budget: the `seconds` after which it gives up, and yields no more
          probe: whether to test what determines an episode, and use the environment's copies accordingly
        """
        opened, jitted = self.prepare(player)
        size = self._batch_size(player, len(plays), at_once, jitted)
        workers = 0 if player.one_at_a_time else self._workers

        def open_batch(copy_count: int) -> Any:
            return make_batch(opened, [0] * copy_count, workers=workers, timeout=self._timeout)

        with ExitStack() as stack:
            batch: Any = jitted
            randomness = Randomness.SEED
            if probe and not isinstance(self.opened.env, Env):
                if (size > 1) not in self.randomness:
                    batch = self._probe(stack, open_batch, size)
                randomness = self.randomness[size > 1]
            if randomness in (Randomness.GLOBAL, Randomness.HISTORY):
                size = 1
            # A script plays on as many copies as a policy would, but on one at a time.
            copy_count = min(len(plays), self._num_envs) if size == 1 and not opened.slots else size
            block_length = len(plays)  # the episodes that are played before the batch is replaced
            if randomness is Randomness.COPY:
                batch = self._get_cached_batch(opened, open_batch, copy_count)
            elif randomness is Randomness.UNSEEDED and copy_count > size:
                block_length = math.ceil(len(plays) / copy_count)

            self.seconds = 0.0
            for first in range(0, len(plays), size):
                block_index, offset = divmod(first, block_length)
                if batch is None or (block_index and not offset):
                    stack.close()
                    batch = stack.enter_context(closing(open_batch(size)))
                active, first_copy, round_index = batch, block_index, offset // size
                if randomness is Randomness.COPY and copy_count > size:
                    round_index, first_copy = divmod(first, copy_count)
                    active = CopyView(batch, first_copy)
                padded = [*plays[first : first + size], *[None] * (first + size - len(plays))]
                episodes = self._play_batch(active, player, padded, self.max_steps, keep_rows, budget)
                if not episodes:
                    return
                for index, episode in enumerate(episodes, first_copy):
                    yield episode._replace(randomness=randomness, copy_index=index, round_index=round_index)

    def play_enough(
        self, player: BatchPlayer, seed: int, count: int | None = None, *, keep_rows: bool = False
    ) -> list[Episode]:
        """Return the episodes for eval.episodes=auto. `count` is the number that an earlier call settled on.

        If the first `NUM_ENVS` episodes all reach a cap of `MAX_STEPS` or more, no others are played.
        """
        plays = self.seeds(seed, range(count or MANY_EPISODES))
        with closing(self.play(player, plays, keep_rows=keep_rows, probe=True)) as played:
            episodes = list(itertools.islice(played, NUM_ENVS))
            if self.max_steps >= MAX_STEPS and all(episode.capped for episode in episodes):
                return episodes
            episodes += itertools.islice(played, FEW_EPISODES - NUM_ENVS)
            is_quick = self.seconds * MANY_EPISODES / FEW_EPISODES <= AUTO_SECONDS
            return episodes + list(played) if count or is_quick else episodes

    @property
    def has_one_set_of_copies(self) -> bool:
        """Whether all the players so far that depend on the copy have had the same copies."""
        return len(self._cached_batches) <= 1

    def close(self) -> None:
        """Close any copies that were kept open. The evaluator remains usable."""
        self._cached_batches.clear()
        self._cache_stack.close()

    def _get_cached_batch(self, opened: OpenedEnv, open_batch: Callable[[int], Any], copy_count: int) -> Any:
        key = (id(opened), copy_count)
        if key not in self._cached_batches:
            self._cached_batches[key] = self._cache_stack.enter_context(closing(open_batch(copy_count)))
        return self._cached_batches[key]

    def _probe(self, stack: ExitStack, open_batch: Callable[[int], Any], size: int) -> Any:
        """Fill in `randomness`. Return the probed batch, which is open in `stack`, if it can be reused."""

        def play_round(batch: Any, seed_indices: Sequence[int | None]) -> list[tuple[int, int]]:
            seeds = {
                index: self.seeds(0, [index or 0], stream=Stream.PROBE)[0] for index in set(seed_indices)
            }
            plays = [None if index is None else seeds[index] for index in seed_indices]
            episodes = self._play_batch(batch, RandomPlayer(), plays, min(self.max_steps, _PROBE_MAX_STEPS))
            return [(episode.checksum, episode.length) for episode in episodes]

        batch = stack.enter_context(closing(open_batch(size))) if size > 1 else None
        try:
            if batch is None:
                randomness = classify_sequentially(partial(open_batch, 1), play_round)
            else:
                randomness = classify_batch(batch, size, play_round, is_vector=bool(self.opened.slots))
        except Exception:  # the environment may reject random actions that the real player never takes
            randomness = Randomness.SEED
            batch = None
        if randomness is Randomness.COPY and not self.keeps_copies:
            randomness = Randomness.UNSEEDED
        self.randomness[size > 1] = randomness
        if batch is not None and randomness is Randomness.SEED:
            return batch
        stack.close()
        return None

    def prepare(self, player: BatchPlayer) -> tuple[OpenedEnv, JaxBatch | None]:
        """The environment as a `player` meets it and, if that is in JAX, its compiled batch."""
        opponents, partners = None, {}
        if self.opponent and (game := self.opened.game):
            roles = Opponents(self.opened, self.opponent, None, {}).partners_roles
            partners = {role: player.partner(role) for role in roles}
            opponents = Opponents(
                self.opened,
                self.opponent,
                partners.get(game.role),
                partners,
                seat_by_seed=True,
                opening_moves=self.opening_moves,
            )
        key = (self.opening_moves, *((id(x), getattr(x, "greedy", None)) for x in partners.values()))
        if key not in self._prepared:
            opened = opponents.seated() if opponents else self.opened
            jitted = (
                JaxBatch(opened.env, opened.interface, bool(opponents))
                if isinstance(opened.env, Env)
                else None
            )
            self._prepared[key] = opened, opponents, jitted
        opened, opponents, jitted = self._prepared[key]
        if opponents and jitted:  # a partner may have new weights
            jitted.set_params(opponents.params)
        elif jitted and isinstance(self.opened.env, Env):  # `copy_with_params` shares the batch
            jitted.set_params(self.opened.env.params)
        return opened, jitted

    def _batch_size(self, player: BatchPlayer, plays: int, at_once: int, jitted: JaxBatch | None) -> int:
        if player.one_at_a_time or self.opened.slots:
            return 1 if player.one_at_a_time else self.opened.slots or 1
        if jitted:
            fitting = max(_JAX_BYTES // self.opened.interface.layout().itemsize, 1)
            return min(plays, max(_JAX_ENVS, at_once), fitting)
        return min(plays, max(self._num_envs, at_once) if self._num_envs > 1 else 1)

    def _play_batch(
        self,
        batch: Any,
        player: BatchPlayer,
        plays: Sequence[Seeds | None],
        max_steps: int,
        keep_rows: bool = False,
        budget: float = math.inf,
    ) -> list[Episode]:
        """Return the episodes of `plays` [B], where None is an idle copy; none if the `budget` runs out."""
        is_local = not isinstance(batch, JaxBatch | WorkerBatch)
        with interrupt_hung_steps(self._timeout if is_local else None) as watchdog:
            return self._play_watched(watchdog, batch, player, plays, max_steps, keep_rows, budget)

    def _play_watched(
        self,
        watchdog: Watchdog,
        batch: Any,
        player: BatchPlayer,
        plays: Sequence[Seeds | None],
        max_steps: int,
        keep_rows: bool,
        budget: float,
    ) -> list[Episode]:
        interface = self.opened.interface
        size = len(plays)
        active = {index: play for index, play in enumerate(plays) if play}
        watchdog.task = object()
        rows = batch.restart([play.env if play else None for play in plays])
        watchdog.task = None
        player.begin(batch, interface, np.array([play.noise if play else 0 for play in plays], np.uint32))
        playing: np.ndarray = np.array([play is not None for play in plays])
        totals = np.zeros(size)
        lengths = np.zeros(size, int)
        reward_mins = np.full(size, np.inf)
        starts = [zlib.crc32(b"".join(row[x.field].tobytes() for x in interface.parts)) for row in rows]
        weights = _make_checksum_weights(interface.layout(), tuple(part.field for part in interface.parts))
        checksums = to_words(rows) @ weights
        kept, last = [[words.copy()] for words in to_words(rows)], to_words(rows).copy()
        for step in range(max_steps):
            began = time.perf_counter()
            try:
                actions = player.act(rows, step)
                watchdog.task = object()
                rows = batch.step(actions)
                watchdog.task = None
            except IllegalChoice as problem:
                raise UsageError(f"Episode {active[min(active)].episode}, step {step}: {problem}") from None
            words = to_words(rows)
            totals += np.where(playing, rows["reward"], 0)
            lengths += playing
            np.minimum(reward_mins, rows["reward"], out=reward_mins, where=playing)
            np.add(checksums * _CHECKSUM_BASE, words @ weights, out=checksums, where=playing)
            for i in np.flatnonzero(playing).tolist() if keep_rows else ():
                kept[i].append(words[i].copy())
            ending = playing if step + 1 == max_steps else playing & is_last(rows)
            last[ending], playing = words[ending], playing & ~ending
            self.seconds += time.perf_counter() - began if step else 0  # the first may compile
            if not playing.any():
                break
            if self.seconds > budget:
                return []

        ends, episodes = from_words(last, interface.layout()), []
        capped = ~is_last(ends)
        ends["infos"][capped] = np.nan
        for i, play in active.items():
            records = np.stack(kept[i]) if keep_rows else None
            if records is not None:
                from_words(records, interface.layout())["truncated"][-1] |= capped[i]
            is_zero_sum, outcome = ends["standing"][i].tolist()
            episode = Episode(
                total=float(totals[i]),
                length=int(lengths[i]),
                capped=bool(capped[i]),
                standing=(play.env % self.opened.seats, min(outcome, 0) if capped[i] else outcome),
                infos=ends["infos"][i].astype(float),
                start=starts[i],
                words=records,
                checksum=int(checksums[i]),
                reward_min=float(reward_mins[i]),
                is_zero_sum=bool(is_zero_sum),
            )
            episodes.append(episode)
        return episodes


@lru_cache(maxsize=4)
def _make_checksum_weights(layout: np.dtype[Any], obs_fields: tuple[str, ...]) -> np.ndarray:
    """Return [W] uint64: random for a record's observation, reward and previous action, and elsewhere 0."""
    is_included = np.zeros(layout.itemsize // 4, bool)
    for name in (*obs_fields, "reward", "prev_action"):
        offset = layout.fields[name][1]  # type: ignore[index]
        is_included[offset // 4 : (offset + layout[name].itemsize + 3) // 4] = True
    return np.random.default_rng(0).integers(2**64, size=len(is_included), dtype=np.uint64) * is_included
