"""Executing a user's source file as a module that child processes can import too."""

import ast
import hashlib
import importlib
import importlib.util
import sys
import tempfile
import time
from functools import cache
from importlib.machinery import BuiltinImporter, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxrl_masked.system.sibling_modules import prefer_siblings

GENERATED_PREFIX = "_env_"  # of the `__name__` of each module that `import_file` executes
importing_paths: list[Path] = []  # the files that are being executed
# For each version of a file: its module, and that module's spec, which `importlib.reload` replaces.
_versions: dict[str, tuple[ModuleType, ModuleSpec | None]] = {}


def import_file(path: Path, source: bytes) -> ModuleType:
    """Import `source` as the file `path`, once per version, so that an edit between two fits takes effect.

    It is the same module that an `import` of the file returns, before or after, until the file is edited.
    """
    name = f"{GENERATED_PREFIX}{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    if name not in _versions or _versions[name][0].__spec__ is not _versions[name][1]:
        _write_loader(name, path, source)
        if module := _find_imported_module(path, source):
            sys.modules[name] = module  # for the classes in what a worker pickles
            _versions[name] = (module, module.__spec__)
        else:
            module = sys.modules[name] = ModuleType(name)
            try:
                execute_source(vars(module), str(path), source)
            except BaseException:
                del sys.modules[name]
                raise
    return _versions[name][0]


def execute_source(namespace: dict[str, Any], file_name: str, source: bytes) -> None:
    """Execute `source` in a module's `namespace`, with the file's siblings and its package importable."""
    path = Path(file_name)
    name = namespace["__name__"]
    module = sys.modules[name]
    tree = ast.parse(source, path)
    _append_to_sys_path(path.parent)
    package, root = _find_package(path, tree)
    with prefer_siblings(path, tree, list(dict.fromkeys([path.parent, root]))):
        spec = ModuleSpec(f"{package}.{path.stem}", None, origin=file_name) if package else None
        if not package and (spec := _find_unimported_spec(path)):
            sys.modules[spec.name] = module
        namespace.update(__file__=file_name, __spec__=spec, __package__=package)
        _versions[name] = (module, spec)
        importing_paths.append(path)
        try:
            exec(compile(tree, path, "exec", dont_inherit=True), namespace)
        except BaseException:
            del _versions[name]
            if sys.modules.get(path.stem) is module:
                del sys.modules[path.stem]
            raise
        finally:
            importing_paths.pop()


def remove_generated_modules() -> None:
    """Delete this process's temporary directory now, since `os._exit` would skip its finalizer."""
    _get_temporary_directory().cleanup()


def _find_imported_module(path: Path, source: bytes) -> ModuleType | None:
    """Return the module that was imported from `path`, unless it holds another version than `source`."""
    for module in list(sys.modules.values()):
        namespace = getattr(module, "__dict__", {})
        file = namespace.get("__file__")
        if not (isinstance(file, str) and file.endswith(path.name) and Path(file).resolve() == path):
            continue
        spec = namespace.get("__spec__")
        is_other_version = any(module is known and spec is old for known, old in _versions.values())
        # A sweep worker's `__main__` has the `__file__` of the user's script, but has not executed it.
        if is_other_version or namespace.get("__loader__") is BuiltinImporter:
            continue
        if path.is_file() and path.read_bytes() == source and not _is_edited_since_import(path, spec):
            return module
    return None


def _is_edited_since_import(path: Path, spec: ModuleSpec | None) -> bool:
    """Return whether `path` is newer than the bytecode file that its import wrote, if there is one."""
    if spec is None or spec.cached is None or sys.dont_write_bytecode:
        return False
    bytecode = Path(spec.cached)
    return bytecode.is_file() and bytecode.stat().st_mtime < path.stat().st_mtime <= time.time()


def _find_unimported_spec(path: Path) -> ModuleSpec | None:
    """Return the spec with which `import STEM` would execute `path`, or None if it would not."""
    is_available = path.stem.isidentifier() and path.stem not in sys.modules
    spec = importlib.util.find_spec(path.stem) if is_available else None
    return spec if spec and spec.origin and Path(spec.origin).resolve() == path else None


def _find_package(path: Path, tree: ast.Module) -> tuple[str | None, Path]:
    """Return the dotted name of the package that contains `path`, and its root, which is put on `sys.path`.

    A directory is a package if it has an `__init__.py`, or if a relative import in `tree` refers to it.
    """
    relative_depth = max((x.level for x in ast.walk(tree) if isinstance(x, ast.ImportFrom)), default=0)
    root = path.parent
    names: list[str] = []
    while root.name and (len(names) < relative_depth or (root / "__init__.py").is_file()):
        names.insert(0, root.name)
        root = root.parent
    _append_to_sys_path(root)
    if not (names and relative_depth):
        return None, root
    # Another package may have the directory's name, and a name such as "my.project" is not importable.
    directory = root / names[0]
    if not _is_imported_from(names[0], directory):
        names[0] = f"_package_{hashlib.sha256(bytes(directory)).hexdigest()[:16]}"
        _write_module(names[0], f"__path__ = [{str(directory)!r}]\n")
    return ".".join(names), root


def _is_imported_from(package: str, directory: Path) -> bool:
    """Return whether `import package` resolves to `directory`."""
    spec = importlib.util.find_spec(package) if package.isidentifier() else None
    locations = (spec and spec.submodule_search_locations) or ()
    return any(Path(location).resolve() == directory for location in locations)


def _write_loader(name: str, path: Path, source: bytes) -> None:
    """Make the module `name` importable from `sys.path`.

    Pickle refers to classes and functions by module name. A child that multiprocessing starts with
    forkserver or spawn, such as a worker of `AsyncVectorEnv`, inherits `sys.path` but not `sys.modules`.
    """
    _write_module(
        name,
        f"__import__('importlib').import_module({__name__!r})"
        f".execute_source(globals(), {str(path)!r}, {source!r})\n",
    )


def _write_module(name: str, text: str) -> None:
    """Write the module `name` to a temporary directory on `sys.path`, unless a parent process has done so."""
    if PathFinder.find_spec(name) is None:
        directory = Path(_get_temporary_directory().name)
        (directory / f"{name}.py").write_text(text, encoding="utf-8")
        _append_to_sys_path(directory)
        importlib.invalidate_caches()


@cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """Return this process's directory for generated modules, which is deleted at exit."""
    return tempfile.TemporaryDirectory(prefix="jaxrl_masked_modules_", ignore_cleanup_errors=True)


def _append_to_sys_path(directory: Path) -> None:
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
