"""C51's config section, the sizes of its replay, and its AgentSpec."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxrl_masked.config import parsers
from jaxrl_masked.config.agents.spec import (
    NO_MEMORY,
    AgentSettings,
    AgentSpec,
    Cause,
    Rule,
    UpdateSize,
    declare_truncation,
)
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.config.parsers import COUNT, FRACTION, POSITIVE, flag, integer, or_auto, positive, real
from jaxrl_masked.config.section import Section, adjustable, setting, traced
from jaxrl_masked.errors import UsageError

_BATCH_ROWS, _WARMUP_ROWS = 256, 5_000  # for batch_size=auto, and the most for warmup=auto
_REPLAYED_ROLLOUTS = 32  # that a default num_envs leaves room for, since more would shorten each one's past

_BY_REWARDS = {
    "dense": {"gamma": 0.99, "n_step": 2},
    "sparse": {"gamma": 0.99, "n_step": 5},
}


class C51Config(Section, prefix="c51."):
    """The `c51` section: the settings of categorical DQN (Bellemare et al. 2017), and of its replay."""

    optimizer: str = setting("soap", parsers.OPTIMIZER, "soap, which is Adam in a rotated basis, or adam")
    lr: float = traced(2e-3, FRACTION, "the learning rate")
    anneal_lr: bool = adjustable(True, flag, "lower lr linearly to 0 at total_steps")
    max_grad_norm: float = traced(10.0, POSITIVE, "gradients are scaled down to this norm")
    gamma: float | None = traced(None, or_auto(FRACTION), "the discount; auto is 0.99")
    truncation: str = declare_truncation()
    n_step: int | None = setting(
        None, or_auto(integer(1, 1000)), "rewards in a target before it bootstraps; auto follows the rewards"
    )
    target_period: int = traced(10, COUNT, "updates between copies of the target network")
    atoms: int = setting(51, integer(2, 1001), "points in each distribution of returns")
    v_min: float | None = setting(None, or_auto(parsers.RETURN), "the lowest atom; auto follows the returns")
    v_max: float | None = setting(None, or_auto(parsers.RETURN), "the highest atom; auto follows the returns")
    dueling: bool = setting(False, flag, "split the logits into the state's part and the actions'")
    rank: int = setting(8, integer(1, 4096), "shapes that the actions' distributions are blended from")
    epsilon: float = traced(0.05, real(0, 0.99), "the final chance of a random legal action")
    epsilon_start: float = traced(1.0, FRACTION, "that chance at step 0")
    epsilon_fraction: float = traced(0.2, positive(1), "the share of total_steps in which it falls")
    epsilon_spread: float = traced(
        0.0, real(0, 100), "the last environment uses epsilon ^ (1 + this), the first epsilon"
    )
    buffer_size: int = setting(100_000, parsers.BUFFER_SIZE, "rows that replay keeps, over all environments")
    warmup: int | None = setting(
        None,
        or_auto(integer(0, 2**30)),
        "rows of random play before learning; auto is a tenth of total_steps, up to 5000",
    )
    rollout_length: int = setting(16, COUNT, "rows that each environment gives between rounds of updates")
    sequence_length: int = setting(16, COUNT, "rows learned from in each window; 1 without memory")
    burn_in: int = setting(4, integer(0, 1_000_000), "rows before those that only refresh the memory")
    batch_size: int | None = setting(None, or_auto(COUNT), "windows in an update; auto makes 256 rows")
    replay_ratio: float = adjustable(
        4.0, positive(1000), "rows learned from for each row played, with at least one update a rollout"
    )
    priority_exponent: float = traced(0.5, FRACTION, "how much errors steer the sampling; 0 is uniform")
    importance_exponent: float = traced(0.5, FRACTION, "how much of that is undone at step 0; it rises to 1")

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high = self.v_min, self.v_max
        # The margin keeps the atoms apart in float32.
        if low is not None and high is not None and high - low <= 1e-4 * max(abs(low), abs(high), 1e-20):
            raise UsageError(
                f"c51.v_min is {low:g} and c51.v_max is {high:g}, which leaves no room for the atoms.\n"
                "Put v_max well above v_min, or leave both at auto."
            )


C51Settings = AgentSettings[C51Config]


class ReplayPlan(NamedTuple):
    """The sizes of a replay buffer, and of the windows of rows that are sampled from it."""

    burn_in: int
    sequence_length: int  # L: the rows of a window that are learned from, and the spacing of stored carries
    n_step: int
    capacity: int  # rows kept for each environment
    batch_size: int  # windows
    warmup_rollouts: int  # learning starts with the last of them
    updates: int  # for each rollout

    @property
    def window(self) -> int:
        """The number of rows in one sampled window."""
        return self.burn_in + self.sequence_length + self.n_step


def _warmup_rows(c51: C51Config, total_steps: int) -> int:
    """The rows of random play before learning: `c51.warmup`, or what its `auto` comes to."""
    return min(_WARMUP_ROWS, total_steps // 10, c51.buffer_size) if c51.warmup is None else c51.warmup


def replay_plan(settings: C51Settings) -> ReplayPlan:
    """The sizes of the buffer that holds the agent's own play. Keys that do not fit together are refused.

    Both the run, rounded down to whole rollouts, and the buffer, rounded up, must hold the warm-up.
    """
    c51, num_envs = settings.own, settings.num_envs
    burn_in, length = (0, 1) if settings.network.memory == "none" else (c51.burn_in, c51.sequence_length)
    steps = c51.rollout_length
    if steps % length:
        raise UsageError(
            f"c51.rollout_length is {steps}, but it must be a multiple of c51.sequence_length ({length}).\n"
            f"The nearest that works: {max(round(steps / length), 1) * length}."
        )
    rows, batch_size = steps * num_envs, c51.batch_size or max(_BATCH_ROWS // length, 1)
    # Each environment needs one whole window, and then L more rows for each further one in a batch.
    n_step = c51.n_step or 1  # `auto` has its value before an agent is built, and is then checked again
    window = burn_in + length + n_step
    needed = window + (math.ceil(batch_size / num_envs) - 1) * length
    wanted = _warmup_rows(c51, settings.total_steps)
    warmup_rollouts = max(math.ceil(needed / steps), math.ceil(wanted / rows))
    for key, value in {"total_steps": settings.total_steps, "c51.buffer_size": c51.buffer_size}.items():
        if (value // rows if key == "total_steps" else math.ceil(value / rows)) < warmup_rollouts:
            raise UsageError(
                f"{key} is {value:_}, but learning starts only after {warmup_rollouts * rows:_} steps, which "
                "cover the warm-up and one batch.\n"
                "Raise it to that, or lower c51.warmup, c51.batch_size or num_envs."
            )
    return ReplayPlan(
        burn_in=burn_in,
        sequence_length=length,
        n_step=n_step,
        # The ring always has room for a window beside the rollout that is being written.
        capacity=max(math.ceil(c51.buffer_size / rows), math.ceil(window / steps) + 1) * steps,
        batch_size=batch_size,
        warmup_rollouts=warmup_rollouts,
        updates=max(round(c51.replay_ratio * rows / (batch_size * length)), 1),
    )


def demo_replay_plan(settings: C51Settings) -> ReplayPlan:
    """The sizes of the buffer that holds demos, and takes in a rollout of them at each `learn`."""
    plan, imitation, steps = replay_plan(settings), settings.imitation, settings.own.rollout_length
    rows = steps * imitation.batch_size
    rollouts = max(math.ceil(imitation.buffer_size / rows), math.ceil(plan.window / steps) + 1)
    return plan._replace(capacity=rollouts * steps, batch_size=math.ceil(imitation.share * plan.batch_size))


def _update_size(settings: C51Settings) -> UpdateSize:
    plan, keys = replay_plan(settings), "num_envs, c51.rollout_length or c51.batch_size"
    rollout, batch = settings.num_envs * settings.own.rollout_length, plan.batch_size * plan.window
    return UpdateSize(rollout + batch, batch, keys, "c51.buffer_size or the network's sizes")


def _check_devices(settings: C51Settings) -> None:
    devices, batch_size = settings.devices, replay_plan(settings).batch_size
    counts = {"num_envs": settings.num_envs, "c51.batch_size": batch_size}
    counts |= {"imitation.batch_size": settings.imitation.batch_size} if settings.demo_shape else {}
    for key, count in counts.items():
        if count % devices:
            raise UsageError(
                f"The run has {devices} devices, but {key} is {count}, which they cannot share equally.\n"
                f"Set {key}={math.ceil(count / devices) * devices}, or use fewer devices."
            )
    if settings.demo_shape and (recorded := demo_replay_plan(settings).batch_size) % devices:
        share = math.ceil(recorded / devices) * devices / batch_size
        raise UsageError(
            f"The run has {devices} devices, but imitation.share makes {recorded} recorded windows, which "
            "they cannot share equally.\n"
            f"Set imitation.share={math.floor(share * 1e4) / 1e4:g}, or use fewer devices."
        )


def _untraced_keys(keys: Mapping[str, Any]) -> set[str]:
    """The traced keys that shape the program after all, in a trial that has these `keys`.

    `total_steps` sets an automatic warm-up, and the discount sets the demos' range of returns.
    """
    warmup = {"total_steps"} if keys.get("c51.warmup") is None else set()
    return warmup | (set() if keys.get("imitation.data") is None else {"c51.gamma"})


def _list_inactive_rules(c51: C51Config, network: NetworkConfig) -> list[Rule]:
    return [
        (network.memory == "none", ("c51.sequence_length", "c51.burn_in"), NO_MEMORY),
        (
            c51.priority_exponent == 0,
            ("c51.importance_exponent",),
            Cause("c51.priority_exponent is 0", ("c51.priority_exponent",)),
        ),
        (
            c51.epsilon == c51.epsilon_start,
            ("c51.epsilon_fraction",),
            Cause("c51.epsilon_start equals c51.epsilon", ("c51.epsilon_start", "c51.epsilon")),
        ),
    ]


# `devices=auto` takes one core, or the draws from replay would depend on the machine.
SPEC = AgentSpec(
    section=C51Config,
    make_agent="jaxrl_masked.agents.c51.agent:make_agent",
    make_actor="jaxrl_masked.agents.c51.actor:make_actor",
    update_size=_update_size,
    trained_parts={"torso": "the encoder and memory", "head": "the head of return distributions"},
    exports=("values",),
    action_spaces=("Discrete", "MultiDiscrete", "MultiBinary"),
    replays_demos=True,
    check_devices=_check_devices,
    max_default_rows=lambda c51: c51.buffer_size // _REPLAYED_ROLLOUTS,
    resumes_on_any_devices=False,  # each device has its own priorities
    untraced_keys=_untraced_keys,
    # A warm-up that grew with `total_steps` would stop a run that has begun to learn.
    fixed_on_resume=lambda c51, total_steps: {"warmup": _warmup_rows(c51, total_steps)},
    inherited_keys=("dueling",),
    list_inactive_rules=_list_inactive_rules,
    task_defaults=lambda facts: _BY_REWARDS[facts.rewards],
    surveyed_keys=tuple(_BY_REWARDS["sparse"]),
)
