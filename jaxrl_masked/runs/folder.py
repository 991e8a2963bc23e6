"""A run's folder. Nothing that was there before the run is ever overwritten."""

import csv
import io
import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.config.schema import Config
from jaxrl_masked.config.writing import to_yaml
from jaxrl_masked.errors import UsageError
from jaxrl_masked.policy import file as policy_file
from jaxrl_masked.runs import checkpoints
from jaxrl_masked.runs.curve import draw_curve
from jaxrl_masked.runs.resuming import ResumePoint
from jaxrl_masked.runs.tensorboard import TensorBoardWriter
from jaxrl_masked.system import locks, run_files
from jaxrl_masked.system.files import user_path, write_atomically
from jaxrl_masked.system.run_files import CHECKPOINTS, CONFIG, CURVE, LOCK, METRICS, SNAPSHOTS, SUMMARY
from jaxrl_masked.training.loop import Report

SUMMARY_VERSION = 1

# The curve's axes, and the label of each column that it shows.
_RETURN_CURVE = (
    {"xlabel": "environment steps", "ylabel": "return"},
    {"return_mean": "training", "eval_return_mean": "evaluation"},
)
_CLONING_CURVE = (
    {"xlabel": "recorded steps learned from", "ylabel": "cloning loss"},
    {"imitation_loss": "training", "held_out_loss": "held out"},
)


def check_free(out: str | None) -> None:
    """Refuse an `out` that holds any file which a run would write."""
    if out is not None:
        saved = checkpoints.list_checkpoints(user_path(out) / CHECKPOINTS)
        numbered = [f"{CHECKPOINTS}/{path.name}" for path in saved]
        for name in (
            CONFIG,
            METRICS,
            CURVE,
            SUMMARY,
            run_files.POLICY,
            run_files.BEST_POLICY,
            SNAPSHOTS,
            *numbered,
        ):
            if os.path.lexists(user_path(out) / name):
                fix = "Choose another out, or move that run."
                raise UsageError(
                    f"out is {out}, which already holds a run ({name}).\n"
                    + (f"{fix} To continue it, add resume=true." if name == CONFIG else fix)
                )


class RunFolder:
    """The writer of one run's files.

    Making one claims the folder: for a new run by creating `config.yaml`, and for any by its lock. A run
    that is resumed changes nothing there until it has something to write.
    """

    def __init__(self, config: Config, resumed: ResumePoint | None = None) -> None:
        self._config, self._resumed, self._title = config, resumed, run_files.env_short_name(config.env)
        self._lines: list[dict[str, Any]] = resumed.content.get("metrics", []) if resumed else []
        self._tensorboard: TensorBoardWriter | None = None
        self._used = resumed is not None
        if resumed:
            self.path, self._lock = resumed.path, locks.acquire(resumed.path)
            if checkpoints.list_checkpoints(self.path / CHECKPOINTS) != resumed.listing:
                self._lock.release()
                raise locks.busy_error(self.path)
        else:
            self._create()

    def add(self, report: Report) -> None:
        """Append a report to `metrics.csv` and to TensorBoard's file."""
        line, path = report.columns(), self.path / METRICS
        with self._writing() as tensorboard, path.open("a", newline="", encoding="utf-8") as file:
            file.write(_csv_text([line], header=not self._lines))
            known = {_tag(name): x for name, x in line.items() if name != "env_steps" and not math.isnan(x)}
            tensorboard.add(report.env_steps, known)
        self._lines.append(line)

    def save_policy(self, data: policy_file.PolicyData, name: str) -> None:
        with self._writing():
            (self.path / name).parent.mkdir(exist_ok=True)
            policy_file.save_policy(data, self.path / name)

    def checkpoint(self, content: checkpoints.Content) -> None:
        with self._writing():
            content = content | {"metrics": self._lines}
            checkpoints.write(self.path / CHECKPOINTS, content, self._config.checkpoint.keep)

    def finish(self, figures: dict[str, Any], best: dict[str, Any], began: float) -> dict[str, Any]:
        """Write the curve and the summary, which is returned with its version and the time since `began`.

        `best` has the figures of any best policy, which the last checkpoint keeps too.
        """
        steps, result = figures["env_steps"], figures["eval_return_mean"]
        labels, columns = _CLONING_CURVE if AGENTS[self._config.agent].offline else _RETURN_CURVE
        final = {"env_steps": steps, "eval_return_mean": math.nan if result is None else result}
        lines = [*self._lines, final]
        curves = {
            label: [(x["env_steps"], x[name]) for x in lines if not math.isnan(x.get(name, math.nan))]
            for name, label in columns.items()
        }
        with self._writing() as tensorboard:
            if result is not None:
                infos = {
                    name: x for name, x in figures.items() if name.startswith("eval_info_") and x is not None
                }
                tensorboard.add(
                    steps, {_tag(name): x for name, x in ({"eval_return_mean": result} | infos).items()}
                )
            if best and (last := self.path / CHECKPOINTS / str(steps)).exists():
                checkpoints.amend(last, {"final": best})
            level = None if AGENTS[self._config.agent].offline else figures.get("random_return_mean")
            title = self._title
            if self._config.eval.env is not None or self._config.eval.env_kwargs:
                title += "\nevaluations and random play are in another environment than training"
            draw_curve(self.path / CURVE, curves, level, title=title, **labels)
            summary = _summary(figures | best, began)
            write_atomically(self.path / SUMMARY, (json.dumps(summary, indent=2) + "\n").encode())
        return summary

    def close(self) -> None:
        """Free the folder. A new run that wrote nothing gives it up again, for the corrected command."""
        if self._tensorboard:
            with suppress(OSError):  # which `add` has already raised
                self._tensorboard.close()
        self._lock.release()
        if not self._used:
            for name in (CONFIG, LOCK):
                (self.path / name).unlink(missing_ok=True)
            with suppress(OSError):  # the folder stays if it holds anything of the user's
                (self.path / CHECKPOINTS / checkpoints.NONE_YET).unlink()
                (self.path / CHECKPOINTS).rmdir()
            if self._made and not any(self.path.iterdir()):
                self.path.rmdir()

    def _create(self) -> None:
        out = self._config.out
        try:
            self.path = run_files.new_folder(self._title) if out is None else user_path(out)
            self._made = out is None or not self.path.exists()
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = locks.acquire(self.path)
            if self._config.checkpoint.seconds is not None:  # first, so that a kill here can be resumed
                (self.path / CHECKPOINTS).mkdir(exist_ok=True)
                (self.path / CHECKPOINTS / checkpoints.NONE_YET).touch()
            text = to_yaml(self._config, self.path)
            with (self.path / CONFIG).open("x", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            if isinstance(error, FileExistsError):
                check_free(out)
            raise UsageError(
                f"Cannot make the run folder {out or 'under runs/'}: {error.strerror}.\nChoose another out."
            ) from None

    @contextmanager
    def _writing(self) -> Iterator[TensorBoardWriter]:
        """A context for any write, in which a failure of the disk becomes a UsageError."""
        try:
            if self._tensorboard is None:
                self._used = True
                if self._resumed:
                    self._rewind(self._resumed)
                first_step = self._lines[-1]["env_steps"] + 1 if self._lines else 0
                self._tensorboard = TensorBoardWriter(self.path, first_step)
            yield self._tensorboard
        except OSError as error:
            raise UsageError(
                f"Cannot write in {self.path}: {error.strerror or error}.\n"
                "If the disk is full, make room. Then add resume=true to go on from the last checkpoint."
            ) from None

    def _rewind(self, resumed: ResumePoint) -> None:
        """Make the files what they were at the checkpoint."""
        while resumed.damaged:
            checkpoints.set_aside(resumed.damaged.pop())
        write_atomically(self.path / CONFIG, to_yaml(self._config, self.path).encode())
        write_atomically(self.path / METRICS, _csv_text(self._lines, header=True).encode())
        for snapshot in (self.path / SNAPSHOTS).glob("*.safetensors"):
            if snapshot.stem.isdecimal() and int(snapshot.stem) > resumed.content.get("env_steps", 0):
                snapshot.unlink()  # of steps that are about to be trained again
        (self.path / SUMMARY).unlink(missing_ok=True)  # which says that a run has finished


class NullRunFolder:
    """A `RunFolder` that writes nothing, for every host but the first."""

    path = Path()
    add = save_policy = checkpoint = close = staticmethod(lambda *given: None)

    def finish(self, figures: dict[str, Any], best: dict[str, Any], began: float) -> dict[str, Any]:
        return _summary(figures | best, began)


def _csv_text(lines: list[dict[str, float]], *, header: bool) -> str:
    text = io.StringIO()
    cells = (map(_cell, line.values()) for line in lines)
    csv.writer(text).writerows([*lines[: 1 if header else 0], *cells])
    return text.getvalue()


def _cell(x: float) -> str:
    return str(x) if isinstance(x, int) else f"{x:.7g}".replace("nan", "")


def _tag(column: str) -> str:
    """A column's name in TensorBoard."""
    return column.replace("eval_", "eval/", 1) if column.startswith("eval_") else f"train/{column}"


def _summary(figures: dict[str, Any], began: float) -> dict[str, Any]:
    figures = {name: None if isinstance(x, float) and math.isnan(x) else x for name, x in figures.items()}
    return {"version": SUMMARY_VERSION} | figures | {"wall_seconds": time.perf_counter() - began}
