"""`jm.Evaluation`: the figures of one player's episodes, in numbers and in words."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxrl_masked.core.capping import NO_PENALTY, CappedPenalty, ReturnStats
from jaxrl_masked.core.intervals import Estimate, estimate, estimate_share
from jaxrl_masked.evaluation.evaluator import Episode, Evaluator
from jaxrl_masked.evaluation.instances import Instance
from jaxrl_masked.evaluation.randomness import Randomness

NOT_EVALUATED = {"eval_return_mean": None, "eval_return_std": None, "eval_episodes": 0}  # for summary.json
_COUNTS = ("length_mean", "episodes", "capped", "best_of", "opponent", "wins", "draws", "losses")
_RANDOMNESS_NOTES = {
    Randomness.HISTORY: "An episode depends on the earlier episodes of its environment copy",
    Randomness.COPY: "Copies of the environment give different episodes for the same seed",
    Randomness.UNSEEDED: "The seed does not determine an episode",
}


class InstanceResult(NamedTuple):
    """How a player did on one instance, as means over its episodes."""

    name: str
    return_mean: float
    infos: dict[str, float]
    best: float | None
    gap: float | None  # the share of `best` by which it fell short; None if that is 0, or an episode was cut


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The result of `jm.evaluate`. Returns are undiscounted, and in the environment's own units.

    The fields from `opponent` to `by_seat` are None outside games. There a seat's return is the mean of its
    team's. The teams with the highest return win, and the game is a draw if all have the same return.
    If all the seats are one team, there is only the return, which is their score.

    Attributes:
      return_mean: the mean return of an episode
      return_std: its standard deviation
      length_mean: the mean number of steps in an episode
      episodes: how many were played
      capped: how many of those were cut at `max_steps`
      returns: of each episode
      opponent: who took the other seats
      wins: games won
      draws: games drawn
      losses: games lost
      by_seat: each seat's wins, draws and losses
      identical: whether there were several episodes, of each instance if any, all with the same observations,
        actions and rewards
      infos: for each of `info_keys`, its number in every episode, or NaN where the last info lacked it
      instances: for each, its `name`, `return_mean`, `infos`, `best` and `gap`
      best_of: the tries at each episode, if that was given
      actions: with `best_of`, each episode's actions, as `step` took them
      opening_moves: in a game, the number of random moves that started each episode
      randomness: what determines an episode: "seed", "global", "history", "copy" or "unseeded"
    """

    return_mean: float
    return_std: float
    length_mean: float
    episodes: int
    capped: int
    returns: tuple[float, ...] = field(repr=False)
    opponent: str | None = None
    wins: int | None = None
    draws: int | None = None
    losses: int | None = None
    by_seat: tuple[tuple[int, int, int], ...] | None = None
    identical: bool = False
    infos: Mapping[str, tuple[float, ...]] = field(default_factory=dict, repr=False, hash=False)
    instances: tuple[InstanceResult, ...] = field(default=(), repr=False, hash=False)
    best_of: int | None = None
    actions: tuple[list[Any], ...] | None = field(default=None, repr=False, compare=False)
    opening_moves: int = 0
    randomness: Randomness = field(default=Randomness.SEED, repr=False)
    _capped_flags: tuple[bool, ...] = field(default=(), repr=False)
    _reward_min: float | None = field(default=None, repr=False)
    _groupings: tuple[tuple[int, ...], ...] = field(default=(), repr=False)  # as `estimate` takes them

    def estimate_return(self) -> Estimate:
        """Return `return_mean`, `return_sem` and `return_interval` together."""
        return estimate_over_episodes(self.returns or [self.return_mean], [self])

    def estimate_info(self, name: str) -> Estimate:
        """Return the estimate of the info `name`, over the episodes that had it."""
        return info_estimate(self.infos[name], get_groupings([self], self.episodes))

    def get_stats(self) -> ReturnStats:
        """Return the statistics that rank it among other evaluations."""
        return ReturnStats.from_summary(self.summary())

    @property
    def return_sem(self) -> float:
        """The standard error of `return_mean`."""
        return self.estimate_return().sem

    @property
    def return_interval(self) -> tuple[float, float]:
        """The 95% interval of `return_mean`."""
        return self.estimate_return().interval

    @property
    def gap_mean(self) -> float | None:
        """The mean gap of the instances that have a best known value, or None if there are none."""
        gaps = [x.gap for x in self.instances if x.gap is not None]
        return float(np.mean(gaps)) if gaps else None

    def summary(self) -> dict[str, Any]:
        """The figures as `summary.json` names them."""
        figures: dict[str, Any] = {"return_mean": self.return_mean, "return_std": self.return_std}
        figures |= {name: getattr(self, name) for name in _COUNTS} | {"gap_mean": self.gap_mean}
        figures |= {"by_seat": self.by_seat and list(map(list, self.by_seat))}
        figures |= {"instances": [x._asdict() for x in self.instances] or None}
        figures |= {"opening_moves": self.opening_moves or None, "reward_min": self._reward_min}
        if self._capped_flags:
            returns = np.array(self.returns)
            is_capped = np.array(self._capped_flags)
            figures["capped_return_mean"] = returns[is_capped].mean() if is_capped.any() else None
            figures["completed_return_min"] = None if is_capped.all() else returns[~is_capped].min()
        known = {name: x for name, x in figures.items() if x is not None}
        known |= {"return_sem": self.return_sem, "return_interval": list(self.return_interval)}
        known |= {f"info_{name}": info_estimate(x).mean for name, x in self.infos.items()}
        return as_json({f"eval_{name}": x for name, x in known.items()})

    def headline(self) -> str:
        """The return and any game's score, in one line."""
        text = f"return {self.estimate_return()} over {self.episodes:,} episode"
        text += "s" * (self.episodes != 1) + (f", each the best of {self.best_of:,}" if self.best_of else "")
        text += f", of which {self.capped:,} were cut at the step cap" if self.capped else ""
        if self.capped == self.episodes:
            reward_per_step = self.return_mean / self.length_mean
            text += f" of {self.length_mean:,.0f}; reward per step {reward_per_step:.4g}"
        text += f", each after {self.opening_moves:,} random opening moves" if self.opening_moves else ""
        if self.by_seat is None:
            return f"{text}, as the score of a team with {self.opponent}" if self.opponent else text
        seats = ", ".join("/".join(map(str, seat)) if any(seat) else "-" for seat in self.by_seat)
        score = f"{self.wins:,} wins, {self.draws:,} draws, {self.losses:,} losses"
        return f"{text}; against {self.opponent} {score} (by seat {seats})"

    def describe_randomness(self) -> str | None:
        """Return a sentence on how the episodes depend on more than their seeds, or None if they do not."""
        if self.randomness not in _RANDOMNESS_NOTES:
            return None
        consequence = ""
        if self.randomness is Randomness.HISTORY:
            consequence = ", so one copy played them all"
        elif self._groupings and len(set(self._groupings[0])) == 1:
            consequence = ", and only one copy played, so there is no interval"
        elif self._groupings:
            consequence = ", so the interval allows for correlated episodes"
        advice = "Use self.np_random for all randomness, in reset and step."
        return f"{_RANDOMNESS_NOTES[self.randomness]}{consequence}. {advice}"

    def __str__(self) -> str:
        lines = [self.headline(), *filter(None, [self.describe_randomness()])]
        for name, values in self.infos.items():
            known = np.count_nonzero(~np.isnan(values))
            where = f", in the {known:,} episodes that had it" if known < self.episodes else ""
            lines.append(
                f"{name} {self.estimate_info(name)}{where}" if known else f"{name} was in no last info"
            )
        if self.instances:
            cells = [
                [x.name, x.return_mean, *x.infos.values(), x.best, percent(x.gap)] for x in self.instances
            ]
            lines.append(table(["instance", "return", *self.infos, "best", "gap"], cells))
        if gaps := sum(x.gap is not None for x in self.instances):
            where = f", on {gaps:,} of the {len(self.instances):,} instances"
            lines.append(f"mean gap {percent(self.gap_mean)}{where * (gaps < len(self.instances))}")
        return "\n".join(lines)


def summarize(
    episodes: Sequence[Episode], evaluator: Evaluator, instances: Sequence[Instance] = ()
) -> Evaluation:
    """The figures of the `episodes` that the `evaluator` played, which take any `instances` in turn."""
    returns = np.array([x.total for x in episodes])
    infos = dict(
        zip(evaluator.opened.interface.info_keys, np.array([x.infos for x in episodes]).T, strict=True)
    )
    game: dict[str, Any] = {}
    if evaluator.opponent and evaluator.opened.game and evaluator.opened.game.cooperative:
        game = {"opponent": evaluator.opponent.name}
    elif evaluator.opponent:
        bins = [3 * seat + 1 - lead for seat, lead in (x.standing for x in episodes)]
        by_seat = np.bincount(bins, minlength=evaluator.opened.seats * 3).reshape(evaluator.opened.seats, 3)
        game = dict(zip(("wins", "draws", "losses"), by_seat.sum(0).tolist(), strict=True))
        game |= {"opponent": evaluator.opponent.name, "by_seat": tuple(map(tuple, by_seat.tolist()))}
    results, kinds = [], max(len(instances), 1)
    different = {(i % kinds, x.checksum) for i, x in enumerate(episodes)}
    for i, instance in enumerate(instances[: len(episodes)]):
        own = slice(i, None, len(instances))
        mean = float(returns[own].mean())
        means = {name: info_estimate(x[own]).mean for name, x in infos.items()}
        are_costs = bool(mean < 0 and returns.max() <= 0)
        gap = instance.gap(means.get(instance.measure or "", mean), returns_are_costs=are_costs)
        gap = None if any(x.capped for x in episodes[own]) else gap
        results.append(InstanceResult(instance.name, mean, means, instance.best, gap))
    return Evaluation(
        return_mean=float(returns.mean()),
        return_std=float(returns.std()),
        length_mean=float(np.mean([x.length for x in episodes])),
        episodes=len(episodes),
        capped=sum(x.capped for x in episodes),
        returns=tuple(returns.tolist()),
        identical=len(episodes) > kinds == len(different),
        infos={name: tuple(x.tolist()) for name, x in infos.items()},
        instances=tuple(results),
        opening_moves=evaluator.opening_moves,
        randomness=episodes[0].randomness,
        _capped_flags=tuple(x.capped for x in episodes),
        _reward_min=min(x.reward_min for x in episodes),
        _groupings=_label_groups(episodes, kinds),
        **game,
    )


def _label_groups(episodes: Sequence[Episode], instance_count: int) -> tuple[tuple[int, ...], ...]:
    """Return labels [N] for each way in which the `episodes` may be correlated: by copy, and by round."""
    randomness = episodes[0].randomness
    copies = tuple(x.copy_index * instance_count + i % instance_count for i, x in enumerate(episodes))
    rounds = tuple(x.round_index * instance_count + i % instance_count for i, x in enumerate(episodes))
    if randomness is Randomness.COPY:
        return (copies,)
    if randomness is Randomness.UNSEEDED:
        return tuple(labels for labels in (copies, rounds) if 1 < len(set(labels)) < len(episodes))
    return ()


def get_groupings(evaluations: Sequence[Evaluation], count: int) -> list[Sequence[int]]:
    """Return the groupings of a quantity that depends on the first `count` episodes of all `evaluations`."""
    groupings: list[Sequence[int]] = [
        labels[:count]
        for evaluation in evaluations
        for labels in evaluation._groupings
        if evaluation.randomness is Randomness.COPY or len(set(labels[:count])) > 1
    ]
    instance_count = len(evaluations[0].instances)
    if instance_count > 1 and all(evaluation.identical for evaluation in evaluations):
        groupings.append([index % instance_count for index in range(count)])
    return groupings


def estimate_over_episodes(values: Any, evaluations: Sequence[Evaluation]) -> Estimate:
    """Return the estimate of `values` [N], each a function of one episode of each of the `evaluations`."""
    return estimate(values, get_groupings(evaluations, len(values)))


def paired_difference(first: Evaluation, second: Evaluation, penalty: CappedPenalty = NO_PENALTY) -> Estimate:
    """Return the `first`'s return less the `second`'s, over the episodes that both played.

    Args:
      penalty: for each capped episode of the `first`
    """
    count = min(len(first.returns), len(second.returns))
    returns = penalize_capped_returns(first, penalty)
    return estimate_over_episodes(returns[:count] - second.returns[:count], [first, second])


def penalize_capped_returns(evaluation: Evaluation, penalty: CappedPenalty) -> np.ndarray:
    """Return the returns [N] of an `evaluation`, with the `penalty` for each capped episode."""
    returns = np.array(evaluation.returns)
    return np.where(evaluation._capped_flags or False, penalty.apply(returns), returns)


def info_estimate(values: Any, groupings: Sequence[Sequence[int]] = ()) -> Estimate:
    """The mean of an info's `values` [N], over the episodes that had it."""
    is_known = ~np.isnan(values)
    known = np.array(values)[is_known]
    labels = [np.array(grouping)[is_known].tolist() for grouping in groupings if known.size]
    return (
        estimate_share(known, labels)
        if known.size and np.isin(known, (0, 1)).all()
        else estimate(known, labels)
    )


def as_json(value: Any) -> Any:
    """`value` in JSON's types, with null for a number that is not finite."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, Mapping):
        return {key: as_json(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"


def table(header: Sequence[str], lines: Sequence[Sequence[Any]]) -> str:
    """Cells as text in columns, without any column that is empty."""
    cells = [
        ["" if x is None else f"{x:.6g}" if isinstance(x, float) else str(x) for x in line] for line in lines
    ]
    columns = [
        [name, *column] for name, column in zip(header, zip(*cells, strict=True), strict=True) if any(column)
    ]
    padded = [[x.ljust(max(map(len, column))) for x in column] for column in columns]
    return "\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True))
