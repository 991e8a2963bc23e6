"""Trust in the code that a stored run names, which may have been received from someone else.

A code reference is a group of saved keys that makes us import or call something: an environment with its
string arguments, a loss function, a scripted opponent, or a mask method. It is trusted once this user has
trained with it, or passed a run that has it to `jm.trust`. Either creates an empty file, named by the hash of
the reference, in the user's data directory. Nothing inside a run directory grants trust.
"""

import hashlib
import json
import numbers
import os
import shlex
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from platformdirs import user_data_path
from safetensors import SafetensorError, safe_open

from jaxrl_masked.config.parsers import as_tuple
from jaxrl_masked.config.paths import CODE_KEYS, OPPONENT_KEYS, names_code
from jaxrl_masked.config.reading import UNSAVED, read_keys
from jaxrl_masked.config.schema import Config, parse_key
from jaxrl_masked.config.writing import saved_value
from jaxrl_masked.errors import UsageError
from jaxrl_masked.system.files import user_path
from jaxrl_masked.system.imports import locate
from jaxrl_masked.system.run_files import CONFIG, ROLES, find_run_config

CodeReference = dict[str, Any]  # dotted keys, with their values as config.yaml holds them

# The environments of these packages treat every string argument as data.
_SAFE_ENTRY_POINTS = tuple(f"gymnasium.envs.{name}." for name in ("toy_text", "classic_control", "box2d"))
_CONFIG_PATTERNS = (CONFIG, f"{ROLES}/*/{CONFIG}", f"trials/*/{CONFIG}")
_process_markers: set[Path] = set()  # those recorded by this process, even if they could not be written


def trust(path: str | os.PathLike[str]) -> list[str]:
    """Allow the code that a run names to be imported and called, from now on, for this user.

    Runs that this user trained on this machine are trusted already. Nothing is imported here.

    Args:
      path: a run directory, a sweep directory, or a policy file

    Returns:
      a description of each code reference that it names
    """
    path = user_path(path)
    if path.is_file() and path.suffix == ".safetensors":
        saved_configs = [{"mask": _read_policy_mask(path)}, read_keys(find_run_config(path))]
    else:
        saved_configs = [read_keys(file) for pattern in _CONFIG_PATTERNS for file in path.glob(pattern)]
    if not saved_configs:
        raise UsageError(
            f"{path} has no {CONFIG}.\nGive a run directory, a sweep directory or a policy file."
        )
    references = [reference for keys in saved_configs for reference in _find_references(keys)]
    try:
        _record_references(references)
    except OSError as error:
        raise UsageError(
            f"Cannot write to {_get_trust_directory()}: {error.strerror}.\n"
            "Set XDG_DATA_HOME to a writable directory."
        ) from None
    return list(dict.fromkeys(map(_format_reference, references)))


def trust_config(config: Config) -> None:
    """Record the code references of a config that the user trains. A read-only home directory is no error."""
    keys = read_keys(config)
    keys["eval.env_kwargs"] = saved_value("eval.env_kwargs", config.eval.env_kwargs)
    env_kwargs = saved_value("env_kwargs", config.env_kwargs)
    keys |= {f"env_kwargs.{name}": value for name, value in env_kwargs.items()}
    with suppress(OSError):
        _record_references(_find_references(keys))


def require_trust(saved: Mapping[str, Any], named: Mapping[str, Any], path: Path | None) -> None:
    """Raise UsageError if the `saved` keys have an untrusted code reference that `named` does not replace.

    Args:
      saved: dotted keys that were read from a stored file, and are about to be used
      named: dotted keys that the user gave
      path: the run's path, for the message; None for a policy that is already loaded
    """
    merged = {**saved, **named}
    untrusted = []
    for reference in _find_references(saved):
        # String arguments are judged by the environment that will receive them.
        uses_eval_env = merged.get("eval.env") and any(key.startswith("eval.env") for key in reference)
        env = parse_key("eval.env", merged.get("eval.env" if uses_eval_env else "env"))
        if all(key.startswith(("env", "eval.env")) for key in reference) and _accepts_any_string(env):
            continue
        marker = _get_marker_path(reference, _locate_modules(reference))
        if reference.keys() - named.keys() and marker not in _process_markers and not marker.exists():
            untrusted.append(reference)
    if untrusted:
        listing = "".join(f"\n  {_format_reference(reference)}" for reference in untrusted)
        target = "PATH" if path is None else shlex.quote(str(path))
        raise UsageError(
            f"{path or 'The policy'} names code or arguments that you have not trusted:{listing}\n"
            f"If you trust its author, run `jaxrl-masked trust {target}` or jm.trust(path) once. "
            "Otherwise give your own values for these keys."
        )


def _find_references(keys: Mapping[str, Any]) -> Iterator[CodeReference]:
    """Yield the code references among a saved config's dotted `keys`."""

    def get_value(key: str) -> Any:
        return saved_value(key, parse_key(key, keys[key])) if key in keys else None

    for env_key in ("env", "eval.env"):
        env = get_value(env_key)
        kwargs = {
            key: value
            for key, value in keys.items()
            if key.startswith(f"{env_key}_kwargs") and _contains_string(value)
        }
        if kwargs and env is None and env_key == "eval.env":
            yield {"env": get_value("env")} | kwargs
        elif kwargs or (env and ":" in env):
            yield {env_key: env} | kwargs
    for key in ("extra_loss.function", *OPPONENT_KEYS):
        yield from (
            {key: item} for item in as_tuple(get_value(key)) if item != UNSAVED and names_code(key, item)
        )
    # The second is the method that we add to an environment whose wrapper hides its mask.
    if (get_value("mask") or "").startswith("method.") and get_value("mask") != "method.inner_action_mask":
        yield {"mask": get_value("mask")}


def _contains_string(value: Any) -> bool:
    """Return whether `value` holds more than numbers, flags and nulls, and so could name a file."""
    if isinstance(value, Mapping):
        return any(map(_contains_string, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_contains_string, value))
    return not (value is None or isinstance(value, numbers.Number) or value == UNSAVED)


def _accepts_any_string(env: Any) -> bool:
    """Return whether `env` is known to import nothing and write nothing that a string argument names."""
    import gymnasium  # only now, since the parent process of a sweep does not need it

    if not isinstance(env, str):
        return False
    entry_point = getattr(gymnasium.registry.get(env), "entry_point", None)
    return env.lower().startswith("builtin/") or str(entry_point).startswith(_SAFE_ENTRY_POINTS)


def _locate_modules(reference: CodeReference) -> list[str]:
    """Return the files, outside site-packages, that the reference would import.

    They are part of its identity: in a received project's directory, `game:make` is another file.
    """
    files = []
    for key in reference.keys() & {*CODE_KEYS, *OPPONENT_KEYS}:
        module = (reference[key] or "").rpartition(":")[0]
        # Importing a submodule runs each parent package too.
        names = [module] if module.endswith(".py") else accumulate(module.split("."), "{}.{}".format)
        with suppress(ValueError):  # the module was imported from a file, and has no spec
            files += [Path(file).resolve() for name in names if (file := locate(f"{name}:"))]
    site_packages = Path(sysconfig.get_path("purelib")).resolve()
    return [str(file) for file in files if not file.is_relative_to(site_packages)]


def _record_references(references: Iterable[CodeReference]) -> None:
    # Also without its files, so that a module that is not on sys.path gets the usual import error.
    markers = [
        _get_marker_path(reference, files)
        for reference in references
        for files in (_locate_modules(reference), [])
    ]
    _process_markers.update(markers)
    for marker in markers:
        marker.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        marker.touch()


def _get_trust_directory() -> Path:
    return user_data_path("jaxrl-masked") / "trusted"


def _get_marker_path(reference: CodeReference, files: list[str]) -> Path:
    text = json.dumps([sorted(reference.items()), files], default=repr, skipkeys=True)
    return _get_trust_directory() / hashlib.sha256(text.encode()).hexdigest()


def _format_reference(reference: CodeReference) -> str:
    """Return the reference as `key=value` words. JSON escapes any terminal control characters."""
    words = (
        f"{json.dumps(key)[1:-1]}={json.dumps(value, default=repr, skipkeys=True)}"
        for key, value in reference.items()
    )
    return " ".join(words)


def _read_policy_mask(path: Path) -> str:
    """Return the mask source of a policy file, without needing its encoder."""
    try:
        with safe_open(path, "numpy") as file:
            mask = json.loads(file.metadata()["interface"])["mask"]
    except (SafetensorError, KeyError, TypeError, ValueError):
        raise UsageError(f"{path} is not a policy file.\nGive a run directory or a policy file.") from None
    return "auto" if mask == "data" else mask
