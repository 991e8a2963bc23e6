"""Where runs go, and what their files are called."""

import contextlib
import itertools
import re
from pathlib import Path
from typing import Any

from jaxrl_masked.system.imports import import_name

CONFIG, METRICS, CURVE, SUMMARY = "config.yaml", "metrics.csv", "curve.png", "summary.json"
POLICY, BEST_POLICY = "policy.safetensors", "best.safetensors"
BEST_CONFIG = "best.yaml"  # of a sweep
CHECKPOINTS, SNAPSHOTS, LOCK = "checkpoints", "snapshots", ".lock"
ROLES = "roles"  # holds a run folder for each role of a game but the first


def find_run_config(path: Path) -> Path | None:
    """Return the config.yaml of the run that `path` is, or is a policy of. None if there is none."""
    directory = (
        path if path.is_dir() else path.parent.parent if path.parent.name == SNAPSHOTS else path.parent
    )
    return directory / CONFIG if (directory / CONFIG).exists() else None


def env_short_name(env: Any) -> str:
    """A short name for a config's `env`, fit for a folder or a title. Cloning may have no env."""
    name = "cloned" if env is None else import_name(env)
    name = re.split("[:/]", name)[-1] if name else getattr(env, "__name__", "env")
    return re.sub(r"[^\w.-]", "", name)[:64] or "env"


def new_folder(title: str) -> Path:
    """Create and return the first of runs/TITLE-1, runs/TITLE-2, ... that no other process has created."""
    Path("runs").mkdir(exist_ok=True)
    for number in itertools.count(1):
        path = Path("runs", f"{title}-{number}")
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            break
    return path
