"""Small games: one in turns, for PettingZoo and in JAX, and one of simultaneous moves."""

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import jaxrl_masked as jm
from tests.fixtures.game_bases import AECEnv, ParallelEnv


class Gifts(AECEnv):
    """Three seats make `moves` moves in turn. Move t pays the next seat 10 ** t, and the mover its action.

    A seat sees its own number and t. On its turn it may play anything but its own number.
    """

    possible_agents = ("a", "b", "c")

    def __init__(self, moves=6):
        self.moves = moves

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observe(self, agent):
        return np.float32([self.possible_agents.index(agent), self.t])

    def reset(self, seed=None, options=None):
        self.agents, self.t = list(self.possible_agents), 0
        self.arrive()

    def step(self, action):
        seat = self.t % 3
        assert action != seat and self.t < self.moves
        self.t += 1
        self.arrive()
        self.rewards |= {self.agents[seat]: action, self.agent_selection: 10 ** (self.t - 1)}

    def arrive(self):
        self.agent_selection, self.rewards = self.agents[self.t % 3], dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, self.t == self.moves)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {
            name: {"action_mask": (np.arange(3) != seat) & (name == self.agent_selection)}
            for seat, name in enumerate(self.agents)
        }


def jax_gifts(moves=6):
    def step(key, t, action, params):
        return t + 1, jnp.zeros(3).at[t % 3].set(action * 1.0).at[(t + 1) % 3].set(10**t * 1.0)

    return jm.Game(
        seats=3,
        reset=lambda key, params: 0,
        step=step,
        turn=lambda t: jnp.where(t >= moves, -1, t % 3),
        observe=lambda t, seat: jnp.stack([seat, t]) * 1.0,
        mask=lambda t: jnp.arange(3) != t % 3,
        observation_space=spaces.Box(0, 9, (2,)),
        action_space=spaces.Discrete(3),
    )


class Bids(ParallelEnv):
    """All the seats bid at once, `rounds` times, and each is paid its own bid.

    A seat sees its number, and the sum of the latest bids. The `first` may have more actions than the others.
    """

    def __init__(self, seats=4, rounds=2, first=3):
        self.possible_agents, self.rounds, self.first = (
            ["boss", *(f"hand_{i}" for i in range(1, seats))],
            rounds,
            first,
        )

    def observation_space(self, agent):
        return spaces.Box(0, 99, (2,))

    def action_space(self, agent):
        return spaces.Discrete(self.first if agent == "boss" else 3)

    def reset(self, seed=None, options=None):
        self.agents, self.t = list(self.possible_agents), 0
        return self.shown(0), {name: {} for name in self.agents}

    def step(self, actions):
        assert all(self.action_space(name).contains(actions[name]) for name in self.agents)
        self.t += 1
        ended, cut = dict.fromkeys(self.agents, self.t == self.rounds), dict.fromkeys(self.agents, False)
        self.agents = self.agents * (self.t < self.rounds)
        return self.shown(sum(actions.values())), dict(actions), ended, cut, {name: {} for name in ended}

    def shown(self, total):
        return {name: np.float32([seat, total]) for seat, name in enumerate(self.possible_agents)}


def lowest(obs, *, mask, env):
    return mask.argmax()


def highest(obs, *, mask, env):
    return np.flatnonzero(mask)[-1]
