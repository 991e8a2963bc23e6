"""Rejecting a key that the user set and that can have no effect, given the other keys.

`training/inactive_keys.py` adds the rules that depend on the environment.
"""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.config.agents.spec import NO_MEMORY, Cause, Rule
from jaxrl_masked.config.reading import UNSAVED, ConfigSource, read_keys
from jaxrl_masked.config.schema import KEYS, Config, parse_key
from jaxrl_masked.errors import key_conflict

# Every saved config has these keys, since it lists all keys whether or not they apply.
_SAVED_CONFIG_KEYS = {"version", "mask", "agent", "workers", "network.residual", "eval.max_steps"}
_SWEPT = object()  # in place of the values of a swept key


class UserKeys(NamedTuple):
    """The dotted keys that the user set."""

    base: dict[str, Any]  # in a hand-written file or mapping
    overrides: dict[str, Any]

    @classmethod
    def read(cls, source: ConfigSource, overrides: Mapping[str, Any]) -> "UserKeys":
        """Read the arguments of `fit`. A saved config or a `Config` lists every key, and so sets none."""
        base = {} if isinstance(source, Config) else read_keys(source)
        return cls({} if base.keys() >= _SAVED_CONFIG_KEYS else base, read_keys(overrides))

    def remove_saved_keys(self, saved: Mapping[str, Any]) -> "UserKeys":
        """Return only the overrides that differ from a resumed run's `saved` keys, which it began with."""
        changed = {
            key: value
            for key, value in self.overrides.items()
            if saved.get(key, UNSAVED) == UNSAVED
            or key not in KEYS
            or parse_key(key, value) != parse_key(key, saved[key])
        }
        return UserKeys({}, changed)

    def add_swept_keys(self, swept_keys: Iterable[str]) -> "UserKeys":
        """Return these keys and a sweep's `swept_keys`, whose values are never neutral."""
        return self._replace(base=self.base | dict.fromkeys(swept_keys, _SWEPT))

    def reject_inactive(self, inactive: Mapping[str, Cause]) -> None:
        """Raise UsageError if any of the `inactive` keys asks for something that will not happen.

        A file may serve as a base for variants: its key is accepted if an override controls whether it acts.
        """
        varied_keys = {"env" if key.startswith("env_kwargs") else key for key in self.overrides}
        if len({key.partition(".")[0] for key in self.base if "." in key} & AGENTS.keys()) > 1:
            varied_keys.add("agent")
        for key, value in (self.base | self.overrides).items():
            if (cause := inactive.get(key)) is None:
                continue
            is_other_agents_key = cause.controlling_keys == ("agent",) and key.partition(".")[0] in AGENTS
            if not is_other_agents_key and _is_neutral(key, value):
                continue
            if key in self.overrides or value is _SWEPT or varied_keys.isdisjoint(cause.controlling_keys):
                hint = f"Remove it, or change {cause.controlling_keys[0]}."
                raise key_conflict(key, f"{cause.description}, so it would have no effect", hint)


def find_inactive_in_sweep(
    per_setting: Sequence[dict[str, Cause]], swept_keys: Iterable[str]
) -> dict[str, Cause]:
    """Return the keys that are inactive in every setting of a sweep.

    A search checks only some combinations, so a key that several swept keys control counts as active.
    """
    swept = set(swept_keys)
    inactive = {}
    for key, cause in ChainMap(*per_setting).items():
        if all(key in causes for causes in per_setting):
            controlling_keys = {name for causes in per_setting for name in causes[key].controlling_keys}
            if len(swept & controlling_keys) < 2:
                inactive[key] = cause
    return inactive


def _is_neutral(key: str, value: Any) -> bool:
    """Return whether `value` requests nothing: it is the default, null, empty or zero."""
    if value is _SWEPT:
        return False
    value = parse_key(key, value)
    return value == KEYS[key]["default"] or (not value and value is not False)


def apply_rules(rules: Iterable[Rule]) -> dict[str, Cause]:
    """Return the cause for each key of the `rules` whose condition holds."""
    return {key: cause for condition, keys, cause in rules if condition for key in keys}


def find_inactive_keys(config: Config) -> dict[str, Cause]:
    """Return the keys that have no effect in `config`, whatever the environment, each with its cause."""
    return apply_rules(
        [*_list_network_rules(config), *_list_training_rules(config), *_list_agent_rules(config)]
    )


def _list_network_rules(config: Config) -> list[Rule]:
    network = config.network
    widths = (*network.encoder_sizes[-1:], *network.memory_sizes)
    may_have_equal_widths = (
        not network.encoder_sizes
        or network.critic_width
        or any(left == right for left, right in pairwise(widths))
    )
    return [
        (
            network.memory != "transformer",
            ("network.window",),
            Cause(f"network.memory is {network.memory}, not transformer", ("network.memory",)),
        ),
        (
            not may_have_equal_widths,
            ("network.residual",),
            Cause(
                "no memory cell is as wide as its input", ("network.memory_sizes", "network.encoder_sizes")
            ),
        ),
        (
            network.memory == "none",
            ("network.memory_sizes", "network.residual"),
            NO_MEMORY,
        ),
        (
            network.encoder != "conv",
            ("network.conv_channels",),
            Cause("network.encoder is not conv", ("network.encoder",)),
        ),
        (
            not isinstance(network.encoder, str),
            ("network.ids_input", "network.action_features"),
            Cause("network.encoder is your own module", ("network.encoder",)),
        ),
        (
            not network.categories,
            ("network.embedding_size",),
            Cause("network.categories is empty", ("network.categories",)),
        ),
        (
            network.candidates,
            ("network.prev_action_input", "network.action_features"),
            Cause("actions are scored from network.candidates", ("network.candidates", "env")),
        ),
    ]


def _list_training_rules(config: Config) -> list[Rule]:
    return [
        (
            config.imitation.final_weight is None,
            ("imitation.weight_fraction",),
            Cause("imitation.final_weight is not set", ("imitation.final_weight",)),
        ),
        (
            config.checkpoint.seconds is None,
            ("checkpoint.keep",),
            Cause("checkpoint.seconds is off", ("checkpoint.seconds",)),
        ),
        (
            config.env is None,
            ("num_envs", "workers", "worker_timeout", "eval.episodes", "eval.max_steps"),
            Cause("there is no env", ("env", "agent")),
        ),
    ]


def _list_agent_rules(config: Config) -> list[Rule]:
    spec = AGENTS[config.agent]
    cause = Cause(f"agent is {config.agent}", ("agent",))
    other_sections = tuple(f"{name}." for name in AGENTS if name != config.agent)
    pool_keys = ("pool_share", "pool_size", "latest_share", "random_share")
    return [
        *spec.list_inactive_rules(getattr(config, config.agent), config.network),
        (True, tuple(key for key in KEYS if key.startswith(other_sections)), cause),
        (spec.offline, ("total_steps", *(f"self_play.{name}" for name in pool_keys)), cause),
        (spec.replays_demos, ("imitation.sequence_length",), cause),
        (not spec.replays_demos, ("imitation.margin", "imitation.share", "imitation.buffer_size"), cause),
        (
            "actor" not in spec.trained_parts,
            ("network.shared", "network.critic_width", "network.critic_obs_only"),
            cause,
        ),
    ]
