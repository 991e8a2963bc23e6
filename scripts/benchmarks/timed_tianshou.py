"""One measurement of Tianshou's C51, in the peer's own environment. Imports and set-up are not timed."""

import argparse
import json
import time

import gymnasium as gym
import torch
from tianshou.algorithm import C51
from tianshou.algorithm.modelfree.c51 import C51Policy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams
from tianshou.utils.net.common import Net

NUM_ENVS, ROLLOUT_LENGTH, ATOMS = 10, 16, 101

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--threads", type=int, required=True)
    arguments = parser.parse_args()

    torch.set_num_threads(arguments.threads)
    envs = DummyVectorEnv([lambda: gym.make("CartPole-v1")] * NUM_ENVS)
    policy = C51Policy(
        model=Net(state_shape=4, action_shape=2, hidden_sizes=[120, 84], softmax=True, num_atoms=ATOMS),
        action_space=envs.action_space[0],
        num_atoms=ATOMS,
        v_min=-100,
        v_max=100,
        eps_training=0.05,
    )
    agent = C51(policy=policy, optim=AdamOptimizerFactory(lr=2.5e-4), target_update_freq=50)
    collector = Collector(agent, envs, VectorReplayBuffer(10_000, NUM_ENVS), exploration_noise=True)

    def train(steps: int) -> float:
        settings = OffPolicyTrainerParams(
            training_collector=collector,
            max_epochs=1,
            epoch_num_steps=steps,
            collection_step_num_env_steps=NUM_ENVS * ROLLOUT_LENGTH,
            batch_size=128,
            update_step_num_gradient_steps_per_sample=0.1,
            verbose=False,
            show_progress=False,
        )
        began = time.perf_counter()
        return agent.run_training(settings).train_step / (time.perf_counter() - began)

    train(NUM_ENVS * ROLLOUT_LENGTH)  # Numba compiles here
    print(json.dumps({"steps_per_second": train(arguments.steps)}))
