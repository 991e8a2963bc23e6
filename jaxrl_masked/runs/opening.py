"""From the arguments of `fit` to a run that is ready to train, be it new or resumed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from jaxrl_masked.agents.truncation import reset_saved_lengths
from jaxrl_masked.config.inactive_keys import UserKeys, find_inactive_keys
from jaxrl_masked.config.reading import (
    ConfigSource,
    chosen_keys,
    leaves_num_envs_open,
    read_keys,
    resolve,
    starting_config,
)
from jaxrl_masked.config.trust import require_trust, trust_config
from jaxrl_masked.runs import checkpoints, resuming
from jaxrl_masked.runs.folder import check_free
from jaxrl_masked.training import hosts
from jaxrl_masked.training.defaults import needs_survey, with_task_defaults
from jaxrl_masked.training.inactive_keys import find_inactive_setup_keys
from jaxrl_masked.training.inheritance import resolve_with_parent
from jaxrl_masked.training.setup import Setup, prepare


class OpenedRun(NamedTuple):
    """A run whose config, environment and checkpoint have been checked. Nothing is written yet."""

    setup: Setup
    resumed: resuming.ResumePoint | None  # if its folder is there already
    changes: dict[str, Any]  # the keys that differ from those of its checkpoint, with their new values
    writes_checkpoints: bool = True  # if false, it writes none, whatever the config says

    @property
    def saved(self) -> dict[str, Any]:
        """The content of the checkpoint that it goes on from, which is empty if there is none."""
        return self.resumed.content if self.resumed else {}

    @property
    def iteration(self) -> int:
        """The iterations that a run which plays has behind it."""
        return self.saved.get("trainer", {}).get("progress", {}).get("counts", (0, 0))[1]

    def take_snapshot(self) -> dict[str, Any]:
        """The trainer's part of `saved`, which is not kept here, since it may hold a replay."""
        if self.resumed and self.saved and "trainer" not in self.saved:
            snapshot = checkpoints.read(self.resumed.listing[len(self.resumed.damaged)])["trainer"]
        else:
            snapshot = self.saved.pop("trainer", {})
        if any(key.startswith("env") for key in self.changes):
            reset_saved_lengths(snapshot.get("agent", {}))
        return snapshot


def open_run(
    source: ConfigSource,
    overrides: Mapping[str, Any],
    cores: int | None = None,
    like: Setup | None = None,
    *,
    role: str | None = None,
    check_keys: bool = False,
) -> OpenedRun:
    """Resolve a config, with the defaults of any run that it resumes or starts from, and set it up.

    Args:
      cores: the most that `devices=auto` may take
      like: the set-up of another run in its vmapped group, whose environment and agent serve this one too
      role: as for `prepare`
      check_keys: whether to reject keys that have no effect; a sweep checks them over all its trials
    """
    resumed = resuming.find(starting_config(source, overrides))
    keys, saved = (resumed.keys if resumed else {}) | chosen_keys(source), resumed.content if resumed else {}
    if saved:  # whatever it inherited is in the checkpoint
        config, parent = resuming.with_fixed_keys(saved, resolve(keys, overrides)), None
    else:
        config, parent = resolve_with_parent(keys, overrides)
    user_keys = UserKeys.read(source, overrides) if check_keys else UserKeys({}, {})
    if resumed:
        user_keys = user_keys.remove_saved_keys(resumed.keys)
    user_keys.reject_inactive(find_inactive_keys(config))
    hosts.check_joined(config.hosts)
    if hosts.is_writer(config.hosts) and resumed is None:
        check_free(config.out)
    if resumed:
        require_trust(resumed.keys, chosen_keys(source) | read_keys(overrides), resumed.path)
    opened = like.opened if like and (like.inherited is None) == (parent is None) else None
    if like and opened and (opened.rewards or not needs_survey(config, opened.game)):
        settled = {key: getattr(like.config, key) for key in ("mask", "max_legal", "self_play")}
        setup = like._replace(config=with_task_defaults(replace(config, **settled), opened, parent))
    else:
        choose_envs = resumed is None and leaves_num_envs_open(source, overrides)
        setup = prepare(
            config, parent, cores, resuming.stored_interface(saved), choose_envs=choose_envs, role=role
        )
    user_keys.reject_inactive(find_inactive_setup_keys(setup))
    devices, spaces = setup.agent.shards.count, setup.interface.describe()
    hosts.check_agreed(setup.config, devices, spaces, saved.get("env_steps"))
    trust_config(setup.config)
    return OpenedRun(setup, resumed, resuming.changed_keys(resumed, setup) if resumed and saved else {})
