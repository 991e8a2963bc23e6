"""Acting with C51's network: epsilon-greedy over the means of its return distributions."""

from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.agents.c51 import joint
from jaxrl_masked.agents.contract import Actor, ActorOutput
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.distributions import epsilon_greedy
from jaxrl_masked.core.masking import in_slots
from jaxrl_masked.core.projection import Support
from jaxrl_masked.core.spec import Task
from jaxrl_masked.core.types import Inputs, Tree, index
from jaxrl_masked.networks.categorical import CategoricalNetwork, HeadSettings, expected_return
from jaxrl_masked.networks.encoders import normalizer
from jaxrl_masked.networks.network import as_network
from jaxrl_masked.networks.torso import initial_carry


class Weights(NamedTuple):
    """A network's params, with what gives its inputs and outputs their meaning. The target has its own."""

    params: Tree
    normalizer: Tree
    support: Support
    epsilon: Array  # [], of a saved policy that samples; while the agent explores, [B]


def make_actor(task: Task, config: NetworkConfig, **head: Any) -> Actor:
    """C51's epsilon-greedy actor, whose value is that of the best legal action.

    `head` holds the fields of `HeadSettings`.
    """
    if task.actions.factored:
        return joint.factored_actor(make_actor(joint.joint_task(task), config, **head), task.actions)
    module = CategoricalNetwork(task, config, HeadSettings(**head))
    network = as_network(module, task, partial(initial_carry, config))

    def init(key: Array) -> Weights:
        support = Support(jnp.float32(-1), jnp.float32(1))
        return Weights(network.init(key), normalizer.init(task, config), support, jnp.float32(0))

    def apply(weights: Weights, carry: Tree, inputs: Inputs) -> tuple[Tree, ActorOutput]:
        chex.assert_rank(inputs.first, 1)
        standardized = normalizer.standardize(
            weights.normalizer, index(inputs, None), within_extremes=task.trained.resized
        )
        carry, logits = network.apply(weights.params, carry, standardized)
        atoms = weights.support.atoms(module.settings.atoms)
        values = expected_return(logits[0], atoms)
        policy = epsilon_greedy(task.actions, values, inputs.mask, jnp.full(len(values), weights.epsilon))
        _, best = in_slots(task.actions, inputs.mask, policy.mode())
        value = jnp.take_along_axis(values, best[:, None], axis=1)[:, 0]
        return carry, ActorOutput(policy, value, returns=(atoms, jax.nn.softmax(logits[0])))

    return Actor(init, apply, network.empty_carry)
