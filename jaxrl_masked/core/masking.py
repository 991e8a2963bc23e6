"""Invalid-action masking (Huang and Ontañón 2022): the only place where a mask meets logits or values.

Every function takes `[..., A]` scores and a bool or 0/1 integer mask of that shape, true where legal. What
an illegal score holds, NaN included, reaches neither a result nor a gradient. Results are float32.

A list of K legal actions has scores for its K slots alone. `in_slots` makes that the same problem with A = K,
and `action_in` leads back to the actions.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.types import draw_noise


def in_slots(actions: Actions, mask: Array, action: Array) -> tuple[Array, Array]:
    """A list `mask` [..., K] as flags for its slots, and the slot [...] of `action` [...], or else -1.

    If the `mask` is flags, both come back as they are.
    """
    if not actions.is_list(mask):
        return mask, action
    chex.assert_shape(action, mask.shape[:-1])
    found = (mask == action[..., None]) & (mask >= 0)
    return mask >= 0, jnp.where(found.any(-1), found.argmax(-1), -1).astype(jnp.int32)


def action_in(legal: Array, slot: Array) -> Array:
    """The code [...] in that `slot` [...] of the list `legal` [..., K]."""
    chex.assert_shape(slot, legal.shape[:-1])
    return jnp.where(jax.nn.one_hot(slot, legal.shape[-1], dtype=bool), legal, 0).sum(-1, dtype=jnp.int32)


def for_all_actions(actions: Actions, values: Array, mask: Array) -> Array:
    """`values` [T, B, K] for the slots of a list `mask` [T, B, K], as [T, B, A] with 0 for illegal actions.

    If the `mask` is flags, they come back as they are.
    """
    if not actions.is_list(mask):
        return values
    chex.assert_equal_shape([values, mask])
    step, env, _ = jnp.indices(mask.shape, sparse=True)
    whole = jnp.zeros((*mask.shape[:2], actions.width), values.dtype)
    return whole.at[step, env, jnp.where(mask < 0, actions.width, mask)].set(values, mode="drop")


def as_flags(actions: Actions, mask: Array) -> Array:
    """The flags [T, B, A] of a `mask` in either form."""
    return for_all_actions(actions, mask >= 0, mask) if actions.is_list(mask) else mask


def _where_legal(scores: Array, mask: Array, otherwise: float) -> Array:
    """The `scores` [..., A] in float32, with `otherwise` for the illegal actions."""
    chex.assert_equal_shape([scores, mask])
    chex.assert_equal(jnp.issubdtype(mask.dtype, jnp.floating), False)  # logits of 0 and -inf are no mask
    return jnp.where(mask, scores.astype(jnp.float32), otherwise)


def _log_softmax(logits: Array, mask: Array) -> Array:
    """The log-probabilities [..., A], with 0 for illegal actions so that all arithmetic stays finite."""
    peak = jax.lax.stop_gradient(_where_legal(logits, mask, -jnp.inf).max(-1, keepdims=True))
    shifted = _where_legal(_where_legal(logits, mask, 0) - peak, mask, 0)
    total = _where_legal(jnp.exp(shifted), mask, 0).sum(-1, keepdims=True)
    return _where_legal(shifted - jnp.log(jnp.where(total == 0, 1, total)), mask, 0)


def masked_probabilities(logits: Array, mask: Array) -> Array:
    """The softmax [..., A] over the legal actions. The others get exactly 0."""
    return _where_legal(jnp.exp(_log_softmax(logits, mask)), mask, 0)


def masked_log_prob(logits: Array, mask: Array, action: Array) -> Array:
    """The log-probability [...] of `action` [...], which is -inf if it is illegal."""
    chex.assert_shape(action, logits.shape[:-1])
    log_probs = _where_legal(_log_softmax(logits, mask), mask, -jnp.inf)
    # A one-hot sum in place of an index, so that the gradient needs no scatter.
    return jnp.where(jax.nn.one_hot(action, logits.shape[-1], dtype=bool), log_probs, 0).sum(-1)


def masked_entropy(logits: Array, mask: Array) -> Array:
    """The entropy [...] over the legal actions, in nats."""
    log_probs = _log_softmax(logits, mask)
    return -(jnp.exp(log_probs) * log_probs).sum(-1)


def masked_kl(logits: Array, other: Array, mask: Array) -> Array:
    """The KL divergence [...] of the softmax of `logits` from that of `other`, over the legal actions."""
    log_probs = _log_softmax(logits, mask)
    return (jnp.exp(log_probs) * (log_probs - _log_softmax(other, mask))).sum(-1)


def masked_argmax(values: Array, mask: Array) -> Array:
    """The legal action of highest value, [...] int32. It is legal even if every legal value is -inf."""
    chex.assert_equal_shape([values, mask])
    floored = jnp.maximum(values.astype(jnp.float32), jnp.finfo(jnp.float32).min)
    return _where_legal(floored, mask, -jnp.inf).argmax(-1).astype(jnp.int32)


def greedy_action(actions: Actions, values: Array, mask: Array) -> Array:
    """`masked_argmax` as a code [...], for `values` that are laid out as the `mask`, in either form."""
    if actions.is_list(mask):
        return action_in(mask, masked_argmax(values, mask >= 0))
    return masked_argmax(values, mask)


def masked_values(values: Array, mask: Array) -> Array:
    """The `values` [..., A], with -inf for the illegal actions."""
    return _where_legal(values, mask, -jnp.inf)


def masked_max(values: Array, mask: Array) -> Array:
    """The highest value [...] of a legal action."""
    return masked_values(values, mask).max(-1)


def masked_sample(key: Array, logits: Array, mask: Array) -> Array:
    """A draw from the softmax over the legal actions, [...] int32.

    It uses the Gumbel-max trick (Gumbel 1954; Maddison et al. 2014).
    """
    # Centred first, or the noise would vanish beside logits such as -1e9.
    centred = logits - masked_max(logits, mask)[..., None]
    return masked_argmax(centred + draw_noise(jax.random.gumbel, key, logits.shape), mask)


def masked_uniform(mask: Array) -> Array:
    """Equal probabilities [..., A] for the legal actions, which also serve to average over them."""
    return masked_probabilities(jnp.zeros(mask.shape), mask)


def epsilon_greedy_logits(values: Array, mask: Array, epsilon: Array) -> Array:
    """The logits [..., A] of the epsilon-greedy policy.

    It takes a uniformly random legal action with probability `epsilon` [...], and else the best legal one.
    """
    chex.assert_shape(epsilon, values.shape[:-1])
    best = jax.nn.one_hot(masked_argmax(values, mask), values.shape[-1])
    return jnp.log((1 - epsilon)[..., None] * best + epsilon[..., None] * masked_uniform(mask))


def flags_by_part(mask: Array, counts: tuple[int, ...]) -> list[Array]:
    """For each part, which of its values [T, B, count] occur in an action of the joint `mask` [T, B, A]."""
    chex.assert_rank(mask, 3)
    table, axes = mask.reshape(mask.shape[:2] + counts), set(range(2, 2 + len(counts)))
    return [table.any(tuple(axes - {axis})) for axis in sorted(axes)]
