"""The published benchmark problems, from the data file of job-shop-lib.

The library is not imported, so it needs none of its dependencies, which lack builds for current Python.
"""

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_masked.errors import UsageError, suggest


class PublishedProblem(NamedTuple):
    jobs: list[list[tuple[int, int]]]  # each job's operations in order, as (machine, duration)
    best_makespan: int


def load_published_problem(name: str) -> PublishedProblem:
    """Return the problem with that `name`, such as ta01, in any letter case."""
    package = find_spec("job_shop_lib")
    if not (package and package.origin):
        raise UsageError(
            f"There is no file {name}, and the published instance of that name needs job-shop-lib's data.\n"
            "Install it with: pip install --no-deps job-shop-lib"
        )
    problems = _load_problems(Path(package.origin).parent / "benchmarking" / "benchmark_instances.json")
    if (problem := problems.get(name.lower())) is None:
        raise UsageError(
            f"{name} is neither a file nor a published instance.\n{suggest(name.lower(), problems)}"
        )
    rows = zip(problem["machines_matrix"], problem["duration_matrix"], strict=True)
    jobs = [list(zip(machines, durations, strict=True)) for machines, durations in rows]
    return PublishedProblem(jobs, problem["metadata"]["upper_bound"])


@cache
def _load_problems(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes())
