"""One run of the training command, which prints its summary as JSON.

`--sampled` adds the return of the policy when it samples.
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
from pathlib import Path

from jaxrl_masked.cli.main import main

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sampled", action="store_true")
    parser.add_argument("--keep", metavar="OUT", help="the run folder; by default a temporary one")
    arguments, settings = parser.parse_known_args()
    with contextlib.nullcontext(arguments.keep) if arguments.keep else tempfile.TemporaryDirectory() as out:
        if status := main(["train", *settings, "quiet=true", f"out={out}"]):
            sys.exit(status)
        summary = json.loads(Path(out, "summary.json").read_text())
        if arguments.sampled:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                main(["evaluate", out, "--sample", "--json"])
            summary["sampled_return_mean"] = json.loads(printed.getvalue())["eval_return_mean"]
    print(json.dumps(summary))
