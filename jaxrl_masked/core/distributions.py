"""A policy's distribution over the codes of its actions. Masks are applied by `masking` alone."""

import math
from typing import Any, NamedTuple, Protocol

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_masked.core import masking
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.types import draw_noise

LOG_STD_RANGE = (-5.0, 2.0)  # with no floor, cloning a deterministic player would lower it for ever
_MATCH_TOLERANCE = 0.1  # as a share of half a Box's width


class ActionDistribution(Protocol):
    """What acting needs of a distribution over actions. It has one for each of the rows `[...]`."""

    def mode(self) -> Array:
        """The codes [...] of the greedy actions."""

    def sample(self, key: Array) -> Array:
        """The codes [...] of random actions, from one key or from a key for each of the rows [B]."""

    def probabilities(self) -> Array:
        """The probability [..., A] of the action, or the part's value, that each flag stands for."""


class Categorical(NamedTuple):
    """The softmax over the legal actions of a Discrete space, or of a joint table."""

    logits: Array  # [..., A], not yet masked
    mask: Array  # [..., A]

    def mode(self) -> Array:
        return masking.masked_argmax(*self)

    def sample(self, key: Array) -> Array:
        return masking.masked_sample(key, *self)

    def probabilities(self) -> Array:
        return masking.masked_probabilities(*self)

    def log_prob(self, action: Array) -> Array:
        """The log-probability [...] of the codes `action` [...]."""
        return masking.masked_log_prob(*self, action)

    def entropy(self) -> Array:
        """The entropy [...], in nats."""
        return masking.masked_entropy(*self)

    def kl(self, other: Any) -> Array:
        """The KL divergence [...] from an `other` of its kind, under the same mask."""
        return masking.masked_kl(self.logits, other.logits, self.mask)

    def matches(self, action: Array) -> Array:
        """Whether `action` [...] is the greedy one, [...] bool."""
        return self.mode() == action


class EpsilonGreedy(NamedTuple):
    """The legal action of highest value or, with probability `epsilon`, a uniformly random legal one."""

    values: Array  # [..., A]
    mask: Array  # [..., A]
    epsilon: Array  # [...]

    def mode(self) -> Array:
        return masking.masked_argmax(self.values, self.mask)

    def sample(self, key: Array) -> Array:
        return masking.masked_sample(key, masking.epsilon_greedy_logits(*self), self.mask)

    def probabilities(self) -> Array:
        return masking.masked_probabilities(masking.epsilon_greedy_logits(*self), self.mask)


class Listed(NamedTuple):
    """A distribution over the slots of a list of legal actions, which takes and gives the actions' codes."""

    slots: Any  # a `Categorical` or an `EpsilonGreedy`, [..., K]
    legal: Array  # [..., K] codes, padded with -1
    actions: Actions

    def mode(self) -> Array:
        return masking.action_in(self.legal, self.slots.mode())

    def sample(self, key: Array) -> Array:
        return masking.action_in(self.legal, self.slots.sample(key))

    def probabilities(self) -> Array:
        """The probability [..., K] of the action in each slot."""
        return self.slots.probabilities()

    def log_prob(self, action: Array) -> Array:
        """The log-probability [...] of the codes `action` [...], which is -inf if they are not listed."""
        _, slot = masking.in_slots(self.actions, self.legal, action)
        return jnp.where(slot < 0, -jnp.inf, self.slots.log_prob(slot))

    def entropy(self) -> Array:
        """The entropy [...], in nats."""
        return self.slots.entropy()

    def kl(self, other: Any) -> Array:
        """The KL divergence [...] from an `other` over the same list."""
        return self.slots.kl(other.slots)

    def matches(self, action: Array) -> Array:
        """Whether `action` [...] is the greedy one, [...] bool."""
        return self.mode() == action


def epsilon_greedy(actions: Actions, values: Array, mask: Array, epsilon: Array) -> EpsilonGreedy | Listed:
    """The epsilon-greedy distribution [...] for `values` that are laid out as the `mask`, in either form."""
    if actions.is_list(mask):
        return Listed(EpsilonGreedy(values, mask >= 0, epsilon), mask, actions)
    return EpsilonGreedy(values, mask, epsilon)


class Factored(NamedTuple):
    """Independent categorical distributions, one for each part of a MultiDiscrete or a MultiBinary."""

    parts: Categorical  # [..., P, K], padded with illegal values
    unpadded: np.ndarray  # [P, K] bool, the values that each part really has

    def mode(self) -> Array:
        return self.parts.mode()

    def sample(self, key: Array) -> Array:
        return self.parts.sample(key)

    def probabilities(self) -> Array:
        return self.parts.probabilities()[..., *np.nonzero(self.unpadded)]

    def log_prob(self, action: Array) -> Array:
        """The log-probability [...] of the codes `action` [..., P]."""
        return self.parts.log_prob(action).sum(-1)

    def entropy(self) -> Array:
        """The sum [...] of the parts' entropies, in nats."""
        return self.parts.entropy().sum(-1)

    def kl(self, other: Any) -> Array:
        """The sum [...] of the parts' KL divergences from those of an `other` of its kind."""
        return self.parts.kl(other.parts).sum(-1)

    def matches(self, action: Array) -> Array:
        """Whether `action` [..., P] is the greedy one in every part, [...] bool."""
        return self.parts.matches(action).all(-1)


class Gaussian(NamedTuple):
    """A diagonal Gaussian over a Box's actions.

    Its mean and densities are in a network's units, in which a bounded Box runs from -1 to 1. The actions
    that it gives and takes are in the Box's own.
    """

    mean: Array  # [..., P]
    log_std: Array  # [..., P]
    actions: Actions

    def mode(self) -> Array:
        return _in_box_units(self.actions, self.mean)

    def sample(self, key: Array) -> Array:
        deviations = draw_noise(jax.random.normal, key, self.mean.shape)
        return _in_box_units(self.actions, self.mean + jnp.exp(self.log_std) * deviations)

    def probabilities(self) -> Array:
        """Zeros [..., P], since no single action of a Box has any probability."""
        return jnp.zeros_like(self.mean)

    def log_prob(self, action: Array) -> Array:
        """The log-density [...] of the codes `action` [..., P]."""
        chex.assert_equal_shape([action, self.mean])
        deviations = (_in_network_units(self.actions, action) - self.mean) * jnp.exp(-self.log_std)
        return -(0.5 * jnp.square(deviations) + self.log_std + 0.5 * math.log(2 * math.pi)).sum(-1)

    def entropy(self) -> Array:
        """The differential entropy [...], in nats."""
        return (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum(-1)

    def kl(self, other: Any) -> Array:
        """The KL divergence [...] from an `other` Gaussian."""
        log_ratio, shift = self.log_std - other.log_std, (self.mean - other.mean) * jnp.exp(-other.log_std)
        return (0.5 * (jnp.exp(2 * log_ratio) + jnp.square(shift) - 1) - log_ratio).sum(-1)

    def matches(self, action: Array) -> Array:
        """Whether `action` [..., P] is close to the greedy one in every part, [...] bool."""
        greedy, given = as_features(self.actions, self.mode()), as_features(self.actions, action)
        return (jnp.abs(greedy - given) <= _MATCH_TOLERANCE).all(-1)


def distribution(actions: Actions, outputs: Array, mask: Array) -> Categorical | Listed | Factored | Gaussian:
    """The distribution that an actor's `outputs` stand for, under `mask` [..., A].

    They are logits [..., A] or, for a Box, [..., 2P]: the means and then the log standard deviations. Under
    a list [..., K] they are the logits of its slots.
    """
    if actions.is_list(mask):
        return Listed(Categorical(outputs, mask >= 0), mask, actions)
    chex.assert_shape(mask, (*outputs.shape[:-1], actions.width))
    if actions.continuous:
        mean, log_std = jnp.split(outputs, 2, axis=-1)
        # The clip passes gradients on, so that a deviation at its bound can come back.
        excess = jax.lax.stop_gradient(log_std - jnp.clip(log_std, *LOG_STD_RANGE))
        return Gaussian(mean, log_std - excess, actions)
    if not actions.factored:
        return Categorical(outputs, mask)
    chex.assert_equal_shape([outputs, mask])
    unpadded = np.arange(max(actions.counts)) < np.c_[list(actions.counts)]
    if unpadded.all():  # a reshape's gradient needs no scatter
        logits, legal = (x.reshape(*x.shape[:-1], *unpadded.shape) for x in (outputs, mask))
        return Factored(Categorical(logits, legal), unpadded)
    legal = mask[..., actions.grid] & _expand_to_rank(unpadded, mask.ndim + 1)
    return Factored(Categorical(outputs[..., actions.grid], legal), unpadded)


def joint_mask(actions: Actions, mask: Any) -> Any:
    """The mask [..., J] over all J combinations of the parts, from the parts' `mask` [..., A].

    A combination is legal if each of its values is. This works in NumPy and in JAX.
    """
    chex.assert_shape(mask, (..., actions.width))
    table = mask[..., : actions.counts[0]]
    for start, count in zip(actions.offsets[1:].tolist(), actions.counts[1:], strict=True):
        pairs = table[..., :, None] & mask[..., None, start : start + count]
        table = pairs.reshape(*mask.shape[:-1], table.shape[-1] * count)
    return table


def as_features(actions: Actions, codes: Array) -> Array:
    """The `codes` [...] as a network's input [..., A]: one-hot or, for a Box, clipped and rescaled."""
    chex.assert_shape(codes, (..., *actions.code.shape))
    if actions.continuous:
        return _in_network_units(actions, actions.decode(codes, np.float32).reshape(codes.shape))
    if not actions.factored:
        return jax.nn.one_hot(codes, actions.width)
    values = np.concatenate([np.arange(count, dtype=np.int32) for count in actions.counts])
    repeated = jnp.repeat(codes, np.array(actions.counts), axis=-1)
    return (repeated == _expand_to_rank(values, codes.ndim)).astype(jnp.float32)


def _in_box_units(actions: Actions, x: Array) -> Array:
    """Actions `x` [..., P], from a network's units into the Box's."""
    centre, half = (_expand_to_rank(part, x.ndim) for part in actions.scale)
    return centre + half * x


def _in_network_units(actions: Actions, x: Array) -> Array:
    """Actions `x` [..., P], from the Box's units into a network's."""
    centre, half = (_expand_to_rank(part, x.ndim) for part in actions.scale)
    return (x - centre) / half


def _expand_to_rank(constant: np.ndarray, rank: int) -> np.ndarray:
    """`constant` with leading axes of size 1, so that it broadcasts against an array of that `rank`."""
    return np.expand_dims(constant, tuple(range(rank - constant.ndim)))
