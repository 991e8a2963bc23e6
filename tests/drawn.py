"""Environments drawn at random: nested spaces, any kind of action and mask, and episodes of any length."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

_LEAVES = (
    lambda shape: spaces.Box(-3, 3, shape),
    lambda shape: spaces.Box(-np.inf, np.inf, shape, np.float64),
    lambda shape: spaces.Box(0, 2, shape, np.uint8),
    lambda shape: spaces.Box(-5, 9, shape, np.int64),
    lambda shape: spaces.Box(0, 1, shape, np.bool_),
    lambda shape: spaces.Discrete(len(shape) + 2, start=len(shape) - 1),
    lambda shape: spaces.MultiBinary(shape or (1,)),
    lambda shape: spaces.MultiDiscrete(np.arange(np.prod(shape, dtype=int)).reshape(shape or 1) % 3 + 2),
)


def space(rng, depth=2):
    if depth == 0 or rng.random() < 0.25:
        return _LEAVES[rng.integers(len(_LEAVES))](tuple(rng.integers(1, 4, rng.integers(3)).tolist()))
    parts = [space(rng, depth - 1) for _ in range(rng.integers(1, 4))]
    return spaces.Tuple(parts) if rng.random() < 0.5 else spaces.Dict(**dict(zip("zam", parts, strict=False)))


class Drawn(gym.Env):
    """`draw` fixes the spaces. It pays 1 a step, raises at an illegal action, and ends in any way."""

    def __init__(self, draw):
        rng = np.random.default_rng(draw)
        self.observation_space, self.form = space(rng), ("single", "parts", "table")[draw % 3]
        self.counts = rng.integers(2, 5, 1 if self.form == "single" else 2).tolist()
        if self.form == "table" and self.counts == [2, 2]:  # ambiguous without mask_form
            self.counts = [2, 3]
        self.start = rng.integers(-2, 3, len(self.counts))
        if self.form == "single":
            self.action_space = spaces.Discrete(self.counts[0], start=self.start[0])
        else:
            self.action_space = spaces.MultiDiscrete(self.counts, start=self.start)
        self.dtype = (bool, np.int8, np.int64, np.float32)[rng.integers(4)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self._shown(ended=False)

    def step(self, action):
        digits = tuple(np.atleast_1d(action) - self.start)
        assert action in self.action_space and self.legal[digits]
        terminated, truncated = (self.np_random.random(2) < 0.2).tolist()
        obs, info = self._shown(terminated or truncated)
        return obs, 1.0, terminated, truncated, info

    def _shown(self, ended):
        def flags(count):
            return self.np_random.permutation([1, *self.np_random.integers(2, size=count - 1)]) * (not ended)

        if self.form == "parts":
            parts = list(map(flags, self.counts))
            self.legal, mask = np.outer(*parts), np.concatenate(parts)
        else:
            self.legal = mask = flags(np.prod(self.counts)).reshape(self.counts)
        return self.observation_space.sample(), {"action_mask": mask.astype(self.dtype)}
