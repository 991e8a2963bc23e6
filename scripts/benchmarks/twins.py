"""The tasks of the defaults' comparison as sb3-contrib takes them. The built-in ones are written again here,
since its environment has no JAX.
"""

from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from examples import tasks
from scripts.benchmarks import no_velocity


class Pairs(gym.Env):
    observation_space = action_space = spaces.Discrete(14)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.turn = self.np_random.permutation(13)[:9].tolist(), 0
        self.dealer = self.hand[:3]
        return self.dealer[0], {}

    def step(self, action):
        self.hand, self.turn = [card for card in self.hand if card != action], self.turn + 1
        shown = self.dealer[self.turn] if self.turn < 3 else 13
        return shown, float(action in self.dealer), self.turn == 6, False, {}

    def legal(self):
        return [13] if self.turn < 3 else self.hand


class Battleship(gym.Env):
    """5 x 5, with ships of 3 and 2."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(25)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ships, self.unfired, board = set(), set(range(25)), np.arange(25).reshape(5, 5)
        for length in (3, 2):
            places = [line[i : i + length].tolist() for line in (*board, *board.T) for i in range(6 - length)]
            self.ships.update(self.np_random.choice([x for x in places if self.ships.isdisjoint(x)]).tolist())
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.unfired.remove(action)
        sunk = self.ships.isdisjoint(self.unfired)
        return np.float32([action in self.ships]), 25.0 if sunk else -1.0, sunk, False, {}

    def legal(self):
        return sorted(self.unfired)


class Masked(gym.Wrapper):
    """Flat observations and `action_masks()`. A random legal action is played in place of an illegal one."""

    def __init__(self, make, legal):
        super().__init__(gym.wrappers.FlattenObservation(make()))
        self._legal = partial(legal, self.unwrapped)

    def action_masks(self):
        mask = np.zeros(self.action_space.n, bool)
        mask[self._legal()] = True
        return mask

    def step(self, action):
        legal = self._legal()
        return super().step(int(action if action in legal else self.np_random.choice(legal)))


TWINS = {
    name: partial(Masked, getattr(tasks, name), tasks.legal)
    for name in ("Echo86", "Cards85", "TwentyOne", "Jobs", "Signal15")
} | {
    "Pairs": partial(Masked, Pairs, Pairs.legal),
    "Battleship": partial(Masked, Battleship, Battleship.legal),
    "CartPole": partial(Masked, partial(gym.make, "CartPole-v1"), lambda env: [0, 1]),
    "CartPoleNoVelocity": partial(Masked, no_velocity.make, lambda env: [0, 1]),
}
