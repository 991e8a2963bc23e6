"""Environments of any size `n`, one for each way in which actions can follow from rows."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def box(*shape):
    return spaces.Box(-9, 9, shape, np.float32)


class Sized(gym.Env):
    """Three steps, each with a new draw. The reward is 1 for the `best` action, which is legal."""

    keys = None  # of the network

    def __init__(self, n=4):
        self.n = n
        parts, self.action_space = self.spaces(n)
        self.shape = tuple(
            getattr(self.action_space, "nvec", None) if self.action_space.shape else [self.action_space.n]
        )
        self.observation_space = spaces.Dict(parts | {"action_mask": spaces.MultiBinary(self.shape)})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show(), {}

    def step(self, action):
        assert self.mask[tuple(np.ravel(action))]
        self.t, reward = self.t + 1, float(np.array_equal(np.ravel(action), self.best))
        return self.show(), reward, self.t == 3, False, {}

    def show(self):
        obs, worth = self.draw(self.n, lambda *shape: self.np_random.normal(size=shape).astype(np.float32))
        self.mask = np.isfinite(worth) & (self.np_random.random(self.shape) < 0.8)
        self.mask.flat[np.isfinite(worth).argmax()] = True
        self.best = np.unravel_index(np.where(self.mask, worth, -np.inf).argmax(), self.shape)
        return obs | {"action_mask": self.mask.astype(np.int8)}


def best(obs, *, mask, env):
    return np.array(env.best) if len(env.best) > 1 else int(env.best[0])


class Columns(Sized):
    """Two keys describe the same rows, and the last action waits, which is best if no row is worth 0.5."""

    keys: ClassVar = {"candidates": ["obs.size", "obs.kind"], "row_encoder": "attention"}

    def spaces(self, n):
        return {"size": box(n, 2), "kind": spaces.MultiDiscrete([3] * n), "clock": box(1)}, spaces.Discrete(
            n + 1
        )

    def draw(self, n, normal):
        obs = {"size": normal(n, 2), "kind": self.np_random.integers(3, size=n), "clock": normal(1)}
        return obs, np.append(obs["size"][:, 0] * (obs["kind"] - 1), 0.5)


class Stacked(Sized):
    """Action 0 waits. Then come the jobs, and then two machines."""

    keys: ClassVar = {"candidates": [1, "obs.jobs", "obs.machines"]}

    def spaces(self, n):
        return {"jobs": box(n, 2), "machines": box(2, 3)}, spaces.Discrete(n + 3)

    def draw(self, n, normal):
        obs = {"jobs": normal(n, 2), "machines": normal(2, 3)}
        return obs, np.concatenate([[0.5], obs["jobs"][:, 0], -obs["machines"][:, 1]])


class Pairs(Sized):
    """A job and a machine, or no machine. A pair's worth is in an array of its own."""

    keys: ClassVar = {
        "candidates": ["obs.jobs", "obs.machines", "obs.fit"],
        "row_encoder": "attention",
        "row_layers": 1,
    }

    def spaces(self, n):
        parts = {"jobs": box(n, 2), "machines": box(n - 1, 1), "fit": box(n, n - 1)}
        return parts, spaces.MultiDiscrete([n, n])

    def draw(self, n, normal):
        obs = {"jobs": normal(n, 2), "machines": normal(n - 1, 1), "fit": normal(n, n - 1)}
        return obs, np.c_[obs["fit"] + obs["machines"].T, obs["jobs"][:, 0]]


class Padded(Sized):
    """Rows with their own `present` flags, which have gaps."""

    keys: ClassVar = {"candidates": "obs.jobs", "row_encoder": "attention", "padded_rows": True}

    def spaces(self, n):
        return {"jobs": spaces.Dict(size=box(n, 2), present=spaces.MultiBinary(n))}, spaces.Discrete(n)

    def draw(self, n, normal):
        jobs = {"size": normal(n, 2), "present": np.int8((normal(n) > -0.5) | (np.arange(n) == 1))}
        return {"jobs": jobs}, np.where(jobs["present"], jobs["size"][:, 0], -np.inf)


class Network(Sized):
    """A Graph of up to n nodes. Each has one edge, and is worth the value of the node that it leads to."""

    keys: ClassVar = {"candidates": "obs.graph"}

    def spaces(self, n):
        return {"graph": spaces.Graph(box(1), box(2))}, spaces.Discrete(n)

    def draw(self, n, normal):
        count = self.np_random.integers(n - 1, n + 1)
        nodes, links = normal(count, 1), np.c_[np.arange(count), self.np_random.permutation(count)]
        worth = np.append(nodes[links[:, 1], 0], [-np.inf] * (n - count))
        return {"graph": spaces.GraphInstance(nodes, normal(count, 2), links)}, worth


class EdgeList(Sized):
    """The same as a Dict in PyTorch Geometric's names, with room for two more edges."""

    keys: ClassVar = {"candidates": "obs.x", "edges": "obs.edge_index"}

    def spaces(self, n):
        links = spaces.MultiDiscrete(np.full((2, n + 2), n + 1), start=np.full((2, n + 2), -1))
        return {"x": box(n, 1), "edge_index": links, "edge_attr": box(n + 2, 2)}, spaces.Discrete(n)

    def draw(self, n, normal):
        x, links = normal(n, 1), np.c_[[np.arange(n), self.np_random.permutation(n)], -np.ones((2, 2), int)]
        return {"x": x, "edge_index": links, "edge_attr": normal(n + 2, 2)}, x[links[1, :n], 0]
