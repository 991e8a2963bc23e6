"""AgentSpec, which is all that code outside an agent's folder may know of it, and the types it uses."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.config.parsers import choice
from jaxrl_masked.config.section import Section, setting, traced_values
from jaxrl_masked.config.sections import ExtraLossConfig, ImitationConfig

RewardKind = Literal["dense", "sparse"]
GameKind = Literal["hidden", "perfect", "cooperative"]  # the first two are its information


def declare_truncation() -> Any:
    """Return the dataclass field of the `truncation` key, for an agent that bootstraps."""
    return setting(
        "auto",
        choice("auto", "bootstrap", "terminate"),
        "bootstrap or terminate the return at a truncation; auto bootstraps while the limit counts steps",
    )


class TaskFacts(NamedTuple):
    """What is known of a run as it begins, on which an agent's defaults may depend."""

    rewards: RewardKind  # as random play found them
    continuous: bool  # whether the actions are a Box
    from_clone: bool  # whether `init_from` names a policy that has no critic
    total_steps: int
    self_play: GameKind | None = None  # if the learner plays itself in a game
    moves_per_seat: float = 1  # in a game of random play


@dataclass(frozen=True, kw_only=True)
class AgentSettings[OwnSection: Section]:
    """The part of a config that an agent is built from, with what the set-up has found out."""

    own: OwnSection  # the agent's own section
    network: NetworkConfig
    imitation: ImitationConfig
    extra_loss: ExtraLossConfig
    demo_shape: tuple[int, int] | None  # the T and B of the recorded rows for each `learn`, if there are any
    num_envs: int
    total_steps: int  # where the schedules end
    devices: int  # over all hosts
    hosts: int
    seats: int = 1  # of the game, if the agent is to act in several of them, and so gets rows with a `turn`
    critic_input: Any = None  # the `Leaf` of what `network.critic_input` names
    count_last_rows: bool = False  # whether the schedules count every row, or only real transitions
    demo_returns: Callable[[float], tuple[float, float]] = lambda gamma: (0, 0)  # their range at a discount

    def traced(self) -> dict[str, float]:
        """The values of the traced keys, under their dotted names.

        They live in the agent's state, so that runs which differ in them share a program.
        """
        shared = traced_values(self.imitation) | traced_values(self.extra_loss)
        return {"total_steps": float(self.total_steps)} | traced_values(self.own) | shared


class UpdateSize(NamedTuple):
    """How many rows one `learn` works on, from which its memory is estimated."""

    rows_held: int  # rows that are in memory at once
    rows_per_gradient: int  # rows in one gradient step
    keys: str  # the config keys that set those two, in words for a message
    state_keys: str = "the network's sizes"  # those that set the size of the agent's state


class Cause(NamedTuple):
    """Why a key has no effect."""

    description: str  # completes "KEY is set, but ..."
    controlling_keys: tuple[str, ...]  # the keys that could activate it


Rule = tuple[Any, tuple[str, ...], Cause]  # a condition, and the keys that have no effect if it is true
NO_MEMORY = Cause("network.memory is none", ("network.memory",))


@dataclass(frozen=True, kw_only=True)
class AgentSpec:
    """One agent's entry in the registry: its config section, its builders, and what it can do.

    The builders are named, not imported, so that a config is checked without JAX.

    Attributes:
      section: its config section, whose `traced` keys may differ within a vmapped group; unless the agent is
        offline, it has `rollout_length`. A flag called `anneal_NAME` says that NAME falls to 0.
      make_agent: the `module:function` of `(task, AgentSettings) -> Agent`
      make_actor: the `module:function` of `(task, NetworkConfig, **head) -> Actor`; by default the
        actor-critic's
      update_size: `settings -> UpdateSize`, which raises a UsageError if the keys do not fit together
      trained_parts: the top-level parts of its params that it trains, each in words; `init_from` offers these
      exports: the ONNX outputs beside the action and the state: `probabilities`, `value` or `values`
      action_spaces: the kinds of Gymnasium space that it acts in
      offline: whether it learns from recordings alone, in epochs, and so plays no training episodes. Its
        section then has `epochs` and `held_out`, and its `Agent` has `score`. A metric that is called
        `imitation_accuracy` is averaged over the steps with a choice, and the others over all.
      learns_values: whether its actor's value means anything
      plays_all_seats: whether it takes `AgentSettings.seats`, and its sampled policy is what it optimises
      takes_critic_input: whether it takes `AgentSettings.critic_input`
      replays_demos: whether recordings go into its replay, and so need rewards and come as gapless rollouts
      check_devices: `settings ->` a UsageError unless `settings.devices` can share the work; None if it runs
        on one device
      useful_devices: `(settings, cores) ->` how many of a host's CPU cores `devices=auto` takes
      max_default_rows: `section ->` the most rows of a rollout that an accelerator's default `num_envs` makes
      acts_in_processes: whether its `Agent` has `for_acting`, so that the command starts processes for it
      resumes_on_any_devices: whether its checkpoint fits another number of devices
      untraced_keys: `a trial's keys ->` the traced keys that, beside those, shape the program after all
      fixed_on_resume: `(section, total_steps) ->` what its `auto` fields come to, which a resumed run keeps
      inherited_keys: the settings of its head that a run takes from `init_from`, unless it sets them
      task_defaults: `TaskFacts ->` the values of those of its `auto` fields that `config.yaml` then pins
      surveyed_keys: those of them that follow the rewards; if the user sets them all, no survey is played
      list_inactive_rules: `(section, NetworkConfig) ->` the rules for its keys that can have no effect
    """

    section: type[Section]
    make_agent: str
    make_actor: str = "jaxrl_masked.agents.actor_critic:make_actor"
    update_size: Callable[[AgentSettings[Any]], UpdateSize]
    trained_parts: Mapping[str, str]
    exports: tuple[str, ...]
    action_spaces: tuple[str, ...] = ("Discrete", "MultiDiscrete", "MultiBinary", "Box")
    offline: bool = False
    learns_values: bool = True
    plays_all_seats: bool = False
    takes_critic_input: bool = False
    replays_demos: bool = False
    check_devices: Callable[[AgentSettings[Any]], None] | None = None
    useful_devices: Callable[[AgentSettings[Any], int], int] = lambda settings, cores: 1
    max_default_rows: Callable[[Any], float] = lambda section: math.inf
    acts_in_processes: bool = False
    resumes_on_any_devices: bool = True
    list_inactive_rules: Callable[[Any, NetworkConfig], list[Rule]] = lambda section, network: []
    untraced_keys: Callable[[Mapping[str, Any]], set[str]] = lambda keys: set()
    fixed_on_resume: Callable[[Any, int], dict[str, Any]] = lambda section, total_steps: {}
    inherited_keys: tuple[str, ...] = ()
    task_defaults: Callable[[TaskFacts], Mapping[str, Any]] = lambda facts: {}
    surveyed_keys: tuple[str, ...] = ()

    @property
    def pinned_keys(self) -> tuple[str, ...]:
        """The fields that `task_defaults` gives values to, which are the same for any task."""
        return tuple(self.task_defaults(TaskFacts("sparse", False, False, 0)))
