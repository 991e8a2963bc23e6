"""`jaxrl-masked`: choose a command, and turn a user's mistake into a message and exit code 2."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from platformdirs import user_cache_dir

from jaxrl_masked.cli import (
    check,
    compare,
    evaluate,
    exploit,
    export,
    play,
    plot,
    record,
    sweep,
    to_minari,
    train,
    trust,
)
from jaxrl_masked.errors import Terminated, UsageError, use_plain_warnings
from jaxrl_masked.system import program_cache
from jaxrl_masked.system.machine import jax_environment

# Each command's module, and its line in `--help`.
COMMANDS = {
    "train": (train, "train an agent, and write its run folder"),
    "sweep": (sweep, "train many settings on many seeds, and rank them"),
    "plot": (plot, "compare runs and sweeps, with bands over seeds"),
    "check": (check, "try an environment, and report its faults"),
    "evaluate": (evaluate, "measure the return of a saved policy, a script or random play"),
    "compare": (compare, "score several players on the same episodes, or against each other"),
    "exploit": (exploit, "measure what a best response gains against a policy in a game"),
    "play": (play, "play a game against a policy, at the terminal"),
    "record": (record, "record a saved policy's or a scripted player's episodes"),
    "export": (export, "write a saved policy as ONNX, to run it without JAX"),
    "to-minari": (to_minari, "copy a recording into a local Minari dataset"),
    "trust": (trust, "allow the code that someone else's run names to be run"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv`, or else `sys.argv`, names, and return its exit code."""
    formatter = argparse.RawDescriptionHelpFormatter  # which keeps the lines of the tables of keys
    parser = argparse.ArgumentParser(prog="jaxrl-masked", epilog=train.keys_help(), formatter_class=formatter)
    parser.description = "Reinforcement learning with action masks and memory."
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (command, summary) in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, formatter_class=formatter)
        subparser.set_defaults(run=command.run, words=[])
        command.add_arguments(subparser)
    arguments, rest = parser.parse_known_args(argv)
    if any(word.startswith("-") for word in rest):
        unknown = " ".join(rest)
        parser.error(f"unrecognized arguments: {unknown}. Settings are written key=value, with no dashes.")
    arguments.words += rest  # argparse takes no more positional words once it has met an option
    # `python -m` finds env=module:callable in the current folder, so the installed command must too.
    sys.path.append(str(Path.cwd()))
    use_plain_warnings()
    if "jax" not in sys.modules:  # otherwise this process is someone else's, and its settings too
        os.environ.update(jax_environment(cache := user_cache_dir("jaxrl-masked")))
        program_cache.prune(Path(cache))
    try:
        return arguments.run(arguments) or 0
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except Terminated:
        print("Terminated.", file=sys.stderr)
        raise
