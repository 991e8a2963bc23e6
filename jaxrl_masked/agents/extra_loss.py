"""A user's own term in the loss."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.config.sections import ExtraLossConfig
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.masking import as_flags, for_all_actions
from jaxrl_masked.core.statistics import masked_mean
from jaxrl_masked.core.types import Inputs, Tree, fill_invalid, index
from jaxrl_masked.errors import UsageError
from jaxrl_masked.system.imports import check_call, resolve_function


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class LossOutputs:
    """The network's outputs on a batch, as a user's loss term gets them. Gradients flow back through both.

    Attributes:
      logits: [T, B, A], not yet masked; for C51, each action's expected return
      value: [T, B], in the environment's reward units; for C51, of the best legal action
    """

    logits: Array
    value: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class LossBatch:
    """The rows that the network saw, as a user's loss term gets them.

    A row whose `weight` is false is a copy of a real one.

    Attributes:
      obs: [T, B, *shape], raw, with None where the mask was
      mask: [T, B, A] bool
      action: [T, B] int32, counted from 0; [T, B, P] for a Box, or for parts with a mask each
      reward: [T, B], for that action
      first: [T, B] bool, whether the row begins an episode
      weight: [T, B] bool, the real steps
    """

    obs: Tree
    mask: Array
    action: Array
    reward: Array
    first: Array
    weight: Array


def loss_batch(inputs: Inputs, reward: Array, valid: Array) -> LossBatch:
    """The `LossBatch` [T, B] of raw `inputs` and the `reward` of arriving at them, both [T + 1, B]."""
    chex.assert_shape([inputs.first, reward], (len(valid) + 1, valid.shape[1]))
    obs, mask, first = index((inputs.obs, inputs.mask, inputs.first), slice(-1))
    action, reward = inputs.prev_action[1:], reward[1:]  # the next row holds both
    return LossBatch(obs=obs, mask=mask, action=action, reward=reward, first=first, weight=valid)


LossFunction = Callable[[LossOutputs, LossBatch], Array]


def load_function(config: ExtraLossConfig) -> ExtraLossConfig:
    """The `extra_loss` section, with the user's function imported in place of its name."""
    if config.function is None:
        return config
    function = resolve_function("extra_loss.function", config.function)
    check_call(function, "extra_loss.function", "(outputs, batch) -> [T, B]", None, None)
    return replace(config, function=function)


def function_on(batch: str, config: ExtraLossConfig) -> LossFunction | None:
    """The user's function if it is for this kind of `batch`, "rollout" or "recordings", and else None."""
    return config.function if batch == config.batch else None


def extra_loss(
    function: LossFunction, actions: Actions, outputs: LossOutputs, batch: LossBatch, valid: Array
) -> Array:
    """The mean [] of the user's `function` over the `valid` rows [T, B]. It never sees the others.

    It gets a logit and a flag for each of the `actions`, even if the rows hold lists of the legal ones.
    """
    chex.assert_tree_shape_prefix((outputs, batch), valid.shape)
    outputs, batch = fill_invalid((outputs, batch), valid)
    outputs = replace(outputs, logits=for_all_actions(actions, outputs.logits, batch.mask))
    batch = replace(batch, mask=as_flags(actions, batch.mask))
    losses = function(outputs, replace(batch, weight=valid, first=batch.first & valid))
    if (shape := getattr(losses, "shape", None)) != valid.shape:
        got = f"a {type(losses).__name__}" if shape is None else f"shape {shape}"
        raise UsageError(
            f"extra_loss.function returned {got} for a batch with [T, B] = {list(valid.shape)}.\n"
            "Return one number for each row, [T, B]. Their mean over the real steps is taken for you."
        )
    return masked_mean(losses.astype(jnp.float32), valid)
