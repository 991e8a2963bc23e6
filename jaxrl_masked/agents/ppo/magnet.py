"""The magnet: a frozen copy of the policy that a KL term pulls toward (Sokota et al. 2023)."""

from dataclasses import replace
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.agents.actor_critic import Weights
from jaxrl_masked.core.types import Inputs, Tree, fill_invalid, select
from jaxrl_masked.networks.encoders import normalizer
from jaxrl_masked.networks.network import Network


class Magnet(NamedTuple):
    """The copy's weights, and its own memory of the episodes that the agent is playing."""

    weights: Weights
    carry: Tree  # [B], or [B, S] in several seats

    @classmethod
    def of(cls, weights: Weights, carry: Tree) -> "Magnet":
        """A magnet with a copy of the `weights`."""
        return cls(jax.tree.map(jnp.copy, weights), carry)

    def unroll(self, network: Network, inputs: Inputs, valid: Array) -> tuple["Magnet", Array]:
        """The magnet once it has seen the `valid` rows of `inputs` [T, B], and its logits [T, B, A]."""
        chex.assert_tree_shape_prefix(self.carry, valid.shape[1:])
        inputs = replace(inputs, obs=fill_invalid(inputs.obs, valid))
        inputs = normalizer.standardize(self.weights.normalizer, inputs)
        carry, outputs = network.apply(self.weights.params, self.carry, inputs)
        return self._replace(carry=carry), outputs.logits

    def renewed(self, weights: Weights, carry: Tree, before: Array, after: Array, period: Array) -> "Magnet":
        """A magnet of the agent's `weights` and `carry`, if its steps have passed a multiple of `period`.

        Args:
          before, after, period: [] each, in steps; with a period of 0 the magnet stays
        """
        chex.assert_rank([before, after, period], 0)
        due = (period > 0) & (after // jnp.maximum(period, 1) > before // jnp.maximum(period, 1))
        return select(due, Magnet(weights, carry), self)
