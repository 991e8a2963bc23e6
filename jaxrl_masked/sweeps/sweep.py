"""`jm.sweep`, which checks the settings, trains the trials and ranks them. Only its workers import JAX."""

import dataclasses
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from jaxrl_masked.config.reading import ConfigSource
from jaxrl_masked.errors import UsageError
from jaxrl_masked.sweeps import plot, schedule, search
from jaxrl_masked.sweeps.display import Display
from jaxrl_masked.sweeps.folder import BEST, ERROR, PLOT, SweepFolder, check_free, claim_folder
from jaxrl_masked.sweeps.plan import SweepPlan
from jaxrl_masked.sweeps.ranking import score
from jaxrl_masked.sweeps.workers.cluster import ClusterWorkers, dask_client
from jaxrl_masked.sweeps.workers.import_context import ImportContext
from jaxrl_masked.sweeps.workers.local import LocalWorkers
from jaxrl_masked.sweeps.workers.user_files import collect_user_files
from jaxrl_masked.system import machine, signals
from jaxrl_masked.system.imports import import_extra, refuse_during_import


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sweep:
    """The results of a finished sweep.

    Attributes:
      results: the lines of `results.csv`, one for each trial
      ranking: the lines of `ranking.csv`, the best setting first
      best: the path of `best.yaml`, which `jm.fit` takes
      path: the sweep's folder
    """

    results: list[dict[str, Any]]
    ranking: list[dict[str, Any]]
    best: Path
    path: Path


def sweep(config: ConfigSource = None, /, **overrides: Any) -> Sweep:
    """Train each setting on each seed, and rank them. A sweep that is already in `out` is continued.

    Args:
      config: as for `jm.fit`, with a `sweep` section
      overrides: any key of those, such as `sweep={"seeds": [0, 1], "grid": {"ppo.lr": [3e-4, 1e-3]}}`

    Raises:
      UsageError: for a mistake in any trial's config, or if no trial finishes
    """
    refuse_during_import("jm.sweep")
    if sys.platform == "win32":  # its workers are ended by signals, and would never answer
        raise UsageError("Sweeps run on Linux and macOS.\nUse WSL, or train each setting with jm.fit.")
    plan = SweepPlan(config, overrides)
    check_free(plan)
    if plan.is_search:
        search.import_optuna()  # so that a missing package is reported before any work
    if cluster := plan.config.cluster:
        import_extra("dask", "distributed", needed_by="sweep.cluster")
    configs = [plan.trial_keys(setting, plan.seed) for setting in plan.example_settings()]
    size = machine.core_count() if cluster else plan.config.workers or machine.core_count()
    display, context = Display(plan), ImportContext.of(configs)
    display.show_plan()
    with signals.raising_sigterm(), ExitStack() as stack:
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        share_gpu = bool(plan.config.workers and not cluster)
        local = stack.enter_context(closing(LocalWorkers(size, cache, context, share_gpu=share_gpu)))
        workers: schedule.Workers = local
        checks = schedule.check_settings(plan, local)
        if cluster in (None, "local"):
            display.show_notice(next(iter(checks.values())).notice)
        if cluster:
            local.close()
            code = {file for check in checks.values() for file in check.code}
            user_files = collect_user_files(code, configs, plan.config.files)
            client = stack.enter_context(dask_client(cluster, plan.config.workers or local.size))
            workers = ClusterWorkers(client, user_files, plan.config.workers, context)
            stack.callback(workers.close)
        # The workers end before the folder is given up.
        with claim_folder(plan) as folder, closing(workers):
            display.show_folder(folder)
            try:
                while folder.waiting() or (plan.is_search and _draw_batch(plan, folder)):
                    groups = list(schedule.group_trials(plan, folder, checks, workers.size if cluster else 1))
                    display.show_groups(groups)
                    schedule.train_groups(plan, folder, groups, workers, display)
            except BaseException:
                display.show_stopped(folder)
                raise
    return _finish(folder, display)


def _draw_batch(plan: SweepPlan, folder: SweepFolder) -> bool:
    """Add a search's next settings to the manifest, given the results so far. False if there are no more."""
    manifest = folder.manifest
    scores = [score(x).iqm if len(x) == len(manifest.seeds) else None for x in folder.get_returns()]
    if drawn := search.draw_settings(plan, manifest.settings, scores):
        manifest.settings += drawn
        manifest.write(folder.path)
    return bool(drawn)


def _finish(folder: SweepFolder, display: Display) -> Sweep:
    """Draw the plot, show the ranking and return the results; or raise if no trial has finished."""
    if not (ranking := folder.ranking()):
        first = next(folder.manifest.trials())
        raise UsageError(
            f"No trial finished. {first.name}: {folder.manifest.failures[first.name]['error']}\n"
            f"See {folder.trial_path(first) / ERROR}."
        )
    plot.draw(plot.sweep_series(folder), folder.path / PLOT)
    display.show_ranking(folder)
    return Sweep(results=folder.results(), ranking=ranking, best=folder.path / BEST, path=folder.path)
