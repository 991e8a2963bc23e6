"""The keys that name files or code, and finding those files again when a saved config has moved."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl_masked.system.files import user_path

SAVED_IN = "saved_in"  # in a saved config: the absolute path of the folder that it was written to
CODE_KEYS = ("env", "eval.env", "extra_loss.function")  # which may name the user's code
OPPONENT_KEYS = ("self_play.opponent", "eval.opponent")  # which name runs or code, perhaps in a list
FILE_KEYS = (*CODE_KEYS, *OPPONENT_KEYS, "init_from", "imitation.data")


def names_code(key: str, value: Any) -> bool:
    """Whether a value of `key`, or one in its list, is the user's code or its import path."""
    if key not in OPPONENT_KEYS or not isinstance(value, str):
        return key in CODE_KEYS or (key in OPPONENT_KEYS and callable(value))
    return bool(re.fullmatch(r".+:[^\W\d][\w.]*", value)) and not user_path(value).exists()


def names_file(key: str, value: Any) -> bool:
    """Whether that value may be code or a path, as opposed to a word such as `random`."""
    is_word = key in OPPONENT_KEYS and value in ("self", "pool", "random")
    return key in FILE_KEYS and value is not None and not is_word


def follow_move(content: Mapping[str, Any], folder: Path) -> Mapping[str, Any]:
    """A saved config's `content`, whose paths lead to the files that have moved with it, to `folder`.

    Each path is tried from `folder` as it would be from the original one, and is kept if nothing is there.
    """
    if not isinstance(origin := content.get(SAVED_IN), str):
        return content

    def moved(key: str, value: Any) -> Any:
        if isinstance(value, Mapping) and "." not in key:
            return {name: moved(f"{key}.{name}", x) for name, x in value.items()}
        if isinstance(value, list) and key in OPPONENT_KEYS:
            return [moved(key, x) for x in value]
        if not isinstance(value, str) or not names_file(key, value):
            return value
        path = value.rpartition(":")[0] if names_code(key, value) else value
        if not Path(path).is_absolute():
            return value
        copy = (folder.resolve() / os.path.relpath(path, origin)).resolve()
        return f"{copy}{value.removeprefix(path)}" if copy.exists() else value

    return {key: moved(str(key), value) for key, value in content.items()}
