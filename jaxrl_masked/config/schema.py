"""`Config`: every key of a run, and the rules that hold between keys of different sections."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass, make_dataclass, replace
from typing import Any

from jaxrl_masked.config import parsers, sections
from jaxrl_masked.config.agents.registry import AGENTS, DEFAULT_AGENT
from jaxrl_masked.config.agents.spec import AgentSettings
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.config.other_names import OTHER_NAMES
from jaxrl_masked.config.parsers import COUNT, POSITIVE, flag, integer, or_auto, or_off, path
from jaxrl_masked.config.section import Section, adjustable, parse_value, section, setting, settings, traced
from jaxrl_masked.errors import UsageError, either, format_value, key_conflict

KWARGS_PREFIXES = ("env_kwargs.", "eval.env_kwargs.")  # of keys that are an environment's own
MAX_ROWS = 100_000_000  # in one rollout
# Without these, a network could not tell which of their rows an action stands for.
_BUILTIN_CANDIDATES = {"builtin/jobshop": "obs.jobs", "builtin/tsp": "obs.cities"}

# The base class that gives `Config` its `network`, and then a section for each agent, such as `Config.ppo`.
_CLASSES = {"network": NetworkConfig} | {name: spec.section for name, spec in AGENTS.items()}
_FIELDS = [(name, cls, section(cls)) for name, cls in _CLASSES.items()]
_AgentSections: Any = make_dataclass("AgentSections", _FIELDS, bases=(Section,), frozen=True, kw_only=True)


@dataclass(frozen=True, kw_only=True)
class Config(_AgentSections):
    """The settings of a run. Sections may be given as mappings: `Config(network={"memory": "lstm"})`."""

    env: Any = adjustable(
        "auto", parsers.optional(parsers.environment, "none"), f"{parsers.ENV_FORMS}; bc needs none"
    )
    env_kwargs: dict[str, Any] = adjustable({}, parsers.keywords, "keyword arguments for the environment")
    mask: str = setting("auto", parsers.mask_source, parsers.MASK_SOURCES)
    mask_form: str = adjustable(
        "auto",
        parsers.choice("auto", "indices", "parts", "joint"),
        "auto; indices, a list of the legal actions; parts, flags for each part; or joint, a table",
    )
    max_legal: int | None = setting(
        None, or_off(COUNT), "the most actions that are legal at once; cost then follows it, not all actions"
    )
    ignore: tuple[str, ...] = setting(
        (), parsers.obs_paths, "[obs.KEY, ...], which the network never sees, of any space"
    )
    old_gym: bool = adjustable(False, flag, "take the old Gym's reset or step, or a mix of old and new")
    info_keys: tuple[str, ...] = setting(
        (), parsers.names, "[NAME, ...], numbers in an episode's last info, to report beside its return"
    )
    max_rows: int | None = setting(
        None,
        or_auto(COUNT),
        "rows that a Sequence, or a Graph's nodes, are padded to; for candidates, the actions",
    )
    max_edges: int | None = setting(
        None, or_auto(COUNT), "edges that a Graph is padded to; auto is 16 for each node"
    )
    agent: str = setting(DEFAULT_AGENT, parsers.choice(*AGENTS), f"the algorithm: {either(AGENTS)}")
    total_steps: int = traced(100_000, parsers.STEPS, "the most real transitions to train on")
    num_envs: int = setting(
        16,
        COUNT,
        "copies of the environment; if left out, a long run in self-play or on an accelerator takes more",
    )
    workers: int = adjustable(
        0,
        integer(0, 1024),
        "processes that only step Gymnasium environments; 0 steps them where the agent acts",
    )
    worker_timeout: float | None = adjustable(
        600.0, or_off(POSITIVE), "seconds that a worker may take to start, or an environment for one step"
    )
    devices: int | None = adjustable(
        None,
        or_auto(integer(1, 4096)),
        "devices of each host that share the environments; auto is one accelerator, or the cores that help",
    )
    hosts: int = adjustable(1, integer(1, 65_536), "processes that share the run, through jax.distributed")
    seed: int = setting(0, parsers.SEED, "the seed of every random stream")
    out: str | None = setting(None, or_auto(path), "the run folder; auto is a new one under runs/")
    resume: bool = setting(False, flag, "continue the run in out, if there is one")
    init_from: str | None = adjustable(
        None, or_off(path), "a run whose network, weights and normaliser to start from"
    )
    record: str | None = setting(None, or_off(path), "a recording's folder, to add the training episodes to")
    quiet: bool = adjustable(False, flag, "print nothing")
    network: NetworkConfig = section(NetworkConfig)
    imitation: sections.ImitationConfig = section(sections.ImitationConfig)
    extra_loss: sections.ExtraLossConfig = section(sections.ExtraLossConfig)
    self_play: sections.SelfPlayConfig = section(sections.SelfPlayConfig)
    eval: sections.EvalConfig = section(sections.EvalConfig)
    checkpoint: sections.CheckpointConfig = section(sections.CheckpointConfig)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, Mapping) and name != "env_kwargs":
                for unknown in {f"{name}.{key}" for key in value if name in SECTIONS} - KEYS.keys():
                    raise unknown_key(unknown)
        super().__post_init__()
        if self.env == "auto":
            object.__setattr__(self, "env", None if AGENTS[self.agent].offline else "builtin/Pairs")
        rows = _BUILTIN_CANDIDATES.get(self.env.lower()) if isinstance(self.env, str) else None
        if rows and self.network.candidates is None:
            object.__setattr__(self, "network", replace(self.network, candidates=rows))
        _check_combinations(self)
        _check_sizes(self)


def agent_settings(config: Config, **replacements: Any) -> AgentSettings[Any]:
    """The part of `config` that its agent is built from, with `replacements` for any of its fields."""
    own, imitation = getattr(config, config.agent), config.imitation
    steps = own.rollout_length if AGENTS[config.agent].replays_demos else imitation.sequence_length
    fields: Any = {name: x for name, x in vars(config).items() if name in AgentSettings.__annotations__}
    fields |= {"own": own, "demo_shape": None if imitation.data is None else (steps, imitation.batch_size)}
    return AgentSettings(**fields | {"devices": (config.devices or 1) * config.hosts} | replacements)


def evaluation_env(config: Config) -> tuple[Any, dict[str, Any]]:
    """The `env` and the `env_kwargs` that a run is evaluated on."""
    if config.eval.env is not None:
        return config.eval.env, config.eval.env_kwargs
    return config.env, merge_kwargs(config.env_kwargs, config.eval.env_kwargs)


def merge_kwargs(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments `base` with `changes` laid over them, also within nested dicts."""
    nested = [key for key, x in changes.items() if isinstance(x, dict) and isinstance(base.get(key), dict)]
    # An `instance` that maps names to lists is one problem, such as a job shop. Two must not be mixed.
    if "instance" in nested and all(isinstance(job, list | tuple) for job in changes["instance"].values()):
        nested.remove("instance")
    return {**base, **changes} | {key: merge_kwargs(base[key], changes[key]) for key in nested}


def _check_combinations(config: Config) -> None:
    """Refuse a key that lacks another, or that would have no effect."""
    agent, imitation, extra_loss = config.agent, config.imitation, config.extra_loss
    offline, has_data = AGENTS[agent].offline, imitation.data is not None
    if config.mask_form != "auto" and config.mask == "none":
        raise key_conflict("mask_form", "mask is none", "Name the mask's place, or leave mask_form out.")
    if config.max_legal is not None and config.mask == "none":
        raise key_conflict("max_legal", "mask is none", "Name the mask's place, or leave max_legal out.")
    if config.mask_form == "indices" and "[" in config.mask and config.mask.startswith("obs"):
        fix = "Give the list a key of its own in a Dict."
        raise key_conflict("mask_form", "a slice of the observation can hold only flags", fix)
    if config.network.critic_input and not AGENTS[agent].takes_critic_input:
        able = either(name for name, spec in AGENTS.items() if spec.takes_critic_input)
        fix = f"Use agent={able}, or set network.critic_input=off."
        raise key_conflict("network.critic_input", f"{agent} has no critic of its own", fix)
    if config.resume and config.out is None:
        raise key_conflict("resume", "out is not", "Add out=RUN, with the folder of the run to continue.")
    if config.resume and config.checkpoint.seconds is None:
        fix = "Give it a number; a large one saves only at the end."
        raise key_conflict("resume", "checkpoint.seconds is off, so the next resume would undo this run", fix)
    if offline and not has_data:
        raise UsageError(
            f"agent is {agent}, but there is nothing to clone.\n"
            "Add imitation.data=DIR, with a folder that `jaxrl-masked record` wrote."
        )
    if config.env is None and not offline:
        raise UsageError(f"env is empty, but {agent} learns by playing.\nGive {parsers.ENV_FORMS}.")
    if config.env is None and config.env_kwargs:
        raise key_conflict("env_kwargs", "there is no env", "Name one, or leave them out.")
    if offline and config.record is not None:
        fix = "Record its policy with `jaxrl-masked record`."
        raise key_conflict("record", f"{agent} plays no training episodes", fix)
    if config.hosts > 1 and config.record is not None:
        fix = "Set hosts=1, or record the policy with `jaxrl-masked record`."
        raise key_conflict("record", "the episodes would be spread over the hosts", fix)
    if config.env is None and (config.info_keys or config.eval.env or config.eval.env_kwargs):
        key = "info_keys" if config.info_keys else "eval.env" if config.eval.env else "eval.env_kwargs"
        raise key_conflict(key, "there is no env", "Name one, or leave it out.")
    if config.env is None and config.eval.opponent is not None:
        raise key_conflict("eval.opponent", "there is no env", "Name the game, or leave it out.")
    if offline and not imitation.weight and not imitation.final_weight and extra_loss.function is None:
        raise UsageError(
            f"imitation.weight is 0, so {agent} would learn nothing.\nRaise it, or add extra_loss.function."
        )
    if extra_loss.function is not None and extra_loss.batch == "recordings" and not has_data:
        raise UsageError("extra_loss.batch is recordings, but there are none.\nAdd imitation.data=DIR.")
    for part, main_key in ((imitation, "data"), (extra_loss, "function")):
        if getattr(part, main_key) is None and (changed := part.changed_keys()):
            conflict = f"{part.prefix}{main_key} is not, so it would have no effect"
            raise key_conflict(changed[0], conflict, "Add that, or leave it out.")


def _check_sizes(config: Config) -> None:
    """Refuse counts that do not fit together."""
    spec, for_agent = AGENTS[config.agent], agent_settings(config)
    if (recorded := math.prod(for_agent.demo_shape or ())) > MAX_ROWS:
        raise UsageError(
            f"The limit is {MAX_ROWS:_}, but imitation.batch_size sequences are {recorded:_} steps.\n"
            "Lower it, or imitation.sequence_length."
        )
    if config.workers > config.num_envs:
        raise UsageError(
            f"workers is {config.workers}, but num_envs is only {config.num_envs}.\n"
            "Each worker needs an environment: lower workers, or raise num_envs."
        )
    for key, count in {"devices": config.devices or 1, "hosts": config.hosts}.items():
        if count > 1 and spec.check_devices is None:
            raise UsageError(f"{key} is {count}, but {config.agent} runs on one.\nLeave {key} out.")
    rows = 0 if spec.offline else config.num_envs * for_agent.own.rollout_length
    rollout = f"one rollout of num_envs x {config.agent}.rollout_length is {rows:_} steps"
    if rows > MAX_ROWS:
        raise UsageError(f"The limit is {MAX_ROWS:_}, but {rollout}.\nLower one of the two.")
    if config.total_steps < rows:
        raise UsageError(
            f"total_steps is {config.total_steps:_}, but {rollout}.\n"
            f"Raise total_steps to at least {rows:_}, or lower one of the two."
        )
    spec.update_size(for_agent)


def parse_key(key: str, value: Any) -> Any:
    """Parse the value of one dotted key, without checking it against the others."""
    return value if key.startswith(KWARGS_PREFIXES) else parse_value(KEYS[key], key, value)


def unknown_key(key: str) -> UsageError:
    """The error for a key that no config has, with the nearest that one does."""
    if key.partition(".")[0] == "sweep":
        return UsageError("This config has a sweep section.\nRun it with `jaxrl-masked sweep`, or jm.sweep.")
    if meant := OTHER_NAMES.get(key.rpartition(".")[2]):
        meant = [x for x in meant if x.partition(".")[0] == key.partition(".")[0]] or meant
        return UsageError(f"{format_value(key)} is not a config key.\nHere that is {either(meant)}.")
    same_name = [name for name in KEYS if name.rpartition(".")[2] == key.rpartition(".")[2]]
    nearest = same_name or difflib.get_close_matches(key, KEYS, n=1, cutoff=0.4)
    hint = f"Did you mean {' or '.join(nearest)}? " if nearest else ""
    hint += "`jaxrl-masked train --help` lists them all."
    return UsageError(f"{format_value(key)} is not a config key.\n{hint}")


KEYS = {key: metadata for key, _, metadata in settings(Config())}  # every dotted key
SECTIONS = {key.partition(".")[0] for key in KEYS if "." in key}
