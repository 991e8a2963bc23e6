"""Detecting an environment that changes its spaces after its interface was built."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np
from gymnasium import spaces

from jaxrl_masked.codec.action_spaces import actions_of
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.envs.gym.old_gym import convert_space
from jaxrl_masked.errors import RowError

_get_discrete_signature = attrgetter("n", "start")


class ActionSpaceGuard:
    """Compares an environment's current action space with the `actions` that the policy chooses from.

    `has_changed` runs on every step, so it compares a cheap signature, which also detects mutation in place.
    """

    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self._get_signature: Callable[[Any], Any] = _get_signature
        self._signature: Any = None  # of the latest space that was equal to `actions`

    def has_changed(self, space: Any) -> bool:
        """Return whether `space` has other actions than the expected ones."""
        try:
            if self._get_signature(space) == self._signature:
                return False
        except AttributeError:  # a Discrete was replaced by another type of space
            pass
        current = actions_of(convert_space(space))
        if _get_bounds(current) != _get_bounds(self._actions):
            return True
        self._get_signature = _get_discrete_signature if type(space) is spaces.Discrete else _get_signature
        self._signature = self._get_signature(space)
        return False

    def check_changed_space(self, space: Any, mask: np.ndarray | None) -> None:
        """Raise a RowError, unless `space` is a subrange that contains every action that the mask allows.

        Args:
          mask: [1, mask_size], as a record stores it; None if the environment has no mask
        """
        expected = self._actions
        current = actions_of(convert_space(space))
        if mask is not None and expected.space == current.space == "Discrete":
            start = current.low[0] - expected.low[0]
            stop = start + current.width
            legal = np.flatnonzero(expected.flags(mask)[0])
            if 0 <= start <= legal[0] and legal[-1] < stop <= expected.width:
                return
        raise RowError(self.describe_change(space))

    def describe_change(self, space: Any) -> str:
        """Return the error message for a `space` that has changed."""
        current = actions_of(convert_space(space))
        hint = "Declare the largest action_space in __init__, and add a mask of the legal actions."
        if self._actions.continuous:
            hint = "Declare the widest bounds in __init__, and rescale or clip the action in step."
        return f"action_space changed from {self._actions} to {current}, but it must be constant.\n{hint}"


def get_observation_keys(space: Any) -> frozenset[Any]:
    """Return the key paths in the nested Dicts of an observation `space`."""
    if not isinstance(space, spaces.Dict):
        return frozenset()
    nested = ((key, *path) for key, x in space.spaces.items() for path in get_observation_keys(x))
    return frozenset([*((key,) for key in space.spaces), *nested])


def check_observation_keys(space: Any, expected_keys: frozenset[Any]) -> None:
    """Raise a RowError if `space` has gained a key, whose values would never reach the network.

    Every other change of an observation space is either harmless or detected in the observation itself.
    """
    for path in get_observation_keys(space) - expected_keys:
        raise RowError(
            f"observation_space gained the key {'.'.join(map(str, path))}, but it must be constant.\n"
            "Declare every key in __init__, and fill it with zeros while it has no value."
        )


def _get_bounds(actions: Actions) -> tuple[Any, ...]:
    return actions.shape, actions.counts, actions.low, actions.high


def _get_signature(space: Any) -> Any:
    """Return a snapshot of the parameters of a Gymnasium or old Gym `space`, to compare with `==`."""
    if (members := getattr(space, "spaces", None)) is not None:
        return [_get_signature(x) for x in (members.values() if isinstance(members, dict) else members)]
    if (low := getattr(space, "low", None)) is not None:
        return np.asarray(low).tobytes(), np.asarray(space.high).tobytes()
    counts = space.nvec if hasattr(space, "nvec") else space.n
    return np.asarray(counts).tobytes(), np.asarray(getattr(space, "start", 0)).tobytes()
