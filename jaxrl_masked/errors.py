"""The errors that end a run with a message instead of a traceback, and helpers that word them."""

import difflib
import reprlib
import warnings
from collections.abc import Iterable
from contextlib import suppress

_MAX_VALUE_DEPTH = 6
_MAX_VALUE_LENGTH = 200


class UsageError(ValueError):
    """A mistake in a config, an environment or a call. The message names the cause and the fix.

    A traceback may name one of its subclasses, which are not public.
    """


class RowError(UsageError):
    """A fault in one row of a batch, whose index is `row`.

    The code that fills the batch catches it, since only that knows which environment the row came from.
    """

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


class IllegalMove(RowError):
    """A step whose action is not in its space or is forbidden by its mask, or whose mask allows none."""


class UnknownAction(IllegalMove):
    """An illegal move that is not even in the action space."""


class StepError(UsageError):
    """A fault in what an environment's `step` returned.

    The reset before it was sound, so the config is unlikely to be the cause.
    """


class Diverged(UsageError):
    """The end of a run whose loss or gradient is no longer finite."""


class CannotResume(UsageError):
    """A checkpoint that is damaged, or no longer fits its run. A sweep then starts that trial again."""


class Interrupted(KeyboardInterrupt):
    """A Ctrl-C that was deferred, and is raised once the run is saved."""


class Terminated(SystemExit):
    """A SIGTERM as an exception, so that work is saved before the process ends."""


def use_plain_warnings() -> None:
    """Print each warning as its message alone, without a file and a line number.

    This affects the whole process, so only the commands and a sweep's workers call it.
    """
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    # One process may read a compiled program while another still writes it, and then compiles its own.
    warnings.filterwarnings("ignore", "Error reading persistent compilation cache entry")


def check_version(name: object, version: int, newest: int) -> None:
    """Refuse a stored file or folder, `name`, whose format `version` is above the `newest` known one."""
    if version > newest:
        raise UsageError(
            f"{name} has the newer format version {version}; this jaxrl_masked reads up to {newest}.\n"
            "Upgrade jaxrl_masked."
        )


def key_conflict(key: str, conflict: str, fix: str) -> UsageError:
    """The error for a config key that does not go with the others: "KEY is set, but CONFLICT", then `fix`."""
    return UsageError(f"{key} is set, but {conflict}.\n{fix}")


def format_value(value: object) -> str:
    """The repr of a user's value, shortened to fit in a message."""
    with suppress(Exception):  # it is no array, or one that will not be read
        value = value.tolist()  # type: ignore[attr-defined]
    # reprlib limits the length of each container, but not the total length of nested ones.
    for depth in range(_MAX_VALUE_DEPTH, 0, -1):
        if len(text := reprlib.Repr(maxlevel=depth).repr(value)) <= _MAX_VALUE_LENGTH:
            break
    return text


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else all of them."""
    known = list(known)
    nearest = difflib.get_close_matches(word, known, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(known)}."


def either(words: Iterable[str]) -> str:
    """The words as a choice in a sentence: "a, b or c"."""
    return " or ".join(", ".join(words).rsplit(", ", 1))
