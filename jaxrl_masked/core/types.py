"""The layout of experience, and functions over trees of rows. Time comes first: `[T, B, ...]`.

A row is one environment at one time. An episode's last observation has a row of its own, and the next row is
the reset. The action on a last row is never played or learned from, and that row is never counted as a step.
Actions are held as codes: an int32 counted from 0 or, for a MultiDiscrete, a MultiBinary or a Box, as
`core.actions` describes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_masked.core.spec import Task

# Arrays nested in dicts and tuples, all with the leading axes stated beside the name.
Tree = Any
Scalar = Array | float


class Turn(NamedTuple):
    """What a row of a game with S seats holds, so that a move can be given the rewards of its own seat."""

    seat: Any  # [...] int32, whose observation it is
    rewards: Any  # [..., S], paid to each seat since the row before
    out: Any  # [..., S] bool, the seats for which the game has terminated already


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class TimeStep:
    """An observation, with the reward and the flags that belong to arriving at it.

    An environment gives one, with no leading axes. A rollout holds `[T + 1, B]` of them.

    Attributes:
      obs: [..., *shape]
      mask: [..., A] bool, true where legal; an environment without a mask leaves it out
      reward: [...]
      terminated: [...] bool, whether the episode has ended by its rules
      truncated: [...] bool, whether it has ended at a time limit
    """

    obs: Tree
    mask: Any = None
    reward: Any = 0.0
    terminated: Any = False
    truncated: Any = False
    # An environment leaves these two out. They are added for a game's seats, and for `network.critic_input`.
    turn: Turn | None = None  # [...]
    critic_input: Any = None  # [..., *shape] float32

    @property
    def last(self) -> Any:
        """Whether this is an episode's last row, for either reason: [...] bool."""
        return self.terminated | self.truncated


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Inputs:
    """All that a network sees. Where `first` is set, it resets its carry and ignores `prev_action`.

    Attributes:
      obs: [T, B, *shape]
      mask: [T, B, A] bool; with `max_legal`, [T, B, max_legal] int32: the legal actions, counted from 0 and
        rising, and then -1
      prev_action: [T, B], counted from 0; [T, B, P] for a Box, or for parts with a mask each
      first: [T, B] bool, whether the row begins an episode
      integers: once `obs` is standardised, its integer arrays as they were, and None for the rest
    """

    obs: Tree
    mask: Array
    prev_action: Array
    first: Array
    integers: Tree = None
    seat: Any = None  # [T, B] int32, if the rows are of several seats; the carry is then [B, S]
    critic_input: Any = None  # [T, B, *shape] float32, which only the critic sees

    @classmethod
    def of(cls, rows: TimeStep, prev_action: Array, first: Array) -> "Inputs":
        """The inputs for those `rows`. All three arguments have the same leading axes."""
        chex.assert_tree_shape_prefix((rows, prev_action), first.shape)
        added = {"seat": rows.turn and rows.turn.seat, "critic_input": rows.critic_input}
        return cls(obs=rows.obs, mask=rows.mask, prev_action=prev_action, first=first, **added)

    @classmethod
    def zeros(cls, task: Task, shape: tuple[int, int]) -> "Inputs":
        """Inputs for the `task` that hold only zeros. `shape` is their [T, B]."""
        obs = jax.tree.map(lambda leaf: jnp.zeros(shape + leaf.shape, leaf.dtype), task.obs)
        mask = jnp.zeros((*shape, task.actions.mask_size), task.actions.mask_dtype)
        prev_action = jnp.zeros(shape + task.actions.code.shape, task.actions.code.base)
        return cls(obs=obs, mask=mask, prev_action=prev_action, first=jnp.zeros(shape, bool))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Rollout:
    """The experience of T actions in each of B environments.

    Row T is only bootstrapped from, and becomes the next rollout's row 0.

    Attributes:
      rows: [T + 1, B]; with `max_legal`, their masks are lists, as in `Inputs`
      action: [T, B], counted from 0; [T, B, P] for a Box, or for parts with a mask each
      extras: [T, B], whatever the agent noted as it acted
      carry: [T / L + 1, B], the memory before rows 0, L, ..., T
      prev_action: [B], the action before row 0
      first: [B] bool, whether row 0 begins an episode
    """

    rows: TimeStep
    action: Array
    extras: Tree
    carry: Tree
    prev_action: Array
    first: Array

    @property
    def valid(self) -> Array:
        """Which rows are real transitions, [T, B] bool. All are, except episodes' last ones."""
        return ~self.rows.last[:-1]

    weight = valid  # its public name

    @property
    def inputs(self) -> Inputs:
        """The network's inputs [T + 1, B]: what it saw, and what it will see at row T."""
        steps, batch = self.action.shape[:2]
        chex.assert_tree_shape_prefix(self.rows, (steps + 1, batch))
        chex.assert_shape([self.prev_action, self.first], [self.action.shape[1:], (batch,)])
        prev_action = jnp.concatenate([self.prev_action[None], self.action])
        first = jnp.concatenate([self.first[None], self.rows.last[:-1]])
        return Inputs.of(self.rows, prev_action, first)


def index(tree: Tree, at: Any) -> Tree:
    """The tree with each of its arrays indexed alike, as `x[at]`."""
    return jax.tree.map(lambda x: x[at], tree)


def prepend(row: Tree, rows: Tree) -> Tree:
    """The trees `row` [B] and `rows` [T, B] joined along time, as [T + 1, B]."""
    chex.assert_trees_all_equal_shapes(row, index(rows, 0))
    return jax.tree.map(lambda x, xs: jnp.concatenate([x[None], xs]), row, rows)


def select(flags: Array, if_true: Tree, if_false: Tree) -> Tree:
    """`jnp.where` for trees: each whole row comes from one tree or the other.

    Args:
      flags: [*rows] bool
      if_true, if_false: [*rows, ...]
    """
    chex.assert_tree_shape_prefix((if_true, if_false), flags.shape)

    def choose(a: Array, b: Array) -> Array:
        chex.assert_equal_shape([a, b])
        return jnp.where(jnp.expand_dims(flags, range(flags.ndim, a.ndim)), a, b)

    return jax.tree.map(choose, if_true, if_false)


def zero_invalid(tree: Tree, valid: Array) -> Tree:
    """The tree with zeros in the rows that are not valid, so that no arithmetic spreads a NaN from them.

    Args:
      tree: [*rows, ...]
      valid: [*rows] bool
    """
    return select(valid, tree, jax.tree.map(jnp.zeros_like, tree))


def fill_invalid(tree: Tree, valid: Array) -> Tree:
    """The tree with a copy of a valid row in each of the others, or zeros if no row is valid.

    Observations get this in place of `zero_invalid`, since a user's encoder may not survive zeros.

    Args:
      tree: [T, B, ...]
      valid: [T, B] bool
    """
    chex.assert_rank(valid, 2)
    step = valid.any(1).argmax()
    filler = zero_invalid(index(tree, (step, valid[step].argmax())), valid.any())
    return select(valid, tree, jax.tree.map(lambda x: jnp.broadcast_to(x, valid.shape + x.shape), filler))


def draw_noise(draw: Callable[..., Array], key: Array, shape: tuple[int, ...]) -> Array:
    """Float32 noise of that `shape`, [B, ...], from a sampler such as `jax.random.normal`.

    `key` is one key, or [B] keys, so that each environment can have its own random stream.
    """
    if not (jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and key.ndim):
        return draw(key, shape, jnp.float32)
    chex.assert_shape(key, shape[:1])
    chex.assert_scalar_positive(len(shape) - 1)  # or the keys would be one for each action
    return jax.vmap(lambda row_key: draw(row_key, shape[1:], jnp.float32))(key)


def as_key(data: Array) -> Array:
    """The key whose bits are `data` [2] uint32, whichever generator the user has made JAX's default."""
    chex.assert_shape(data, (2,))
    return jax.random.wrap_key_data(data, impl="threefry2x32")
