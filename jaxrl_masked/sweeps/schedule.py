"""Giving a sweep's work to its workers: checking the settings, grouping the trials, and training them."""

import math
import time
from collections.abc import Iterator
from concurrent import futures
from typing import Any

from jaxrl_masked.config.inactive_keys import find_inactive_in_sweep
from jaxrl_masked.errors import UsageError
from jaxrl_masked.runs.results import read_curve
from jaxrl_masked.sweeps.display import Display
from jaxrl_masked.sweeps.folder import SweepFolder
from jaxrl_masked.sweeps.manifest import MANIFEST, TRIALS, Trial
from jaxrl_masked.sweeps.plan import Setting, SweepPlan, describe, naming_setting
from jaxrl_masked.sweeps.pruning import returns_by_tenth
from jaxrl_masked.sweeps.workers.cluster import ClusterWorkers
from jaxrl_masked.sweeps.workers.job import CheckResult, Failure, Job, JobResult
from jaxrl_masked.sweeps.workers.local import LocalWorkers
from jaxrl_masked.system import machine
from jaxrl_masked.system.files import user_path

Workers = LocalWorkers | ClusterWorkers
_UPDATE_SECONDS = 15  # between lines of progress, and between writings of the tables


def check_settings(plan: SweepPlan, workers: LocalWorkers) -> dict[str, CheckResult]:
    """Have the workers try each setting's config and environment, and return the results by program.

    A mistake in a config stops the sweep, but a crash does so only if every setting has one. Unless the user
    set their number, the workers are then as many as suit the device that they found.
    """
    by_program: dict[str, list[Setting]] = {}
    for setting in plan.example_settings():
        by_program.setdefault(plan.program_id(setting), []).append(setting)
    replies, checks, crashes = {}, {}, []
    cores, user_sized = workers.size, plan.config.workers and not plan.config.cluster
    for program, settings in by_program.items():
        replies[program] = future = workers.submit(
            "check", [plan.trial_keys(x, plan.seeds[0]) for x in settings]
        )
        # Only a reply tells whether a second worker would be fighting the first for an accelerator.
        if len(replies) == 1 and not user_sized and getattr(future.result(), "platform", "cpu") != "cpu":
            workers.keep_one()
    for program, future in replies.items():
        if isinstance(reply := future.result(), Failure):
            crashes.append(f"With {describe(by_program[program][0])}:\n{reply.details}")
        elif reply.mistake:
            with naming_setting(by_program[program][0]):
                raise UsageError(reply.mistake)
        else:
            checks[program] = reply
    if crashes and not checks:
        raise UsageError(f"No setting can be trained. {crashes[0].rstrip()}")
    is_continued = plan.out is not None and (user_path(plan.out) / MANIFEST).exists()
    if not crashes and not is_continued:  # a stored sweep's keys can no longer be removed
        per_setting = [inactive for check in checks.values() for inactive in check.inactive_keys]
        plan.user_keys.add_swept_keys(plan.axes).reject_inactive(
            find_inactive_in_sweep(per_setting, plan.axes)
        )
    if user_sized and workers.size > 1 and any(check.platform == "tpu" for check in checks.values()):
        raise UsageError(
            f"sweep.workers is {workers.size}, but a TPU serves one process at a time.\nLeave it out."
        )
    if not user_sized and (sharers := min(cores, *(check.sharers for check in checks.values()))) > 1:
        workers.share_among(sharers)
    return checks


def group_trials(
    plan: SweepPlan, folder: SweepFolder, checks: dict[str, CheckResult], min_groups: int
) -> Iterator[list[Trial]]:
    """The waiting trials, in groups of like size that each train as one job.

    Args:
      checks: from `check_settings`. Trials whose program cannot be vmapped are each a group of one.
      min_groups: the number of workers that the groups should be small enough to keep busy
    """
    by_program: dict[str, list[Trial]] = {}
    for trial in (waiting := folder.waiting()):
        by_program.setdefault(plan.program_id(folder.manifest.settings[trial.number]), []).append(trial)
    max_size = min(plan.config.group_size, math.ceil(len(waiting) / min_groups))
    vmappable = {program for program, check in checks.items() if check.vmappable}
    for program, trials in by_program.items():
        # Most of a search's programs were drawn after the checks.
        together = len(vmappable) == len(checks) if plan.is_search else program in vmappable
        size = math.ceil(len(trials) / math.ceil(len(trials) / max_size)) if together else 1
        yield from (trials[start : start + size] for start in range(0, len(trials), size))


def train_groups(
    plan: SweepPlan, folder: SweepFolder, groups: list[list[Trial]], workers: Workers, display: Display
) -> None:
    """Train each group as a job, and record its trials as they end.

    A trial that was stopped goes on from its checkpoint. It starts again if that is of no use, or on a
    cluster, which is sent none. When a group crashes as a whole, its unfinished trials go again, each alone.
    """
    cores = max(machine.core_count() // min(workers.size, len(groups)), 1)
    finished, settings = _returns_to_prune_by(plan, folder), folder.manifest.settings
    jobs: dict[futures.Future[Any], list[Trial]] = {}

    def submit(trials: list[Trial]) -> None:
        for trial in trials:
            if isinstance(workers, ClusterWorkers) or not folder.can_resume(trial):
                folder.set_aside(trial)
        configs = {trial.name: plan.trial_keys(settings[trial.number], trial.seed) for trial in trials}
        jobs[workers.train(Job(configs, cores, finished), folder.path / TRIALS)] = trials

    for trials in groups:
        submit(trials)
    written_at = time.monotonic()
    while jobs:
        done, _ = futures.wait(jobs, _UPDATE_SECONDS, futures.FIRST_COMPLETED)
        for future in done:
            if future.cancelled():
                raise UsageError("The cluster's scheduler is gone, or has cancelled a job.\nStart it again.")
            trials, error = jobs.pop(future), future.exception()
            result = JobResult.of(Failure.of(error) if error else future.result())
            folder.write_trial_files(result.files or {})
            for trial in trials:
                failure = result.failures.get(trial.name) or result.crash
                if failure and not folder.summary(trial):
                    if len(trials) == 1 and failure.restart:
                        folder.set_aside(trial)
                    if failure.restart or (failure is result.crash and len(trials) > 1):
                        submit([trial])
                        continue
                    folder.record_failure(trial, failure)
                display.show_ended(folder, trial)
        if not done:
            display.show_progress(folder, [trial for job in jobs if job.running() for trial in jobs[job]])
        elif time.monotonic() > written_at + _UPDATE_SECONDS:
            folder.write_tables()
            written_at = time.monotonic()


def _returns_to_prune_by(plan: SweepPlan, folder: SweepFolder) -> list[dict[int, float]] | None:
    """The `returns_by_tenth` of the finished trials, or None if the sweep does not prune.

    Only earlier batches count, so that a search which is resumed prunes as it would have.
    """
    if not (plan.is_search and plan.config.prune):
        return None
    first = folder.waiting()[0].number // plan.config.batch * plan.config.batch  # of the current batch
    finished = [x for x in folder.manifest.trials() if x.number < first and folder.status(x) == "finished"]
    return [
        returns_by_tenth(read_curve(folder.trial_path(x)), folder.summary(x)["env_steps"]) for x in finished
    ]
