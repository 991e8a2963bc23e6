"""Importing code by name: an optional extra, `module:callable` or `path/to/file.py:callable`."""

import importlib
import importlib.util
import inspect
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from jaxrl_masked.errors import UsageError, format_value, suggest
from jaxrl_masked.system.files import user_path
from jaxrl_masked.system.user_modules import GENERATED_PREFIX, import_file, importing_paths

pinned_sources: dict[str, bytes] = {}  # in a sweep's worker: files as they were when the sweep began


class ImportPath(NamedTuple):
    """A parsed `module:callable` or `path/to/file.py:callable`. Nothing is imported until `load`."""

    key: str  # the config key or argument that gave it, for messages
    module: str  # a module's name, or a file's absolute path
    attributes: str  # the dotted name after the colon
    source: bytes = b""  # of the file, read once, so that an edit cannot change a run

    def load(self) -> Any:
        """Import the module or file, and return the object that is named in it."""
        is_file = self.module.endswith(".py")
        found = (
            import_file(Path(self.module), self.source) if is_file else import_module(self.key, self.module)
        )
        for attribute in self.attributes.split("."):
            if not hasattr(found, attribute):
                known = [key for key, value in vars(found).items() if callable(value) and key[0] != "_"]
                raise UsageError(f"{self.module} has no {attribute}.\n{suggest(attribute, known)}")
            found = getattr(found, attribute)
        return found


def parse_import_path(key: str, text: str) -> ImportPath | None:
    """The ImportPath that `text` spells, or None if it is not of either form. Messages name it as `key`."""
    if text.endswith(".py"):
        raise UsageError(f"{key} is {text}, which names only a file.\nAdd the class or function: {text}:NAME")
    module, colon, attributes = text.rpartition(":")
    if not colon or not all(word.isidentifier() for word in attributes.split(".")):
        return None
    if not module.endswith(".py"):
        return ImportPath(key, module, attributes)
    path = user_path(module).resolve()
    try:
        return ImportPath(key, str(path), attributes, pinned_sources.get(str(path)) or path.read_bytes())
    except OSError as error:
        message = f"{key} names the file {path}: {error.strerror}.\nPaths start from the current folder."
        raise UsageError(message) from None


def resolve_function(key: str, value: Any) -> Any:
    """The function that `value` is, or names by an import path. Anything else is refused."""
    path = parse_import_path(key, value) if isinstance(value, str) else None
    function = value if path is None else path.load()
    if not callable(function):
        problem = f"{key} is {value}, which is not a function."
        raise UsageError(f"{problem}\nGive module:callable or path/to/file.py:callable.")
    return function


def check_call(function: Any, key: str, form: str, *arguments: Any, **keywords: Any) -> None:
    """Refuse a user's function whose signature does not accept these arguments. It is not called.

    Args:
      key: what the message calls the function
      form: the wanted signature in words, which completes "Give a function ..."
    """
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except ValueError:  # some built-in functions do not tell what they take
        return
    except TypeError:
        name = getattr(function, "__name__", None) or format_value(function)
        if inspect.isclass(function) and any("__call__" in vars(x) for x in function.__mro__):
            fix = f"Make an instance, as in `{name.lower()} = {name}()`, and give that."
            raise UsageError(f"{key} is the class {name}.\n{fix}") from None
        message = f"{key} is {name}, which does not take these arguments.\nGive a function {form}."
        raise UsageError(message) from None


def import_name(value: Any) -> str | None:
    """The import path that finds a class or function again from any folder, or None if there is none.

    A string is returned as it is, except that a file's path in it is made absolute.
    """
    if isinstance(value, str):
        file, _, name = value.rpartition(":")
        return f"{user_path(file).resolve()}:{name}" if file.endswith(".py") else value
    unwrapped = inspect.unwrap(value)  # as under @jax.jit
    if not (inspect.isclass(unwrapped) or inspect.isfunction(unwrapped)) or "<" in unwrapped.__qualname__:
        return None
    module, name = unwrapped.__module__, unwrapped.__qualname__
    if unwrapped is not value and getattr(sys.modules.get(module), name, None) is not value:
        return None  # the name leads to the function without its wrapper
    if module != "__main__" and not module.startswith(GENERATED_PREFIX):
        return f"{module}:{name}"
    script = getattr(sys.modules.get(module), "__file__", "")
    return import_name(f"{script}:{name}") if script.endswith(".py") else None


def is_same_target(first: Any, second: Any) -> bool:
    """Return whether two ids, import paths or callables refer to one thing. Nothing is imported."""
    return first is second or not _get_identifiers(first).isdisjoint(_get_identifiers(second))


def _get_identifiers(value: Any) -> set[Any]:
    """Return the import path of `value` by module and by file, and its object's id if it is imported."""
    if (name := import_name(value)) is None:
        return set()
    module, colon, attribute = name.rpartition(":")
    if not colon:
        return {name.lower()}
    identifiers: set[Any] = {name}
    with suppress(ValueError):  # the module has no spec
        if file := locate(name):
            identifiers.add(f"{Path(file).resolve()}:{attribute}")
    target = getattr(sys.modules.get(module), "__dict__", {}).get(attribute)  # which may be re-exported
    return identifiers if target is None else identifiers | {id(target)}


def import_module(key: str, module: str) -> ModuleType:
    """Import the module that the config key `key` names. A missing one is a UsageError."""
    try:
        return importlib.import_module(module)
    except (ModuleNotFoundError, TypeError, ValueError) as error:
        # A failure inside the user's module is theirs to see, with its traceback.
        missing = f"{module}.".startswith(f"{getattr(error, 'name', None)}.")
        if module and module[0] != "." and not missing:
            raise
        raise UsageError(
            f"{key} names the module {module}, which cannot be found.\n"
            "Install it, or give its file: path/to/file.py:callable."
        ) from None


def locate(text: str) -> str | None:
    """The file that an import path, or a `module:id`, would import. None if it names none."""
    module = text.rpartition(":")[0]
    if module.endswith(".py"):
        return str(user_path(module).resolve())
    top, *inner = module.split(".")
    if not top.isidentifier() or top == "__main__" or not (spec := importlib.util.find_spec(top)):
        return None
    for name in inner:  # by its folders, since `find_spec` would import the packages on the way
        spec = PathFinder.find_spec(name, spec.submodule_search_locations or []) or spec
    return spec.origin


def import_extra(name: str, *modules: str, needed_by: str) -> ModuleType:
    """Import the package of the optional extra `name`, or tell the user how to install it.

    Args:
      modules: other modules that the extra brings, which are imported first
      needed_by: the feature that needs it, as the subject of the message
    """
    try:
        return [importlib.import_module(module) for module in (*modules, name)][-1]
    except ModuleNotFoundError as error:
        extra = name.replace("_", "-")  # an older pip finds it under no other spelling
        message = f'{needed_by} needs {error.name}.\nInstall it with: pip install "jaxrl-masked[{extra}]"'
        raise UsageError(message) from None


def refuse_during_import(call: str) -> None:
    """Refuse a `call`, such as jm.fit, that a user's file makes while it is being imported by name.

    A script that defines an environment and trains on it must not train again when `env` names it.
    """
    if importing_paths:
        raise UsageError(
            f"{importing_paths[-1]} calls {call} as it is imported for what it defines.\n"
            'Put that call under `if __name__ == "__main__":`.'
        )
