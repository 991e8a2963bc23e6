"""`jm.Recording`, the public view of a folder of recorded episodes."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_masked.codec.action_spaces import action_space
from jaxrl_masked.core.intervals import estimate
from jaxrl_masked.recordings import minari_datasets
from jaxrl_masked.recordings.arrays import as_arrays
from jaxrl_masked.recordings.shard_index import get_shard_number, get_shared_index
from jaxrl_masked.recordings.shards import ShardReader, ShardWriter
from jaxrl_masked.system.files import user_path


class Recording(Sequence[dict[str, Any]]):
    """A sequence of the episodes that a folder holds now. `Recording(path)` opens one.

    Each episode is read on demand, as plain arrays.

    Attributes:
      path: the folder
    """

    _written_shards: tuple[Path, int]  # the absolute directory, and a bound on the shards' sequence numbers

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = user_path(path)
        self._reader = ShardReader(self.path)

    @cached_property
    def _reader(self) -> ShardReader:
        """Open the shards of a recording from `open_written` on first use."""
        directory, next_number = self._written_shards
        summaries = get_shared_index(directory).list_summaries()
        return ShardReader(self.path, [x for x in summaries if get_shard_number(x.path) < next_number])

    @property
    def observation_space(self) -> Any:
        """A Gymnasium space."""
        return self._reader.space

    @cached_property
    def action_space(self) -> Any:
        """A Gymnasium space."""
        return action_space(self._reader.interface.actions)

    @property
    def returns(self) -> np.ndarray:
        """[N], the return of each episode."""
        return self._reader.returns

    @property
    def lengths(self) -> np.ndarray:
        """[N], the number of steps in each episode."""
        return self._reader.lengths

    @property
    def columns(self) -> dict[str, tuple[str, ...]]:
        """The column names of the arrays that were saved from tables: `{"obs": ("price", "stock")}`."""
        return dict(self._reader.interface.columns or {})

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, where: Any) -> Any:
        index = range(len(self))[where]
        if isinstance(index, range):
            return [self[i] for i in index]
        return as_arrays(self._reader.interface, self.observation_space, self._reader.read(index))

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<Recording {self}>"

    def __str__(self) -> str:
        returns = estimate(self.returns)
        return f"{self.path}: {len(self):,} episodes, {self.lengths.sum():,} steps, return {returns}"

    def to_minari(self, dataset_id: str) -> Path:
        """Write a copy that `minari.load_dataset(dataset_id)` opens, and return its folder."""
        return minari_datasets.write(dataset_id, self, self._reader.interface, self.observation_space)


def open_written(writer: ShardWriter) -> Recording:
    """Return the recording as the closed `writer` left it, in constant time: it is opened on first use."""
    recording = Recording.__new__(Recording)
    recording.path = writer.folder
    recording._written_shards = (writer.folder.absolute(), writer.next_number)
    return recording
