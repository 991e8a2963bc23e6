"""Finding what determines an environment's episodes, by repeating episodes of random play."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from enum import StrEnum
from typing import Any

# Plays one episode in each copy of a batch, from that seed index, or none for None.
# Returns the checksum and the length of each episode played.
PlayRound = Callable[[Any, Sequence[int | None]], list[tuple[int, int]]]

_MAX_REPEAT_COUNT = 16
_MIN_REPEATED_STEPS = 32  # short episodes are repeated more often, since they may agree by chance
_MAX_SEQUENTIAL_COPIES = 8
_SEQUENTIAL_SECONDS = 1.0


class Randomness(StrEnum):
    """What determines an episode, besides the player."""

    SEED = "seed"  # the seed alone
    GLOBAL = "global"  # the seed, but through a generator that all copies share
    HISTORY = "history"  # also the episodes that the copy has played; new copies are identical
    COPY = "copy"  # also something that differs between copies, and stays fixed in each
    UNSEEDED = "unseeded"  # anything else

    @property
    def is_repeatable(self) -> bool:
        """Whether an `Evaluator` can give several players the same episodes."""
        return self not in (Randomness.HISTORY, Randomness.UNSEEDED)


def classify_batch(batch: Any, size: int, play_round: PlayRound, *, is_vector: bool) -> Randomness:
    """Classify an environment from a new `batch` of `size` copies, where `size` is at least 2.

    Args:
      is_vector: whether it is a user's vector environment, whose copies cannot be played separately
    """
    results = play_round(batch, [0] * size)
    copies_agree = len(set(results)) == 1
    is_repeatable = _check_repeatability(batch, size if is_vector else 1, size, play_round)
    if copies_agree and is_repeatable:
        return Randomness.SEED
    if is_vector and is_repeatable:
        # The copies of a vector environment that is not made of single ones all depend on the first seed.
        has_shared_seed = play_round(batch, [1] + [0] * (size - 1))[1:] != results[1:]
        return Randomness.SEED if has_shared_seed else Randomness.COPY
    if is_vector:
        return Randomness.UNSEEDED
    if not is_repeatable:
        return Randomness.HISTORY if copies_agree else Randomness.UNSEEDED
    separate_results = {
        play_round(batch, [0 if index == active else None for index in range(size)])[0]
        for active in range(size)
    }
    return Randomness.GLOBAL if len(separate_results) == 1 else Randomness.COPY


def classify_sequentially(make_single: Callable[[], Any], play_round: PlayRound) -> Randomness:
    """Classify an environment with only one copy open at a time. `make_single` makes a batch of one."""
    deadline = time.perf_counter() + _SEQUENTIAL_SECONDS
    with closing(make_single()) as batch:
        expected = play_round(batch, [0])
        is_repeatable = _check_repeatability(batch, 1, 1, play_round)
    for _ in range(_MAX_SEQUENTIAL_COPIES - 1):
        with closing(make_single()) as batch:
            if play_round(batch, [0]) != expected:
                return Randomness.COPY if is_repeatable else Randomness.UNSEEDED
        if time.perf_counter() > deadline:
            break
    return Randomness.SEED if is_repeatable else Randomness.HISTORY


def _check_repeatability(batch: Any, active_count: int, size: int, play_round: PlayRound) -> bool:
    """Return whether the first `active_count` of the `size` copies repeat an episode when given its seed."""
    step_count = 0
    for seed_index in range(_MAX_REPEAT_COUNT):
        seed_indices = [seed_index if index < active_count else None for index in range(size)]
        results = play_round(batch, seed_indices)
        if play_round(batch, seed_indices) != results:
            return False
        step_count += results[0][1]
        if step_count >= _MIN_REPEATED_STEPS:
            break
    return True


class CopyView:
    """One copy of a `GymBatch` as a batch of size 1, so that a script can play on it."""

    def __init__(self, batch: Any, index: int) -> None:
        self._batch = batch
        self._index = index
        self._slice = slice(index, index + 1)
        self.envs = batch.envs[self._slice]

    @property
    def observations(self) -> list[Any]:
        return self._batch.observations[self._slice]

    def restart(self, seeds: Sequence[int | None]) -> Any:
        """Return the first record [1] of an episode from `seeds` [1]."""
        all_seeds = [seeds[0] if index == self._index else None for index in range(len(self._batch.envs))]
        return self._batch.restart(all_seeds)[self._slice]

    def step(self, actions: Any) -> Any:
        """Return the next record [1], after the action index [1]. The other copies are idle."""
        return self._batch.step(actions.repeat(len(self._batch.envs), axis=0))[self._slice]
