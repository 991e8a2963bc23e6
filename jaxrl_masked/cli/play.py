"""The command `jaxrl-masked play RUN [--seat N]`."""

import argparse

from jaxrl_masked.cli import episode_options
from jaxrl_masked.system.files import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `play`."""
    parser.description = "Play a game at the terminal. The policy takes all the other seats."
    episode_options.add_game_arguments(parser)
    parser.add_argument("--seat", metavar="N", help="yours, counted from 0; default: the next in each game")


def run(arguments: argparse.Namespace) -> None:
    """Play until the person quits."""
    from jaxrl_masked.evaluation.games.terminal import play
    from jaxrl_masked.policy.file import load_policy

    data = load_policy(user_path(arguments.path), None)
    play(data, **episode_options.game_keywords(arguments), seat=arguments.seat, seed=arguments.seed)
