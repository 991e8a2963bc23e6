"""What is done with one run's reports: its metrics, evaluations, display, callback and checkpoints."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl_masked.config.writing import to_yaml
from jaxrl_masked.core.types import Tree
from jaxrl_masked.errors import Diverged, UsageError
from jaxrl_masked.evaluation.results import NOT_EVALUATED, Evaluation
from jaxrl_masked.runs import resuming
from jaxrl_masked.runs.best import BestPolicy
from jaxrl_masked.runs.display import Display
from jaxrl_masked.runs.evaluating import Baselines, RunEvaluator
from jaxrl_masked.runs.folder import NullRunFolder, RunFolder
from jaxrl_masked.runs.opening import OpenedRun
from jaxrl_masked.system.run_files import BEST_POLICY, POLICY, SNAPSHOTS
from jaxrl_masked.training import hosts
from jaxrl_masked.training.loop import Report, StepResult, Trainer

Stop = Callable[[Report], bool]  # is shown each report, and ends the run there by returning true


class RunManager:
    """The consumer of one run's reports. Making one claims the run's folder, and `close` frees it.

    Args:
      evaluate: None if the run has no environment
      began: when the run began, by `time.perf_counter`
      in_sweep: if so it prints nothing, whatever the config says, and spends no time on sampled play
    """

    def __init__(
        self, run: OpenedRun, evaluate: RunEvaluator | None, stop: Stop | None, began: float, in_sweep: bool
    ) -> None:
        self._run, self._evaluate, self._stop, self._began = run, evaluate, stop, began
        self._in_sweep = in_sweep
        self.config = config = run.setup.config
        writes = hosts.is_writer(config.hosts)
        self._folder = RunFolder(config, run.resumed) if writes else NullRunFolder()
        self.close = self._folder.close
        self.path = Path(hosts.from_writer(config.hosts, str(self._folder.path)))
        self.display = Display(run, self.path, quiet=in_sweep or config.quiet or not writes)
        self._best = None
        if evaluate and not run.setup.split:  # an offline run chooses by its held-out episodes
            self._best = BestPolicy(config, run.changes, evaluate, partial(self._save_policy, BEST_POLICY))
        self._checkpoint_steps, self._policy_steps = run.saved.get("env_steps"), 0
        self._taken_over = run.setup.inherited.taken if run.setup.inherited else run.saved.get("taken_over")
        self.report: Report | None = None  # the latest
        self.stopped = False  # by `stop`

    @contextmanager
    def following(self, trainer: Trainer, number: int, figures: dict[str, Any]) -> Iterator[None]:
        """The time in which this is the trainer's run of that `number`. `figures` go into its summary."""
        self._trainer, self._number, self._figures = trainer, number, figures
        if saved := self._run.saved:
            self.report = saved["report"] and Report(**saved["report"], weights=trainer.weights(number))
            if self._best and saved["best"]:
                self._best.restore(saved, trainer.weights(number))
        try:
            with self.display.progress() as self._show:
                yield
        except BaseException:
            self.keep_policy()
            raise

    def consume(self, result: StepResult) -> None:
        """Evaluate a report if that is due, write it, show it and pass it to `stop`. An error is raised."""
        if isinstance(result, Exception):
            with self._saving_on_failure():
                raise result
        if isinstance(result, Report):
            before, self.report = self.report, result
            if self._best:
                with self._saving_on_failure(unwritten=result), self._trainer.stopwatch.paused():
                    self._best.review(result, self.display.doing, last=self._trainer.done(self._number))
            self._folder.add(result)
            self._keep_snapshot(before.env_steps if before else 0, result)
            self._show(result)
            with self._saving_on_failure():
                self.stopped = bool(self._stop and self._stop(result))

    def save(self) -> None:
        """Write a checkpoint, unless they are off, and the policy."""
        steps, weights = self._trainer.env_steps(self._number), self._trainer.weights(self._number)
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(weights)):
            raise Diverged(
                f"Training diverged at step {steps:,}: the weights or their statistics are not finite.\n"
                "Lower the learning rate, or scale the observations and rewards down."
            )
        wanted = self._run.writes_checkpoints and self.config.checkpoint.seconds is not None
        if wanted and self._checkpoint_steps != steps:
            report = self.report and self.report._replace(summary=dict(self.report.summary))._asdict()
            content = {
                "env_steps": steps,
                "config": to_yaml(self.config, self.path),
                "facts": resuming.facts(self._run.setup),
                "taken_over": self._taken_over,
                "trainer": self._trainer.snapshot(self._number),
                "report": report and {name: x for name, x in report.items() if name != "weights"},
                "best": self._best and self._best.snapshot(),
            }
            with self.display.doing("saving"):
                self._folder.checkpoint(content)
            self._checkpoint_steps = steps
        self._save_policy(POLICY, weights)
        self._policy_steps = steps

    def keep_policy(self) -> None:
        """After an early end, save the latest report's policy unless a later one is saved, and say so."""
        if self.report and self.report.env_steps > self._policy_steps:
            with suppress(UsageError):
                self._save_policy(POLICY, self.report.weights)
                self._policy_steps = self.report.env_steps
        if self._policy_steps:
            self.display.stopped(self._policy_steps, self._checkpoint_steps)

    def finish(self, other_roles: dict[str, Any] | None = None) -> dict[str, Any]:
        """Make the final evaluation, and write and return the summary, with those of any `other_roles`."""
        report, data = self.report, self._run.setup.dataset
        assert report  # a config has room for at least one rollout
        result: Evaluation | None = None
        baselines, seed = Baselines(), self.config.seed
        if self._evaluate:
            with self.display.doing("evaluating"):
                result = self._best.evaluate(report) if self._best else self._evaluate(report.weights, seed)
                baselines = self._evaluate.baselines(
                    report.weights, seed, result, with_sampled=not self._in_sweep
                )
        figures = {
            **(result.summary() if result else NOT_EVALUATED),
            **baselines.summary(),
            "env_steps": report.env_steps,
            "steps_per_second": report.steps_per_second,
            "train_seconds": report.seconds,
            **self._figures,
            **report.summary,
            **({"taken_over": self._taken_over} if self._taken_over is not None else {}),
            **(
                {"skipped_episodes": data.skipped} if data and self.config.imitation.illegal == "skip" else {}
            ),
            **({"stopped_early": True} if self.stopped else {}),
            **({"roles": other_roles} if other_roles else {}),
        }
        best_metrics = self._best.figures if self._best else {}
        if self._best and not self._best.is_eligible(baselines.random):
            best_metrics = dict.fromkeys(best_metrics)
            if hosts.is_writer(self.config.hosts):
                (self.path / BEST_POLICY).unlink(missing_ok=True)
        summary = self._folder.finish(figures, best_metrics, self._began)
        self.display.end(report, result, baselines, summary)
        return summary

    def _keep_snapshot(self, steps_before: int, report: Report) -> None:
        """Save the policy if this report ends one of the run's `checkpoint.snapshots` equal parts."""
        setup, count = self._run.setup, self.config.checkpoint.snapshots
        total = setup.split.total_steps if setup.split else self.config.total_steps
        passed = min(count * report.env_steps // total, count - 1) > count * steps_before // total
        if count and (passed or self._trainer.done(self._number)):
            self._save_policy(f"{SNAPSHOTS}/{report.env_steps}.safetensors", report.weights)

    def _save_policy(self, name: str, weights: Tree) -> None:
        self._folder.save_policy(self._run.setup.policy_data(weights), name)

    @contextmanager
    def _saving_on_failure(self, unwritten: Report | None = None) -> Iterator[None]:
        """Save the run if the user's code raises. Hosts save only together, so it must have just one."""
        try:
            yield
        except Exception:
            if self.report and self._trainer.intact(self._number) and self.config.hosts == 1:
                with suppress(UsageError):  # the first error is the one to tell
                    if unwritten:
                        self._folder.add(unwritten)
                    self.save()
            raise
