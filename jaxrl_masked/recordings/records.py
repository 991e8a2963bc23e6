"""Episodes as records on the host: converting them to and from rollouts, and checking their actions."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import chex
import jax
import numpy as np

from jaxrl_masked.codec.interface import Columns, Interface
from jaxrl_masked.core.types import Rollout, TimeStep
from jaxrl_masked.errors import IllegalMove, RowError


class EpisodeSource(NamedTuple):
    """A way to read checked episodes, each as [T + 1] records, whatever form they are stored in."""

    name: str  # what errors call it
    interface: Interface
    space: Any  # of the observations, unless the interface is an environment's
    scan: Callable[[], Iterator[np.ndarray | IllegalMove]]  # all in order, or an error in one's place
    read: Callable[[int], np.ndarray]  # one, by its index in that order
    rewarded: Callable[[], bool] = lambda: True  # whether all came with rewards, once they are scanned
    get_columns: Callable[[], Columns | None] = dict  # their column names, once they are scanned


def as_rollout(interface: Interface, rows: np.ndarray) -> Rollout:
    """A rollout of views into the records `rows` [T + 1, B]. Its carry is empty: the learner supplies it."""
    chex.assert_rank(rows, 2)
    fields: Any = {name: rows[name] for name in ("mask", "reward", "terminated", "truncated")}
    timesteps, first = TimeStep(obs=interface.nest(rows), **fields), rows["first"][0]
    codes: Any = rows["prev_action"]
    return Rollout(rows=timesteps, action=codes[1:], extras={}, carry=(), prev_action=codes[0], first=first)


def as_records(interface: Interface, rollout: Rollout) -> np.ndarray:
    """The records [T + 1, B] of a rollout on the host: the inverse of `as_rollout`."""
    rows = np.zeros(rollout.rows.reward.shape, interface.layout())
    views = as_rollout(interface, rows)
    for name in ("rows", "action", "prev_action", "first"):
        jax.tree.map(np.copyto, getattr(views, name), getattr(rollout, name))
    rows["first"][1:] = rollout.rows.last[:-1]
    return rows


def with_masks(rows: np.ndarray, interface: Interface, masks: np.ndarray) -> np.ndarray:
    """A copy of `rows` [R] in the layout of `interface`, which differs in its `masks` [R, A or K] alone."""
    chex.assert_shape(masks, (len(rows), interface.actions.mask_size))
    copy = np.zeros(len(rows), interface.layout())
    for field in copy.dtype.names or ():
        copy[field] = masks if field == "mask" else rows[field]
    return copy


def is_last(rows: np.ndarray) -> np.ndarray:
    """Which of the records are an episode's last row."""
    return rows["terminated"] | rows["truncated"]


def episode_error[Problem: RowError](problem: Problem, name: str, episode: int, start: int = 0) -> Problem:
    """`problem` with its episode and step in front. The episode begins at row `start` of those checked."""
    return type(problem)(f"Episode {episode} of {name}, step {problem.row - start}: {problem}")


def checked(interface: Interface, rows: np.ndarray, name: str, episode: int) -> np.ndarray | IllegalMove:
    """One episode's `rows` [T + 1], or the error for its first action that its mask forbids."""
    try:
        check_actions(interface, rows)
    except IllegalMove as problem:
        return episode_error(problem, name, episode)
    return rows


def check_actions(interface: Interface, rows: np.ndarray) -> None:
    """Raise an IllegalMove for the first of `rows` [R], of whole episodes, whose action its mask forbids."""
    chex.assert_rank(rows, 1)
    actions, action = interface.actions, rows["prev_action"][1:]
    for row in np.flatnonzero(~actions.allows(rows["mask"][:-1], action) & ~is_last(rows)[:-1])[:1].tolist():
        fix = "The mask on a step is the one that was seen before its action. Check that the two line up."
        (played,) = actions.decode_to_list(action[row : row + 1])
        raise IllegalMove(f"The action is {played}, which its mask forbids.\n{fix}", row)
