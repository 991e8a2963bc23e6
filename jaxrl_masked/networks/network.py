"""The network contract, and the actor-critic that PPO and behaviour cloning train."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import chex
import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.spec import Leaf, Task
from jaxrl_masked.core.types import Inputs, Tree
from jaxrl_masked.errors import UsageError
from jaxrl_masked.networks.action_tables import ActionScores, legal_candidates
from jaxrl_masked.networks.encoders.observation import ObservationEncoder
from jaxrl_masked.networks.layers import MLP, CandidateScores, Linear
from jaxrl_masked.networks.torso import Torso, initial_carry

_LOG_STD_INIT = nn.initializers.constant(-0.5)  # nine in ten of the first draws then lie inside a bounded Box
INFORMED_CRITIC = "informed_critic"  # its name among the params, which a policy is saved without


class Network(NamedTuple):
    """A network as pure functions. Acting is T = 1, and a feed-forward one has the empty carry `()`."""

    init: Callable[[Array], Tree]  # key -> params
    apply: Callable[[Tree, Tree, Inputs], tuple[Tree, Tree]]  # params, carry [B], [T, B] -> carry, [T, B]
    empty_carry: Callable[[int], Tree]  # B -> carry [B]
    actions: Actions


class ActorCriticOutputs(NamedTuple):
    """The outputs of the actor's head and of the critic's."""

    logits: Array  # [T, B, A or K], as the mask, but not yet masked; for a Box [T, B, 2P]: means, log stds
    value: Array  # [T, B]
    uninformed_value: Array | None = None  # [T, B], if `value` draws on the critic's own input


class Head(nn.Module):
    """An MLP and a linear output layer: `[T, B, F] -> [T, B, width]`.

    Given the features of `candidates` [T, B, width, H], each output is the score of its candidate or,
    with `network.action_features`, has that added. Given a `mask`, as with `max_legal`, the outputs are laid
    out as that is.
    """

    config: NetworkConfig
    width: int
    gain: float
    with_log_std: bool = False  # whether each output has a learned log std; these follow the outputs

    @nn.compact
    def __call__(self, x: Array, candidates: Array | None = None, mask: Array | None = None) -> Array:
        config = self.config
        x = MLP(config.head_sizes, config.activation, config.layer_norm, name="hidden")(x)
        if candidates is not None:
            candidates = candidates if mask is None else legal_candidates(candidates, mask)
            scores = CandidateScores(1, self.gain, config.activation, name="scores")(x, candidates)[..., 0]
            return scores if config.candidates else scores + Linear(self.width, self.gain, name="output")(x)
        if mask is not None:
            return ActionScores(self.width, name="output")(x, mask)
        x = Linear(self.width, self.gain, name="output")(x)
        if not self.with_log_std:
            return x
        log_std = self.param("log_std", _LOG_STD_INIT, (self.width,), jnp.float32)
        return jnp.concatenate([x, jnp.broadcast_to(log_std, x.shape)], axis=2)


class InformedCritic(nn.Module):
    """A value head that also reads what the actor may not (Baisero and Amato 2022): `-> [T, B, 1]`."""

    task: Task  # whose observation is the critic's own input
    config: NetworkConfig

    @nn.compact
    def __call__(self, context: Array, inputs: Inputs) -> Array:
        config, given = self.config, inputs.critic_input
        chex.assert_shape(given, (*context.shape[:2], *self.task.obs.shape))
        # It has no statistics, so large quantities are squashed instead (Hafner et al. 2023).
        squashed = jnp.sign(given) * jnp.log1p(jnp.abs(given)) if self.task.obs.kind == "quantity" else given
        reader = ObservationEncoder(self.task, NetworkConfig(prev_action_input=False, action_features=False))
        x = reader(replace(inputs, obs=squashed, integers=given)).context
        x = MLP(config.encoder_sizes, config.activation, config.layer_norm, name="encoder")(x)
        return Head(config, 1, gain=1.0, name="head")(jnp.concatenate([context, x], axis=2))


class ActorCritic(nn.Module):
    """A policy head and a value head, on one shared torso or on a torso each.

    `(carry [B], inputs [T, B]) -> carry [B], outputs [T, B]`. The carry is that of the shared torso, or that
    of the actor's cells followed by the critic's.
    """

    task: Task
    config: NetworkConfig
    critic_input: Leaf | None = None  # the spec of `inputs.critic_input`, for a second value head

    @nn.compact
    def __call__(self, carry: Tree, inputs: Inputs) -> tuple[Tree, ActorCriticOutputs]:
        critic = _critic_config(self.config)
        cells = len(carry) if self.config.shared else len(carry) // 2
        new_carry, for_actor = Torso(self.task, self.config, name="torso")(carry[:cells], inputs)
        for_critic = for_actor
        if not self.config.shared:
            critic_carry, for_critic = Torso(self.task, critic, name="critic_torso")(carry[cells:], inputs)
            new_carry += critic_carry
        # A small gain makes the first policy close to uniform.
        actions = self.task.actions
        mask = inputs.mask if actions.max_legal else None
        logits = Head(self.config, actions.width, 0.01, actions.continuous, name="actor")(*for_actor, mask)
        value = Head(critic, 1, gain=1.0, name="critic")(for_critic.context)[:, :, 0]
        if self.critic_input is None:
            return new_carry, ActorCriticOutputs(logits, value)
        own_task = replace(self.task, obs=self.critic_input, masked=False)
        informed = InformedCritic(own_task, critic, name=INFORMED_CRITIC)(for_critic.context, inputs)
        return new_carry, ActorCriticOutputs(logits, informed[:, :, 0], value)


def _critic_config(config: NetworkConfig) -> NetworkConfig:
    """The network's config as the critic has it, with `critic_obs_only` and `critic_width` applied."""
    if config.critic_obs_only:
        config = replace(config, prev_action_input=False, mask_input=False)
    if width := config.critic_width:
        cells = (width,) * len(config.memory_sizes)
        config = replace(config, encoder_sizes=(width,), memory_sizes=cells, head_sizes=(width,))
    return config


def make_actor_critic(task: Task, config: NetworkConfig, critic_input: Leaf | None = None) -> Network:
    """The `ActorCritic` for the `task`, as pure functions."""

    def carry(batch: int) -> Tree:
        critic_carry = () if config.shared else initial_carry(_critic_config(config), batch)
        return initial_carry(config, batch) + critic_carry

    return as_network(ActorCritic(task, config, critic_input), task, carry, critic_input)


def as_network(
    module: nn.Module, task: Task, carry: Callable[[int], Tree], critic_input: Leaf | None = None
) -> Network:
    """A Flax `module` as a `Network`. `carry` gives its carry [B] at the start of an episode."""

    def init(key: Array) -> Tree:
        shape = (2, 3)  # T and B are unequal, so that an encoder that mixes the axes up is caught here
        hidden = critic_input and jnp.zeros(shape + critic_input.shape, jnp.float32)
        variables = module.init(key, carry(shape[1]), replace(Inputs.zeros(task, shape), critic_input=hidden))
        for collection in variables.keys() - {"params"}:
            raise UsageError(
                f"network.encoder keeps {collection}, but only its params are trained and saved.\n"
                "Use layers without state, such as LayerNorm in place of BatchNorm."
            )
        return variables["params"]

    def apply(params: Tree, carry: Tree, inputs: Inputs) -> tuple[Tree, Tree]:
        return module.apply({"params": params}, carry, inputs)  # type: ignore[return-value]

    return Network(init, apply, carry, task.actions)
