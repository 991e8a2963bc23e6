"""The command `jaxrl-masked export RUN --out policy.onnx`."""

import argparse
from pathlib import Path

from jaxrl_masked.errors import UsageError
from jaxrl_masked.system.files import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `export`."""
    parser.add_argument("path", metavar="RUN", type=Path, help="a run folder, or a policy file")
    out = "policy.onnx"
    parser.add_argument("--out", metavar="FILE", type=Path, default=out, help=f"default: {out}")
    parser.add_argument(
        "--max-rows", metavar="N", help="the rows that its inputs have; default: as in training"
    )
    parser.add_argument("--max-edges", metavar="N", help="the edges; default: in proportion to the nodes")


def run(arguments: argparse.Namespace) -> None:
    """Write the policy as ONNX, and print a description of the file."""
    from jaxrl_masked.policy.export import export

    if extra := arguments.words:
        raise UsageError(f"export takes one run, but also got {extra[0]}.\nName the file with --out.")
    listing = export(
        user_path(arguments.path), user_path(arguments.out), arguments.max_rows, arguments.max_edges
    )
    print(f"{listing}\nWrote {arguments.out}.")
