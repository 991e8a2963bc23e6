"""Sending the user's files to workers that share no disk, where they lie as here, under a new root."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_masked.config.parsers import as_tuple
from jaxrl_masked.config.paths import FILE_KEYS, OPPONENT_KEYS, names_code, names_file
from jaxrl_masked.errors import UsageError
from jaxrl_masked.system.files import user_path
from jaxrl_masked.system.run_files import POLICY, ROLES

MAX_BYTES = 2**30


class UserFiles(NamedTuple):
    """Copies of the user's code and data, with what a worker needs in order to find them."""

    files: dict[str, bytes]  # by absolute path
    folders: list[str]  # that modules are imported from
    cwd: str

    def unpack(self, root: Path) -> None:
        """Write the files, and make the current folder, under `root`."""
        under_root(root, self.cwd).mkdir(parents=True)
        for path, data in self.files.items():
            under_root(root, path).parent.mkdir(parents=True, exist_ok=True)
            under_root(root, path).write_bytes(data)


def under_root(root: Path, path: str) -> Path:
    """Where an absolute `path` lies when `root` stands for the file system's root."""
    return root.joinpath(*Path(path).parts[1:])


def collect_user_files(code: set[str], configs: list[dict[str, Any]], extra: Iterable[str]) -> UserFiles:
    """Read all the files that the trials need, up to `MAX_BYTES`.

    Args:
      code: the paths of the user's modules that the checks imported
      configs: the trials' keys, some of which name files or folders
      extra: more files and folders, from `sweep.files`
    """
    values = [(key, x) for keys in configs for key in FILE_KEYS for x in _each(key, keys.get(key))]
    named = {(key, found[0]) for key, x in values if (found := _named_path(key, x))}
    paths = [path / POLICY if key != "imitation.data" and path.is_dir() else path for key, path in named]
    paths += [x for _, path in named for x in path.glob(f"{ROLES}/*/{POLICY}")]
    for name in extra:
        if not user_path(name).exists():
            fix = "Paths start from the current folder."
            raise UsageError(f"sweep.files has {name}, which is not there.\n{fix}")
    files, size = set(), 0
    for path in {*paths, *(path for name in [*code, *extra] for path in _absolute_paths(name))}:
        for file in filter(Path.is_file, path.rglob("*") if path.is_dir() else [path]):
            size += 0 if file in files else file.stat().st_size
            files.add(file)
            if size > MAX_BYTES:
                raise UsageError(
                    f"With {path}, the files for the cluster pass the limit of {MAX_BYTES // 2**30} GiB.\n"
                    "Send less, or run the sweep on one machine."
                )
    code_folders = {parent for file in code for path in _absolute_paths(file) for parent in path.parents}
    folders = [str(folder) for name in sys.path for folder in _absolute_paths(name) if folder in code_folders]
    return UserFiles({str(file): file.read_bytes() for file in files}, folders, str(Path.cwd()))


def with_relative_paths(keys: Mapping[str, Any]) -> dict[str, Any]:
    """The config with paths that start from the current folder, and so hold under any root."""

    def relative(key: str, value: Any) -> Any:
        if key in OPPONENT_KEYS and isinstance(value, list | tuple):
            return [relative(key, x) for x in value]
        return f"./{os.path.relpath(found[0])}{found[1]}" if (found := _named_path(key, value)) else value

    return {key: relative(key, value) for key, value in keys.items()}


def _each(key: str, value: Any) -> tuple[Any, ...]:
    """A key's value alone, or each in a list of opponents."""
    return as_tuple(value) if key in OPPONENT_KEYS else (value,)


def _named_path(key: str, text: Any) -> tuple[Path, str] | None:
    """The file or folder that a value names, if any, and what follows that path, such as `:MyEnv`."""
    if not isinstance(text, str) or not names_file(key, text):
        return None
    name = text.rpartition(":")[0] if (is_code := names_code(key, text)) else text
    is_there = (name.endswith(".py") or not is_code) and user_path(name).exists()
    return (user_path(name).resolve(), text.removeprefix(name)) if is_there else None


def _absolute_paths(name: str) -> list[Path]:
    """The absolute path by way of any links, and then without. A worker has copies, and no links."""
    path = user_path(name)
    return list(dict.fromkeys([Path(os.path.normpath(path.absolute())), path.resolve()]))
