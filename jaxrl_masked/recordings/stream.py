"""Streaming episodes of any length to a learner, as rollouts of one shape.

Each of a rollout's B columns holds episodes end to end, and goes on in the next rollout where it stopped. So
a learner that keeps its carry remembers across every cut.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jaxrl_masked.core.types import Rollout
from jaxrl_masked.recordings.dataset import Dataset
from jaxrl_masked.recordings.records import as_rollout
from jaxrl_masked.runtime.packing import from_words, to_words


@dataclass
class StreamPosition:
    """How far `stream_rollouts` has come, which a checkpoint holds so that a run can resume."""

    taken: int = 0  # how many episodes of the order have been started
    unread: Sequence[Sequence[int]] = ()  # for each column: its episode, and how many rows of it are left


def stream_rollouts(
    dataset: Dataset,
    order: Iterable[int],
    shape: tuple[int, int],
    *,
    dense: bool = False,
    position: StreamPosition | None = None,
) -> Iterator[Rollout]:
    """Rollouts of `shape` = (T, B) that hold each step of the episodes in `order` once.

    An episode starts at row 0 unless it fits whole behind another, so with T = 20 one of 86 steps is cut into
    20, 20, 20, 20 and 6. Padding fills the rest.

    Args:
      dense: leave no padding before the data's end, so that row T is always the next row 0, as replay needs
      position: where to go on from; it is updated in place before each rollout is yielded
    """
    (steps, columns), layout = shape, dataset.interface.layout()
    padding = np.zeros(1, layout)
    padding["terminated"], padding["mask"] = True, 0 if dataset.interface.actions.max_legal else True
    position, no_rows = position or StreamPosition(), to_words(padding)[:0]
    queue, resumed = itertools.islice(order, position.taken, None), position.unread or [(0, 0)] * columns
    unread = [dataset.words(episode)[-left:] if left else no_rows for episode, left in resumed]
    upcoming, episodes = next(queue, None), [episode for episode, _ in resumed]
    while upcoming is not None or any(map(len, unread)):
        words = np.tile(to_words(padding), (steps + 1, columns, 1))
        for column, rows in enumerate(unread):
            row = 0
            while row <= steps:
                if not len(rows):
                    if upcoming is None or (row and not dense and row + dataset.lengths[upcoming] > steps):
                        break
                    episodes[column], position.taken = int(upcoming), position.taken + 1
                    rows, upcoming = dataset.words(upcoming), next(queue, None)
                placed = rows[: steps + 1 - row]
                words[row : row + len(placed), column] = placed
                rows, row = rows[steps - row :], row + len(placed)
            unread[column] = rows if dense or len(rows) > 1 else no_rows  # a last row alone teaches no_rows
        position.unread = list(zip(episodes, map(len, unread), strict=True))
        yield as_rollout(dataset.interface, from_words(words, layout))


def shuffled_forever(count: int, rng: np.random.Generator) -> Iterator[int]:
    """The indices below `count` without end, in a new random order on each pass."""
    return itertools.chain.from_iterable(rng.permutation(count) for _ in itertools.count())
