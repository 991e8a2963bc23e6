"""Encoding a network's inputs as one `[T, B, F]` array, and as features for each candidate."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.distributions import as_features
from jaxrl_masked.core.masking import as_flags, flags_by_part
from jaxrl_masked.core.spec import Leaf, Path, Task, describe, get_part, leaves, map_leaves
from jaxrl_masked.core.types import Inputs, Tree, zero_invalid
from jaxrl_masked.errors import UsageError
from jaxrl_masked.networks.action_tables import ActionEmbedding
from jaxrl_masked.networks.encoders.parts import ObservationParts, find_parts
from jaxrl_masked.networks.encoders.rows import RowEncoder, legal_rows
from jaxrl_masked.networks.encoders.sets import RowSet
from jaxrl_masked.networks.layers import MLP, Convolutions, per_item

_ID_SIZE = 0.5  # of the flag for an id that is present; larger ones drowned the numbers beside them
_ACTION_WIDTH = 32  # of the layer for each action's features


class Features(NamedTuple):
    """What an encoder or a torso makes of each row: one vector, and one for each of any candidates."""

    context: Array  # [T, B, F]
    candidates: Array | None = None  # [T, B, A, H], with network.candidates or network.action_features


class ObservationEncoder(nn.Module):
    """Joins the observation, the previous action and the mask into features: `inputs [T, B] -> Features`.

    With candidates the last two are left out, since they would tie what is learned to the candidates' order.
    A user's `encoder` reads the observation in place of all our layers but those of the candidates.
    """

    task: Task
    config: NetworkConfig

    @nn.compact
    def __call__(self, inputs: Inputs, encoder: Callable[[Tree], Array] | None = None) -> Features:
        task, config, shape = self.task, self.config, inputs.first.shape
        listed = task.actions.is_list(inputs.mask)
        chex.assert_rank(inputs.first, 2)
        chex.assert_shape(inputs.prev_action, shape + task.actions.code.shape)
        chex.assert_shape(inputs.mask, (*shape, task.actions.mask_size if listed else task.actions.width))
        parts = find_parts(task, config)
        links = [graph.links for graph in parts.graphs]  # where a value below 0 stays padding

        def shift(path: Path, leaf: Leaf) -> Array:
            x = get_part(inputs.obs, path)
            return x if path in links else _shift_categories(leaf, x, shape)

        obs = map_leaves(shift, task.obs)
        if encoder is None:
            plain = [(path, leaf) for path, leaf in leaves(task.obs) if not parts.item_axes(path)]
            features = [self._encode_leaf(parts, path, leaf, get_part(obs, path)) for path, leaf in plain]
        else:
            features = [_check_encoding(encoder(obs), shape)]
        sets = [rows for rows in parts.sets if encoder is None or rows in parts.candidate_sets]
        candidates, summaries = self._encode_rows(parts, sets, obs, inputs.mask)
        features += summaries
        sees_mask = config.mask_input and task.masked
        if candidates is None and (config.sees_prev_action or sees_mask):
            prev_action, mask = (
                ActionEmbedding(task.actions.width, name="actions")(inputs.prev_action, inputs.mask)
                if task.actions.max_legal
                else _action_and_mask(task, inputs)
            )
            features += [zero_invalid(prev_action, ~inputs.first)] if config.sees_prev_action else []
            features += [mask] if sees_mask else []
        for path in parts.with_ids:
            raw = None if inputs.integers is None else get_part(inputs.integers, path)
            ids = get_part(obs, path) if raw is None else raw
            features.append(_ID_SIZE * _ids_present(ids, *get_part(task.obs, path).span))
        if parts.per_action:
            candidates, summary = self._encode_actions(
                [get_part(obs, x) for x in parts.per_action], inputs.mask
            )
            features.append(summary)
        if not sum(x.shape[2] for x in features):
            raise UsageError(
                "The network would see nothing but an empty observation. Turn network.mask_input on."
            )
        return Features(jnp.concatenate([x.astype(jnp.float32) for x in features], axis=2), candidates)

    def _encode_leaf(self, parts: ObservationParts, path: Path, leaf: Leaf, x: Array) -> Array:
        """The features [T, B, F] of one array `x` [T, B, *shape]: embedded, convolved, one-hot or as it is.

        They are in the order of the array's elements, unless it is convolved.
        """
        chex.assert_shape(x, (None, None, *leaf.shape))
        config = self.config
        if path in parts.embedded:
            low, high = leaf.span
            shape = (high - low + 2, config.embedding_size)  # the last entry is for values out of bounds
            table = self.param(f"table {describe(path)}", nn.initializers.normal(1.0), shape)
            ids = x.astype(jnp.int32)
            x = table[jnp.where((ids < low) | (ids > high), high + 1, ids) - low]
            if config.padding is not None:
                x = jnp.where((ids == config.padding)[..., None], 0, x)
        if path in parts.convolved:
            x = jax.nn.one_hot(x, max(leaf.counts)) if leaf.counts else x
            name = f"conv {describe(path)}"
            return Convolutions(config.conv_channels, config.activation, name=name)(_channels_last(leaf, x))
        x = x.reshape(*x.shape[:2], math.prod(x.shape[2:]))
        if leaf.kind != "category":
            return x
        values = np.concatenate([np.arange(count, dtype=np.int32) for count in leaf.counts])
        return jnp.repeat(x, np.array(leaf.counts), axis=2) == values[None, None]

    def _encode_rows(
        self, parts: ObservationParts, sets: list[RowSet], obs: Tree, mask: Array
    ) -> tuple[Array | None, list[Array]]:
        """Any candidates' features [T, B, A, H], and summaries [T, B, F] of the `sets`, from `obs` [T, B]."""
        task, candidates = self.task, parts.candidates

        def encode_leaf(path: Path, x: Array) -> Array:
            return self._encode_leaf(parts, path, get_part(task.obs, path), x)

        reader = RowEncoder(self, task, self.config, obs, encode_leaf)
        seen = as_flags(task.actions, mask) if candidates and self.config.mask_input and task.masked else None
        legal = legal_rows(candidates, seen) if candidates and seen is not None else {}
        encoded = reader.encode(sets, parts.graphs, legal)
        summaries = [reader.summarize(rows, encoded[rows]) for rows in sets]
        if candidates is None:
            return None, summaries
        features, of_pairs = reader.for_actions(candidates, encoded, seen)
        return features, summaries + of_pairs

    def _encode_actions(self, arrays: list[Array], mask: Array) -> tuple[Array, Array]:
        """Each action's features [T, B, A, H] from its row of the `arrays` [T, B, A, ...], and their summary.

        That is [T, B, 2H]: the mean over all actions, and the maximum over those in `mask` [T, B, A].
        """
        chex.assert_tree_shape_prefix(arrays, mask.shape)
        mask = mask if self.config.mask_input else jnp.ones_like(mask)
        fields = [x.reshape(*mask.shape, math.prod(x.shape[3:])).astype(jnp.float32) for x in (*arrays, mask)]
        layer = MLP((_ACTION_WIDTH,), "relu", name="action rows")  # never below 0, so 0 leaves a row out
        encoded = per_item(layer, jnp.concatenate(fields, axis=3))
        return encoded, jnp.concatenate([encoded.mean(2), zero_invalid(encoded, mask).max(2)], axis=2)


def _ids_present(x: Array, low: int, high: int) -> Array:
    """For each value from `low` to `high`, whether a row of `x` [T, B] or [T, B, N] holds it: [T, B, V]."""
    chex.assert_rank(x, {2, 3})
    (steps, batch), count = x.shape[:2], high - low + 1
    ids = x.reshape(steps, batch, math.prod(x.shape[2:])).astype(jnp.int32) - low

    def by_comparing(ids: Array) -> Array:
        return (
            (ids[..., None] == np.arange(count, dtype=np.int32)[None, None, None]).any(2).astype(jnp.float32)
        )

    def by_scattering(ids: Array) -> Array:
        places = (
            np.arange(steps)[:, None, None],
            np.arange(batch)[None, :, None],
            jnp.where(ids < 0, count, ids),
        )
        return jnp.zeros((steps, batch, count), jnp.float32).at[places].set(1, mode="drop")

    return jax.lax.platform_dependent(ids, cpu=by_scattering, default=by_comparing)


def _action_and_mask(task: Task, inputs: Inputs) -> tuple[Array, Array]:
    """The previous action and the mask as features, [T, B, A] each.

    A is the width of the environment's own mask, whichever the agent, so joint actions that stand for parts
    with a mask each are taken apart again.
    """
    actions, shape = task.actions, inputs.first.shape
    chex.assert_shape(inputs.mask, (*shape, actions.width))
    if not task.in_parts:
        return as_features(actions, inputs.prev_action), inputs.mask
    mask = jnp.concatenate(flags_by_part(inputs.mask, actions.counts), axis=2)
    digits = jnp.stack(jnp.unravel_index(inputs.prev_action, actions.counts), axis=2)
    return as_features(replace(actions, joint=False), digits), mask


def _shift_categories(leaf: Leaf, x: Array, leading: tuple[int, ...]) -> Array:
    """The array `x` [T, B, *shape], with any categories counted from 0."""
    chex.assert_shape(x, (*leading, *leaf.shape))
    return x - leaf.bounds[0][None, None] if any(leaf.starts) else x


def _channels_last(leaf: Leaf, x: Array) -> Array:
    """An image `x` [T, B, *shape] as [T, B, H, W, C]. It may have one more axis, for its categories.

    Of three axes, the first is taken for the channels if it is the shortest, and either has at most 4 entries
    or comes before a square.
    """
    chex.assert_rank(x, {len(leaf.shape) + 2, len(leaf.shape) + 3})
    shape = leaf.shape
    if len(shape) == 3 and shape[0] < min(shape[1:]) and (shape[0] <= 4 or shape[1] == shape[2]):
        x = jnp.moveaxis(x, 2, 4)
    return x.reshape(*x.shape[:4], math.prod(x.shape[4:])).astype(jnp.float32)


def _check_encoding(encoded: Array, leading: tuple[int, ...]) -> Array:
    """What a user's encoder returned, checked to be one array [T, B, F] whose [T, B] is `leading`."""
    shape = getattr(encoded, "shape", None)
    if shape is None or len(shape) != 3 or shape[:2] != leading:
        got = f"a {type(encoded).__name__}" if shape is None else f"shape {shape}"
        raise UsageError(
            f"network.encoder returned {got} for observations with [T, B] = {list(leading)}.\n"
            "Return one array of shape [T, B, features], and leave the first two axes as they are."
        )
    return encoded
