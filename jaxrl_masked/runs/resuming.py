"""`resume=true`: what the run's folder holds, and whether a config may continue it."""

import os
import warnings
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.config.parsers import as_typed
from jaxrl_masked.config.paths import follow_move
from jaxrl_masked.config.reading import read_keys
from jaxrl_masked.config.schema import KEYS, Config
from jaxrl_masked.config.versions import with_old_defaults
from jaxrl_masked.config.writing import to_yaml
from jaxrl_masked.config.yaml_text import parse_yaml
from jaxrl_masked.errors import UsageError
from jaxrl_masked.runs import checkpoints
from jaxrl_masked.system import locks
from jaxrl_masked.system.files import user_path
from jaxrl_masked.system.run_files import CHECKPOINTS, CONFIG
from jaxrl_masked.training.setup import Setup

_SWITCHES = ("imitation.data", "extra_loss.function", "self_play.opponent")  # which are saved only if set
_START_ANEW = "To start a new run from its weights, use another out, and init_from."


class ResumePoint(NamedTuple):
    """What was found in the folder of a run that is to be resumed."""

    path: Path
    keys: dict[str, Any]  # its settings, which are the defaults from here on
    listing: list[Path]  # of its checkpoints, as they were found
    damaged: list[Path]
    content: checkpoints.Content  # of the latest whole one; empty if it never came to write any


def find(config: Config) -> ResumePoint | None:
    """The run in `out`, or None if there is none, so that one command can begin a run and continue it."""
    if not config.resume or not os.path.lexists((path := user_path(config.out or "")) / CONFIG):
        return None
    if config.hosts == 1:  # otherwise the writer's own claim finds out
        locks.acquire(path).release()
    listing, faults, content = checkpoints.list_checkpoints(path / CHECKPOINTS), [], {}
    for candidate in listing:
        try:
            content = checkpoints.read(candidate)
            break
        except checkpoints.Damaged as fault:
            faults.append(f"The checkpoint {fault}.")
    if faults and not content:
        raise UsageError("\n".join([*faults, f"No other is left. Restore one from a backup. {_START_ANEW}"]))
    if not content and not (path / CHECKPOINTS / checkpoints.NONE_YET).exists():
        raise UsageError(f"{path} has a {CONFIG} but no checkpoint, so it cannot be resumed.\n{_START_ANEW}")
    for text in faults:
        warnings.warn(f"{text} Resuming from {listing[len(faults)]}.", stacklevel=1)
    # The user may have edited the file. If it was only cut short, the checkpoint has the whole text.
    cut_short = content.get("config", "").encode().startswith((path / CONFIG).read_bytes())
    keys = _keys(content.get("config", ""), path) if cut_short else read_keys(path / CONFIG)
    for key in ("quiet", "record"):  # which apply to one command, and `record` names a directory to write to
        keys.pop(key, None)
    return ResumePoint(path, with_old_defaults(keys), listing, listing[: len(faults)], content)


def facts(setup: Setup) -> dict[str, Any]:
    """What a checkpoint depends on, beside the config."""
    return {
        "interface": setup.interface.to_json(),
        "role": setup.role,
        "jax_env": setup.on_device,
        "devices": setup.agent.shards.count,
        "data": setup.dataset and zlib.crc32(setup.dataset.lengths.astype("<i8").tobytes()),
    }


def stored_interface(content: checkpoints.Content) -> Interface | None:
    """The interface that a checkpoint's weights are for, unless there is no checkpoint."""
    return Interface.from_json(content["facts"]["interface"]) if content else None


def with_fixed_keys(content: checkpoints.Content, config: Config) -> Config:
    """The config, with the checkpoint's value for each `auto` key of the agent that would now differ."""
    own, stored = getattr(config, config.agent), _keys(content["config"])
    then, now = _fixed_values(stored, config)
    kept = {name: x for name, x in then.items() if getattr(own, name) is None and x != now[name]}
    pinned = {name: stored.get(own.prefix + name) for name in AGENTS[config.agent].pinned_keys}
    kept |= {name: x for name, x in pinned.items() if getattr(own, name) is None}
    return replace(config, **{config.agent: replace(own, **kept)})


def changed_keys(resumed: ResumePoint, setup: Setup) -> dict[str, Any]:
    """The keys that differ from the checkpoint's, with their new values. Any that may not is refused."""
    config, run = setup.config, f"The run in {resumed.path}"
    old, new = _keys(resumed.content["config"], resumed.path), _keys(to_yaml(config))
    old.setdefault("info_keys", [])  # which decide the columns of metrics.csv
    then, now = _fixed_values(old, config)
    unchanged = {f"{config.agent}.{name}" for name in then if then[name] == now[name]}
    # A key that only one side has was added by a later release.
    known = [key for key in new | old if (key in old and key in new) or key.startswith("env_kwargs.")]
    differing = [key for key in [*known, *_SWITCHES] if old.get(key) != new.get(key)]
    changes = {key: new.get(key) for key in differing if key not in unchanged}
    for key in changes:
        switched = key in _SWITCHES and (key in old) != (key in new)
        if switched or "adjustable" not in KEYS.get(key, KEYS["env_kwargs"]):
            raise _refusal(resumed, key, new.get(key), old.get(key))
    if not AGENTS[config.agent].offline and config.total_steps < old["total_steps"]:
        raise UsageError(
            f"total_steps is {config.total_steps:_}, but the run in {resumed.path} has "
            f"{old['total_steps']:_}.\nIt may be raised, but not lowered."
        )
    old, new, fix = resumed.content["facts"], facts(setup), "Give it the same env and env_kwargs."
    if old.get("role") != new["role"]:
        raise UsageError(
            f"{run} is that of the role {old.get('role')}.\nResume the run whose folder holds it."
        )
    theirs, ours = (Interface.from_json(side["interface"]) for side in (old, new))
    theirs.require_same_task(ours, f"{run} has", "This env has", fix)
    if old["jax_env"] != new["jax_env"]:
        raise UsageError(f"{run} has a {'JAX' if old['jax_env'] else 'Gymnasium'} env, unlike this.\n{fix}")
    if old["data"] != new["data"]:
        raise UsageError(f"{run} had other episodes in imitation.data.\nGive it the same ones. {_START_ANEW}")
    if old["devices"] != new["devices"] and not AGENTS[config.agent].resumes_on_any_devices:
        raise _refusal(resumed, "devices", new["devices"], old["devices"])
    return {key: value for key, value in changes.items() if key not in ("quiet", "init_from")}


def _fixed_values(old: dict[str, Any], config: Config) -> tuple[dict[str, Any], dict[str, Any]]:
    """The agent's `fixed_on_resume` for a checkpoint's `old` keys, and for `config`."""
    fixed, own = AGENTS[config.agent].fixed_on_resume, getattr(config, config.agent)
    now = fixed(own, config.total_steps) if old["agent"] == config.agent else {}
    then = replace(own, **{name: old[own.prefix + name] for name in now})
    return now and fixed(then, old["total_steps"]), now


def _refusal(resumed: ResumePoint, key: str, new: Any, old: Any) -> UsageError:
    return UsageError(
        f"{key} is {as_typed(new)}, but the run in {resumed.path} has {as_typed(old)}, and its checkpoint "
        f"depends on that.\nLeave it as it was. {_START_ANEW}"
    )


def _keys(text: str, folder: Path | None = None) -> dict[str, Any]:
    """The dotted keys of a checkpoint's config, for a run that is now in `folder`."""
    content = parse_yaml(text.encode(), "The checkpoint's config")
    return with_old_defaults(read_keys(follow_move(content, folder) if content and folder else content))
