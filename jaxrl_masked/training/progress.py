"""The host's part of a run that learns by playing, whether alone or in a vmapped group."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxrl_masked.core.types import Tree
from jaxrl_masked.recordings.stream import StreamPosition
from jaxrl_masked.rollouts.episodes import EpisodeStats, RolloutOutcomes
from jaxrl_masked.runtime.named_arrays import named_arrays
from jaxrl_masked.self_play.pool import Pool
from jaxrl_masked.training.loop import Report, Stopwatch, check_finite
from jaxrl_masked.training.setup import Setup

# Reports are spaced by steps and not by the clock, so that a seed gives the same ones every time.
_REPORTS, _MAX_STEPS_APART = 200, 100_000


def report_spacing(total_steps: int) -> int:
    """The steps after a report beyond which the next is due."""
    return min(total_steps // _REPORTS, _MAX_STEPS_APART)


class Progress:
    """Adds one run's iterations up into reports, and holds its demonstrations and its pool of opponents.

    Args:
      saved: the snapshot to go on from, which is empty for a new run
    """

    def __init__(self, setup: Setup, stopwatch: Stopwatch, saved: dict[str, Any]) -> None:
        config, agent, self._stopwatch = setup.config, setup.agent, stopwatch
        self._rows = agent.num_envs * agent.rollout_length
        self._last_start, self._spacing = config.total_steps - self._rows, report_spacing(config.total_steps)
        self._info_keys = config.info_keys
        self._advice: Callable[[Mapping[str, float]], str | None] | None = agent.advice
        self._position = StreamPosition(**saved.get("demos", {}))
        self._learned = dict(vars(self._position))  # as of the latest rollout that was learned from
        self.demos, self.stats = setup.demos(self._position), EpisodeStats(agent.num_envs)
        self.pool: Pool | None = None
        if setup.opponent and setup.opponent.has_pool:
            self.pool = Pool(config.self_play, config.seed, config.total_steps, agent.num_envs)

        own = saved.get("progress", {})
        # The first report is due at once, so that there is a policy to keep.
        self.stats.steps, self.iteration, self._episodes, self._due = own.get("counts", (0, 0, 0, 0))
        self._earlier_seconds, self._updates = own.get("seconds", 0), own.get("updates", [])
        self._reward_sum, self._reward_count = own.get("rewards", (0.0, 0))  # since the previous report
        self._ended = [own.get("ended", np.zeros((2 + len(self._info_keys), 0)))]  # returns, lengths, infos
        if saved and setup.on_device:  # Gymnasium environments begin new episodes
            self.stats.returns[:], self.stats.lengths[:] = own["running"]
        if saved and self.pool:
            self.pool.restore(saved["runner"]["pool"], setup.policy_data(None).weight_shapes())

    @property
    def done(self) -> bool:
        """Whether another rollout could pass `total_steps`."""
        return self.stats.steps > self._last_start

    def iterations_ahead(self, *, until_report: bool) -> int:
        """The iterations that are sure to be made before the run is done or, if asked, has its next report.

        A rollout has at most as many steps as rows, so only the last of them can be the one that ends there.
        """
        limit = min(self._due, self._last_start) if until_report else self._last_start
        return max(limit - self.stats.steps, 0) // self._rows + 1

    def add(
        self, outcomes: RolloutOutcomes, metrics: Mapping[str, Any], weights: Callable[[], Tree]
    ) -> Report | None:
        """Take in one iteration, and give a report if one is due. `weights` gives a copy of the latest."""
        steps_before = self.stats.steps
        running_before = self.stats.returns.sum()
        finished = self.stats.add(outcomes)
        self._reward_sum += float(finished.returns.sum() + self.stats.returns.sum() - running_before)
        self._reward_count += self.stats.steps - steps_before
        if self.pool:
            self.pool.note_ends(finished.env)
        self._ended.append(np.stack([finished.returns, finished.lengths, *finished.infos.T]))
        self._updates.append({name: float(value) for name, value in metrics.items()})
        self.iteration = min(self.iteration + 1, 2**31 - 1)  # it is an int32 on the device
        self._learned = dict(vars(self._position))
        check_finite(self._updates[-1], self.stats.steps)
        return self._report(weights()) if self.stats.steps > self._due else None

    def snapshot(self, state: Tree, runner: dict[str, Any]) -> dict[str, Any]:
        """The run's whole snapshot, given the agent's `state` on the host and the `runner`'s own snapshot."""
        own = {
            "counts": [self.stats.steps, self.iteration, self._episodes, self._due],
            "seconds": self._earlier_seconds + self._stopwatch.read(),
            "running": [self.stats.returns, self.stats.lengths],
            "ended": np.concatenate(self._ended, axis=1),
            "updates": self._updates,
            "rewards": [self._reward_sum, self._reward_count],
        }
        runner = runner | ({"pool": self.pool.snapshot(self.stats.steps)} if self.pool else {})
        return {"agent": named_arrays(state), "runner": runner, "demos": self._learned, "progress": own}

    def _report(self, weights: Tree) -> Report:
        (returns, lengths, *infos), updates = np.concatenate(self._ended, axis=1), self._updates
        self._ended, self._updates = [np.zeros((2 + len(infos), 0))], []
        self._episodes += len(returns)
        self._due = min(self.stats.steps + self._spacing, self._last_start)
        measured = {name: [x[name] for x in updates if not math.isnan(x[name])] for name in updates[0]}
        means = {name: sum(values) / len(values) if values else math.nan for name, values in measured.items()}
        if self._advice and (advice := self._advice(means)):
            warnings.warn(advice, stacklevel=1)
            self._advice = None
        for name, values in zip(self._info_keys, infos, strict=True):
            known = values[~np.isnan(values)]
            means[f"info_{name}"] = float(known.mean()) if len(known) else math.nan
        reward_per_step = self._reward_sum / max(self._reward_count, 1)
        self._reward_sum = 0.0
        self._reward_count = 0
        return Report(
            env_steps=self.stats.steps,
            episodes=self._episodes,
            seconds=self._earlier_seconds + self._stopwatch.read(),
            return_mean=float(returns.mean()) if len(returns) else math.nan,
            length_mean=float(lengths.mean()) if len(lengths) else math.nan,
            metrics=means,
            weights=weights,
            reward_per_step=reward_per_step,
        )


class OnlineTrainer:
    """The part of a `Trainer` that every way of playing shares: a `Progress` for each run."""

    ahead = False

    def __init__(
        self, setups: list[Setup], saved: list[dict[str, Any]], stopwatch: Stopwatch | None = None
    ) -> None:
        self.stopwatch = stopwatch or Stopwatch()
        self._progress = [Progress(x, self.stopwatch, own) for x, own in zip(setups, saved, strict=True)]

    def done(self, run: int) -> bool:
        return self._progress[run].done

    def env_steps(self, run: int) -> int:
        return self._progress[run].stats.steps
