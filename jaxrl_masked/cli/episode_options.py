"""The options that `evaluate`, `compare` and `record` share, and their defaults from a run's saved config."""

import argparse
import sys
from typing import Any

from jaxrl_masked.config.parsers import MAX_STEPS
from jaxrl_masked.config.reading import UNSAVED, parse_overrides, read_keys, resolve, without_env_kwargs
from jaxrl_masked.config.schema import evaluation_env, merge_kwargs
from jaxrl_masked.config.trust import require_trust
from jaxrl_masked.config.yaml_text import parse_value
from jaxrl_masked.errors import UsageError, either
from jaxrl_masked.system.files import user_path
from jaxrl_masked.system.imports import is_same_target
from jaxrl_masked.system.run_files import find_run_config

_FROM_RUN = ("env", "env_kwargs", "eval", "seed", "num_envs", "info_keys")  # the saved keys that are read
_KEYS = (
    "env_kwargs.NAME",
    "mask_form",
    "old_gym",
    "teams",
    "ignore",
    "max_rows",
    "max_edges",
)


PLAYER = "a run folder, a policy file, random, or a script as path/to/file.py:callable"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options that say which episodes to play."""
    parser.add_argument("words", nargs="*", metavar="key=value", help=f"{', '.join(_KEYS)}; info_keys")
    parser.add_argument("--episodes", metavar="N", help="default: the run's eval.episodes")
    parser.add_argument("--max-steps", metavar="N", help="the step cap; default: the run's eval.max_steps")
    parser.add_argument("--env", help="default: the run's, which for scoring is its eval.env")
    parser.add_argument("--mask", help="where the environment keeps its mask; default: where the run's did")
    parser.add_argument("--seed", metavar="N", help="default: the run's seed")
    parser.add_argument(
        "--opponent", help="in a game: a PLAYER, self, or [one, for, each, seat]; default: the run's"
    )
    _add_sampling_arguments(parser)


def add_game_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments that `exploit` and `play` share."""
    parser.add_argument("path", metavar="RUN", help="a run folder, or a policy file")
    parser.add_argument("words", nargs="*", metavar="env_kwargs.NAME=VALUE", help="changes to the run's own")
    parser.add_argument("--env", help="default: the run's")
    parser.add_argument("--seed", metavar="N", help="of the deals")
    _add_sampling_arguments(parser)


def game_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """The `env`, `env_kwargs` and `greedy` that those arguments stand for."""
    for other in without_env_kwargs(parse_overrides(arguments.words)):
        raise UsageError(
            f"This command takes only env_kwargs.NAME as key=value, but got {other}.\nSee its --help."
        )
    unused = dict.fromkeys(("episodes", "max_steps", "mask")) | {"opponent": "random"}
    found = keywords(argparse.Namespace(**vars(arguments) | unused), [arguments.path], scoring=False)
    return {name: found[name] for name in ("env", "env_kwargs", "greedy")}


def _add_sampling_arguments(parser: argparse.ArgumentParser) -> None:
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--sample", action="store_true", help="sample actions instead of taking the best")
    how.add_argument(
        "--greedy", action="store_true", help="take the best, even if the policy is meant to sample"
    )


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of `add_arguments`, and those that only `evaluate` and `compare` have."""
    add_arguments(parser)
    parser.add_argument("--instances", metavar="FILE", help="a YAML list of {name, best, env_kwargs}")
    parser.add_argument("--best-of", metavar="N", help="keep the best of N sampled tries at each episode")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def keywords(arguments: argparse.Namespace, players: list[str], *, scoring: bool) -> dict[str, Any]:
    """The keyword arguments for `jm.evaluate` or `jm.record`: the flags, or else the first run's keys.

    Args:
      scoring: whether the episodes are to be scored, and so are those of the run's `eval.env`
    """
    from jaxrl_masked.evaluation.evaluator import FEW_EPISODES, NUM_ENVS
    from jaxrl_masked.evaluation.opening import ResolvedKwargs
    from jaxrl_masked.evaluation.players import as_player, is_saved_policy

    for player in players:  # whose errors come before any about their environment
        as_player(player, greedy=True)
    runs = [user_path(x) for x in players if is_saved_policy(x)]
    config_path = next(filter(None, map(find_run_config, runs)), None)
    saved = read_keys(config_path)
    saved = {key: x for key, x in saved.items() if key.partition(".")[0] in _FROM_RUN}
    if arguments.env is None and saved.get("env") is None:
        raise UsageError(f"{players[0]} names no environment.\nName it with --env.")
    if scoring and any(x not in (None, {}) for key, x in saved.items() if key.startswith("eval.env")):
        which = "apply; --env leaves them out" if arguments.env is None else "are left out, because of --env"
        print(f"The run's eval.env and eval.env_kwargs {which}.", file=sys.stderr)
    if arguments.env is not None or not scoring:
        saved = {key: x for key, x in saved.items() if not key.startswith("eval.env")}
    if arguments.env is not None and not is_same_target(arguments.env, saved.get("env")):
        if saved != without_env_kwargs(saved):
            warning = "warning: --env is not the run's own, so the run's env_kwargs are left out."
            print(warning, file=sys.stderr)
        saved = without_env_kwargs(saved) | {"info_keys": ()}
    overrides, reading = _words(arguments.words, scoring)
    if "ignore" in reading and runs:
        raise UsageError("ignore is set, but a policy leaves out what it did in training.\nLeave it out.")
    if arguments.opponent is None and saved.get("eval.opponent") == UNSAVED:
        raise UsageError("The run's eval.opponent was given in Python.\nName one with --opponent.")
    flags = {"env": arguments.env, "eval.episodes": arguments.episodes, "seed": arguments.seed}
    flags |= {"eval.opponent": arguments.opponent, "eval.max_steps": arguments.max_steps}
    flags = {key: value for key, value in flags.items() if value is not None}
    config = resolve(
        saved | {"total_steps": MAX_STEPS}, overrides | flags
    )  # a total that any rollout fits in
    if config_path:
        require_trust(saved, read_keys(overrides) | flags, config_path.parent)
    env, env_kwargs = evaluation_env(config)
    found = {
        "env": env,
        "episodes": config.eval.episodes or ("auto" if scoring else FEW_EPISODES),
        "env_kwargs": ResolvedKwargs(merge_kwargs(env_kwargs, resolve(overrides).env_kwargs)),
        "mask": arguments.mask,
        "greedy": arguments.greedy or (False if arguments.sample else None),
        "seed": config.seed,
        "num_envs": min(config.num_envs, NUM_ENVS),
        "max_steps": config.eval.max_steps,
        "opponent": config.eval.opponent,
    }
    if scoring:
        found |= {
            "info_keys": config.info_keys,
            "instances": arguments.instances,
            "best_of": arguments.best_of,
        }
        found |= {"episodes": arguments.episodes} if arguments.instances else {}
    return found | reading


def _words(words: list[str], scoring: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """The `key=value` words that are env_kwargs, and the others, which are arguments of the function."""
    overrides, known = parse_overrides(words), [*_KEYS, *(["info_keys"] if scoring else [])]
    reading = {key.lower(): overrides.pop(key) for key in list(overrides) if key.lower() in known}
    if "teams" in reading:
        reading["teams"] = parse_value(reading["teams"], "teams")
    if others := list(without_env_kwargs(overrides)):
        raise UsageError(
            f"This command takes only {either(known)} as key=value, but got {others[0]}.\n"
            "See its --help for the rest."
        )
    return overrides, reading
