"""A run's `checkpoints/`: each is a directory that is named by its step count and written atomically.

`arrays.safetensors` holds numbered arrays, `large/` the agent's largest, and `checkpoint.json` the rest.
"""

import hashlib
import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jaxrl_masked.errors import check_version
from jaxrl_masked.runs import checkpoint_migrations
from jaxrl_masked.runtime import large_arrays
from jaxrl_masked.system.files import write_atomically

VERSION = 4
NONE_YET = "none-yet"  # tells a run that was killed early from one whose checkpoints were deleted
_INDEX = "checkpoint.json"
_ARRAYS = "arrays.safetensors"
_LARGE = "large"
_TEMPORARY = ".partial"  # a checkpoint that is being written or deleted

Content = dict[str, Any]  # JSON's types, with NumPy arrays anywhere among them


class Damaged(Exception):
    """A checkpoint cannot be read. The message completes "The checkpoint ..."."""


def list_checkpoints(folder: Path) -> list[Path]:
    """The checkpoints in `folder`, the latest first."""
    return sorted((path for path in folder.glob("*") if path.name.isdecimal()), key=lambda x: -int(x.name))


def write(directory: Path, content: Content, keep: int) -> None:
    """Add a checkpoint to `directory`, and delete all but the latest `keep`. A failure is an OSError."""
    path = directory / str(content["env_steps"])
    if path.exists():  # a rollout of nothing but resets adds no steps
        return
    temporary = directory / _TEMPORARY
    shutil.rmtree(temporary, ignore_errors=True)  # left by a killed run
    try:
        temporary.mkdir(parents=True)
        _write_files(temporary, content)
        _sync_directory(temporary)
        temporary.rename(path)
        _sync_directory(directory)
        for expired in list_checkpoints(directory)[keep:]:
            shutil.rmtree(expired.rename(temporary))
    except ValueError as error:  # TensorStore's type for a full disk
        raise OSError(str(error).partition(" [")[0]) from error
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
    (directory / NONE_YET).unlink(missing_ok=True)


def _write_files(path: Path, content: Content) -> None:
    """Write the arrays of `content` into the directory `path`, and then the index with their checksums."""
    arrays: dict[str, np.ndarray] = {}
    large: list[np.ndarray] = []
    agent_ids = {id(array) for array in content.get("trainer", {}).get("agent", {}).values()}

    def add_array(array: Any) -> dict[str, Any]:
        if id(array) in agent_ids and array.nbytes > large_arrays.CHUNK_BYTES:
            large.append(np.asarray(array))
            return {"$large": str(len(large) - 1)}
        array = np.asarray(array, order="C")
        name = str(len(arrays))
        arrays[name] = array.reshape(-1).view(np.uint8)  # safetensors lacks some of JAX's dtypes
        return {"$array": name, "shape": array.shape, "dtype": array.dtype.name}

    index = json.loads(json.dumps(content, default=add_array))
    write_atomically(path / _ARRAYS, safetensors.numpy.save(arrays))
    for number, array in enumerate(large):
        large_arrays.write(path / _LARGE / str(number), array)
    files = (file for file in path.rglob("*") if file.is_file())
    checksums = {file.relative_to(path).as_posix(): _checksum(file) for file in files}
    write_atomically(path / _INDEX, json.dumps({"version": VERSION, "files": checksums} | index).encode())


def amend(path: Path, more: dict[str, Any]) -> None:
    """Add keys without arrays to a checkpoint."""
    write_atomically(path / _INDEX, json.dumps(json.loads((path / _INDEX).read_bytes()) | more).encode())


def read(path: Path) -> Content:
    """A checkpoint's content, whose large arrays stay on disk until they are needed.

    Raises:
      Damaged: unless every file is as it was written
    """
    try:
        index = (path / _INDEX).read_bytes()
        version, sums = int((plain := json.loads(index))["version"]), dict(plain.get("files", {}))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Damaged(f"{path} is damaged: its {_INDEX} is missing or cut short") from error
    check_version(path, version, VERSION)
    for name, checksum in sums.items():
        if not (path / name).is_file() or _checksum(path / name) != checksum:
            raise Damaged(f"{path} is damaged: its {name} is missing, cut short or changed")
    arrays = safetensors.numpy.load((path / _ARRAYS).read_bytes()) if version >= 4 else {}

    def dereference(item: dict[str, Any]) -> Any:
        if "$large" in item:
            return large_arrays.open_lazily(path / _LARGE / item["$large"])
        if "$array" not in item:
            return item
        if version < 4:
            return checkpoint_migrations.read_orbax_array(path, item)
        return arrays[item["$array"]].view(item["dtype"]).reshape(item["shape"])

    return checkpoint_migrations.migrate_content(json.loads(index, object_hook=dereference), version)


def set_aside(path: Path) -> None:
    """Keep a damaged checkpoint where nothing reads or deletes it."""
    path.rename(path.with_name(f"damaged-{path.name}-{uuid.uuid4().hex[:8]}"))


def _sync_directory(path: Path) -> None:
    """Flush the entries of the directory `path` to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
