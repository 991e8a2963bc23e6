"""job-shop-lib's side of the scheduling benchmark, in its own environment. It answers one JSON request.

`{"read": [[name]]}` gives each instance's jobs and best known makespan. `{"check": [[name, operations]]}`
gives each schedule's makespan, or fails if it is infeasible. `{"solve": [[name, seconds]]}` gives CP-SAT's.
"""

import json
import sys
from typing import Any

from job_shop_lib import Schedule, ScheduledOperation
from job_shop_lib.benchmarking import load_benchmark_instance
from job_shop_lib.constraint_programming import ORToolsSolver
from job_shop_lib.exceptions import NoSolutionFoundError


def read(name: str) -> dict[str, Any]:
    instance = load_benchmark_instance(name)
    jobs = [[(x.machine_id, x.duration) for x in job] for job in instance.jobs]
    return {"jobs": jobs, "best": instance.metadata["upper_bound"]}


def check(name: str, operations: list[list[int]]) -> int:
    """The library gives the durations and checks the machines. The order within jobs is checked here."""
    instance, by_job = load_benchmark_instance(name), {}
    by_machine: list[list[Any]] = [[] for _ in range(instance.num_machines)]
    for job, machine, start, _ in sorted(operations, key=lambda x: x[2]):
        earlier = by_job.setdefault(job, [])
        assert not earlier or earlier[-1].end_time <= start, (name, job)
        earlier.append(ScheduledOperation(instance.jobs[job][len(earlier)], start, machine))
        by_machine[machine].append(earlier[-1])
    schedule = Schedule(instance, by_machine)
    assert schedule.is_complete(), name
    return schedule.makespan()


def solve(name: str, seconds: float) -> int | None:
    """The time limit covers the search, and not the building of the model."""
    try:
        return ORToolsSolver(max_time_in_seconds=seconds).solve(load_benchmark_instance(name)).makespan()
    except NoSolutionFoundError:
        return None


if __name__ == "__main__":
    ((call, cases),) = json.load(sys.stdin).items()
    function = {"read": read, "check": check, "solve": solve}[call]
    print(json.dumps([function(*case) for case in cases]))
