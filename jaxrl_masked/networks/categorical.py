"""C51's network: for each action, logits over the atoms of its return.

A plain head has features x actions x atoms params, and pays for all of them in every gradient. Here an
action's logits are

    base + tilt[action] * ramp + mixing[action] @ patterns

where a dueling head's base, the tilt and `rank` patterns come from the features, and the ramp rises over the
atoms. The tilt moves an action's mean on its own: the loss's gradient for it is the error in that mean. The
patterns give the shape, and with no more actions than `rank` each action has its own. One action's logits
then cost actions + rank x atoms, and only the argmax, which needs no gradient, looks at all of them.

With candidates, an action's tilt and mixing both come from its candidate's features. With `max_legal`
they come from tables, of which only the legal actions' rows are read. `network.action_features` adds a score
to each tilt.
"""

from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.masking import in_slots, masked_uniform
from jaxrl_masked.core.spec import Task
from jaxrl_masked.core.types import Inputs, Tree
from jaxrl_masked.networks.action_tables import (
    OUTPUT_TABLE,
    ActionScores,
    legal_candidates,
    look_up,
    table_param,
)
from jaxrl_masked.networks.encoders.observation import Features
from jaxrl_masked.networks.layers import MLP, CandidateScores, Linear
from jaxrl_masked.networks.torso import Torso

_RAMP_HEIGHT = 4.0  # so that a tilt near 1 is a large move
_CANDIDATE_TILT = 0.1  # so that the candidates start out with nearly equal values


class CategoricalHead(nn.Module):
    """The low-rank head that gives each action's logits over the atoms, as this module describes.

    With `dueling` (Wang et al. 2016), the state has logits of its own, and the actions' terms are centred on
    their mean over the legal actions.
    """

    config: NetworkConfig
    actions: Actions
    atoms: int
    rank: int
    dueling: bool
    trained_actions: int | None = None  # if its weights were made for another number

    @nn.compact
    def __call__(self, features: Features, mask: Array, action: Array | None = None) -> Array:
        """Every action's logits [T, B, A, K], or only those [T, B, K] of `action` [T, B].

        Args:
          features: [T, B], from the torso
          mask: [T, B, A] bool, or a list of legal actions, whose length then stands for A
        """
        (context, candidates), activation = features, self.config.activation
        count, listed = self.actions.width, self.actions.is_list(mask)
        shape, rank = context.shape[:2], min(self.rank, self.trained_actions or count)
        chex.assert_shape(mask, (*shape, self.actions.mask_size if listed else count))
        if listed and action is not None and not self.dueling:  # no other action has a part in its logits
            mask = action[..., None]
        x = MLP(self.config.head_sizes, activation, self.config.layer_norm, name="hidden")(context)
        patterns = Linear(rank * self.atoms, gain=0.01, name="patterns")(x).reshape(*shape, rank, self.atoms)
        if candidates is None and self.actions.max_legal:
            tilt = ActionScores(count, name="tilt")(x, mask)
            table = table_param(
                self, OUTPUT_TABLE, lambda key, *_: _initial_mixing(key, count, rank), (count, rank)
            )
            mixing: Any = look_up(table, mask) if listed else table
        elif candidates is None or self.config.candidates is None:
            tilt = Linear(count, gain=0.01, name="tilt")(x)
            if candidates is not None:
                tilt += CandidateScores(1, 0.01, activation, name="scores")(x, candidates)[..., 0]
            mixing = self.param("mixing", _initial_mixing, count, rank)
        else:
            candidates = legal_candidates(candidates, mask) if listed else candidates
            scores = CandidateScores(rank + 1, 1.0, activation, name="scores")(x, candidates)
            tilt, mixing = _CANDIDATE_TILT * scores[..., 0], scores[..., 1:]
        if listed:
            mask, action = (mask >= 0, None) if action is None else in_slots(self.actions, mask, action)
        ramp = jnp.linspace(-_RAMP_HEIGHT, _RAMP_HEIGHT, self.atoms, dtype=jnp.float32)

        def blend(share: Array) -> Array:
            """The sum [T, B, K] of the actions' terms, each times its `share` [T, B, A]."""
            mixed = share @ mixing if mixing.ndim == 2 else jnp.einsum("tba,tbar->tbr", share, mixing)
            pattern = jnp.einsum("tbr,tbrk->tbk", mixed, patterns)
            return pattern + jnp.einsum("tba,tba->tb", share, tilt)[..., None] * ramp[None, None]

        base = jnp.zeros((*shape, self.atoms))
        if self.dueling:
            base = Linear(self.atoms, gain=0.01, name="base")(x) - blend(masked_uniform(mask))
        if action is not None:
            chex.assert_shape(action, shape)
            return base + blend(jax.nn.one_hot(action, mask.shape[2]))
        # All three terms in one matmul, so that the table is written once.
        amounts = [jnp.broadcast_to(mixing, (*mask.shape, rank)), tilt[..., None], jnp.ones((*mask.shape, 1))]
        terms = [patterns, jnp.broadcast_to(ramp, (*shape, 1, self.atoms)), base[:, :, None]]
        return jnp.concatenate(amounts, axis=3) @ jnp.concatenate(terms, axis=2)


def _initial_mixing(key: Array, actions: int, rank: int) -> Array:
    """The first mixing [A, R]: a pattern for each action if there are enough, or else random unit blends."""
    if actions == rank:
        return jnp.eye(rank, dtype=jnp.float32)
    return jax.random.normal(key, (actions, rank), jnp.float32) / rank**0.5


class HeadSettings(NamedTuple):
    """The settings that shape the head, which a policy's file keeps."""

    atoms: int
    rank: int
    dueling: bool


class CategoricalNetwork(nn.Module):
    """C51's network: a torso, and a head of return distributions.

    The learner calls the two apart, so that the head sees only the rows that need it.
    """

    task: Task
    config: NetworkConfig
    settings: HeadSettings

    def setup(self) -> None:
        self.torso = Torso(self.task, self.config)
        self.head = CategoricalHead(self.config, self.task.actions, *self.settings, self.task.trained.actions)

    def __call__(self, carry: Tree, inputs: Inputs) -> tuple[Tree, Array]:
        """The carry [B] after `inputs` [T, B], and every action's logits [T, B, A, K]."""
        carry, x = self.torso(carry, inputs)
        return carry, self.head(x, inputs.mask)


def expected_return(logits: Array, atoms: Array) -> Array:
    """The mean [...] of each distribution in `logits` [..., K], over `atoms` [K]."""
    chex.assert_shape(logits, (..., *atoms.shape))
    mass = jnp.exp(logits - logits.max(-1, keepdims=True))
    return jnp.dot(mass, atoms, precision="highest") / mass.sum(-1)
