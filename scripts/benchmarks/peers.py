"""The peers' own environments, made on first use."""

import subprocess
import venv
from pathlib import Path

TORCH = "torch==2.13.0"

# Each inner list is one call of pip.
PACKAGES = {
    "sb3": [[TORCH, "sb3-contrib==2.9.2"]],
    "memorax": [["memorax==1.0.1", "gymnax==0.0.9"]],
    "pobax": [["pobax==0.0.1", "gymnax==0.0.9", "sympy"]],
    # It pins an OR-Tools without a build for Python 3.14, and works with a newer one.
    "job_shop_lib": [["ortools==9.15.6755"], ["--no-deps", "job-shop-lib==1.7.2"]],
    "tianshou": [[TORCH, "tianshou==2.1.0"]],
    "cleanrl": [
        [TORCH, "jax==0.6.2", "flax==0.10.7", "optax", "tensorboard", "pygame"],
        ["gym_notices", "cloudpickle", "pandas", "matplotlib"],
        # Its own pins no longer install.
        [
            "--no-deps",
            "--ignore-requires-python",
            "cleanrl==1.2.0",
            "gym==0.23.1",
            "stable-baselines3==1.2.0",
        ],
    ],
}


def command(folder: Path, peer: str, script: str | None = None) -> list[str]:
    """The words that run `timed_SCRIPT`, which is the peer's own by default, in the peer's environment."""
    home = folder.resolve() / peer
    python, receipt = str(home / "bin" / "python"), home / "installed.txt"
    if not receipt.exists() or receipt.read_text() != str(PACKAGES[peer]):
        venv.create(home, with_pip=True)
        for packages in PACKAGES[peer]:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        receipt.write_text(str(PACKAGES[peer]))
    return [python, "-m", f"scripts.benchmarks.timed_{script or peer}"]
