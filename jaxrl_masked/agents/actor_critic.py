"""Acting with an actor-critic network, which PPO and behaviour cloning share."""

from typing import Any, NamedTuple

import chex
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.agents.contract import Actor, ActorOutput, matching_parts, same_shapes
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.distributions import LOG_STD_RANGE, distribution
from jaxrl_masked.core.spec import Leaf, Task
from jaxrl_masked.core.types import Inputs, Tree, index
from jaxrl_masked.networks.encoders import normalizer
from jaxrl_masked.networks.network import make_actor_critic


class Weights(NamedTuple):
    """An actor-critic's params, with the statistics that give its inputs and its value their units."""

    params: Tree
    normalizer: Tree
    value_scale: Array  # [], the reward units in one unit of the critic's output


def make_actor(task: Task, config: NetworkConfig, critic_input: Leaf | None = None) -> Actor:
    """The actor that samples from the policy head, and takes its value from the critic."""
    network = make_actor_critic(task, config, critic_input)

    def init(key: Array) -> Weights:
        return Weights(network.init(key), normalizer.init(task, config), jnp.ones((), jnp.float32))

    def apply(weights: Weights, carry: Tree, inputs: Inputs) -> tuple[Tree, ActorOutput]:
        chex.assert_rank(inputs.first, 1)
        standardized = normalizer.standardize(
            weights.normalizer, index(inputs, None), within_extremes=task.trained.resized
        )
        carry, outputs = network.apply(weights.params, carry, standardized)
        policy = distribution(task.actions, outputs.logits[0], inputs.mask)
        return carry, ActorOutput(policy, outputs.value[0] * weights.value_scale)

    return Actor(init, apply, network.empty_carry)


def act(
    actor: Actor, state: Tree, carry: Tree, inputs: Inputs, key: Array, *, greedy: bool = False
) -> tuple[Tree, Array, dict[str, Array]]:
    """`Agent.act` for a state that has `weights`: the carry, the action and the extras, [B] each.

    The extras are the action's log-probability and the critic's value.
    """
    policy: Any  # unlike some distributions over actions, it has `log_prob`
    carry, (policy, value, _) = actor.apply(state.weights, carry, inputs)
    action = policy.mode() if greedy else policy.sample(key)
    return carry, action, {"log_prob": policy.log_prob(action), "value": value}


def within_bounds(params: Tree) -> Tree:
    """`params` after a gradient step, with any Gaussian's log deviation put back within its bounds."""
    if "log_std" not in (head := params["actor"]):
        return params
    return params | {"actor": head | {"log_std": jnp.clip(head["log_std"], *LOG_STD_RANGE)}}


def inherit(wanted: dict[str, Tree], offered: Tree) -> dict[str, Tree]:
    """`Agent.inherit` for an actor-critic: those of the `offered` weights that fit the `wanted` params.

    A separate critic may start from a shared torso, and a critic's head brings its unit with it.
    """
    parts = {"critic_torso": offered.params.get("torso")} | offered.params
    if not same_shapes(offered.params.get("critic_torso"), wanted.get("critic_torso")):
        parts.pop("critic", None)  # it read the features of another torso
    fields = matching_parts(wanted, offered._replace(params=parts))
    return fields | ({"value_scale": offered.value_scale} if "critic" in fields["params"] else {})


def adopt(state: Tree, fields: dict[str, Tree]) -> Tree:
    """`Agent.adopt` for a state that has `weights`."""
    return state._replace(weights=state.weights._replace(**fields))
