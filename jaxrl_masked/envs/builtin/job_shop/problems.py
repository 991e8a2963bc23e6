"""A job shop's problem as users give it: a file, a published name, a DataFrame, or lists of operations."""

import numbers
import os
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxrl_masked.envs.builtin.job_shop.cells import is_missing, parse_integer
from jaxrl_masked.envs.builtin.job_shop.dynamics import NEVER, Shop
from jaxrl_masked.envs.builtin.job_shop.files import read_jobs
from jaxrl_masked.envs.builtin.job_shop.published import load_published_problem
from jaxrl_masked.envs.builtin.job_shop.tables import parse_data_frame
from jaxrl_masked.errors import UsageError, format_value
from jaxrl_masked.system.files import user_path

MAX_JOBS, MAX_MACHINES, MAX_OPERATIONS = 2000, 1000, 100_000
_FORMS = "Give a file, a published name such as ta01, or for each job a list of (machine, duration)."


class Problem(NamedTuple):
    """A `shop` in NumPy, with what the user calls its jobs and its machines."""

    shop: Shop
    jobs: list[Any]
    machines: list[Any]


def read_problem(instance: Any) -> Problem:
    """The checked problem of the environment's argument `instance`."""
    if isinstance(instance, str | os.PathLike):
        instance = _load_jobs(os.fspath(instance))
    elif hasattr(instance, "columns") and hasattr(instance, "notna"):
        instance = parse_data_frame(instance)
    elif hasattr(instance, "is_flexible"):
        instance = _convert_library_instance(instance)
    if not _is_collection(instance):
        raise UsageError(f"instance is {format_value(instance)}.\n{_FORMS}")
    named = instance.items() if isinstance(instance, Mapping) else enumerate(instance)
    jobs = {name: _parse_operations(name, job) for name, job in named}
    machines = sorted({x for job in jobs.values() for x, _ in job}, key=lambda x: (isinstance(x, str), x))
    lengths = np.array([len(job) for job in jobs.values()], np.int32)
    check_size(len(jobs), len(machines), int(lengths.max()))
    if (total := sum(duration for job in jobs.values() for _, duration in job)) >= NEVER:
        raise UsageError(
            f"The durations add up to {total:_}; the limit is {NEVER - 1:_}.\nUse a larger unit."
        )
    tables, index = np.zeros((2, len(jobs), lengths.max()), np.int32), {x: i for i, x in enumerate(machines)}
    for row, job in enumerate(jobs.values()):
        tables[:, row, : len(job)] = np.transpose([(index[machine], duration) for machine, duration in job])
    return Problem(Shop(tables[0], tables[1], lengths), list(jobs), machines)  # type: ignore[arg-type]


def check_size(jobs: int, machines: int, longest: int) -> None:
    """Refuse a problem of so many `jobs` and `machines`, whose `longest` job has so many operations."""
    if jobs > MAX_JOBS or machines > MAX_MACHINES or jobs * int(longest) > MAX_OPERATIONS:
        raise UsageError(
            f"The problem has {jobs:_} jobs of up to {longest:_} operations, on {machines:_} machines. "
            f"The limits are {MAX_JOBS:_} jobs, {MAX_MACHINES:_} machines, and {MAX_OPERATIONS:_} for the "
            "jobs times the longest one's operations.\nSchedule it in parts."
        )


def _load_jobs(text: str) -> Any:
    """Return the jobs of a file, of one of its problems as in jobshop1.txt#ft06, or of a published name."""
    if "\n" in text:
        raise UsageError("instance has several lines.\nSave them in a file, and give its path.")
    if not os.path.lexists(user_path(text)):
        if selection := re.fullmatch(r"(.+)#([^#/]+)", text):
            return read_jobs(user_path(selection[1]), selection[2])
        if re.fullmatch(r"[a-z]{2,3}\d{1,2}", text, re.IGNORECASE):
            return load_published_problem(text).jobs
    return read_jobs(user_path(text))


def _convert_library_instance(instance: Any) -> list[list[tuple[int, int]]]:
    """Return the jobs of a `job_shop_lib.JobShopInstance`, unless it has constraints that would be lost."""
    if instance.is_flexible:
        raise UsageError("instance is a flexible job shop.\nAssign one machine to each operation.")
    for job_index, job in enumerate(instance.jobs):
        if any(getattr(x, "release_date", 0) or getattr(x, "deadline", None) is not None for x in job):
            raise UsageError(
                f"Job {job_index} has a release_date or a deadline, which builtin/JobShop does not model.\n"
                "Remove them, or write an environment that does."
            )
    return [[(operation.machine_id, operation.duration) for operation in job] for job in instance.jobs]


def _is_collection(value: Any) -> bool:
    """Return whether `value` is a non-empty ordered collection, such as a list or an array."""
    is_ordered = isinstance(value, Collection) and not isinstance(value, set | frozenset)
    return is_ordered and getattr(value, "ndim", 1) > 0 and len(value) > 0


def _parse_operations(name: Any, job: Any) -> list[tuple[Any, int]]:
    """Return the validated (machine, duration) pairs of one job."""
    operations = []
    for pair in job if _is_collection(job) and not isinstance(job, str | Mapping) else [job]:
        is_pair = isinstance(pair, list | tuple | np.ndarray) and _is_collection(pair) and len(pair) == 2
        machine, duration = pair if is_pair else (None, None)
        if is_pair and is_missing(machine):
            raise UsageError(f"Job {name} has no machine in {format_value(pair)}.\nGive each operation one.")
        if isinstance(duration, str):
            duration = parse_integer(duration.strip(), f"Job {name}")
        if not isinstance(machine, str | numbers.Real) or not isinstance(duration, numbers.Real):
            raise UsageError(f"Job {name} has {format_value(pair)}, which is no operation.\n{_FORMS}")
        if not 0 <= float(duration) < NEVER or duration % 1:
            hint = f"Give an integer from 0 to {NEVER - 1:_}, if necessary in another unit."
            raise UsageError(f"Job {name} has the duration {duration}.\n{hint}")
        machine = machine.item() if isinstance(machine, np.generic) else machine
        operations.append((machine, int(float(duration))))
    return operations
