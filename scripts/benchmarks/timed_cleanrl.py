"""One measurement of CleanRL's JAX C51, in the peer's own environment, from its tenth update to its last."""

import argparse
import contextlib
import json
import runpy
import sys
import tempfile
import time

from stable_baselines3.common.buffers import ReplayBuffer

STEPS_PER_UPDATE = 10

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, required=True)
    steps = parser.parse_args().steps

    sample, times = ReplayBuffer.sample, []

    def timed_sample(*arguments):
        times.append(time.perf_counter())
        return sample(*arguments)

    ReplayBuffer.sample = timed_sample
    sys.argv[1:] = [f"--total-timesteps={steps}", "--learning-starts=160", "--start-e=0.05"]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        runpy.run_module("cleanrl.c51_jax", run_name="__main__")
    rate = STEPS_PER_UPDATE * (len(times) - 10) / (times[-1] - times[9])
    print(json.dumps({"steps_per_second": rate, "compile_seconds": times[1] - times[0]}))
