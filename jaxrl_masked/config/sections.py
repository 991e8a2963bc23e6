"""The small sections of a config, which every agent shares."""

from typing import Any

from jaxrl_masked.config import game_parsers, parsers
from jaxrl_masked.config.parsers import (
    COEFFICIENT,
    COUNT,
    FRACTION,
    flag,
    integer,
    or_auto,
    or_off,
    or_same,
    positive,
    real,
)
from jaxrl_masked.config.section import Section, adjustable, setting, traced


class ImitationConfig(Section, prefix="imitation."):
    """The `imitation` section: recorded episodes, and the loss on them."""

    data: Any = adjustable(
        None,
        or_off(parsers.episodes),
        "a recording's folder, a local Minari dataset or, from Python, a list of episodes",
    )
    min_return: float | None = setting(None, or_off(parsers.RETURN), "leave out episodes that return less")
    illegal: str = setting(
        "refuse", parsers.choice("refuse", "skip"), "refuse or skip an episode that has an illegal move"
    )
    sequence_length: int = setting(32, COUNT, "bc and PPO: steps in a sequence, which gradients flow through")
    batch_size: int = setting(16, integer(1, 65_536), "episodes that are read side by side")
    memory_mib: float = adjustable(
        512.0, real(0, 1e9), "MiB of episodes kept in memory; the others are read again each time"
    )
    weight: float = traced(1.0, COEFFICIENT, "weight of the cloning loss, or of C51's margin loss")
    final_weight: float | None = traced(
        None, or_same(COEFFICIENT), "what that weight moves to, linearly; same keeps it", if_null="weight"
    )
    weight_fraction: float = traced(1.0, positive(1), "the share of the run in which it moves")
    margin: float = traced(
        0.1, positive(1), "C51: the lead wanted for a recorded action, as a share of the support"
    )
    share: float = setting(0.25, positive(100), "C51: recorded windows in an update, for each of its own")
    buffer_size: int = setting(20_000, parsers.BUFFER_SIZE, "C51: recorded rows that replay holds at once")


class ExtraLossConfig(Section, prefix="extra_loss."):
    """The `extra_loss` section: the user's own term in the loss."""

    function: Any = adjustable(
        None, or_off(parsers.function), "your own term, as module:callable or file.py:callable"
    )
    weight: float = traced(1.0, COEFFICIENT, "its weight in the loss")
    batch: str = setting(
        "rollout", parsers.choice("rollout", "recordings"), "rollout or recordings; bc has only the latter"
    )


class SelfPlayConfig(Section, prefix="self_play."):
    """The `self_play` section: a game's teams and roles, and who takes its seats in training."""

    opponent: Any = setting(
        None,
        game_parsers.opponent("self", "pool", "random"),
        "self (PPO's auto), pool (C51's), random, a run's path, a script, or a list with one for each seat",
    )
    teams: Any = setting(
        None, or_auto(game_parsers.teams), "[[0, 2], [1, 3]], the seats that win together; auto asks the game"
    )
    roles: Any = setting(
        None,
        or_auto(game_parsers.roles),
        "{NAME: [SEAT, ...], ...}, each with a policy of its own; auto has one for each kind of spaces",
    )
    hidden_information: bool | None = setting(
        None, or_auto(flag), "whether seats know different things; auto asks the game, and else is true"
    )
    pool_share: float = setting(0.0, FRACTION, "with opponent=self: the share of games against the pool")
    pool_size: int | None = setting(
        None,
        or_auto(integer(1, 1000)),
        "past selves in the pool, from even distances over the run; auto is 20",
    )
    latest_share: float | None = adjustable(
        None, or_auto(FRACTION), "the chance that the pool sends the latest self; auto is 0.5"
    )
    random_share: float | None = adjustable(
        None, or_auto(FRACTION), "the share of its games in which the pool moves at random; auto is 0.2"
    )


class EvalConfig(Section, prefix="eval."):
    """The `eval` section: the evaluations during a run and at its end."""

    episodes: int | None = adjustable(
        None,
        or_auto(integer(1, 10_000_000)),
        "of each evaluation; auto is 400, or 100 if those would be slow",
    )
    env: Any = adjustable(None, or_same(parsers.environment), "another environment to evaluate on")
    env_kwargs: dict[str, Any] = adjustable(
        {}, parsers.keywords, "its keyword arguments; without eval.env, changes to env_kwargs"
    )
    every: Any = adjustable(
        "auto",
        parsers.interval,
        "steps between evaluations for the best policy, or off; auto is a tenth of the run, at least 200_000",
    )
    max_steps: int = adjustable(10_000, integer(1, 10**9), "steps at which an evaluation episode is cut")
    opponent: Any = adjustable(
        None,
        game_parsers.opponent("self", "random"),
        "in a game: as self_play.opponent; auto is random, or self if all are one team",
    )


class CheckpointConfig(Section, prefix="checkpoint."):
    """The `checkpoint` section: how often a run is saved, and how many saves are kept."""

    seconds: float | None = adjustable(
        60.0, or_off(real(0, 1e9)), "between checkpoints; off writes none, even at the end"
    )
    keep: int = adjustable(2, COUNT, "the latest checkpoints that are kept")
    snapshots: int = adjustable(0, integer(0, 200), "policies to keep, at even distances over the run")
