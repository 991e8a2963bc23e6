"""The summaries of a directory's shards, checked to be mutually compatible.

Shards are immutable, so each is opened once however often episodes are appended to its directory.
"""

import json
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxrl_masked.codec.columns import get_field_orders, merge_columns
from jaxrl_masked.codec.interface import Columns, Interface
from jaxrl_masked.system.tensor_file import Format

FORMAT = Format(
    "recording",
    version=5,
    checksum_since=3,
    remedy="Move it out of the folder: the other shards stand alone.",
)


def shard_paths(directory: Path) -> list[Path]:
    """Return the directory's shards, in the order in which they are read."""
    return sorted(directory.glob("shard-*.safetensors"), key=str)


def get_shard_number(path: Path) -> int:
    """Return the sequence number in a shard's file name, or -1 if it was renamed to have none."""
    match = re.match(r"shard-(\d+)", path.name)
    return int(match[1]) if match else -1


class ShardSummary(NamedTuple):
    """The metadata of one shard of N episodes."""

    path: Path
    interface: Interface
    space_json: str
    rewarded: bool
    bounds: np.ndarray  # [N + 1], the row at which each episode starts, and then the row count
    returns: np.ndarray  # [N]


def read_summary(path: Path) -> ShardSummary:
    """Read the summary of the shard at `path`."""
    with FORMAT.open(path) as file:
        metadata = file.metadata()
        interface, space_json = _parse_spaces(metadata["interface"], metadata["observation_space"])
        last = file.get_tensor("terminated") | file.get_tensor("truncated")
        if last.ndim != 1 or not last[-1:].any():
            raise ValueError("its last episode has no end")
        bounds = np.append(0, np.flatnonzero(last) + 1)
        returns = np.add.reduceat(file.get_tensor("reward"), bounds[:-1], dtype=float)
        rewarded = json.loads(metadata.get("rewarded", "true"))
    return ShardSummary(path, interface, space_json, rewarded, bounds, returns)


@lru_cache(16)  # so that a directory's summaries share one copy of each
def _parse_spaces(interface_json: str, space_json: str) -> tuple[Interface, str]:
    return Interface.from_json(json.loads(interface_json)), space_json


class ShardIndex:
    """The shards of one directory. It is empty until `refresh` is called.

    Attributes:
      first: the shard that the others are checked against, or None
      columns: the column names of all shards
      episode_count: the number of episodes in all shards
      next_number: a sequence number above that of every shard
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock = threading.RLock()
        self._clear()

    def refresh(self) -> None:
        """Bring the index up to date, in constant time if only tracked writes changed the directory."""
        with self._lock:
            if not self._is_current():
                self.list_summaries()

    def list_summaries(self) -> list[ShardSummary]:
        """List the directory, index its new shards, and return every summary in reading order."""
        with self._lock:
            paths = shard_paths(self._directory)
            if not self._summaries.keys() <= {path.name for path in paths}:
                self._clear()
            for path in paths:
                if path.name not in self._summaries:
                    self._add_shard(path)
            return [self._summaries[path.name] for path in paths]

    @contextmanager
    def track_write(self, new_shard: Path | None = None, *, refresh: bool = False) -> Iterator[None]:
        """Keep the index current across a block that changes the directory.

        Args:
          new_shard: the shard that the block writes, if any
          refresh: whether to refresh the index first
        """
        with self._lock:
            if refresh:
                self.refresh()
            was_current = refresh or self._is_current()
            self._stamp: tuple[int, int] | None = None
            yield
            if not was_current:
                return
            if new_shard:
                self._add_shard(new_shard)
            # Timestamps are coarse. Backdating makes any later change visible, even within this clock tick.
            with suppress(OSError):
                status = self._directory.stat()
                os.utime(self._directory, ns=(status.st_atime_ns, status.st_mtime_ns - 1))
                self._stamp = self._read_stamp()

    def _clear(self) -> None:
        self.first: ShardSummary | None = None
        self.columns: Columns = {}
        self.episode_count = 0
        self.next_number = 0
        self._summaries: dict[str, ShardSummary] = {}
        self._stamp = None

    def _add_shard(self, path: Path) -> None:
        summary = read_summary(path)
        first = self.first or summary
        first.interface.require_same_task(
            summary.interface, f"{first.path} has", f"{path} has", FORMAT.remedy
        )
        get_field_orders(summary.interface, self.columns, str(path))
        self.first = first
        self.columns = merge_columns(self.columns, summary.interface.columns) or {}
        self.episode_count += len(summary.returns)
        self.next_number = max(self.next_number, get_shard_number(path) + 1)
        self._summaries[path.name] = summary

    def _is_current(self) -> bool:
        return self._stamp is not None and self._stamp == self._read_stamp()

    def _read_stamp(self) -> tuple[int, int] | None:
        """Return the directory's inode and modification time, or None if it cannot be read."""
        with suppress(OSError):
            status = self._directory.stat()
            return status.st_ino, status.st_mtime_ns
        return None


_get_cached_index = lru_cache(256)(ShardIndex)


def get_shared_index(directory: Path) -> ShardIndex:
    """Return the index of `directory` that this process's writers share."""
    return _get_cached_index(directory.absolute())
