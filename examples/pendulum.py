"""Gymnasium's Pendulum with its velocity zeroed: the agent must work it out from what it remembers."""

import gymnasium as gym
import numpy as np

SHOWN = np.array([1, 1, 0], np.float32)


def without_velocity():
    env = gym.make("Pendulum-v1")
    return gym.wrappers.TransformObservation(env, lambda obs: obs * SHOWN, env.observation_space)
