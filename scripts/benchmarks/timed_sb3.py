"""One measurement of sb3-contrib, in the peer's own environment. Imports and set-up are not timed."""

import argparse
import json
import time

import torch
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3.common.vec_env import DummyVecEnv

from examples.tasks import Signal15
from scripts.benchmarks.calls import calls_per_second
from scripts.benchmarks.no_velocity import make

ROLLOUT_LENGTH, EPOCHS, MINIBATCHES = 128, 4, 4
LSTM = {"lstm_hidden_size": 128, "shared_lstm": True, "enable_critic_lstm": False, "net_arch": [128]}
MODELS = {
    "recurrent": (RecurrentPPO, "MlpLstmPolicy", make, 64, LSTM),
    "masked": (MaskablePPO, "MlpPolicy", Signal15, 16, {"net_arch": [64, 64]}),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--steps", type=int, help="to learn from; without it, `predict` is timed")
    parser.add_argument("--threads", type=int, required=True)
    arguments = parser.parse_args()

    torch.set_num_threads(arguments.threads)
    agent, policy, env, num_envs, network = MODELS[arguments.model]
    model = agent(
        policy,
        DummyVecEnv([env] * num_envs),
        n_steps=ROLLOUT_LENGTH,
        n_epochs=EPOCHS,
        batch_size=num_envs * ROLLOUT_LENGTH // MINIBATCHES,
        policy_kwargs=network,
        seed=0,
        device="cpu",
    )
    if arguments.steps:
        model.learn(1)  # one rollout, so that no first use of its kernels is timed
        began = time.perf_counter()
        model.learn(arguments.steps)
        rate = model.num_timesteps / (time.perf_counter() - began)
    else:
        obs, _ = env().reset(seed=0)
        rate = calls_per_second(lambda state: model.predict(obs, state, deterministic=True)[1])
    print(json.dumps({"steps_per_second": rate}))
