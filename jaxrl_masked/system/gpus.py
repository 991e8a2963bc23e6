"""This machine's GPUs, as far as files and environment variables tell: nothing here loads a driver."""

import os
from importlib.util import find_spec
from pathlib import Path

NVIDIA_FILES = (Path("/dev/nvidiactl"), Path("/usr/lib/wsl/lib/libcuda.so.1"))  # on Linux, and in WSL
_PLUGINS = ("jax_cuda12_plugin", "jax_cuda13_plugin")
_NO_DEVICES = ("", "-1", "NoDevFiles")  # as CUDA_VISIBLE_DEVICES; the last is Slurm's
_FRACTIONS = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")  # JAX refuses both at once
_USUAL_FRACTION = 0.75  # of a GPU's memory, which JAX takes for each process unless it is told otherwise


def unused_gpu_notice() -> str | None:
    """What to tell a user whose JAX fell back to the CPU, or None if there is no GPU or they have hid it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in _NO_DEVICES or not any(map(os.path.exists, NVIDIA_FILES)):
        return None
    if any(map(find_spec, _PLUGINS)):
        fix = "Its CUDA plugin did not start: run with JAX_PLATFORMS=cuda to see why, and check the driver."
    else:
        fix = 'Install the cuda extra: pip install ".[cuda]".'
    return f"This machine has an NVIDIA GPU that JAX cannot use. {fix} JAX_PLATFORMS=cpu hides this notice."


def memory_share(processes: int) -> dict[str, str]:
    """The environment variable that lets so many `processes` share a GPU, unless the user has set one."""
    if processes == 1 or any(map(os.environ.get, _FRACTIONS)):
        return {}
    return {_FRACTIONS[0]: f"{_USUAL_FRACTION / processes:.4g}"}
