"""The minGRU (Feng et al. 2024, "Were RNNs All We Needed?")."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.core.types import Tree
from jaxrl_masked.networks.layers import Linear
from jaxrl_masked.networks.memory import associative
from jaxrl_masked.networks.memory.cell import Cell


class MinGRU(Cell):
    """A GRU whose gate and candidate see only the input, so that no matmul waits for the previous row."""

    @nn.compact
    def __call__(self, carry: Tree, x: Array, first: Array) -> tuple[Tree, Array]:
        def step(carry: Tree, row: tuple[Array, Array]) -> tuple[Tree, Array]:
            (h,), (keep, added) = carry, row
            h = keep * h + added
            return (h,), h

        gate, new = jnp.split(Linear(2 * self.width, name="input")(x), 2, axis=2)
        # At first the units forget over anything from 2 rows to about 50.
        update = nn.sigmoid(gate - jnp.linspace(0, 4, self.width)[None, None])
        keep, added = 1 - update, update * jnp.tanh(new)
        if associative.is_preferred(first):
            states = associative.linear_recurrence(carry[0], keep, added, first)
            return (states[-1],), states
        return self.scan(step, carry, (keep, added), first)
