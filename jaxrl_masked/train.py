"""`python -m jaxrl_masked.train`, the same as `jaxrl-masked train`."""

import sys

from jaxrl_masked.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
