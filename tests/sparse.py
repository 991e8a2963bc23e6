"""Environments with 40 actions, of which three are legal at once, and five at one chosen step."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import jaxrl_masked as jm

COUNT, LENGTH = 40, 5
OBSERVATIONS = spaces.Box(0, 99, (2,), np.float32)


def legal_at(t, shift, crowded=None):
    """The legal codes, which do not rise."""
    return [(shift + 7 * t + 11 * i) % COUNT for i in range(5 if t == crowded else 3)]


class Sparse(gym.Env):
    """Shows t and the episode's shift, pays for odd actions, and refuses an illegal one."""

    observation_space = OBSERVATIONS

    def __init__(self, form="flags", start=0, crowded=None):
        self.form, self.start, self.crowded = form, start, crowded
        in_parts = form in ("table", "pairs")
        self.action_space = spaces.MultiDiscrete([5, 8]) if in_parts else spaces.Discrete(COUNT, start=start)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.shift = 0, int(self.np_random.integers(COUNT))
        return np.float32([0, self.shift]), {}

    def step(self, action):
        code = action[0] * 8 + action[1] if np.ndim(action) else action - self.start
        assert code in legal_at(self.t, self.shift, self.crowded)
        self.t += 1
        return np.float32([self.t, self.shift]), float(code % 2), self.t == LENGTH, False, {}

    def action_masks(self):
        codes = legal_at(self.t, self.shift, self.crowded)
        flags = np.isin(np.arange(COUNT), codes)
        return {
            "flags": flags.astype(np.int8),
            "list": [x + self.start for x in codes],
            "table": flags.reshape(5, 8),
            "pairs": [divmod(x, 8) for x in codes],
        }[self.form]


def jax_sparse(form="flags", crowded=-1, count=COUNT):
    """`Sparse` in JAX, where an illegal action costs 100."""

    def legal(t, shift):
        i = jnp.arange(6)
        return jnp.where(i < jnp.where(t == crowded, 5, 3), (shift + 7 * t + 11 * i) % count, -1)

    def shown(t, shift, reward):
        mask = legal(t, shift)
        mask = mask if form == "list" else (jnp.arange(count)[:, None] == mask[None]).any(1)
        obs = jnp.float32(jnp.stack([t, shift]))
        return (t, shift), jm.TimeStep(obs=obs, mask=mask, reward=reward, terminated=t == LENGTH)

    def step(key, state, action, params):
        return shown(state[0] + 1, state[1], jnp.where((legal(*state) == action).any(), action % 2, -100.0))

    return jm.Env(
        reset=lambda key, params: shown(jnp.int32(0), jax.random.randint(key, (), 0, COUNT), 0.0),
        step=step,
        observation_space=OBSERVATIONS,
        action_space=spaces.Discrete(count),
    )
