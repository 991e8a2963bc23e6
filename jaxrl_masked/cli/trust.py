"""The command `jaxrl-masked trust RUN ...`."""

import argparse

from jaxrl_masked.config.trust import trust


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `trust`."""
    parser.description = "Allow the code that a run names to be imported and called, for this user."
    parser.add_argument("words", nargs="+", metavar="RUN", help="a run or sweep directory, or a policy file")


def run(arguments: argparse.Namespace) -> None:
    """Trust each run with `jm.trust`, and print its code references."""
    for path in arguments.words:
        references = trust(path)
        print(
            "\n  ".join([f"Trusted, from {path}:", *references]) if references else f"{path} names no code."
        )
