"""PPO's config section, the sizes that follow from it, and its AgentSpec."""

import math
from typing import Any

from jaxrl_masked.config import parsers
from jaxrl_masked.config.agents.spec import (
    NO_MEMORY,
    AgentSettings,
    AgentSpec,
    Cause,
    Rule,
    TaskFacts,
    UpdateSize,
    declare_truncation,
)
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.config.parsers import COEFFICIENT, COUNT, FRACTION, POSITIVE, flag, integer, or_auto, or_off
from jaxrl_masked.config.section import Section, adjustable, setting, traced
from jaxrl_masked.errors import UsageError

_ROWS_PER_CORE = 128  # of a minibatch, which make one more core worth waiting for at each gradient step
_CRITIC_WARMUP = 10_000  # steps after cloning, or a tenth of a shorter run

# Where most steps tell good actions from bad, advantages need not look far, and more entropy does no harm.
# Dense rewards that also depend on the past are noisy, and a third epoch learns that noise.
_BY_REWARDS = {
    "dense": {"gamma": 0.99, "gae_lambda": 0.4, "entropy": 0.2, "epochs": 2, "value_weight": 3.0},
    "sparse": {"gamma": 0.99, "gae_lambda": 0.95, "entropy": 0.02, "epochs": 3, "value_weight": 1.0},
}
# In self-play the kind of game decides instead.
_BY_GAME = {
    "hidden": {"gamma": 1.0, "entropy": 0.0, "epochs": 2, "average_weights": True},
    "perfect": {"gamma": 0.99, "gae_lambda": 0.8, "entropy": 0.02, "epochs": 2},
    "cooperative": {"gamma": 0.99, "gae_lambda": 0.6, "entropy": 0.05, "epochs": 2},
}
_MAGNETS = 50  # in a run of self-play
_SHORT_GAME = 2  # moves of a seat


class PPOConfig(Section, prefix="ppo."):
    """The `ppo` section: the settings of Proximal Policy Optimization (Schulman et al. 2017)."""

    optimizer: str = setting("soap", parsers.OPTIMIZER, "soap, which is Adam in a rotated basis, or adam")
    lr: float = traced(4e-3, FRACTION, "the learning rate")
    anneal_lr: bool = adjustable(True, flag, "lower lr linearly to 0 at total_steps")
    rollout_length: int = setting(32, COUNT, "rows that each environment gives to an update")
    sequence_length: int | None = setting(
        None,
        or_auto(COUNT),
        "rows that gradients flow back through; auto is the longest that fills the minibatches",
    )
    epochs: int | None = adjustable(
        None, or_auto(integer(1, 1000)), "passes over each rollout; auto follows the rewards"
    )
    minibatches: int = setting(2, COUNT, "gradient steps in each pass")
    gamma: float | None = traced(
        None, or_auto(FRACTION), "the discount; auto is 0.99, or 1 in self-play with hidden information"
    )
    truncation: str = declare_truncation()
    gae_lambda: float | None = traced(
        None,
        or_auto(FRACTION),
        "how far advantages rely on rewards, not on the critic; auto follows the rewards",
    )
    clip: float = traced(0.2, POSITIVE, "how far a probability ratio may move from 1")
    anneal_clip: bool = adjustable(False, flag, "lower clip linearly to 0 at total_steps")
    entropy: float | None = traced(
        None,
        or_auto(COEFFICIENT),
        "weight of the entropy bonus, over legal actions; auto follows the rewards",
    )
    anneal_entropy: bool = adjustable(False, flag, "lower entropy linearly to 0 at total_steps")
    value_weight: float | None = traced(
        None, or_auto(COEFFICIENT), "weight of the critic's loss; auto follows the rewards"
    )
    critic_warmup: int | None = adjustable(
        None,
        or_auto(integer(0, 2**30)),
        "steps in which only the critic learns; auto is 0, or after cloning a tenth of the run, up to 10_000",
    )
    magnet: float | None = setting(
        None,
        or_auto(COEFFICIENT),
        "weight of the KL divergence from an earlier copy of the policy; auto is 0, unless cards are hidden",
    )
    magnet_period: int | None = traced(
        None,
        or_auto(integer(0, parsers.MAX_STEPS)),
        "steps after which that copy is renewed, or 0 for never; auto is 0, in self-play total_steps / 50",
        if_null=0,
    )
    log_barrier: float | None = adjustable(
        None,
        or_auto(COEFFICIENT),
        "weight of a term that keeps every legal action in use; auto is 0, except in competitive self-play",
    )
    average_weights: bool | None = setting(
        None, or_auto(flag), "keep the run's average weights as its policy; auto is whether cards are hidden"
    )
    max_grad_norm: float = traced(0.5, POSITIVE, "gradients are scaled down to this norm")
    target_kl: float | None = traced(
        None,
        or_off(POSITIVE),
        "end an update at the first minibatch whose KL is above this",
        if_null=math.inf,
    )
    normalize_reward: bool = setting(True, flag, "divide rewards by the running size of the return")
    normalize_advantage: bool = adjustable(True, flag, "standardise each rollout's advantages")


PPOSettings = AgentSettings[PPOConfig]


def sequence_length(settings: PPOSettings) -> int:
    """L, the number of rows that gradients flow back through: the user's choice, or the longest that fits.

    A length fits if it divides the rollout and leaves a sequence for every minibatch. Without memory L is 1.
    """
    ppo, num_envs = settings.own, settings.num_envs
    rows = ppo.rollout_length
    small_divisors = [n for n in range(1, math.isqrt(rows) + 1) if rows % n == 0]
    divisors = {*small_divisors, *(rows // n for n in small_divisors)}
    fitting = [n for n in divisors if rows // n * num_envs >= ppo.minibatches]
    if not fitting:
        raise UsageError(
            f"ppo.minibatches is {ppo.minibatches}, but a rollout has only {rows * num_envs} rows.\n"
            f"Use at most {rows * num_envs}, or raise num_envs or ppo.rollout_length."
        )
    wanted = ppo.sequence_length
    if wanted is not None and wanted not in fitting:
        nearest = sorted(sorted(fitting, key=lambda n: abs(n - wanted))[:2])
        raise UsageError(
            f"ppo.sequence_length is {wanted}, but it must divide ppo.rollout_length ({rows}) and leave "
            f"a sequence for each of the {ppo.minibatches} minibatches.\n"
            f"The nearest that work: {' and '.join(map(str, nearest))}."
        )
    if settings.network.memory == "none":
        return 1
    longest = min(rows, rows * num_envs // ppo.minibatches)
    if wanted is None and 2 * max(fitting) < longest:
        multiple = math.ceil(ppo.minibatches / num_envs)
        raise UsageError(
            f"ppo.rollout_length is {rows}, which splits among {ppo.minibatches} minibatches only in "
            f"sequences of {max(fitting)}, too short to learn to remember.\n"
            f"The nearest that work: {rows // multiple * multiple} and {(rows // multiple + 1) * multiple}."
        )
    return wanted or max(fitting)


def _task_defaults(facts: TaskFacts) -> dict[str, Any]:
    values: dict[str, Any] = _BY_REWARDS[facts.rewards] | {
        "critic_warmup": 0,
        "magnet": 0.0,
        "magnet_period": 0,
    }
    values |= {"log_barrier": 0.0, "average_weights": False}
    if facts.self_play:
        values |= _BY_GAME[facts.self_play] | {"value_weight": 1.0}
        values["magnet_period"] = facts.total_steps // _MAGNETS
    if facts.self_play in ("hidden", "perfect"):
        # Each move pays for the regularisers, so a longer game gets less of them, and leans on the critic.
        share = min(_SHORT_GAME / facts.moves_per_seat, 1)
        hidden = {"magnet": 0.2 * share, "log_barrier": 0.04 * share, "gae_lambda": 0.9 + 0.1 * share}
        scaled = hidden if facts.self_play == "hidden" else {"log_barrier": 0.15 * share}
        values |= {name: float(f"{x:.2g}") for name, x in scaled.items()}
    # A Gaussian's entropy has no bound, and a clone should not be blurred. Both try only actions near their
    # own, so their critics know little of the others.
    if facts.continuous or facts.from_clone:
        values |= {"gae_lambda": max(values["gae_lambda"], 0.9), "entropy": 0.01, "log_barrier": 0.0}
    if facts.continuous:
        values |= {"epochs": 3, "value_weight": 1.0}
    if facts.from_clone:
        values["critic_warmup"] = min(_CRITIC_WARMUP, facts.total_steps // 10)
    return values


def _update_size(settings: PPOSettings) -> UpdateSize:
    sequence_length(settings)  # for its errors
    if settings.seats > 1 and settings.own.rollout_length < 2 * settings.seats:
        raise UsageError(
            f"ppo.rollout_length is {settings.own.rollout_length}, but a move is learned from only if the "
            f"rollout reaches its seat's next turn, and there are {settings.seats} seats.\n"
            f"Raise it to at least {2 * settings.seats}, and better {8 * settings.seats}."
        )
    rows = settings.num_envs * settings.own.rollout_length
    return UpdateSize(rows, rows // settings.own.minibatches, "num_envs or ppo.rollout_length")


def _splits_evenly(settings: PPOSettings, devices: int) -> bool:
    """Whether each device's own environments can fill an equal part of each minibatch."""
    sequences = settings.num_envs * settings.own.rollout_length // sequence_length(settings)
    return settings.num_envs % devices == 0 and sequences % (devices * settings.own.minibatches) == 0


def _check_devices(settings: PPOSettings) -> None:
    if not _splits_evenly(settings, settings.devices):
        multiple = settings.devices * settings.own.minibatches
        raise UsageError(
            f"The run has {settings.devices} devices, but {settings.num_envs} environments do not give each "
            f"an equal part of the {settings.own.minibatches} minibatches.\n"
            f"Use {math.ceil(settings.num_envs / multiple) * multiple} environments, or fewer devices."
        )


def _useful_devices(settings: PPOSettings, cores: int) -> int:
    """The most CPU cores, up to `cores`, that split the work evenly and each get enough of it."""
    # Every device would repeat the work on recordings, and a user's term may look across its batch.
    if settings.demo_shape or settings.extra_loss.function is not None:
        return 1
    counts = range(
        2, min(cores, _update_size(settings).rows_per_gradient // settings.hosts // _ROWS_PER_CORE) + 1
    )
    return max((n for n in counts if _splits_evenly(settings, n * settings.hosts)), default=1)


def _list_inactive_rules(ppo: PPOConfig, network: NetworkConfig) -> list[Rule]:
    return [
        (network.memory == "none", ("ppo.sequence_length",), NO_MEMORY),
        (ppo.entropy == 0, ("ppo.anneal_entropy",), Cause("ppo.entropy is 0", ("ppo.entropy", "env"))),
        (ppo.magnet == 0, ("ppo.magnet_period",), Cause("ppo.magnet is 0", ("ppo.magnet", "env"))),
    ]


SPEC = AgentSpec(
    section=PPOConfig,
    make_agent="jaxrl_masked.agents.ppo.agent:make_agent",
    update_size=_update_size,
    trained_parts={
        "torso": "the encoder and memory",
        "critic_torso": "the critic's encoder and memory",
        "actor": "the actor's head",
        "critic": "the critic's head",
    },
    exports=("probabilities", "value"),
    check_devices=_check_devices,
    useful_devices=_useful_devices,
    acts_in_processes=True,
    plays_all_seats=True,
    takes_critic_input=True,
    # The automatic warm-up after cloning follows `total_steps`.
    untraced_keys=lambda keys: {"total_steps"} if keys.get("init_from") else set(),
    list_inactive_rules=_list_inactive_rules,
    task_defaults=_task_defaults,
    surveyed_keys=tuple(_BY_REWARDS["sparse"]),
)
