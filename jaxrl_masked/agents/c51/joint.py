"""C51 on actions in parts, as one discrete action for each combination of the parts.

C51 values every combination, while the environment has a mask for each part. This module converts between the
two.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import chex
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_masked.agents.contract import Actor, ActorOutput, Agent
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.distributions import ActionDistribution, joint_mask
from jaxrl_masked.core.spec import Task
from jaxrl_masked.core.types import Inputs, Rollout, Tree
from jaxrl_masked.errors import UsageError

MAX_JOINT = 10_000


def check_count(actions: Actions) -> None:
    """Refuse an action space with more combinations than C51 can learn values for."""
    if actions.space != "Discrete" and not actions.max_legal and math.prod(actions.counts) > MAX_JOINT:
        raise UsageError(
            f"The action space is {actions}, whose parts have more than {MAX_JOINT:_} combinations, the most "
            "that C51 takes.\nUse agent=ppo, or choose one part a step. "
            "If a joint mask allows few, set max_legal."
        )


def joint_task(task: Task) -> Task:
    """The same task, with one discrete action for each combination of the parts."""
    return replace(task, actions=replace(task.actions, joint=True), in_parts=True)


def _to_joint(actions: Actions, parts: Array) -> Array:
    """The joint action [...] for each part's value in `parts` [..., P]."""
    chex.assert_shape(parts, (..., actions.parts))
    return jnp.dot(parts, actions.strides)


def _to_parts(actions: Actions, index: Array) -> Array:
    """Each part's value [B, P], from the joint action `index` [B]."""
    chex.assert_rank(index, 1)
    return index[:, None] // actions.strides[None] % np.array([actions.counts], np.int32)


def _joint_inputs(actions: Actions, inputs: Inputs) -> Inputs:
    """The `inputs`, with the mask and the previous action over joint actions."""
    mask = joint_mask(actions, inputs.mask)
    return replace(inputs, mask=mask, prev_action=_to_joint(actions, inputs.prev_action))


def _joint_rollout(actions: Actions, rollout: Rollout) -> Rollout:
    """The `rollout`, with its masks and its actions over joint actions."""
    rows = replace(rollout.rows, mask=joint_mask(actions, rollout.rows.mask))
    action, prev_action = _to_joint(actions, rollout.action), _to_joint(actions, rollout.prev_action)
    return replace(rollout, rows=rows, action=action, prev_action=prev_action)


class _JointDistribution(NamedTuple):
    """A distribution [B] over joint actions, which gives its actions and probabilities part by part."""

    joint: ActionDistribution
    actions: Actions

    def mode(self) -> Array:
        return _to_parts(self.actions, self.joint.mode())

    def sample(self, key: Array) -> Array:
        return _to_parts(self.actions, self.joint.sample(key))

    def probabilities(self) -> Array:
        flat, axes = self.joint.probabilities(), set(range(1, self.actions.parts + 1))
        table = flat.reshape(len(flat), *self.actions.counts)
        return jnp.concatenate([table.sum(tuple(axes - {axis})) for axis in sorted(axes)], axis=1)


def factored_actor(actor: Actor, actions: Actions) -> Actor:
    """An `actor` over joint actions, as one that takes masks and gives actions part by part."""

    def apply(weights: Tree, carry: Tree, inputs: Inputs) -> tuple[Tree, ActorOutput]:
        carry, output = actor.apply(weights, carry, _joint_inputs(actions, inputs))
        return carry, output._replace(distribution=_JointDistribution(output.distribution, actions))

    return actor._replace(apply=apply)


def factored_agent(agent: Agent, actions: Actions) -> Agent:
    """An `agent` over joint actions, as one that takes masks and gives actions part by part."""

    def act(state: Tree, carry: Tree, inputs: Inputs, key: Array, *, greedy: bool = False) -> Any:
        carry, index, extras = agent.act(state, carry, _joint_inputs(actions, inputs), key, greedy=greedy)
        return carry, _to_parts(actions, index), extras

    def learn(
        state: Tree, rollout: Rollout, key: Array, *, iteration: Array | int, demos: Rollout | None = None
    ) -> Any:
        recorded = demos and _joint_rollout(actions, demos)
        return agent.learn(state, _joint_rollout(actions, rollout), key, iteration=iteration, demos=recorded)

    return replace(agent, act=act, learn=learn)
