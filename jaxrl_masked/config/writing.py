"""Writing a config as YAML that reproduces its run."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML, SafeRepresenter

from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.config.number_literals import FloatLiteral, IntLiteral
from jaxrl_masked.config.paths import OPPONENT_KEYS, SAVED_IN, names_code, names_file
from jaxrl_masked.config.reading import UNSAVED, nest_keys
from jaxrl_masked.config.schema import Config
from jaxrl_masked.config.section import settings
from jaxrl_masked.config.versions import VERSION
from jaxrl_masked.config.yaml_text import MAX_BYTES, is_ambiguous
from jaxrl_masked.system.files import user_path
from jaxrl_masked.system.imports import import_name

_SEQUENCE_TAG = "tag:yaml.org,2002:seq"
_STR_TAG = "tag:yaml.org,2002:str"
_INT_TAG = "tag:yaml.org,2002:int"
_FLOAT_TAG = "tag:yaml.org,2002:float"


def to_yaml(config: Config, folder: Path | None = None) -> str:
    """The text of the config.yaml of a run in `folder`, with every key that is in use.

    `out`, `resume` and `record` are left out, so that training from the file leaves the run alone.
    """
    left_out = {"out", "resume", "record", *AGENTS} - {config.agent}
    left_out |= {"imitation"} if config.imitation.data is None else set()
    left_out |= {"extra_loss"} if config.extra_loss.function is None else set()
    left_out |= {"self_play"} if not (config.self_play.opponent or config.self_play.teams) else set()
    flat = {key: saved_value(key, x) for key, x, _ in settings(config) if key.split(".")[0] not in left_out}
    return dump(nest_keys(flat), folder)


def dump(content: Mapping[str, Any], folder: Path | None) -> str:
    """The text of a config that has this `content`, and is to be saved in `folder`. It keeps any version."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = type("Ours", (SafeRepresenter,), {})  # additions to a representer are class-wide
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda value: True
    yaml.default_flow_style = False
    represent = yaml.representer.add_representer
    represent(tuple, lambda dumper, x: dumper.represent_sequence(_SEQUENCE_TAG, x, flow_style=True))
    represent(str, lambda dumper, x: dumper.represent_scalar(_STR_TAG, x, "'" if is_ambiguous(x) else None))
    represent(IntLiteral, lambda dumper, number: dumper.represent_scalar(_INT_TAG, number.text))
    represent(FloatLiteral, lambda dumper, number: dumper.represent_scalar(_FLOAT_TAG, number.text))
    header = {"version": content.get("version", VERSION)} | (
        {SAVED_IN: str(folder.resolve())} if folder else {}
    )
    yaml.dump(header | dict(content) | header, text)
    return text.getvalue()


def saved_value(key: str, value: Any) -> Any:
    """A key's value as config.yaml holds it: plain data, an import path, an absolute path, or UNSAVED."""
    if key in ("env_kwargs", "eval.env_kwargs"):
        return {name: _plain_or_unsaved(x) for name, x in value.items()}
    if key in OPPONENT_KEYS and isinstance(value, tuple):
        seats = tuple(saved_value(key, x) for x in value)
        return UNSAVED if UNSAVED in seats else seats
    if value is not None and names_code(key, value):
        return import_name(value) or UNSAVED
    if names_file(key, value):
        if not isinstance(value, str):
            return UNSAVED
        # What is no path is the id of a Minari dataset.
        return str(user_path(value).resolve()) if user_path(value).exists() else value
    return _plain_or_unsaved(value)


def _plain_or_unsaved(value: Any) -> Any:
    """The value in YAML's types, or UNSAVED if it has none or would make the file too large to read."""
    try:
        plain = _plain(value)
    except TypeError:
        return UNSAVED
    return plain if len(repr(plain)) < MAX_BYTES // 16 else UNSAVED


def _plain(value: Any) -> Any:
    """The value in YAML's types. Raises TypeError if it would come back as something else."""
    if type(value) in (str, int, float, bool, type(None), IntLiteral, FloatLiteral):
        return value
    if isinstance(value, np.generic):
        return _plain(value.item())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value) in (list, tuple):
        return tuple(map(_plain, value))
    if type(value) is dict:
        return {_plain(key): _plain(x) for key, x in value.items()}
    raise TypeError
