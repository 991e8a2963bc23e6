"""Reading and writing a recording on disk, which is a folder of shards.

A shard is a safetensors file of whole episodes, end to end. Once written, it never changes.
"""

import json
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_masked.codec.columns import get_field_orders, merge_columns
from jaxrl_masked.codec.interface import Columns, Interface
from jaxrl_masked.codec.rows import RowWriter
from jaxrl_masked.core.spec import describe
from jaxrl_masked.errors import IllegalMove, RowError, UsageError
from jaxrl_masked.recordings import space_json
from jaxrl_masked.recordings.records import (
    EpisodeSource,
    check_actions,
    checked,
    episode_error,
    is_last,
    with_masks,
)
from jaxrl_masked.recordings.shard_index import FORMAT, ShardIndex, ShardSummary, get_shared_index
from jaxrl_masked.runtime.packing import from_words, to_words

SHARD_BYTES = 8 * 2**20
SHARD_SECONDS = 10.0


def _tensor_fields(interface: Interface) -> dict[str, str]:
    """The name of each tensor in a shard, mapped to the field of a record that it holds."""
    fields = ["reward", "terminated", "truncated", "prev_action", *["mask"] * interface.task.masked]
    return {describe(part.path): part.field for part in interface.parts} | {name: name for name in fields}


def _get_append_hint(stored: Interface, appended: Interface) -> str:
    """Return the hint for `appended` episodes whose interface differs from the recording's `stored` one."""
    float_paths = {part.path for part in appended.parts if np.dtype(part.leaf.dtype).kind == "f"}
    for part in stored.parts:
        if part.path in float_paths and np.dtype(part.leaf.dtype).kind != "f":
            return (
                f"{describe(part.path)} was stored as {part.leaf.dtype}. Cast it in the first batch with "
                '.astype("float32"), and save all batches to a new output directory.'
            )
    return "Use a different output directory."


class ShardReader:
    """Reads the episodes of the shards that the folder held when this was made.

    It keeps in memory only where each episode lies.

    Args:
      summaries: the shards to read; by default all
      columns: the column order to return; by default that of the first shard with names

    Attributes:
      interface, space: the recording's interface and its observation space
      returns, lengths: [N], of each episode
      rewarded: false if any episode was saved without rewards, and has zeros in their place
    """

    def __init__(
        self, folder: Path, summaries: list[ShardSummary] | None = None, columns: Columns | None = None
    ) -> None:
        summaries = ShardIndex(folder).list_summaries() if summaries is None else summaries
        if not summaries:
            raise UsageError(f"There is no recording in {folder}.\nWrite one with `jaxrl-masked record`.")
        columns = reduce(merge_columns, (shard.interface.columns for shard in summaries), columns) or {}
        self.folder = folder
        self.interface = replace(summaries[0].interface, columns=columns)
        with FORMAT.open(summaries[0].path):  # converts a parsing failure to a UsageError
            self.space = space_json.from_json(json.loads(summaries[0].space_json))
        self.rewarded = all(shard.rewarded for shard in summaries)
        self._layout = self.interface.layout()
        self._verified = set[int]()
        self._paths = [shard.path for shard in summaries]
        self._bounds = [shard.bounds for shard in summaries]
        self._field_orders = [get_field_orders(x.interface, columns, str(x.path)) for x in summaries]
        returns = [shard.returns for shard in summaries]
        self.returns = np.concatenate(returns)
        self.lengths = np.concatenate([np.diff(bounds) - 1 for bounds in self._bounds])
        self._offsets = np.cumsum([0, *map(len, returns)])  # the index of each shard's first episode
        self._fields = _tensor_fields(self.interface)

    def episodes(self) -> EpisodeSource:
        """This reader as an `EpisodeSource`."""
        return EpisodeSource(
            str(self.folder),
            self.interface,
            self.space,
            self.scan,
            self.read,
            lambda: self.rewarded,
            lambda: self.interface.columns,
        )

    def read(self, index: int) -> np.ndarray:
        """One episode's records [T + 1]. Unlike `scan`, this relies on the checksum alone."""
        shard = int(np.searchsorted(self._offsets, index, "right")) - 1
        episode = index - self._offsets[shard]
        return self._read_rows(shard, *self._bounds[shard][episode : episode + 2].tolist())

    def scan(self) -> Iterator[np.ndarray | IllegalMove]:
        """Each episode's records [T + 1] in turn, as a view into its shard, whose values are checked."""
        for shard, bounds in enumerate(self._bounds):
            records, first = self._read_rows(shard, 0, int(bounds[-1])), self._offsets[shard]
            name, episodes = f"{self.folder} (in {self._paths[shard].name})", np.split(records, bounds[1:-1])
            try:
                writer = RowWriter(self.interface, records)
                masks = records["mask"].reshape(len(records), *self.interface.actions.mask_shape)
                writer.put_mask(slice(None), masks, "mask", records.shape)
                writer.finish(is_last(records))
            except RowError as problem:
                episode = np.searchsorted(bounds, problem.row, "right") - 1
                raise episode_error(problem, name, first + episode, bounds[episode]) from None
            try:
                check_actions(self.interface, records)  # all at once, which is quicker
            except IllegalMove:
                episodes = [checked(self.interface, rows, name, i) for i, rows in enumerate(episodes, first)]  # type: ignore[misc]
            yield from episodes

    def _read_rows(self, shard: int, start: int, stop: int) -> np.ndarray:
        """The records from row `start` to row `stop` of one shard. `start` must begin an episode."""
        records = np.zeros(stop - start, self._layout)
        records["mask"] = True
        # Opened each time: the pages of a file that stayed mapped would count as this process's memory.
        with FORMAT.open(self._paths[shard]) as file:
            if shard not in self._verified:
                FORMAT.read_checked(self._paths[shard], file)
                self._verified.add(shard)
            for name, field in self._fields.items():
                tensor, view = file.get_slice(name), records[field]
                if tensor.get_shape() != [self._bounds[shard][-1], *view.shape[1:]]:
                    raise ValueError(f"{name} has shape {tensor.get_shape()}")
                if view.size:
                    np.copyto(view, tensor[start:stop], "no")
        for field, order in self._field_orders[shard].items():
            records[field] = records[field][..., order]
        records["first"] = np.append(True, is_last(records)[:-1])
        return records


class ShardWriter:
    """Adds episodes to a recording's folder. A shard is written when large or old enough, and on closing.

    Args:
      rewarded: false if the episodes' rewards are only zeros that stand for none

    Attributes:
      existing_episodes, written: how many episodes were there before, and how many it has added
      next_number: the sequence number of the next shard
    """

    def __init__(
        self, folder: Path, interface: Interface, observation_space: Any, *, rewarded: bool = True
    ) -> None:
        self._given, interface = interface, interface.with_max_legal(None)  # a recording holds flags
        self.folder = folder
        self.written = 0
        self._interface = interface
        self._index = get_shared_index(folder)
        space = space_json.to_json(space_json.stored_space(observation_space, interface.obs))
        data = {"interface": interface.to_json(), "observation_space": space, "rewarded": rewarded}
        self._metadata = {key: json.dumps(value) for key, value in data.items()}
        self._pending: list[np.ndarray] = []
        self._bytes, self._written_at, self._made_folder = 0, time.monotonic(), not folder.exists()
        test_file = folder / f".{secrets.token_hex(4)}.partial"
        try:
            with self._index.track_write(refresh=True):
                self._check_existing_shards()
                self.existing_episodes = self._index.episode_count
                self.next_number = self._index.next_number
                folder.mkdir(parents=True, exist_ok=True)
                test_file.touch()
                test_file.unlink()
        except OSError as error:
            fix = "Choose another folder."
            raise UsageError(f"Cannot record into {folder}: {error.strerror}.\n{fix}") from None

    def add(self, words: np.ndarray) -> None:
        """Add one whole episode, given as [T + 1, W] words."""
        if (actions := self._given.actions).max_legal:
            rows = from_words(words, self._given.layout())
            words = to_words(with_masks(rows, self._interface, actions.flags(rows["mask"])))
        self._pending.append(words)
        self._bytes += words.nbytes
        if self._bytes >= SHARD_BYTES or time.monotonic() - self._written_at >= SHARD_SECONDS:
            self._flush()

    def close(self) -> None:
        """Write what is pending. If this writer made the folder and wrote nothing, remove the folder."""
        self._flush()
        if self._made_folder:
            with suppress(OSError):  # it is not empty
                self.folder.rmdir()

    def _check_existing_shards(self) -> None:
        """Raise a UsageError unless the new episodes have the task and the columns of the existing ones."""
        if first := self._index.first:
            hint = _get_append_hint(first.interface, self._interface)
            first.interface.require_same_task(
                self._interface, f"{self.folder} holds", "The new episodes have", hint
            )
            get_field_orders(self._interface, self._index.columns, f"the new episodes for {self.folder}")

    def _flush(self) -> None:
        """Write the pending episodes as one shard."""
        if not self._pending:
            return
        records = from_words(np.concatenate(self._pending), self._interface.layout())
        if (actions := self._interface.actions).continuous:  # as they were played
            records["prev_action"] = records["prev_action"].clip(actions.low, actions.high)
        records["prev_action"][records["first"]] = 0
        # The random part lets several processes add to one folder.
        path = self.folder / f"shard-{self.next_number:08}-{secrets.token_hex(4)}.safetensors"
        arrays = {name: records[field] for name, field in _tensor_fields(self._interface).items()}
        try:
            with self._index.track_write(path.absolute()):
                FORMAT.write(path, arrays, self._metadata)
        except OSError as error:
            self._pending = []
            fix = "The shards before it are whole. Make room, and add to them."
            raise UsageError(f"Cannot write {path}: {error.strerror}.\n{fix}") from None
        finally:
            if path.exists():  # if Ctrl-C came sooner, the episodes wait for `close`
                self._pending, self._bytes, self.written = [], 0, self.written + len(self._pending)
        self.next_number += 1
        self._written_at = time.monotonic()
