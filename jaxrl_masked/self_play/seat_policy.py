"""A policy that holds seats of games, inside `jit` or for the host."""

import dataclasses

import jax
import numpy as np
from jax import Array

from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.core.types import Inputs, Tree
from jaxrl_masked.envs.games.seated_host import Answer, RemotePolicy
from jaxrl_masked.envs.games.seated_jax import JaxOpponent
from jaxrl_masked.policy.file import PolicyData
from jaxrl_masked.policy.inference import Inference

_MIN_BATCH = 16  # that questions are padded to, so that few sizes are compiled


class SeatPolicy:
    """A policy whose weights may be replaced between calls. It keeps no memory: each game does."""

    def __init__(self, data: PolicyData, *, greedy: bool = False) -> None:
        self.data, self.greedy, self.inference = data, greedy, Inference(data, own_keys=True)

    @classmethod
    def awaiting_weights(cls, like: PolicyData) -> "SeatPolicy":
        """One with the network of `like`, which plays at random until it is given weights."""
        zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), like.weight_shapes())
        return cls(dataclasses.replace(like, weights=zeros))

    def in_jit(self, game: Interface) -> JaxOpponent:
        """Its pure functions, for a seat that has the interface `game`."""
        actor, greedy = self.data.actor, self.greedy

        def act(weights: Tree, carry: Tree, inputs: Inputs, key: Array) -> tuple[Tree, Array]:
            carry, output = actor.apply(weights, carry, inputs)
            return carry, output.distribution.mode() if greedy else output.distribution.sample(key)

        # A policy with `max_legal` takes flags too, which is what it gets if the game has no such limit.
        limit = game.actions.max_legal if self.data.interface.actions.max_legal else None
        return JaxOpponent(act, actor.empty_carry, game.for_acting().with_max_legal(limit))

    def on_host(self, game: Interface) -> RemotePolicy:
        """What a seat that has the interface `game` needs in order to write its questions."""
        reading = game.for_acting().with_max_legal(self.data.interface.actions.max_legal)
        if reading.task.obs != self.data.interface.task.obs:  # another of the game's observation formats
            reading = dataclasses.replace(reading, obs=self.data.interface.obs)
        return RemotePolicy(
            dataclasses.replace(reading, info_keys=self.data.interface.info_keys), self.inference.memory_size
        )

    def answer(self, records: list[bytes]) -> list[Answer]:
        """Act on all those records in one call."""
        padded = b"".join(records) + records[0] * (_MIN_BATCH - len(records))
        results = self.inference(np.frombuffer(padded, self.inference.layout), greedy=self.greedy)[
            : len(records)
        ]
        return list(zip(results["action"], results["memory"], strict=True))
