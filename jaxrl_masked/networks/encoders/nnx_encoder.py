"""Adapting a user's `nnx.Module` to Linen, whose params the agents train and save."""

import flax.linen as nn
import jax
from flax import nnx
from jax import Array

from jaxrl_masked.core.types import Tree
from jaxrl_masked.errors import UsageError
from jaxrl_masked.runtime.named_arrays import named_arrays


def apply_nnx_encoder(parent: nn.Module, encoder: nnx.Module, obs: Tree) -> Array:
    """Return `encoder`'s features [T, B, F] of `obs` [T, B], computed with the param `user` of `parent`.

    That param is initialised to the encoder's own values. The `encoder` object is never modified.
    """
    graph, state = nnx.split(encoder)
    params, other_state = nnx.filter_state(state, nnx.Param, ...)
    for path, _ in nnx.to_flat_state(other_state):
        raise UsageError(
            f"network.encoder holds {'.'.join(map(str, path))}, which is not an nnx.Param, but only params "
            "are trained and saved.\n"
            "Use stateless layers, such as LayerNorm instead of BatchNorm, and no dropout or stored Rngs."
        )
    initial_values = named_arrays(params, separator=".")
    values = parent.param("user", lambda _: initial_values)
    params = jax.tree.unflatten(jax.tree.structure(params), [values[name] for name in initial_values])
    return nnx.merge(graph, params)(obs)
