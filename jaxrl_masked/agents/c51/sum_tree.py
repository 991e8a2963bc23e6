"""A sum tree, for drawing in proportion to priority (Schaul et al. 2016).

It is wide, so a million leaves are four levels deep.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.core.masking import masked_argmax

FANOUT = 32

# From the leaves up, each [nodes / FANOUT, FANOUT]. The last is the root's children, [1, FANOUT].
Levels = tuple[Array, ...]


def empty(leaves: int) -> Levels:
    """A tree with room for so many `leaves`, each of priority 0."""
    groups = -(-leaves // FANOUT)
    return (jnp.zeros((groups, FANOUT), jnp.float32), *(empty(groups) if groups > 1 else ()))


def assign(levels: Levels, leaf: Array, priority: Array) -> Levels:
    """The tree with each `leaf` [N] at its `priority` [N].

    Sums are formed anew, so rounding errors never add up.
    """
    chex.assert_rank(leaf, 1)
    chex.assert_equal_shape([leaf, priority])
    level = levels[0].at[leaf // FANOUT, leaf % FANOUT].set(priority)
    return (level, *(assign(levels[1:], leaf // FANOUT, level[leaf // FANOUT].sum(1)) if levels[1:] else ()))


def draw(levels: Levels, key: Array, count: int) -> tuple[Array, Array]:
    """Leaves [count] drawn in proportion to priority, and their priorities [count].

    A leaf of priority 0 is never drawn while another is higher.
    """
    node = jnp.zeros(count, jnp.int32)
    # A new number for each level: the remainder of a single one would run out of float32's digits.
    for level, u in zip(reversed(levels), jax.random.uniform(key, (len(levels), count)), strict=True):
        children = level[node]
        # In full precision, or an accelerator would draw by rounded priorities and correct for exact ones.
        totals = jnp.dot(children, jnp.triu(jnp.ones((FANOUT, FANOUT), jnp.float32)), precision="highest")
        node = node * FANOUT + masked_argmax(totals > (u * totals[:, -1])[:, None], children > 0)
    return node, levels[0][node // FANOUT, node % FANOUT]
