"""`jm.Comparison`: several players' figures side by side, in numbers, in words and in a picture."""

from dataclasses import dataclass, field
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxrl_masked.core.capping import (
    NO_PENALTY,
    CappedPenalty,
    compute_capped_penalty,
    compute_ranking_scores,
)
from jaxrl_masked.core.intervals import Estimate
from jaxrl_masked.errors import UsageError, suggest
from jaxrl_masked.evaluation.results import (
    Evaluation,
    as_json,
    paired_difference,
    percent,
    table,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Comparison:
    """The result of `jm.compare`. Print it for a table.

    Attributes:
      evaluations: each player's, under its name
      same_episodes: False if the environment cannot repeat its episodes, so that differences are unpaired
      ratings: after a round robin, each player's Elo rating, with a `mean`, a `sem` and an `interval`
    """

    evaluations: dict[str, Evaluation]
    same_episodes: bool = True
    ratings: dict[str, Estimate] = field(default_factory=dict)

    def difference(self, a: str, b: str) -> Estimate:
        """The return of `a` less that of `b`, episode by episode: its `mean`, `sem` and 95% `interval`."""
        for name in (a, b):
            if name not in self.evaluations:
                raise UsageError(
                    f"There is no player {name}.\n{suggest(str(name), map(str, self.evaluations))}"
                )
        return self._difference(a, b)

    def is_clearly_better(self, a: str, b: str) -> bool:
        """Whether the interval of `a`'s lead over `b` lies above 0, and not because of capped episodes."""
        penalty = compute_capped_penalty([x.get_stats() for x in self.evaluations.values()])
        return self.difference(a, b).clearly_positive and self._difference(a, b, penalty).clearly_positive

    def _difference(self, a: str, b: str, penalty: CappedPenalty = NO_PENALTY) -> Estimate:
        return paired_difference(self.evaluations[a], self.evaluations[b], penalty)

    def summary(self) -> dict[str, Any]:
        """All the figures, in JSON's types. Of each pair, `a` is the one that ranks higher."""
        pairs = [
            {"a": a, "b": b, "clearly_better": self.is_clearly_better(a, b)} | self.difference(a, b)._asdict()
            for a, b in combinations(self._ranked(), 2)
        ]
        players = {name: x.summary() for name, x in self.evaluations.items()}
        return {"evaluations": players, "differences": as_json(pairs), "same_episodes": self.same_episodes}

    def plot(self) -> "Figure":
        """A figure of each player's return, and of its difference from the best, with their 95% intervals."""
        from jaxrl_masked.system.figures import DisplayableFigure  # slow to import

        names = self._ranked()
        width = 9 + 0.08 * max(len(str(name)) for name in names)
        figure = DisplayableFigure(figsize=(width, 1.2 + 0.45 * len(names)), layout="constrained")
        returns = [self._estimate_return(name) for name in names]
        panels = {
            "return": returns,
            "difference from the best": [self.difference(x, names[0]) for x in names],
        }
        for axes, (label, found) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
            reach = np.array([[x.mean - x.interval[0], x.interval[1] - x.mean] for x in found])
            axes.errorbar(
                [x.mean for x in found],
                range(len(names)),
                xerr=np.nan_to_num(reach, posinf=0).T,
                fmt="o",
                capsize=4,
            )
            axes.set(xlabel=f"{label}, with its 95% interval", ylim=(len(names) - 0.5, -0.5))
            axes.set_yticks(range(len(names)), list(map(str, names)), parse_math=False)
            axes.grid(alpha=0.3, axis="x")
        axes.axvline(0, color="grey", linewidth=1)
        return figure

    def __str__(self) -> str:
        names = self._ranked()
        first, cells = self.evaluations[names[0]], []
        for name, x in ((name, self.evaluations[name]) for name in names):
            score = x.by_seat and f"{x.wins}/{x.draws}/{x.losses}"
            infos = [str(x.estimate_info(key)) for key in x.infos]
            cells.append(
                [name, str(x.estimate_return()), *infos, score, percent(x.gap_mean), describe_capped_count(x)]
            )
        header = [
            "player",
            "return",
            *first.infos,
            f"wins/draws/losses against {first.opponent}",
            "mean gap",
            "cut",
        ]
        count = max(x.episodes for x in self.evaluations.values())
        title = f"On the same {count:,} episodes"
        title = (
            title if self.same_episodes else f"On {count:,} episodes each, but not the same ones (unpaired)"
        )
        title += self._describe_openings()
        title += f", with the best of {first.best_of:,} tries at each" if first.best_of else ""
        lines = [f"{title}:", table(header, cells), "", *self._verdicts()]
        if first.instances:
            columns = [[_with_gap(x) for x in self.evaluations[name].instances] for name in names]
            cells = [[x.name, x.best, *own] for x, *own in zip(first.instances, *columns, strict=True)]
            lines += ["", table(["instance", "best", *names], cells)]
        return "\n".join(lines).rstrip()

    def _estimate_return(self, name: str) -> Estimate:
        return self.evaluations[name].estimate_return()

    def _describe_openings(self) -> str:
        count = next(iter(self.evaluations.values())).opening_moves
        return f", each after {count:,} random opening moves" if count else ""

    def _describe_difference(self, a: str, b: str) -> str:
        return f"the difference is {self.difference(a, b)}"

    def _verdicts(self) -> list[str]:
        lines = []
        for pair in combinations(self._ranked(), 2):
            a, b = pair if self.difference(*pair).mean >= 0 else pair[::-1]
            difference = self.difference(a, b)
            evaluation = self.evaluations[a]
            if self.is_clearly_better(a, b):
                verdict = f"{a} is clearly better than {b}"
                if evaluation.capped == evaluation.episodes:
                    verdict += f" over the first {evaluation.length_mean:,.0f} steps"
            elif difference.clearly_positive:
                verdict = f"{a} and {b} cannot be ranked, since {a} {describe_capped_lead(evaluation)}"
            elif difference.has_interval:
                verdict = f"{a} and {b} cannot be told apart"
            else:
                verdict = f"{a} and {b} cannot be told apart from so few independent episodes"
            lines.append(f"{verdict}: {self._describe_difference(a, b)}")
        notes = dict.fromkeys(x.describe_randomness() for x in self.evaluations.values())
        return [*lines, *filter(None, notes)]

    def _ranked(self) -> list[str]:
        stats = [x.get_stats() for x in self.evaluations.values()]
        scores = dict(zip(self.evaluations, compute_ranking_scores(stats), strict=True))
        return sorted(scores, key=scores.__getitem__, reverse=True)


def describe_capped_count(evaluation: Evaluation) -> str | None:
    """Return a table cell with the number of capped episodes, or None if there are none."""
    return f"{evaluation.capped:,} of {evaluation.episodes:,}" if evaluation.capped else None


def describe_capped_lead(evaluation: Evaluation) -> str:
    """Return the reason why an `evaluation`'s lead does not count, as a predicate of its player."""
    return f"had {evaluation.capped:,} episodes cut at max_steps, before any cost at their end"


def _with_gap(result: Any) -> str:
    return f"{result.return_mean:.6g}" + ("" if result.gap is None else f" (gap {percent(result.gap)})")
