"""Making the lists of `legal_lists` inside `jit`.

Compiled code cannot raise. So each list comes with the true number of legal actions, for the host to check.
"""

import chex
import jax.numpy as jnp
import numpy as np
from jax import Array

_BLOCK = 32  # flags in one word
_FEW = 64  # the most codes for which comparing all pairs is quicker than a sort


def from_flags(flags: Array, size: int) -> tuple[Array, Array]:
    """The list [size] of the first actions that `flags` [A] bool allow, and how many they allow, [] int32.

    A cumulative sum over all the flags is slow, so the flags are packed into words, and those are counted.
    """
    chex.assert_rank(flags, 1)
    blocks, bits = -(-len(flags) // _BLOCK), np.arange(_BLOCK, dtype=np.uint32)
    padded = jnp.pad(flags, (0, blocks * _BLOCK - len(flags))).reshape(blocks, _BLOCK)
    words = (padded.astype(jnp.uint32) << bits[None]).sum(1, dtype=jnp.uint32)
    counts = jnp.bitwise_count(words).astype(jnp.int32)
    ends, slots = jnp.cumsum(counts, dtype=jnp.int32), jnp.arange(size, dtype=jnp.int32)
    block = jnp.minimum((ends[None] <= slots[:, None]).sum(1, dtype=jnp.int32), blocks - 1)
    rank = slots - (ends - counts)[block]  # of each slot's flag, among those that are set in its word
    set_so_far = jnp.bitwise_count(words[block][:, None] << bits[None, ::-1]).astype(jnp.int32)
    bit = (set_so_far <= rank[:, None]).sum(1, dtype=jnp.int32)
    return jnp.where(slots < ends[-1], block * _BLOCK + bit, -1), ends[-1]


def from_codes(codes: Array, size: int) -> tuple[Array, Array]:
    """The list [size] of the lowest `codes` [N], and how many there are, [] int32, without repeats or -1."""
    chex.assert_rank(codes, 1)
    if len(codes) <= _FEW:
        earlier = np.tri(len(codes), k=-1, dtype=bool)
        counted = (codes >= 0) & ~((codes[:, None] == codes[None]) & earlier).any(1)
        slot = ((codes[None] < codes[:, None]) & counted[None]).sum(1, dtype=jnp.int32)
        chosen = counted[None] & (slot[None] == np.arange(size, dtype=np.int32)[:, None])
        return jnp.where(chosen, codes[None], -1).max(1, initial=-1), counted.sum(dtype=jnp.int32)
    rising = jnp.sort(codes)
    places, count = from_flags(rising > jnp.pad(rising[:-1], (1, 0), constant_values=-1), size)
    return jnp.where(places < 0, -1, rising[places]), count
