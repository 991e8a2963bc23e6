"""A sweep's folder: its trials, and the tables that compare them."""

import csv
import io
import itertools
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from jaxrl_masked.config.parsers import as_typed
from jaxrl_masked.config.reading import read_mapping
from jaxrl_masked.config.writing import dump
from jaxrl_masked.config.yaml_text import parse_yaml
from jaxrl_masked.errors import UsageError
from jaxrl_masked.runs.results import read_summary
from jaxrl_masked.sweeps.manifest import MANIFEST, TRIALS, SweepManifest, Trial, manifest_for
from jaxrl_masked.sweeps.plan import SweepPlan
from jaxrl_masked.sweeps.ranking import get_comparable_returns, score
from jaxrl_masked.sweeps.workers.job import Failure
from jaxrl_masked.system.files import user_path, write_atomically
from jaxrl_masked.system.run_files import (
    BEST_CONFIG,
    CHECKPOINTS,
    CONFIG,
    LOCK,
    SUMMARY,
    env_short_name,
    new_folder,
)

RESULTS, RANKING, BEST, PLOT = "results.csv", "ranking.csv", BEST_CONFIG, "plot.png"
ERROR, UNFINISHED = "error.txt", "unfinished"
_SUMMARY_COLUMNS = ("eval_return_mean", "eval_return_std", "env_steps")  # that results.csv repeats

Line = dict[str, Any]  # of a CSV file, by column


class SweepFolder:
    """The files of a sweep: its manifest, a run folder for each trial, and the tables of results."""

    def __init__(self, path: Path, manifest: SweepManifest) -> None:
        self.path, self.manifest = path, manifest
        self._summaries: dict[Trial, dict[str, Any]] = {}

    def trial_path(self, trial: Trial) -> Path:
        """The path of a trial's run folder."""
        return self.path / TRIALS / trial.name

    def summary(self, trial: Trial) -> dict[str, Any]:
        """The contents of a trial's `summary.json`, which are empty unless it has finished."""
        if trial not in self._summaries and (summary := read_summary(self.trial_path(trial))):
            self._summaries[trial] = summary
        return self._summaries.get(trial, {})

    def status(self, trial: Trial) -> str:
        """A trial's status: `finished`, `pruned`, `diverged`, `failed` or `waiting`."""
        if summary := self.summary(trial):
            return "pruned" if summary.get("stopped_early") else "finished"
        return self.manifest.failures.get(trial.name, {}).get("status", "waiting")

    def waiting(self) -> list[Trial]:
        """The trials that have not ended, whether or not they have begun."""
        return [trial for trial in self.manifest.trials() if self.status(trial) == "waiting"]

    def can_resume(self, trial: Trial) -> bool:
        """Whether the trial was stopped with a checkpoint. One that failed starts again, on mended code."""
        has_checkpoint = any(x.name.isdecimal() for x in (self.trial_path(trial) / CHECKPOINTS).glob("*"))
        return has_checkpoint and not (self.trial_path(trial) / ERROR).exists()

    def set_aside(self, trial: Trial) -> None:
        """Move what a trial's last attempt left to `unfinished/`, so that it can start again."""
        if self.trial_path(trial).exists():
            (self.path / UNFINISHED).mkdir(exist_ok=True)
            paths = (self.path / UNFINISHED / f"{trial.name}-{n}" for n in itertools.count(1))
            self.trial_path(trial).rename(next(path for path in paths if not path.exists()))

    def write_trial_files(self, files: dict[str, bytes]) -> None:
        """Write the files that a cluster sent. A summary comes last: it says that the others are there."""
        for name in sorted(files, key=lambda name: name.endswith(SUMMARY)):
            (self.path / TRIALS / name).parent.mkdir(parents=True, exist_ok=True)
            path, data = self.path / TRIALS / name, files[name]
            if path.name == CONFIG:  # which says that it was saved in the worker's folder
                data = dump(parse_yaml(data, name), path.parent).encode()
            write_atomically(path, data)

    def record_failure(self, trial: Trial, failure: Failure) -> None:
        """Record a trial's failure, in its `error.txt` and in the manifest."""
        self.trial_path(trial).mkdir(parents=True, exist_ok=True)
        write_atomically(self.trial_path(trial) / ERROR, failure.details.encode(errors="replace"))
        self.manifest.failures[trial.name] = {"status": failure.status, "error": failure.message}
        self.manifest.write(self.path)

    def results(self) -> list[Line]:
        """The lines of `results.csv`, one for each trial."""
        return [
            {"trial": trial.name, "status": self.status(trial), "seed": trial.seed}
            | self._setting_columns(trial.number)
            | {key: self.summary(trial).get(key) for key in _SUMMARY_COLUMNS}
            | {key: self.summary(trial).get(key) for key in self._info_columns()}
            | {"error": self.manifest.failures.get(trial.name, {}).get("error")}
            for trial in self.manifest.trials()
        ]

    def get_returns(self) -> list[list[float]]:
        """Return each setting's comparable final returns, one for each seed on which it was evaluated."""
        summaries = {trial: self.summary(trial) for trial in self.manifest.trials()}
        returns: list[list[float]] = [[] for _ in self.manifest.settings]
        for trial, value in get_comparable_returns(summaries).items():
            returns[trial.number].append(value)
        return returns

    def ranking(self) -> list[Line]:
        """The lines of `ranking.csv`, one for each setting that has a return.

        The best come first, but those that lack a seed's return come after those that do not.
        """
        lines = []
        for number, returns in enumerate(self.get_returns()):
            if returns:
                figures = {key: None if math.isnan(x) else x for key, x in score(returns)._asdict().items()}
                figures |= {"seeds": len(returns), "capped_fraction": self._get_capped_fraction(number)}
                setting = {"setting": number} | self._setting_columns(number)
                lines.append(setting | figures | self._info_means(number))
        lines.sort(key=_get_ranking_key)
        return [{"rank": rank} | line for rank, line in enumerate(lines, 1)]

    def write_tables(self) -> None:
        """Write `results.csv` and `ranking.csv`, and copy the best setting's config to `best.yaml`."""
        if results := self.results():
            write_atomically(self.path / RESULTS, _csv_bytes(results))
        if ranking := self.ranking():
            write_atomically(self.path / RANKING, _csv_bytes(ranking))
            best = next(filter(self.summary, (Trial(ranking[0]["setting"], x) for x in self.manifest.seeds)))
            config = dump(read_mapping(self.trial_path(best) / CONFIG), self.path)
            write_atomically(self.path / BEST, config.encode())

    def _get_capped_fraction(self, number: int) -> float:
        """Return the fraction of a setting's evaluation episodes that were cut at `eval.max_steps`."""
        summaries = [self.summary(Trial(number, seed)) for seed in self.manifest.seeds]
        episode_count = sum(summary.get("eval_episodes", 0) for summary in summaries)
        return sum(summary.get("eval_capped", 0) for summary in summaries) / max(episode_count, 1)

    def _info_columns(self) -> list[str]:
        """The keys under which the trials' summaries have the numbers of `info_keys`."""
        return [f"eval_info_{name}" for name in self.manifest.definition.get("info_keys", ())]

    def _info_means(self, number: int) -> Line:
        """A setting's mean of each of `info_keys`, over the seeds that have it."""
        summaries, means = [self.summary(Trial(number, seed)) for seed in self.manifest.seeds], {}
        for key in self._info_columns():
            known = [x[key] for x in summaries if x.get(key) is not None]
            means[key] = sum(known) / len(known) if known else None
        return means

    def _setting_columns(self, number: int) -> Line:
        """A setting's value of every swept key, which is None for another agent's keys."""
        return dict.fromkeys(self.manifest.swept) | self.manifest.settings[number]


def check_free(plan: SweepPlan) -> None:
    """Refuse an `out` that holds any file of a run or a sweep, unless `plan` continues that sweep."""
    path = None if plan.out is None else user_path(plan.out)
    if path and not (path / MANIFEST).exists():
        for name in (CONFIG, RESULTS, RANKING, BEST, PLOT, TRIALS, UNFINISHED):
            if os.path.lexists(path / name):
                raise UsageError(f"out is {plan.out}, which already holds {name}.\nChoose another out.")
    manifest_for(path, plan)


@contextmanager
def claim_folder(plan: SweepPlan) -> Iterator[SweepFolder]:
    """Make or open the sweep's folder, and hold its lock. The tables are written however the block ends."""
    title = f"{env_short_name(plan.base['env'])}-sweep" if plan.base.get("env") else "sweep"
    try:
        path = new_folder(title) if plan.out is None else user_path(plan.out)
        path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(path / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        fix = "Wait for it, or choose another out."
        raise UsageError(f"Another sweep is running in {path}.\n{fix}") from None
    except OSError as error:
        where = plan.out or "under runs/"
        raise UsageError(f"Cannot make the folder {where}: {error.strerror}.\nChoose another out.") from None
    with lock:
        folder = SweepFolder(path, manifest_for(path, plan))
        folder.manifest.write(path)
        try:
            yield folder
        finally:
            folder.write_tables()


def _get_ranking_key(line: Line) -> tuple[float, ...]:
    low = -math.inf if line["low"] is None else line["low"]
    return -line["seeds"], -line["iqm"], line["capped_fraction"], -low


def _csv_bytes(lines: list[Line]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([list(lines[0]), *(map(_csv_cell, line.values()) for line in lines)])
    return text.getvalue().encode(errors="replace")


def _csv_cell(value: Any) -> str:
    """A value as text. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return "" if value is None else as_typed(value)
