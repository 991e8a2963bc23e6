"""The records that pass between a sweep and its workers."""

import traceback
from typing import Any, NamedTuple

from jaxrl_masked.config.agents.spec import Cause
from jaxrl_masked.errors import CannotResume, Diverged, UsageError


class Job(NamedTuple):
    """One trial, or one vmapped group of trials, for a worker to train."""

    trials: dict[str, dict[str, Any]]  # their configs, by name; several train as one program
    cores: int  # that it may keep busy
    finished: list[dict[int, float]] | None  # to prune by: finished trials' returns, by tenth of the run
    checkpoints: bool = True  # false where none could be read again


class Failure(NamedTuple):
    """An error in a worker, as text that can be sent back and stored."""

    status: str  # diverged or failed
    message: str  # one line, for results.csv
    details: str  # for error.txt
    restart: bool = False  # whether only its checkpoint is at fault

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        """The failure for an exception. Its details have a traceback, unless it is a `UsageError`."""
        if isinstance(error, UsageError):
            status = "diverged" if isinstance(error, Diverged) else "failed"
            return cls(status, str(error).partition("\n")[0], f"{error}\n", isinstance(error, CannotResume))
        message = f"{type(error).__name__}: {error}".partition("\n")[0]
        return cls("failed", message, "".join(traceback.format_exception(error)))


class JobResult(NamedTuple):
    """What went wrong in a job, and any files that it sends back. Its trials that finished have a summary."""

    failures: dict[str, Failure]  # of single trials, by name
    crash: Failure | None = None  # of the job as a whole
    files: dict[str, bytes] | None = None  # from a cluster: the trials' folders

    @classmethod
    def of(cls, reply: "JobResult | Failure") -> "JobResult":
        """A worker's reply to a job, in which a bare `Failure` is a crash."""
        return cls({}, reply) if isinstance(reply, Failure) else reply


class CheckResult(NamedTuple):
    """What a worker found by opening a setting's environment and building its agent."""

    mistake: str | None = None  # the message, if there is one in the config
    vmappable: bool = False
    platform: str = "cpu"  # JAX's default backend
    code: tuple[str, ...] = ()  # the user's own files, as far as they were imported
    sharers: int = 1  # on an accelerator, the workers that should train such trials side by side
    notice: str | None = None  # of a GPU that JAX cannot use
    inactive_keys: tuple[dict[str, Cause], ...] = ()  # for each config that was checked
