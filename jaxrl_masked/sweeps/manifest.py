"""`sweep.json`, which lists a sweep's trials, and decides whether a later command may continue them."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.config.parsers import as_typed
from jaxrl_masked.config.reading import read_keys
from jaxrl_masked.errors import UsageError, check_version
from jaxrl_masked.runs.results import read_json
from jaxrl_masked.sweeps.plan import Setting, SweepPlan, describe, get_task_id, setting_id
from jaxrl_masked.system.files import write_atomically
from jaxrl_masked.system.run_files import CONFIG

MANIFEST, TRIALS = "sweep.json", "trials"
VERSION = 3


class Trial(NamedTuple):
    """One setting on one seed."""

    number: int  # of its setting
    seed: int

    @property
    def name(self) -> str:
        """The name of its run folder."""
        return f"{self.number:03d}-seed{self.seed}"


@dataclass
class SweepManifest:
    """The contents of `sweep.json`. Which trials have finished is not among them: those have a summary."""

    definition: dict[str, Any]  # from `SweepPlan.definition`
    swept: list[str]  # the keys that vary
    seeds: list[int]
    config_version: int  # whose defaults the trials get
    settings: list[Setting] = field(default_factory=list)
    failures: dict[str, dict[str, str]] = field(default_factory=dict)  # by trial: its status and error

    @classmethod
    def read(cls, folder: Path) -> "SweepManifest | None":
        """The manifest in `folder`, or None if it has none."""
        if (content := read_json(folder / MANIFEST)) is None:
            return None
        try:
            version = content.pop("version")
            check_version(folder / MANIFEST, version, VERSION)
            if version < 3:
                content["config_version"] = 2 if content.pop("has_old_defaults", True) else 3
            return cls(**content)
        except (KeyError, TypeError) as error:
            raise UsageError(f"{folder / MANIFEST} is damaged ({error!r}).\nRestore it.") from None

    def write(self, folder: Path) -> None:
        """Replace the manifest in `folder`, in one step."""
        text = json.dumps({"version": VERSION} | asdict(self), indent=1)
        write_atomically(folder / MANIFEST, text.encode())

    def trials(self) -> Iterator[Trial]:
        """Every setting on every seed, in the order of the settings."""
        return (Trial(number, seed) for number in range(len(self.settings)) for seed in self.seeds)


def _read_stored_defaults(directory: Path, manifest: SweepManifest) -> dict[str, dict[str, Any]]:
    """Return the reward-dependent keys of one started trial per task, by `get_task_id`.

    Config version 3 classified rewards differently, and a sweep's new trials must match its stored ones.
    """
    keys = {f"{name}.{key}" for name, spec in AGENTS.items() for key in spec.surveyed_keys}
    defaults: dict[str, dict[str, Any]] = {}
    for trial in manifest.trials():
        task_id = get_task_id(manifest.settings[trial.number])
        if task_id not in defaults:
            with suppress(UsageError):  # the trial has not started
                stored = read_keys(directory / TRIALS / trial.name / CONFIG)
                defaults[task_id] = {key: value for key, value in stored.items() if key in keys}
    return defaults


def manifest_for(folder: Path | None, plan: SweepPlan) -> SweepManifest:
    """The manifest for `plan`, which may add seeds and settings to that in `folder`, but change nothing.

    A sweep that is there gives `plan` its defaults.
    """
    old = None if folder is None else SweepManifest.read(folder)
    if folder and old:
        plan.take_defaults(old.definition, old.config_version)
        if old.config_version == 3:
            plan.stored_defaults = _read_stored_defaults(folder, old)
    settings = [] if plan.is_search else plan.example_settings()
    new = SweepManifest(plan.definition(), list(plan.axes), list(plan.seeds), plan.config_version, settings)
    if old is None:
        return new
    if plan.resume is None and (keys := plan.uncomparable_keys()):
        raise UsageError(
            f"out is {folder}, which holds a sweep whose {keys[0]} cannot be compared with this Python "
            "object.\nChoose another out or, if nothing has changed, set resume=True."
        )
    if plan.resume is False:
        raise UsageError(f"out is {folder}, which holds a sweep.\nChoose another out, or set resume=true.")
    new_ids, old_ids = set(map(setting_id, new.settings)), set(map(setting_id, old.settings))
    conflicts = [
        f"has {key}={as_typed(old.definition[key])}" if key in old.definition else f"does not set {key}"
        for key in sorted(old.definition.keys() | new.definition.keys())
        if setting_id({key: old.definition.get(key, ())}) != setting_id({key: new.definition.get(key, ())})
    ]
    conflicts += [f"also has seed {seed}" for seed in sorted(set(old.seeds) - set(new.seeds))]
    conflicts += [f"also has {describe(x)}" for x in old.settings if new_ids and setting_id(x) not in new_ids]
    if max(plan.config_version, 2) < old.config_version:  # versions 1 and 2 have the same defaults
        conflicts.append(f"has the defaults of version {old.config_version}")
    if conflicts:
        raise UsageError(
            f"out is {folder}, which holds another sweep: that one {conflicts[0]}.\n"
            "Choose another out. A sweep may gain seeds, grid values and samples, but change in nothing else."
        )
    new.settings = old.settings + [setting for setting in new.settings if setting_id(setting) not in old_ids]
    # A trial would diverge again, but what made one crash may have been mended.
    new.failures = {name: x for name, x in old.failures.items() if x["status"] == "diverged"}
    return new
