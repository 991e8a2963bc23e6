"""Choosing C51's support, so that users need not guess it."""

from collections.abc import Mapping

import chex
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.agents.c51.loss import LossDetails
from jaxrl_masked.config.agents.c51 import C51Config
from jaxrl_masked.core.projection import Support
from jaxrl_masked.core.returns import gae
from jaxrl_masked.core.statistics import Collectives, masked_mean
from jaxrl_masked.core.types import select

MAX_CLIPPED = 0.01  # the share of the targets' mass that may lie beyond an edge
# For `adapt`: shares of the support's width, and the mass of one target that may lie in unused atoms.
_GROWTH, _SHRINKAGE, _MARGIN, _TAIL = 0.02, 0.01, 0.1, 0.05


def returns_seen(reward: Array, terminated: Array, truncated: Array, *, gamma: Array) -> Support:
    """The range that covers 0 and the discounted return from each of the rows [T, B], as far as they go."""
    zeros = jnp.zeros_like(reward)  # with no values and a lambda of 1, advantages are discounted returns
    returns = gae(
        reward=reward, value=zeros, terminated=terminated, truncated=truncated, gamma=gamma, gae_lambda=1
    )
    return Support(returns.min(initial=0), returns.max(initial=0))


def initial_support(seen: Support, config: C51Config) -> Support:
    """The first support: `seen`, but for the edges that the config fixes, and never of zero width."""
    low = seen.low if config.v_min is None else jnp.float32(config.v_min)
    high = seen.high if config.v_max is None else jnp.float32(config.v_max)
    width = jnp.maximum(1, jnp.maximum(jnp.abs(low), jnp.abs(high)))
    return Support(
        jnp.where((high <= low) & (config.v_min is None), high - width, low),
        jnp.where((high <= low) & (config.v_max is None), low + width, high),
    )


def widen(support: Support, below: Array, above: Array, config: C51Config) -> Support:
    """The support, doubled toward each edge that the config leaves free and that clipped too much.

    It is the rule of `network.normalizer=plain`, in place of `adapt`.
    `below` and `above` [] are the shares of the targets' mass that lay beyond each edge.
    """
    chex.assert_rank([below, above], 0)
    width = support.high - support.low
    low = support.low - width * ((below > MAX_CLIPPED) & (config.v_min is None))
    high = support.high + width * ((above > MAX_CLIPPED) & (config.v_max is None))
    return Support(low, high)


def adapt(
    support: Support, details: LossDetails, pace: Array, config: C51Config, shards: Collectives
) -> Support:
    """The support after one update, with each edge that the config leaves free moved a little.

    An edge moves out if any of the update's targets [L, N] lies mostly beyond it, or `MAX_CLIPPED` of all
    their mass does. Otherwise it moves in, while no target uses the atoms near it. The steps are small enough
    for the network to keep up, and are multiplied by `pace` [].
    """
    chex.assert_shape(details.target, (*details.valid.shape, config.atoms))

    def inward(clipped: Array, from_edge: Array) -> Array:
        mean = shards.mean(masked_mean(clipped, details.valid), details.valid)
        unused = (shards.max(jnp.cumsum(from_edge, axis=2).max((0, 1))) < _TAIL).mean()
        shrinkage = _SHRINKAGE * jnp.maximum(unused - _MARGIN, 0) * (unused < 1)  # 1 if no row is valid
        return jnp.where((shards.max(clipped.max()) > 0.5) | (mean > MAX_CLIPPED), -_GROWTH, shrinkage)

    step, (low, high) = pace * (support.high - support.low), support
    # No edge moves in past 0, the return after an ending, however rare endings have become.
    raised = jnp.minimum(low + step * inward(details.below, details.target), jnp.maximum(low, 0))
    lowered = jnp.maximum(
        high - step * inward(details.above, details.target[..., ::-1]), jnp.minimum(high, 0)
    )
    moved = Support(raised if config.v_min is None else low, lowered if config.v_max is None else high)
    # Returns that are all alike must not squeeze the atoms closer than float32 can tell apart.
    narrowest = 1e-3 * jnp.maximum(jnp.maximum(jnp.abs(low), jnp.abs(high)), 1e-17)
    return select(moved.high - moved.low >= jnp.minimum(narrowest, high - low), moved, support)


def advice(metrics: Mapping[str, float], config: C51Config) -> str | None:
    """`Agent.advice` for C51: a warning if an edge that the config fixes clips too much, and else None."""
    below = metrics["clipped_below"] if config.v_min is not None else 0
    above = metrics["clipped_above"] if config.v_max is not None else 0
    if not (below > MAX_CLIPPED or above > MAX_CLIPPED):  # both are NaN in the warm-up
        return None
    low, high = metrics["v_min"], metrics["v_max"]
    better_low = min(2 * low - high, metrics["warmup_return_min"]) if below > MAX_CLIPPED else low
    better_high = max(2 * high - low, metrics["warmup_return_max"]) if above > MAX_CLIPPED else high
    return (
        f"{below + above:.0%} of the target's mass lies outside the support from {low:.4g} to {high:.4g}, "
        "and is clipped.\n"
        f"Try c51.v_min={better_low:.4g} c51.v_max={better_high:.4g}, or leave both at auto."
    )
