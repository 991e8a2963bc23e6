"""The command `jaxrl-masked compare PLAYER PLAYER ... [--env ENV] [--json] [--plot FILE]`."""

import argparse
import contextlib
import json
import os
import sys
from pathlib import Path

from jaxrl_masked.cli import episode_options
from jaxrl_masked.errors import UsageError
from jaxrl_masked.system.files import user_path

_PICTURES = (".png", ".svg", ".pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `compare`."""
    parser.usage = "%(prog)s PLAYER PLAYER ... [key=value ...] [options]"
    parser.description = f"Each PLAYER is {episode_options.PLAYER}. The defaults are the first run's."
    episode_options.add_scoring_arguments(parser)
    add_opening_argument(parser)
    parser.add_argument("--plot", metavar="FILE", type=Path, help="also draw them, as .png, .svg or .pdf")


def add_opening_argument(parser: argparse.ArgumentParser) -> None:
    """Declare `--opening-moves`, which `evaluate` has too."""
    description = "in a game: random moves that start each episode; default: none, unless games would repeat"
    parser.add_argument("--opening-moves", metavar="N", help=description)


def run(arguments: argparse.Namespace) -> None:
    """Print the table of `jm.compare`, and save its picture if one is wanted."""
    players = [word for word in arguments.words if "=" not in word or user_path(word).exists()]
    arguments.words = [word for word in arguments.words if word not in players]
    if len(set(players)) < max(len(players), 2):
        raise UsageError(f"compare takes two or more different players.\nEach is {episode_options.PLAYER}.")
    plot = arguments.plot and user_path(arguments.plot)
    if plot and (plot.suffix.lower() not in _PICTURES or not plot.parent.is_dir() or os.path.lexists(plot)):
        fix = f"Give a new file that ends in {', '.join(_PICTURES)}, in a folder that exists."
        raise UsageError(f"--plot is {arguments.plot}.\n{fix}")

    from jaxrl_masked.evaluation.compare import compare

    with contextlib.redirect_stdout(sys.stderr if arguments.json else sys.stdout):
        keywords = episode_options.keywords(arguments, players, scoring=True)
        # In a game they meet each other, and not the first run's eval.opponent.
        keywords |= {"opponent": arguments.opponent, "opening_moves": arguments.opening_moves}
        result = compare({x: x for x in players}, **keywords)
    print(json.dumps(result.summary()) if arguments.json else result)
    if plot:
        result.plot().savefig(plot, dpi=110)
