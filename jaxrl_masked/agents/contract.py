"""What collectors, the training loop and policies know of an agent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.config.agents.spec import AgentSettings
from jaxrl_masked.core.distributions import ActionDistribution
from jaxrl_masked.core.statistics import Count
from jaxrl_masked.core.types import Inputs, Rollout, Tree
from jaxrl_masked.runtime.sharding import ONE_DEVICE, Axes, Shards

Metrics = dict[str, Array]
Traced = Mapping[str, Any]  # the traced settings, [] each, under their dotted keys


def matching_parts(wanted: dict[str, Tree], offered: Tree) -> dict[str, Tree]:
    """The default `Agent.inherit`: each part of the `offered` params that has the `wanted` shapes.

    A head is left out with its torso, since it would read features that it never learned.
    """
    parts = {
        name: offered.params[name] for name, x in wanted.items() if same_shapes(offered.params.get(name), x)
    }

    def torso_of(name: str) -> str:
        return name if name.endswith("torso") else f"{name}_torso" if f"{name}_torso" in wanted else "torso"

    return {
        "params": {name: x for name, x in parts.items() if torso_of(name) in parts or "torso" not in wanted}
    }


@dataclass(frozen=True, kw_only=True)
class Agent:
    """A learning algorithm, as pure functions over an opaque state.

    Attributes:
      init: `(key, traced=None) -> state`; a sweep passes other `traced` settings than the config's
      act: `(state, carry [B], inputs [B], key, *, greedy) -> carry, action [B], extras [B]`
      learn: `(state, rollout, key, *, iteration, demos=None) -> state, metrics`; `iteration` counts the
        calls from 0, and with `imitation.data`, `demos` is the next rollout of recorded rows. Where
        the metric `gradient_steps` is 0, those that need a gradient step are NaN.
      empty_carry: `B ->` the carry [B] at the start of an episode
      weights: `state ->` what a policy keeps of it: a named tuple with `params` and `normalizer`
      num_envs: the B of the rollouts that `learn` takes
      rollout_length: their T
      sequence_length: their L
    """

    init: Callable[..., Tree]
    act: Callable[..., tuple[Tree, Array, dict[str, Array]]]
    learn: Callable[..., tuple[Tree, Metrics]]
    empty_carry: Callable[[int], Tree]
    weights: Callable[[Tree], Tree]
    num_envs: int
    rollout_length: int
    sequence_length: int

    # The rest is for our own training loop, and is not public.
    # (its params' shapes, another run's weights) -> the fields of those weights that it can use
    inherit: Callable[[dict[str, Tree], Tree], dict[str, Tree]] = matching_parts
    # state -> the weights that `act` uses, if a policy may keep others, such as an average
    playing_weights: Callable[[Tree], Tree] | None = None
    # (state, fields) -> state, with those fields of its weights replaced, before any learning
    adopt: Callable[[Tree, dict[str, Tree]], Tree] | None = None
    # For an offline agent: (weights, carry [B], rollout) -> carry, MatchScores on held-out rows
    score: Callable[[Tree, Tree, Rollout], Any] | None = None
    # state -> the state with None for all that `act` does not read. Other processes then get it at each
    # rollout, and act in a share of the environments, so `act` must treat all of those alike.
    for_acting: Callable[[Tree], Tree] | None = None
    # The settings, beyond the network's, that a policy needs to make sense of the weights
    head: Mapping[str, Any] = field(default_factory=dict, hash=False)
    # metrics, as floats -> a warning for the user, or None
    advice: Callable[[Mapping[str, float]], str | None] = lambda metrics: None
    # Where its state keeps traced settings, which a resumed run takes from its config
    traced_paths: tuple[str, ...] = ("hyper/", "terms/")
    max_legal: int | None = None  # the length of the lists that it takes as masks, or None if it takes flags
    shards: Shards = ONE_DEVICE  # the devices among which `learn` expects the environments to be shared
    state_axes: Axes = None  # the axes of the state that are split with them


class ActorOutput(NamedTuple):
    """An actor's distribution over actions and its estimates of return, for one row in each environment."""

    distribution: ActionDistribution  # [B]
    value: Array  # [B], in the environment's reward units
    returns: tuple[Array, Array] | None = None  # atoms [K] and probabilities [B, A, K], if the agent has them


class Actor(NamedTuple):
    """The part of an agent that a saved policy needs: a network that acts, and learns nothing."""

    init: Callable[[Array], Any]  # key -> weights
    apply: Callable[[Any, Tree, Inputs], tuple[Tree, ActorOutput]]  # weights, carry [B], inputs [B]
    empty_carry: Callable[[int], Tree]


def hyperparameters(kind: Any, section: str, traced: Traced) -> Any:
    """The named tuple `kind`, each field a [] float32 with the traced setting of its name in `section`."""
    other_keys = {"total_steps": "total_steps", "extra_weight": "extra_loss.weight"}
    return kind(*(jnp.float32(traced[other_keys.get(name, f"{section}.{name}")]) for name in kind._fields))


def count_steps(steps: Count, rollout: Rollout, settings: AgentSettings[Any]) -> Count:
    """The count of `steps` that schedules follow, with every device's `rollout` [T, B] added."""
    return steps.add(Shards(settings.devices).sum((rollout.valid | settings.count_last_rows).sum()))


def same_shapes(tree: Tree, other: Tree) -> bool:
    """Whether two trees have the same nesting, and arrays of the same shapes."""
    return jax.tree.map(lambda x: x.shape, tree) == jax.tree.map(lambda x: x.shape, other)
