"""One measurement of pobax's recurrent PPO, in the peer's own environment.

Its own command adds a `vmap` over seeds and settings, and a final evaluation. This has neither.
"""

import argparse
import json
import os
import sys
import sysconfig
import time
import types

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

if __name__ == "__main__":
    # It imports this module, but its package lacks it.
    sys.modules["definitions"] = types.SimpleNamespace(ROOT_DIR=sysconfig.get_path("purelib"))
    import jax
    from pobax.algos.ppo import make_train
    from pobax.config import PPOHyperparams

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num-envs", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    arguments = parser.parse_args()

    words = f"--env CartPole-v1 --num_envs {arguments.num_envs} --total_steps {arguments.steps}"
    settings = PPOHyperparams().parse_args(words.split())
    rows = settings.num_envs * settings.num_steps
    key, coefficients = jax.random.PRNGKey(0), {"vf_coeff": 0.5, "ld_weight": 0.0, "alpha": 1.0}

    began, run = time.perf_counter(), make_train(settings, key)

    def learned(key):
        return run(**coefficients, lambda1=0.5, lambda0=0.9, lr=2e-3, rng=key)["runner_state"][0].params

    train = jax.jit(learned).lower(key).compile()
    compiled = time.perf_counter()
    jax.block_until_ready(train(key))  # so that no first use of its kernels or its memory is timed
    started = time.perf_counter()
    jax.block_until_ready(train(key))
    rate = arguments.steps // rows * rows / (time.perf_counter() - started)
    print(json.dumps({"steps_per_second": rate, "compile_seconds": compiled - began}))
