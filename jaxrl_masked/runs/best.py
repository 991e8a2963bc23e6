"""Evaluating a run as it goes and at its end, and keeping the weights that did best."""

import math
import random
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from jaxrl_masked.config.schema import Config
from jaxrl_masked.core.capping import ReturnStats, compute_capped_penalty, compute_ranking_scores
from jaxrl_masked.core.types import Tree
from jaxrl_masked.envs.loading import is_env_instance
from jaxrl_masked.evaluation.results import Evaluation
from jaxrl_masked.runs.evaluating import RunEvaluator
from jaxrl_masked.runtime.named_arrays import as_tree, named_arrays
from jaxrl_masked.training.loop import Report

_MIN_STEPS_APART = 200_000  # for auto, so that a short run spends no time on this
_EPISODE_KEYS = ("env", "env_kwargs.", "eval.env", "eval.episodes", "eval.max_steps", "eval.opponent")
_SUMMARY_KEYS = (
    *("eval_return_mean", "eval_return_interval", "eval_episodes", "eval_length_mean", "eval_capped"),
    *("eval_capped_return_mean", "eval_completed_return_min", "eval_reward_min"),
)


@contextmanager
def _restore_global_generators() -> Iterator[None]:
    """Undo any seeding of `random` and `np.random`, after which training would repeat its random numbers."""
    python_state = random.getstate()
    numpy_state = np.random.get_state(legacy=False)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


class BestPolicy:
    """The weights with the highest return so far. Every evaluation plays the same episodes.

    Capped episodes count as in `core.capping`.

    Args:
      changes: the keys that a resumed run has changed; if its episodes are others, the best is measured again
      save: is given each new best's weights
    """

    def __init__(
        self, config: Config, changes: Iterable[str], evaluate: RunEvaluator, save: Callable[[Tree], None]
    ) -> None:
        self._evaluate, self._save, self._seed, self._every = evaluate, save, config.seed, config.eval.every
        self._may_fail = self._every == "auto"  # until an evaluation has worked beside training
        if self._may_fail:  # an environment of which there is one may not allow a second
            single = config.eval.env is None and (is_env_instance(config.env) or config.num_envs == 1)
            self._every = None if single else max(config.total_steps // 10, _MIN_STEPS_APART)
        self._other_episodes = any(key.startswith(_EPISODE_KEYS) for key in changes)
        self._evaluated_at, self._steps, self._weights = 0, 0, None
        self._total_steps = config.total_steps
        self._summary: dict[str, Any] = {}  # of its evaluation; empty while that is unknown

    @property
    def figures(self) -> dict[str, Any]:
        """Its part of `summary.json`."""
        figures = {f"best_{key}": self._summary.get(key) for key in _SUMMARY_KEYS}
        return figures | {"best_env_steps": self._steps}

    def is_eligible(self, baseline: Evaluation | None) -> bool:
        """Return False if the best completed no episode, and its lead over the `baseline` is unpaid cost."""
        stats = ReturnStats.from_summary(self._summary)
        if baseline is None or stats.capped_fraction < 1:
            return True
        penalty = compute_capped_penalty([stats, baseline.get_stats()])
        charged = penalty.apply(stats.return_mean)
        return bool(charged == stats.return_mean or charged > baseline.return_mean)

    def review(self, report: Report, doing: Callable[[str], Any], *, last: bool) -> None:
        """Evaluate if that is due, and add the return to the report's metrics; otherwise add NaN.

        Args:
          doing: gives a context in which the display names what is being done
        """
        report.metrics["eval_return_mean"] = math.nan
        if last or not self._every or report.env_steps // self._every <= self._evaluated_at // self._every:
            return
        try:
            with doing("evaluating"), _restore_global_generators():
                report.metrics["eval_return_mean"] = self.evaluate(report).return_mean
            self._may_fail = False
        except Exception as error:
            if not self._may_fail:
                raise
            # A simulator may have only so many ports or licences. The final evaluation has them to itself.
            advice = "The run goes on, and is evaluated only at its end. eval.every=off skips this attempt."
            warnings.warn(f"An evaluation beside training failed: {error!r}\n{advice}", stacklevel=1)
            self._every = None

    def evaluate(self, report: Report) -> Evaluation:
        """Evaluate the report's weights, and keep them unless they do worse than the best."""
        endless_steps = None if report.episodes else self._total_steps
        result = self._evaluate(report.weights, self._seed, endless_steps=endless_steps)
        self._evaluated_at = report.env_steps
        if self._weights is not None and self._summary.get("eval_episodes") != result.episodes:
            self._summary = self._evaluate(self._weights, self._seed, endless_steps=endless_steps).summary()
        summary = result.summary()
        scores = compute_ranking_scores([ReturnStats.from_summary(x) for x in (summary, self._summary) if x])
        if scores[0] >= scores[-1]:
            self._summary = summary
            self._steps, self._weights = report.env_steps, report.weights
            self._save(self._weights)
        return result

    def snapshot(self) -> dict[str, Any]:
        """Its part of a checkpoint."""
        weights = named_arrays(self._weights)
        return {"evaluated_at": self._evaluated_at, "figures": self.figures, "weights": weights}

    def restore(self, checkpoint: dict[str, Any], weights: Tree) -> None:
        """Go on from a checkpoint. Its own `weights` are the best if the run's final evaluation found so."""
        saved, self._evaluated_at = checkpoint["best"], checkpoint["best"]["evaluated_at"]
        figures = checkpoint.get("final", saved["figures"])
        if steps := figures["best_env_steps"]:
            self._steps, latest = steps, steps == checkpoint["env_steps"]
            # Without this key its capped episodes are unknown, so it is measured again.
            if "best_eval_capped" in figures and not self._other_episodes:
                values = {key: figures[f"best_{key}"] for key in _SUMMARY_KEYS}
                self._summary = {key: value for key, value in values.items() if value is not None}
            self._weights = weights if latest else as_tree(weights, saved["weights"])
            self._save(self._weights)
