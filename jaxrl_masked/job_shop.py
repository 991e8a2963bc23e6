"""For `builtin/JobShop`: any player's schedule, the dispatching rules, and published problems."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxrl_masked.envs.builtin.job_shop.problems import Problem, read_problem
from jaxrl_masked.envs.builtin.job_shop.published import load_published_problem
from jaxrl_masked.envs.builtin.job_shop.rules import fdd_mwkr, fifo, mor, mwkr, spt
from jaxrl_masked.errors import UsageError
from jaxrl_masked.evaluation.evaluate import PlannedEvaluation
from jaxrl_masked.evaluation.opening import env_of_first_run
from jaxrl_masked.evaluation.players import as_player
from jaxrl_masked.system.files import user_path

__all__ = ["Schedule", "fdd_mwkr", "fifo", "mor", "mwkr", "published", "solve", "spt"]

_MAX_LABELLED = 150  # operations, beyond which a chart has no room for their jobs' names


class Operation(NamedTuple):
    """One row of a schedule. Its job and its machine are named as the problem names them."""

    job: Any
    machine: Any
    start: int
    end: int


@dataclass(frozen=True)
class Schedule:
    """When each operation runs.

    Attributes:
      operations: named tuples of `job`, `machine`, `start` and `end`, in the order of their scheduling
    """

    operations: tuple[Operation, ...]

    @property
    def makespan(self) -> int:
        """When the last operation ends."""
        return max(x.end for x in self.operations)

    def __repr__(self) -> str:
        return f"<Schedule of {len(self.operations):,} operations, with a makespan of {self.makespan:,}>"

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Its Gantt chart, as a matplotlib figure, which is also saved at any `path`."""
        from matplotlib import colormaps

        from jaxrl_masked.system.figures import DisplayableFigure

        jobs = {job: i for i, job in enumerate(dict.fromkeys(x.job for x in self.operations))}
        machines = sorted({x.machine for x in self.operations}, key=lambda x: (isinstance(x, str), x))
        figure = DisplayableFigure(figsize=(9, min(1.2 + 0.35 * len(machines), 40)), layout="constrained")
        axes, colours = figure.subplots(), colormaps["Set3"]
        for row, machine in enumerate(machines):
            own = [x for x in self.operations if x.machine == machine]
            bars, fills = (
                [(x.start, x.end - x.start) for x in own],
                [colours(jobs[x.job] % colours.N) for x in own],
            )
            axes.broken_barh(bars, (row - 0.4, 0.8), facecolors=fills, edgecolor="0.3", linewidth=0.4)
            for x in own if len(self.operations) <= _MAX_LABELLED else ():
                if x.end - x.start >= 0.008 * len(str(x.job)) * self.makespan:
                    axes.text(
                        (x.start + x.end) / 2,
                        row,
                        str(x.job),
                        ha="center",
                        va="center",
                        size=8,
                        parse_math=False,
                    )
        axes.set_yticks(range(len(machines)), list(map(str, machines)), parse_math=False)
        axes.set(xlabel="time", ylabel="machine", title=f"makespan {self.makespan:,}")
        axes.set(xlim=(0, max(self.makespan, 1)), ylim=(len(machines) - 0.5, -0.5))
        if path is not None:
            figure.savefig(user_path(path))
        return figure


def solve(
    player: Any, instance: Any, *, best_of: int | None = None, seed: int = 0, moves: str | None = None
) -> Schedule:
    """The schedule that a `player` makes for one problem.

    Args:
      player: as for `jm.evaluate`: a policy, a run's path, "random", or a script such as `mwkr`
      instance: a file, a published name such as "ta01", a DataFrame, or each job's (machine, duration) pairs
      best_of: sample so many schedules and keep the shortest; by default a policy makes one, greedily
      seed: of that sampling
      moves: those that the policy was trained with; by default a run's own, or else active
    """
    problem, made = read_problem(instance), as_player(player, greedy=best_of is None, name="player")
    if made.data and made.data.interface.mask != "timestep":
        raise UsageError(
            "The policy was not trained on builtin/JobShop.\nScore it on its own env with jm.evaluate."
        )
    with suppress(UsageError):  # it is no run
        moves = moves or env_of_first_run([player], check_trust=False)[1].get("moves")
    machines, durations, lengths = (x.tolist() for x in problem.shop)
    jobs = [list(zip(m[:n], d, strict=False)) for m, d, n in zip(machines, durations, lengths, strict=True)]
    options: Any = {"seed": seed, "max_steps": sum(lengths), "best_of": 1 if best_of is None else best_of}
    plan = PlannedEvaluation(
        made.data, "builtin/JobShop", 1, env_kwargs={"instance": jobs, "moves": moves or "active"}, **options
    )
    (order,) = plan.run(made).actions or ()
    return _replay(problem, order)


def published(*names: str) -> list[dict[str, Any]]:
    """Published problems, with their best known makespans, as `instances=` of `jm.evaluate` takes them."""
    bests = [load_published_problem(name).best_makespan for name in names]
    return [
        {"name": x, "best": best, "env_kwargs": {"instance": x}} for x, best in zip(names, bests, strict=True)
    ]


def _replay(problem: Problem, order: Sequence[int]) -> Schedule:
    """The schedule in which the jobs' next operations are started in that `order`, each as soon as it can."""
    done, job_free, machine_free = (
        [0] * len(problem.jobs),
        [0] * len(problem.jobs),
        [0] * len(problem.machines),
    )
    operations = []
    for job in order:
        machine, duration = (int(table[job, done[job]]) for table in problem.shop[:2])
        start = max(job_free[job], machine_free[machine])
        job_free[job] = machine_free[machine] = start + duration
        done[job] += 1
        operations.append(Operation(problem.jobs[job], problem.machines[machine], start, start + duration))
    return Schedule(tuple(operations))
