"""The plan of a sweep: the settings and seeds that its config asks for, and each trial's own config.

A setting gives each swept key a value, and a trial is a setting on one seed.
"""

import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from jaxrl_masked.config import reading
from jaxrl_masked.config.agents.registry import AGENTS, DEFAULT_AGENT
from jaxrl_masked.config.inactive_keys import UserKeys
from jaxrl_masked.config.parsers import as_typed
from jaxrl_masked.config.schema import KEYS, Config, parse_key
from jaxrl_masked.config.sweep import MAX_TRIALS, Range, merge_sweep_keys, split_sweep_keys
from jaxrl_masked.config.versions import OLD_DEFAULTS, VERSION
from jaxrl_masked.config.writing import saved_value
from jaxrl_masked.errors import UsageError

# Each swept key's label: its value in JSON's types, to be stored and compared, or a Python object's name.
Setting = dict[str, Any]

NO_ENV = "A sweep ranks its trials by their return, but there is no env.\nName one."
_SINGLE_RUN_KEYS = {  # the value that each must keep in a sweep, and why
    "record": (None, "the trials' episodes would be mixed in one recording"),
    "resume": (False, "it is the whole sweep's to continue"),
    "hosts": (1, "a sweep spreads over machines with sweep.cluster"),
}


class SweepPlan:
    """What a sweep is to train, read from its config. Making one checks all that can be checked without JAX.

    Attributes:
      config: the `sweep` section
      is_search: whether the settings are drawn from a space, and not listed by a grid
      base: the dotted keys that all trials share, as far as the user gave them
      axes: what each swept key may be: a `Range`, or its values under their labels as JSON
      config_version: the config version whose defaults its trials get
      stored_defaults: by `get_task_id`, the values that a stored sweep's trials took for `auto` keys
      resume: whether a sweep that is already in `out` may be continued; None if the user did not say
    """

    def __init__(self, source: reading.ConfigSource, overrides: Mapping[str, Any]) -> None:
        run_keys, sweep_keys = split_sweep_keys(reading.read_mapping(source))
        run_overrides, sweep_overrides = split_sweep_keys(overrides)
        self.config = merge_sweep_keys(sweep_keys, sweep_overrides)
        self._overrides = reading.flatten_keys(run_overrides)
        self.user_keys = UserKeys.read(source if isinstance(source, Config) else run_keys, run_overrides)
        keys = reading.chosen_keys(source) if isinstance(source, Config) else reading.read_keys(run_keys)
        keys = reading.with_overrides(keys, run_overrides)
        reading.refuse_unsaved(keys)
        self.config_version: int = keys.pop("version", VERSION)
        self.stored_defaults: dict[str, dict[str, Any]] = {}
        self._from_config = isinstance(source, Config)
        keys = {key: parse_key(key, x) for key, x in keys.items() if key != "resume" or x is not None}
        self.resume = keys.pop("resume", None)
        self.out, self.quiet, self.seed = keys.pop("out", None), keys.get("quiet", False), keys.pop("seed", 0)
        self.seeds = self.config.seeds or (self.seed,)
        self.is_search = bool(self.config.space)
        swept = self.config.grid or self.config.space
        self.axes = {key: x if isinstance(x, Range) else _by_label(key, x) for key, x in swept.items()}
        self.base = {key: value for key, value in keys.items() if key not in swept}
        self._check_keys(agents=swept.get("agent") or [self.base.get("agent", DEFAULT_AGENT)])
        self._check_size()
        for setting in self.example_settings():
            with naming_setting(setting):
                keys = self.trial_keys(setting, self.seeds[0])
                if keys.get("init_from") is None and reading.resolve(keys).env is None:
                    raise UsageError(NO_ENV)

    def example_settings(self) -> list[Setting]:
        """All of a grid's settings; or, for a search, enough to hold each choice and each end of a range."""
        labels = {
            key: list(x[:2] if isinstance(x, Range) else map(json.loads, x)) for key, x in self.axes.items()
        }
        if self.is_search:
            first = {key: labels[key][0] for key in labels}
            settings = [first | _agent_of(key, first) | {key: x} for key in labels for x in labels[key]]
        else:
            settings = [dict(zip(labels, x, strict=True)) for x in itertools.product(*labels.values())]
        return list({setting_id(x): x for x in map(self.drop_unused_keys, settings)}.values())

    def drop_unused_keys(self, setting: Setting) -> Setting:
        """The setting without the keys of other agents than its own."""
        other_agents = set(AGENTS) - {setting.get("agent") or self.base.get("agent", DEFAULT_AGENT)}
        return {key: label for key, label in setting.items() if key.partition(".")[0] not in other_agents}

    def trial_keys(self, setting: Setting, seed: int) -> dict[str, Any]:
        """A trial's config as dotted keys, with the value that each of the setting's labels stands for."""
        keys = self.stored_defaults.get(get_task_id(setting), {}) | self.base
        keys |= {"version": self.config_version} if self.config_version < VERSION else {}
        for key, label in setting.items():
            axis = self.axes[key]
            if isinstance(axis, Range) and not isinstance(label, int | float):
                raise UsageError(f"sweep.json has {key}={label!r}; expected a number.\nRestore the file.")
            keys[key] = label if isinstance(axis, Range) else axis[json.dumps(label)]
        return keys | {"seed": seed}

    def program_id(self, setting: Setting) -> str:
        """An id of the program that trains a setting. Settings that differ only in traced keys share it."""
        keys, traced = (
            self.trial_keys(setting, 0),
            {key for key, metadata in KEYS.items() if "traced" in metadata},
        )
        traced -= AGENTS[keys.get("agent", DEFAULT_AGENT)].untraced_keys(keys)
        return setting_id({key: label for key, label in setting.items() if key not in traced})

    def take_defaults(self, definition: Mapping[str, Any], config_version: int) -> None:
        """Take the defaults of the stored sweep that this one continues, to keep the trials comparable.

        A Config cannot tell a default from a choice, so there the keys at their defaults follow `definition`.
        """
        self.config_version = min(self.config_version, config_version)
        if self._from_config:
            defaults = reading.read_keys(Config())
            chosen = {
                key: x for key, x in self.base.items() if key in definition or x != defaults.get(key, ())
            }
            self.base = {
                key: parse_key(key, x) for key, x in definition.items() if key in OLD_DEFAULTS
            } | chosen

    def definition(self) -> dict[str, Any]:
        """The keys that must stay the same for a sweep to be continued, in JSON's types."""
        shared = {key: _label(key, value) for key, value in self.base.items() if key != "quiet"}
        if self.is_search:
            shared["sweep.search"] = self.config.search
            shared["sweep.space"] = {key: list(axis) for key, axis in self.axes.items()}
        return shared

    def uncomparable_keys(self) -> list[str]:
        """The keys that hold a Python object of which nothing is stored to compare, such as a lambda."""
        swept = [(key, x) for key, axis in self.axes.items() if isinstance(axis, dict) for x in axis.values()]
        return [key for key, x in [*self.base.items(), *swept] if _label(key, x) == reading.UNSAVED]

    def _check_keys(self, agents: Sequence[str]) -> None:
        """Refuse keys that clash with the sweep, or that belong to none of the trials' `agents`."""
        if "seed" in self._overrides and self.config.seeds and not self.is_search:
            raise UsageError("seed is overridden, but the sweep has its own.\nWrite sweep.seeds=[SEED].")
        for key in self.axes.keys() & self._overrides.keys():
            fix = f"To fix it, write sweep.{'space' if self.is_search else 'grid'}.{key}=[VALUE]."
            raise UsageError(f"{key} is overridden, but the sweep varies it.\n{fix}")
        for key, (required, why) in _SINGLE_RUN_KEYS.items():
            if key in self.axes or self.base.get(key, required) != required:
                raise UsageError(f"{key} is set, but {why}.\nLeave it out.")
        for key in [*self.axes, *self._overrides]:
            if (section := key.partition(".")[0]) in AGENTS and section not in agents:
                raise UsageError(
                    f"{key} is set, but no trial's agent is {section}, so it would have no effect.\n"
                    f"Add agent={section}, or leave it out."
                )

    def _check_size(self) -> None:
        """Refuse a sweep of more than `MAX_TRIALS` trials."""
        sizes = [self.config.samples] if self.is_search else [len(axis) for axis in self.axes.values()]
        if (count := math.prod(sizes) * len(self.seeds)) > MAX_TRIALS:
            fix = "Lower sweep.samples." if self.is_search else "Vary less, or draw from a sweep.space."
            raise UsageError(
                f"This sweep has {count:,} trials ({' x '.join(map(str, sizes or [1]))} settings, "
                f"{len(self.seeds)} seeds), but the limit is {MAX_TRIALS:,}.\n{fix}"
            )


def setting_id(setting: Setting) -> str:
    """A string that is the same for equal settings, whatever the order of their keys."""
    return json.dumps(setting, sort_keys=True)


def get_task_id(setting: Setting) -> str:
    """Return an id that is equal for settings whose `auto` keys take the same values."""
    prefixes = ("env", "agent", "mask", "self_play", "init_from")
    return setting_id({key: label for key, label in setting.items() if key.startswith(prefixes)})


def describe(setting: Setting) -> str:
    """A setting as `key=value` words, for messages and legends."""
    pairs = (f"{key}={f'{x:.4g}' if isinstance(x, float) else as_typed(x)}" for key, x in setting.items())
    return " ".join(pairs) or "the config"


@contextmanager
def naming_setting(setting: Setting) -> Iterator[None]:
    """Put the setting in front of the message of any `UsageError` that is raised inside."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"With {describe(setting)}: {error}" if setting else str(error)) from None


def _agent_of(key: str, setting: Setting) -> Setting:
    """`{"agent": NAME}` if `key` is one agent's own and the `setting` chooses the agent; otherwise empty."""
    section = key.partition(".")[0]
    return {"agent": section} if "agent" in setting and section in AGENTS else {}


def _label(key: str, value: Any) -> Any:
    """A key's value as a saved config holds it, in JSON's types."""
    return value if isinstance(value, str) else json.loads(json.dumps(saved_value(key, value)))


def _by_label(key: str, values: tuple[Any, ...]) -> dict[str, Any]:
    """A swept key's values, under their labels as JSON. An object with no name gets its type and index."""
    by_label = {}
    for index, value in enumerate(values):
        label = _label(key, value)
        label = json.dumps(f"{type(value).__name__} {index}" if label == reading.UNSAVED else label)
        if label in by_label:
            raise UsageError(f"The sweep has {key}={label} twice.\nKeep one. For repeats, use sweep.seeds.")
        by_label[label] = value
    return by_label
