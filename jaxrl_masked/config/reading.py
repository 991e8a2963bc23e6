"""Making one Config from a file, a mapping, and `key=value` overrides."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxrl_masked.config.agents.registry import AGENTS, DEFAULT_AGENT
from jaxrl_masked.config.paths import SAVED_IN, follow_move
from jaxrl_masked.config.schema import KEYS, KWARGS_PREFIXES, SECTIONS, Config, unknown_key
from jaxrl_masked.config.section import Section, settings
from jaxrl_masked.config.versions import OLD_DEFAULTS, VERSION, with_old_defaults
from jaxrl_masked.config.yaml_text import MAX_BYTES, parse_value, parse_yaml
from jaxrl_masked.errors import UsageError, format_value, key_conflict
from jaxrl_masked.system.files import user_path
from jaxrl_masked.system.run_files import BEST_CONFIG, CONFIG

# Stands in a saved config for a Python value that has no name to import it by.
UNSAVED = "<given in Python>"

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config | None

_STARTING_KEYS = ("init_from", "network.encoder", "hosts", "out", "resume")
_YAML_KEYS = (
    "env_kwargs",
    "eval.env_kwargs",
    "self_play.teams",
    "self_play.roles",
    "sweep.grid",
    "sweep.space",
    "sweep.files",
)  # whose values may be nested


def resolve(source: ConfigSource = None, overrides: Mapping[str, Any] | None = None) -> Config:
    """The checked Config that results from the defaults, then `source`, then `overrides`."""
    flat = with_old_defaults(with_overrides(read_keys(source), overrides or {}))
    refuse_unsaved(flat)
    agent = str(flat.get("agent", DEFAULT_AGENT)).strip().lower()
    for key in flatten_keys(overrides or {}):
        if agent in AGENTS and (section := key.partition(".")[0]) in AGENTS and section != agent:
            fix = f"Add agent={section}, or leave it out."
            raise key_conflict(key, f"the agent is {agent}, so it would have no effect", fix)
    return Config(**nest_keys(flat))


def with_overrides(flat: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted keys of `flat`, with `overrides` laid over them."""
    cleared = overrides.get("env_kwargs") == {}  # merging nothing would do nothing, so this clears them
    new = read_keys(overrides)
    replaced = tuple(f"{key}." for key in new)  # a value that is given whole takes the place of its parts
    kept = {key: x for key, x in flat.items() if not key.startswith(replaced)}
    return (without_env_kwargs(kept) if cleared else kept) | new


def refuse_unsaved(flat: Mapping[str, Any]) -> None:
    """Refuse a saved config that still has the UNSAVED placeholder in place of a value."""
    for key, value in flat.items():
        held = value.values() if key == "eval.env_kwargs" and isinstance(value, Mapping) else [value]
        if any(isinstance(x, str) and x == UNSAVED for x in held):
            raise UsageError(
                f"This config does not hold {key}, which was a Python object with no importable name.\n"
                "Give it again, as a keyword of jm.fit or as key=value."
            )


def starting_config(source: ConfigSource, overrides: Mapping[str, Any]) -> Config:
    """A Config of only the keys that are needed first: `hosts`, and those that open a stored run.

    The other keys may depend on what that run holds, so they cannot be checked yet.
    """
    flat = read_keys(source) | read_keys(overrides)
    return resolve({key: flat[key] for key in _STARTING_KEYS if key in flat})


def chosen_keys(source: ConfigSource) -> dict[str, Any]:
    """The dotted keys that the user chose in `source`, which win over those of a stored run.

    This is `read_keys`, except for a Config, which cannot tell a default from a choice. There, the keys that
    a stored run may supply are left out if they are at their defaults.
    """
    defaults = read_keys(Config()) if isinstance(source, Config) else {}
    inherited = [f"{name}.{key}" for name, spec in AGENTS.items() for key in spec.inherited_keys]
    prefixes = ("network.", "max_rows", "max_edges", "resume", *inherited, *OLD_DEFAULTS)
    unchosen = {key: x for key, x in defaults.items() if key.startswith(prefixes)}
    return {key: x for key, x in read_keys(source).items() if key not in unchosen or x != unchosen[key]}


def leaves_num_envs_open(source: ConfigSource, overrides: Mapping[str, Any]) -> bool:
    """Whether a run may choose its own `num_envs`. A config that states a version keeps the usual default."""
    return not any(
        {"num_envs", "version"} & flatten_keys(read_mapping(x)).keys() for x in (source, overrides)
    )


def without_env_kwargs(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted keys other than `env_kwargs` and those within it."""
    return {key: value for key, value in flat.items() if not key.startswith("env_kwargs")}


def read_mapping(source: ConfigSource) -> Mapping[str, Any]:
    """The mapping that a config's source holds, with its keys not yet checked."""
    if source is None:
        return {}
    if isinstance(source, Config):
        return {key: value for key, value, _ in settings(source)}
    if isinstance(source, str | os.PathLike):
        source = _read_file(Path(source))
    if not isinstance(source, Mapping):
        raise UsageError(
            f"A config is a path, a mapping or a jm.Config, but this is {format_value(source)}.\n"
            "To name an environment, write env=..."
        )
    return source


def read_keys(source: ConfigSource) -> dict[str, Any]:
    """The values that a config's source sets, under dotted keys. Only the keys and version are checked.

    A `version` stays among them, so that `resolve` gives them its defaults.
    """
    flat = flatten_keys(read_mapping(source))
    version = flat.get("version", VERSION)
    flat.pop(SAVED_IN, None)
    if str(version) not in map(str, range(1, VERSION + 1)):
        raise UsageError(
            f"This config has version {format_value(version)}, "
            f"but this jaxrl_masked reads up to version {VERSION}.\nUpgrade jaxrl_masked."
        )
    return flat | ({"version": int(version)} if "version" in flat else {})


def parse_overrides(words: Iterable[str]) -> dict[str, Any]:
    """The mapping of a command line's `key=value` words.

    A value stays text, which its key's parser reads later. Only values that hold others are read as YAML.
    """
    overrides: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals:
            raise UsageError(
                f"{format_value(word)} is not of the form key=value.\n"
                "A config file comes first, and a value with spaces needs quotes around the whole pair."
            )
        if key in overrides:
            raise repeated_key(key)
        is_yaml = key.lower().startswith(_YAML_KEYS) or key.lower() in {*SECTIONS, "sweep"}
        overrides[key] = parse_value(text, key) if is_yaml else text
    return overrides


def flatten_keys(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    """The values of a nested mapping under dotted keys. Unknown and repeated keys are refused."""
    flat: dict[str, Any] = {}
    for key, value in _dotted_pairs(mapping, ""):
        if key in flat:
            raise repeated_key(key)
        flat[key] = value
    return flat


def nest_keys(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The values of dotted keys, in a mapping for each section. This undoes `flatten_keys`."""
    nested: dict[str, Any] = {}
    # A value that is given whole comes before the keys that lead into it, such as env_kwargs.config.size.
    for key in sorted(flat, key=lambda key: max(key.count("."), 1)):
        *outer, name = key.split(".")
        inner = nested
        for depth, part in enumerate(outer, 1):
            if not isinstance(given := inner.get(part), Mapping | None):
                problem = f"{'.'.join(outer[:depth])} is {format_value(given)}, which has no keys"
                raise key_conflict(key, problem, "Keep one of the two.")
            inner[part] = dict(given or {})  # a copy, or the user's own mapping would change
            inner = inner[part]
        inner[name] = flat[key]
    return nested


def _dotted_pairs(mapping: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield each (dotted key, value) within `mapping`, with the keys in lower case."""
    for name, value in mapping.items():
        key = f"{prefix}{name}".strip()
        if start := next((x for x in KWARGS_PREFIXES if key.lower().startswith(x)), None):
            rest = key[len(start) :]
            if not all(rest.split(".")):
                raise UsageError(f"{key} has an empty name.\nWrite env_kwargs.NAME=VALUE.")
            yield start + rest, value  # the user's own name keeps its letter case
            continue
        key = key.lower()
        if key in SECTIONS or key == "env_kwargs":
            content = vars(value) if isinstance(value, Section) else section_mapping(key, value)
            yield from _dotted_pairs(content, f"{key}.")
        elif key in KEYS or key in ("version", SAVED_IN):
            yield key, value
        else:
            raise unknown_key(key)


def section_mapping(key: str, value: Any) -> Mapping[Any, Any]:
    """The mapping that was given for the section `key`. A blank is an empty one; all else is refused."""
    if not isinstance(value, Mapping | None) and not (isinstance(value, str) and not value):
        raise UsageError(f"{key} is {format_value(value)}, but it is a section. Write {key}.KEY=VALUE.")
    return value or {}


def repeated_key(key: str) -> UsageError:
    """The error for a key that is given twice."""
    return UsageError(f"{key} is given twice. Keep one.")


def _read_file(path: Path) -> Mapping[str, Any]:
    try:
        with user_path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"Cannot read the config {path}: {error.strerror}.\n"
            "Give the path of a YAML file. To name an environment, write env=..."
        ) from None
    content = parse_yaml(data, str(path))
    if content is None:
        raise UsageError(f"{path} is empty.\nGive it at least a line such as `env: CartPole-v1`.")
    if not isinstance(content, Mapping):
        found = format_value(content)
        raise UsageError(f"{path} holds {found}, but a config has lines of the form `key: value`.")
    # A copy under another name, or elsewhere, keeps the paths that it has.
    return follow_move(content, user_path(path).parent) if path.name in (CONFIG, BEST_CONFIG) else content
