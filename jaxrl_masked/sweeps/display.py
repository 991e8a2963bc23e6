"""A sweep's output in the terminal: plain lines, with one for each trial that ends."""

import math
import shlex
from collections import Counter

from jaxrl_masked.core.intervals import Estimate
from jaxrl_masked.runs.results import read_curve
from jaxrl_masked.sweeps.folder import BEST, ERROR, PLOT, RANKING, RESULTS, SweepFolder
from jaxrl_masked.sweeps.manifest import Trial
from jaxrl_masked.sweeps.plan import SweepPlan, describe

_TOP_SETTINGS = 10  # that are listed at the end


class Display:
    """Prints a sweep's progress, unless the sweep is quiet. The methods are in the order of their calls."""

    def __init__(self, plan: SweepPlan) -> None:
        self._plan, self._num_ended = plan, 0
        self._num_settings = plan.config.samples if plan.is_search else len(plan.example_settings())
        self._num_trials = self._num_settings * len(plan.seeds)

    def show_plan(self) -> None:
        """Print how many trials, settings and seeds there are."""
        how = f", drawn by {self._plan.config.search}" if self._plan.is_search else ""
        settings, seeds = _plural(self._num_settings, "setting"), _plural(len(self._plan.seeds), "seed")
        self._print(f"sweep  {_plural(self._num_trials, 'trial')}: {settings}{how} x {seeds}\nChecking...")

    def show_notice(self, notice: str | None) -> None:
        """Print a worker's notice of a GPU that JAX cannot use, if it has one."""
        if notice:
            self._print(f"device cpu. {notice}")

    def show_folder(self, folder: SweepFolder) -> None:
        """Print the folder's path, and how many of its trials have ended already, or have a checkpoint."""
        self._num_ended = ended = len(list(folder.manifest.trials())) - len(folder.waiting())
        self._print(f"out    {folder.path}" + (f", with {ended:,} already done" if ended else ""))
        if not self._plan.config.cluster and (begun := sum(map(folder.can_resume, folder.waiting()))):
            self._print(f"resume {_plural(begun, 'trial')}, each from its checkpoint")

    def show_groups(self, groups: list[list[Trial]]) -> None:
        """Print how many trials are about to train in vmapped groups, and how many alone."""
        sizes, alone = [len(x) for x in groups if len(x) > 1], sum(len(x) == 1 for x in groups)
        parts = [f"{sum(sizes):,} in {_plural(len(sizes), 'vmapped group')}"] if sizes else []
        self._print(f"Training {' and '.join(parts + [f'{alone:,} alone'] * bool(alone))}...")

    def show_progress(self, folder: SweepFolder, trials: list[Trial]) -> None:
        """Print how far those of `trials` have come that have reported, and not yet finished."""
        curves = [read_curve(folder.trial_path(trial)) for trial in trials if not folder.summary(trial)]
        if steps := [curve[-1][0] for curve in curves if curve]:
            self._print(f"       {len(steps):,} running, at {sum(steps) // len(steps):,} steps on average")

    def show_ended(self, folder: SweepFolder, trial: Trial) -> None:
        """Print the return or the error of a trial that has just ended."""
        self._num_ended += 1
        status, summary = folder.status(trial), folder.summary(trial)
        if summary:
            low, high = (
                math.nan if x is None else x for x in summary.get("eval_return_interval", (None, None))
            )
            result = f"return {Estimate(summary['eval_return_mean'], math.nan, (low, high))}"
            result += f", with {summary['eval_capped']:,} episodes cut" if summary.get("eval_capped") else ""
            result += ", pruned" if status == "pruned" else ""
        else:
            result = f"{status}: {folder.manifest.failures[trial.name]['error']}"
        setting = describe(folder.manifest.settings[trial.number])
        self._print(f"{f'{self._num_ended}/{self._num_trials}':6} {trial.name}  {setting}  {result}")

    def show_stopped(self, folder: SweepFolder) -> None:
        """Print what a sweep that has stopped early has kept, and how to continue it."""
        waiting, out = folder.waiting(), shlex.quote(f"out={folder.path}")
        ended, saved = (
            len(list(folder.manifest.trials())) - len(waiting),
            sum(map(folder.can_resume, waiting)),
        )
        kept = f"Kept: {_plural(ended, 'trial')} that ended, and a checkpoint of {saved:,} more."
        self._print(f"Stopped early. {kept}\nTo go on, repeat the command with {out}")

    def show_ranking(self, folder: SweepFolder) -> None:
        """Print how the trials ended, the best settings, and where the results are."""
        counts = Counter(map(folder.status, folder.manifest.trials()))
        errors = f" Each of those has its cause in {ERROR}." if counts["failed"] or counts["diverged"] else ""
        self._print(f"\nTrials: {', '.join(f'{n:,} {status}' for status, n in counts.items())}.{errors}")
        intervals = (
            "with 95% intervals" if len(folder.manifest.seeds) > 1 else "with no interval from one seed"
        )
        self._print(f"The best, by interquartile mean over seeds, {intervals}:")
        for line in folder.ranking()[:_TOP_SETTINGS]:
            missing = len(folder.manifest.seeds) - line["seeds"]
            figures = f"{line['iqm']:.4g}"
            figures += "" if line["low"] is None else f" ({line['low']:.4g} to {line['high']:.4g})"
            setting = describe(folder.manifest.settings[line["setting"]])
            note = f"  (lacks {_plural(missing, 'seed')})" if missing else ""
            note += f"  ({line['capped_fraction']:.0%} of episodes cut)" if line["capped_fraction"] else ""
            infos = {key: x for key, x in line.items() if key.startswith("eval_info_") and x is not None}
            note += "".join(f"  {key.removeprefix('eval_info_')} {x:.4g}" for key, x in infos.items())
            self._print(f"{line['rank']:4}. {figures:28} {setting}{note}")
        self._print(f"\n{RESULTS}, {RANKING} and {PLOT} are in {folder.path}. To train the best again:")
        self._print(f"    jaxrl-masked train {shlex.quote(str(folder.path / BEST))}")

    def _print(self, text: str) -> None:
        if not self._plan.quiet:
            print(text, flush=True)


def _plural(count: int, noun: str) -> str:
    """A count with its noun, such as "1 seed" or "3 seeds"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
