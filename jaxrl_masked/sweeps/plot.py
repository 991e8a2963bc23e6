"""A plot that compares runs and sweeps.

It shows interquartile means over seeds, with their 95% intervals as bands.
"""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl_masked.config.reading import read_keys
from jaxrl_masked.errors import UsageError
from jaxrl_masked.runs.results import Curve, read_curve, read_summary
from jaxrl_masked.sweeps.folder import SweepFolder
from jaxrl_masked.sweeps.manifest import MANIFEST, SweepManifest, Trial
from jaxrl_masked.sweeps.plan import describe
from jaxrl_masked.sweeps.ranking import get_comparable_returns, score
from jaxrl_masked.system.run_files import CONFIG, METRICS

_TOP_SETTINGS = 10  # that are drawn of each sweep
_BINS = 50  # along the axis of steps
_IGNORED_KEYS = ("seed", "quiet", "devices", "hosts", "workers")  # runs of one series may differ in these


class Series(NamedTuple):
    """Runs that differ only in their seeds, and are drawn as one curve with its band."""

    label: str
    runs: list[Path]  # one for each seed


def load_series(paths: Sequence[Path]) -> list[Series]:
    """The series in the folders at `paths`: those of each sweep, and then one for each config among runs."""
    series: list[Series] = []
    by_config: dict[str, list[tuple[Any, Path]]] = {}  # each run's seed and folder
    for path in dict.fromkeys(paths):
        if manifest := SweepManifest.read(path):
            name = f"{path.resolve().name}: " if len(paths) > 1 else ""
            series += [Series(name + x.label, x.runs) for x in sweep_series(SweepFolder(path, manifest))]
        elif (path / METRICS).exists() and (path / CONFIG).exists():
            keys = read_keys(path / CONFIG)
            config = repr({key: x for key, x in keys.items() if key not in _IGNORED_KEYS})
            by_config.setdefault(config, []).append((keys.get("seed"), path))
        else:
            fix = f"Give a folder that holds {METRICS}, or {MANIFEST}."
            raise UsageError(f"{path} is neither a run nor a sweep.\n{fix}")
    for runs in by_config.values():
        seeds, folders = zip(*runs, strict=True)
        # Runs on the same seed differ in something that a config does not hold, such as the code.
        for first, *rest in [folders] if len(set(seeds)) == len(seeds) else zip(folders):
            series.append(Series(f"{first} and {len(rest)} more" if rest else str(first), [first, *rest]))
    if not series:
        raise UsageError("No trial has reported yet, so there is nothing to draw.\nWait for the first.")
    return series


def sweep_series(folder: SweepFolder) -> list[Series]:
    """A series for each of a sweep's best settings. Those that are still training come after them."""
    settings, series = folder.manifest.settings, []
    for number in dict.fromkeys([*(line["setting"] for line in folder.ranking()), *range(len(settings))]):
        paths = [folder.trial_path(Trial(number, seed)) for seed in folder.manifest.seeds]
        if runs := [path for path in paths if (path / METRICS).exists()]:
            series.append(Series(describe(settings[number]), runs))
    return series[:_TOP_SETTINGS]


def band(curves: list[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """Steps [P], and at each the `Score` [P, 3] of the curves that reach so far."""
    end = max(curve[-1][0] for curve in curves)
    edges = np.linspace(0, end, _BINS + 1)
    means = np.full((len(curves), _BINS), np.nan)
    for i, curve in enumerate(curves):
        steps, returns = np.transpose(curve)
        bins = np.searchsorted(edges[1:], steps)
        counts = np.bincount(bins)
        filled = np.flatnonzero(counts)
        # Gaps are bridged, since reports may lie more than a bin apart.
        span = np.arange(filled[0], filled[-1] + 1)
        means[i, span] = np.interp(span, filled, np.bincount(bins, returns)[filled] / counts[filled])
    known = ~np.isnan(means).all(0)
    return edges[1:][known], np.array([score(column[~np.isnan(column)]) for column in means.T[known]])


def draw(series: list[Series], out: Path) -> None:
    """Write a picture to `out`, with each series' training curve on the left and final score on the right."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.2 + 0.22 * len(series)), layout="constrained")
    training, final = figure.subplots(1, 2, width_ratios=(3, 1))
    handles: list[Any] = []
    bands = []
    final_returns = get_comparable_returns(
        {run: read_summary(run) or {} for _, runs in series for run in runs}
    )
    for i, (_, runs) in enumerate(series):
        style = {"color": f"C{i % 10}", "linestyle": ("-", "--", ":")[i // 10 % 3]}
        handles += training.plot([], [], **style)
        if curves := list(filter(None, map(read_curve, runs))):
            steps, scores = band(curves)
            training.plot(steps, scores[:, 0], marker="o" * (len(steps) == 1), **style)
            bands.append((steps, scores, style["color"]))
        if returns := [final_returns[run] for run in runs if run in final_returns]:
            iqm, low, high = score(returns)
            final.plot([low, high], [i, i], "-", [iqm], [i], "o", color=style["color"])
    training.set_ylim(training.get_ylim())  # the band of two or three seeds would flatten the curves
    for steps, scores, color in bands:
        training.fill_between(steps, scores[:, 1], scores[:, 2], color=color, alpha=0.15, lw=0)
    training.set(xlabel="environment steps", ylabel="return", title="training")
    final.set(xlabel="return", title="evaluation, greedy", yticks=[], ylim=(len(series) - 0.5, -0.5))
    for axes in (training, final):
        axes.grid(alpha=0.3)
    labels = [textwrap.fill(label, 140).replace("$", r"\$") for label, _ in series]
    title = "interquartile means over seeds, with 95% intervals"
    figure.legend(handles, labels, loc="outside lower center", title=title, frameon=False, fontsize="small")
    try:
        figure.savefig(out, dpi=110)
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot write {out}: {error}.\nGive --out a file such as plot.png.") from None
