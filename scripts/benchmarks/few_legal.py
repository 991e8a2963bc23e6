"""A task with any number of actions, of which 16 are legal: new ones at each step, from the whole range.

An action pays 1 if it is odd and the observation's first number is positive, or even and that is negative.
"""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import jaxrl_masked as jm

LEGAL, LENGTH = 16, 50
OBSERVATIONS = spaces.Box(-1, 1, (32,), np.float32)


class OnHost(gym.Env):
    observation_space = OBSERVATIONS

    def __init__(self, actions: int, listed: bool = True) -> None:
        self.action_space, self.listed = spaces.Discrete(actions), listed
        self.starts, self.stride = np.arange(LEGAL) * actions // LEGAL, actions // LEGAL

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show()

    def step(self, action):
        reward, self.t = float(action % 2 == (self.obs[0] > 0)), self.t + 1
        obs, info = self.show()
        return obs, reward, self.t == LENGTH, False, info

    def show(self):
        draws = self.np_random.random(32 + LEGAL, np.float32)
        self.obs, mask = 2 * draws[:32] - 1, self.starts + (draws[32:] * self.stride).astype(int)
        if not self.listed:
            legal, mask = mask, np.zeros(self.action_space.n, bool)
            mask[legal] = True
        return self.obs, {"action_mask": mask}


def in_jax(actions: int, listed: bool = True) -> jm.Env:
    starts, stride = np.arange(LEGAL, dtype=np.int32) * actions // LEGAL, actions // LEGAL

    def show(key, t, reward):
        draws = jax.random.uniform(key, (32 + LEGAL,))
        obs, legal = 2 * draws[:32] - 1, starts + (draws[32:] * stride).astype(jnp.int32)
        mask = legal if listed else jnp.zeros(actions, bool).at[legal].set(True)
        return (t, obs[0] > 0), jm.TimeStep(obs=obs, mask=mask, reward=reward, terminated=t == LENGTH)

    return jm.Env(
        reset=lambda key, params: show(key, jnp.int32(0), 0.0),
        step=lambda key, state, action, params: show(key, state[0] + 1, 1.0 * (action % 2 == state[1])),
        observation_space=OBSERVATIONS,
        action_space=spaces.Discrete(actions),
    )
