"""The command `jaxrl-masked evaluate PLAYER [--episodes N] [--env ENV] [--json] [--video FILE]`."""

import argparse
import contextlib
import json
import sys
from pathlib import Path

from jaxrl_masked.cli import episode_options
from jaxrl_masked.cli.compare import add_opening_argument
from jaxrl_masked.errors import UsageError
from jaxrl_masked.system.files import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `evaluate`."""
    parser.add_argument("path", metavar="PLAYER", help=episode_options.PLAYER)
    episode_options.add_scoring_arguments(parser)
    add_opening_argument(parser)
    parser.add_argument("--record", metavar="DIR", help="add the episodes that are scored to a recording")
    parser.add_argument("--video", metavar="FILE", type=Path, help="also film one episode, as .gif or .mp4")


def run(arguments: argparse.Namespace) -> None:
    """Print what `jm.evaluate` measures, after filming an episode if a video is wanted."""
    from jaxrl_masked.evaluation.evaluate import evaluate
    from jaxrl_masked.evaluation.players import is_saved_policy
    from jaxrl_masked.evaluation.results import as_json
    from jaxrl_masked.evaluation.video import save_video
    from jaxrl_masked.policy.file import load_policy
    from jaxrl_masked.policy.policy import Policy

    # What an environment prints must not land in the JSON.
    with contextlib.redirect_stdout(sys.stderr if arguments.json else sys.stdout):
        keywords = episode_options.keywords(arguments, [arguments.path], scoring=True)
        if arguments.video:
            if not is_saved_policy(arguments.path):
                raise UsageError(f"--video cannot film {arguments.path}.\nGive a run or a policy file.")
            many = ("episodes", "num_envs", "info_keys", "instances", "best_of")
            one_episode = {name: x for name, x in keywords.items() if name not in many}
            policy = Policy(load_policy(user_path(arguments.path), None))
            frames = save_video(policy, user_path(arguments.video), **one_episode)
            print(f"Wrote {frames:,} frames to {arguments.video}.")
        result = evaluate(
            arguments.path, record=arguments.record, opening_moves=arguments.opening_moves, **keywords
        )
    actions = {"actions": as_json(result.actions)} if result.actions else {}
    print(json.dumps(result.summary() | actions) if arguments.json else result)
