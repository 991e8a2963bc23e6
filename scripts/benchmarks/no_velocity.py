"""Gymnasium's CartPole with its velocities zeroed. Both sides of a comparison step this same code."""

import gymnasium as gym
import numpy as np

SHOWN = np.array([1, 0, 1, 0], np.float32)


def make() -> gym.Env:
    env = gym.make("CartPole-v1")
    return gym.wrappers.TransformObservation(env, lambda obs: obs * SHOWN, env.observation_space)
