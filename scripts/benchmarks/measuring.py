"""Running a measurement in a process of its own, and printing its figures."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

Figures = dict[str, float]


def cached_in(folder: str) -> dict[str, str]:
    return {"JAX_COMPILATION_CACHE_DIR": folder, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}


def rate(command: list[str], cache: str | None = None) -> Figures:
    """Run `command`, which prints its figures as JSON on its last line. JAX keeps its programs in `cache`."""
    began, env = time.perf_counter(), os.environ | cached_in(cache) if cache else None
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
        output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    whole = {"peak_mib": usage.ru_maxrss / 1024, "process_seconds": time.perf_counter() - began}
    return json.loads(output.splitlines()[-1]) | whole


def on_cores(function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    """The results in order. Each call, and any process that it starts, has one core to itself."""
    cores = sorted(os.sched_getaffinity(0))
    with ThreadPoolExecutor(len(cores), initializer=lambda: os.sched_setaffinity(0, [cores.pop()])) as pool:
        yield from pool.map(lambda arguments: function(*arguments), calls)


def ours(*settings: str) -> list[str]:
    return [sys.executable, "-m", "scripts.benchmarks.timed_fit", *settings]


def spread(values: list[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def column(runs: Iterable[Figures], name: str) -> list[float]:
    return [figures[name] for figures in runs]


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def draw_ratios(path: Path, ratios: dict[str, list[float]]) -> None:
    """A bar for each comparison: the median of its ratios, and their range."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1 + 0.36 * len(ratios)), layout="constrained")
    axes, middles = figure.subplots(), [statistics.median(x) for x in ratios.values()]
    reach = [(middle - min(x), max(x) - middle) for middle, x in zip(middles, ratios.values(), strict=True)]
    bars = axes.barh([name.replace("`", "") for name in ratios], middles, xerr=list(zip(*reach, strict=True)))
    axes.bar_label(bars, fmt="%.1f", padding=4)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="times the peer's speed (median and range)")
    axes.margins(x=0.08)
    axes.invert_yaxis()
    figure.savefig(path, dpi=110)
