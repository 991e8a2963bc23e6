"""Deciding from the training episodes whether a truncation bootstraps or ends the return.

Bootstrapping (Pardo et al. 2018) removes the limit from the objective. That is harmless if the limit counts
steps. If it counts something that the actions consume, such as hours or a budget, the agent would maximise
the reward per step instead of the return. A step limit truncates at one length, which no episode exceeds, so
an episode that is longer than a truncated one shows that the limit is of another type.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_masked.core.statistics import Collectives
from jaxrl_masked.core.types import Rollout, Tree

_MAX_LENGTH = 2**30  # lengths saturate here, so that an endless episode does not overflow int32


class EpisodeLengths(NamedTuple):
    """The lengths of the training episodes so far, in steps. Checkpoints hold these fields by name."""

    current: Array  # [B] int32, of each environment's unfinished episode
    longest: Array  # [] int32, of any episode, finished or not
    shortest_truncated: Array  # [] int32, or `_MAX_LENGTH` before the first truncation


AXES = EpisodeLengths._make([0, None, None])  # the axes that are split among devices


def init_lengths(mode: str, num_envs: int) -> EpisodeLengths | None:
    """Return the initial lengths for `num_envs` environments, or None unless `mode` is auto."""
    if mode != "auto":
        return None
    return EpisodeLengths(jnp.zeros(num_envs, jnp.int32), jnp.int32(0), jnp.int32(_MAX_LENGTH))


def update_lengths(lengths: EpisodeLengths | None, rollout: Rollout, shards: Collectives) -> Tree:
    """Return `lengths` with the `rollout` [T + 1, B] of every device added. None stays None.

    Timestep 0 is not evidence. The previous rollout counted it, and a resumed run marks it as truncated.
    """
    if lengths is None:
        return None
    first = rollout.inputs.first
    chex.assert_shape(first, (None, *lengths.current.shape))
    timestep = jnp.arange(len(first), dtype=jnp.int32)[:, None]
    episode_start = jax.lax.cummax(jnp.where(first, timestep, -lengths.current[None]), axis=0)
    length = jnp.minimum(timestep - episode_start, _MAX_LENGTH)[1:]
    truncated = (rollout.rows.truncated & ~rollout.rows.terminated)[1:]
    shortest = jnp.where(truncated, length, _MAX_LENGTH).min()
    longest, negated_shortest = shards.max(jnp.stack([length.max(), -shortest]))
    return EpisodeLengths(
        current=length[-1],
        longest=jnp.maximum(lengths.longest, longest),
        shortest_truncated=jnp.minimum(lengths.shortest_truncated, -negated_shortest),
    )


def reset_saved_lengths(arrays: dict[str, Any]) -> None:
    """Reset the evidence in a checkpoint's agent `arrays`, for an environment that may have another limit."""
    if "episode_lengths/longest" in arrays:
        arrays["episode_lengths/longest"] = np.zeros((), np.int32)
        arrays["episode_lengths/shortest_truncated"] = np.full((), _MAX_LENGTH, np.int32)


def is_truncation_terminal(mode: str, lengths: EpisodeLengths | None) -> Array | bool:
    """Return whether a truncation ends the return, [] bool. Under auto, it stays true once it is true."""
    return mode == "terminate" if lengths is None else lengths.longest > lengths.shortest_truncated


def terminate_truncations(rollout: Rollout, is_terminal: Array | bool) -> Rollout:
    """Return the `rollout` [T + 1, B], with its truncations marked as terminations if `is_terminal` []."""
    chex.assert_rank(is_terminal, 0)
    rows = rollout.rows
    return replace(rollout, rows=replace(rows, terminated=rows.terminated | (rows.truncated & is_terminal)))
