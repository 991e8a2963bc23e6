"""The linear recurrent unit (Orvieto et al. 2023)."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.core.types import Tree
from jaxrl_masked.networks.layers import Linear
from jaxrl_masked.networks.memory import associative
from jaxrl_masked.networks.memory.cell import Cell


class LRU(Cell):
    """A diagonal linear recurrence on complex numbers, each of which rotates and decays at its own rate.

    The carry is their real and imaginary parts, [B, H] each, since ONNX has no complex arithmetic.
    """

    def initial_carry(self, batch: int) -> Tree:
        """Zeros [B, H] for the real parts and for the imaginary ones."""
        return super().initial_carry(batch) + super().initial_carry(batch)

    @nn.compact
    def __call__(self, carry: Tree, x: Array, first: Array) -> tuple[Tree, Array]:
        def step(carry: Tree, added: Array) -> tuple[Tree, Array]:
            real, imaginary = carry
            h = jnp.concatenate([cos * real - sin * imaginary, sin * real + cos * imaginary], axis=1) + added
            return tuple(jnp.split(h, 2, axis=1)), h

        log_decay = self.param("log_decay", jax.random.uniform, (self.width,), jnp.float32, -5, -0.5)
        log_angle = self.param("log_angle", jax.random.uniform, (self.width,), jnp.float32, -5, 1)
        radius, angle = jnp.exp(-jnp.exp(log_decay)), jnp.exp(log_angle)
        cos, sin = (radius * jnp.cos(angle))[None], (radius * jnp.sin(angle))[None]
        # The paper's normalisation, so that a slow unit's state is no larger than a quick one's.
        gain = jnp.tile(jnp.sqrt(1 - radius * radius + 1e-6), 2)[None, None]
        added = gain * Linear(2 * self.width, name="input")(x)
        if associative.is_preferred(first):
            carry, states = _associative_scan(carry, jax.lax.complex(cos, sin), added, first)
        else:
            carry, states = self.scan(step, carry, added, first)
        return carry, jnp.tanh(Linear(self.width, name="output")(states))


def _associative_scan(carry: Tree, factor: Array, added: Array, first: Array) -> tuple[Tree, Array]:
    """The carry [B], and the states [T, B, 2H] with their real parts first, as `added` [T, B, 2H] has them.

    `factor` [1, H] is complex.
    """
    chex.assert_shape(added, (*first.shape, 2 * factor.shape[1]))
    start, added = jax.lax.complex(*carry), jax.lax.complex(*jnp.split(added, 2, axis=2))
    h = associative.linear_recurrence(
        start, jnp.broadcast_to(factor, (len(first), *factor.shape)), added, first
    )
    return (h[-1].real, h[-1].imag), jnp.concatenate([h.real, h.imag], axis=2)
