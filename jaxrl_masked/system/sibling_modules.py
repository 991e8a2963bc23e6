"""Giving a user's file its own sibling modules when another directory has modules of the same names."""

import ast
import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from jaxrl_masked.errors import UsageError

_RESERVED_NAMES = {*sys.stdlib_module_names, "__main__", "__init__", "jaxrl_masked"}


@contextmanager
def prefer_siblings(path: Path, tree: ast.Module, directories: list[Path]) -> Iterator[None]:
    """Within the block, resolve imports in `directories` before the user's other directories.

    Afterwards the other modules are restored. The siblings that replaced them stay in `sys.modules` under
    a prefix, so that the files of one directory share them. Installed packages are never replaced.

    Args:
      path, tree: the file that the block executes
      directories: its parent, and the root of its package if it has one
    """
    siblings = _find_siblings(directories)
    conflicts = {name: other for name, spec in siblings.items() if (other := _find_conflict(spec))}
    if not conflicts:
        yield
        return
    _check_deferred_imports(path, tree, siblings, conflicts)
    prefixes = {name: _get_prefix(siblings[name]) for name in conflicts}
    replaced = _pop_modules(dict.fromkeys(conflicts, ""))
    sys.modules.update(_pop_modules(prefixes))
    finder: Any = SimpleNamespace(find_spec=lambda name, *_: siblings[name] if name in conflicts else None)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        for name, module in _pop_modules(dict.fromkeys(conflicts, "")).items():
            sys.modules[prefixes[name.partition(".")[0]] + name] = module
        sys.modules.update(replaced)


def _find_siblings(directories: list[Path]) -> dict[str, ModuleSpec]:
    """Return the spec of each top-level module and package in `directories`."""
    names = {entry.name.partition(".")[0] for directory in directories for entry in directory.glob("*")}
    search_path = [str(directory) for directory in directories]
    specs = {}
    for name in filter(str.isidentifier, names - _RESERVED_NAMES):
        if spec := PathFinder.find_spec(name, search_path):
            if spec.origin is None:  # a namespace package would recompute its locations from sys.path
                spec.submodule_search_locations = list(spec.submodule_search_locations or ())
            specs[name] = spec
    return specs


def _find_conflict(sibling: ModuleSpec) -> Path | None:
    """Return the other user module that `import` finds under the name of `sibling`, or None."""
    try:
        other = importlib.util.find_spec(sibling.name)
    except ValueError:  # it is in sys.modules without a spec
        return None
    if other is None or (location := _get_location(other)) == _get_location(sibling):
        return None
    if sibling.origin is None and (other.origin or not any(_get_location(sibling).rglob("*.py"))):
        return None  # a directory without __init__.py never takes precedence over a module
    is_installed = {"site-packages", "dist-packages"} & set(location.parts)
    return None if is_installed or location.is_relative_to(sysconfig.get_path("stdlib")) else location


def _get_location(spec: ModuleSpec) -> Path:
    """Return a package's directory, or a module's file."""
    return Path(next(iter(spec.submodule_search_locations or ()), spec.origin or "")).resolve()


def _get_prefix(spec: ModuleSpec) -> str:
    return f"_sibling_{hashlib.sha256(bytes(_get_location(spec))).hexdigest()[:16]}_"


def _pop_modules(prefixes: dict[str, str]) -> dict[str, ModuleType]:
    """Remove each module `prefixes[name] + name` and its submodules. Return them by unprefixed name."""
    by_key = {prefix + name: prefix for name, prefix in prefixes.items()}
    return {
        key.removeprefix(prefix): sys.modules.pop(key)
        for key in list(sys.modules)
        if (prefix := by_key.get(key.partition(".")[0])) is not None
    }


def _check_deferred_imports(
    path: Path, tree: ast.Module, siblings: dict[str, ModuleSpec], conflicts: dict[str, Path]
) -> None:
    """Raise UsageError if the file, or a sibling that it uses, could import one of `conflicts` later."""
    pending = [(path, tree, False)]
    visited: set[tuple[str, bool]] = set()
    while pending:
        file, file_tree, is_file_deferred = pending.pop()
        for name, is_deferred in set(_iterate_imports(file_tree, is_file_deferred)) - visited:
            visited.add((name, is_deferred))
            if not (spec := siblings.get(name.removeprefix("."))):
                continue
            location = _get_location(spec)
            if is_deferred and name in conflicts:
                raise UsageError(
                    f"{file} imports {name} at call time, which would find {conflicts[name]} "
                    f"instead of {location}.\n"
                    f"Import {name} only at the top level of {path.name} and its modules, or rename one."
                )
            for source_file in location.rglob("*.py") if location.is_dir() else [location]:
                with suppress(SyntaxError, ValueError):  # an extension module, or a file that cannot run
                    pending.append((source_file, ast.parse(source_file.read_bytes()), is_deferred))


def _iterate_imports(node: ast.AST, is_deferred: bool) -> Iterator[tuple[str, bool]]:
    """Yield each top-level name that `node` imports, and whether that occurs after its module has run.

    The name of a relative import keeps a leading dot, since it cannot conflict.
    """
    match node:
        case ast.Import(names=aliases):
            yield from ((alias.name.partition(".")[0], is_deferred) for alias in aliases)
        case (
            ast.ImportFrom(module=str(name), level=0)
            | ast.Call(
                func=ast.Attribute(attr="import_module") | ast.Name(id="import_module" | "__import__"),
                args=[ast.Constant(value=str(name)), *_],
            )
        ):
            yield name.partition(".")[0], is_deferred
        case ast.ImportFrom(module=module, names=aliases):
            names = [module] if module else [alias.name for alias in aliases]
            yield from ((f".{name.partition('.')[0]}", is_deferred) for name in names)
        case ast.keyword(arg="entry_point", value=ast.Constant(value=str(name))):  # of gymnasium.register
            yield name.partition(":")[0].partition(".")[0], True
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            is_deferred = True
    for child in ast.iter_child_nodes(node):
        yield from _iterate_imports(child, is_deferred)
