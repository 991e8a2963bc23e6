"""The pool of a learner's past selves, from which its opponent is drawn (as in Bansal et al. 2018)."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxrl_masked.config.sections import SelfPlayConfig
from jaxrl_masked.core.types import Tree
from jaxrl_masked.runtime.named_arrays import as_tree, named_arrays
from jaxrl_masked.runtime.seeds import Stream, generator


class Pool:
    """Copies of a learner's weights, taken at even distances over its run.

    Two at a time are in play: one that new games meet, and the one before, whose games are being finished.
    """

    def __init__(self, config: SelfPlayConfig, seed: int, total_steps: int, num_envs: int) -> None:
        assert config.pool_size and config.latest_share is not None
        self._rng, self._latest_share = generator(seed, Stream.POOL), config.latest_share
        self._spacing, self._past = total_steps / config.pool_size, list[Tree]()
        self._playing, self._current = list[Tree](), 0
        self._unfinished = np.zeros(num_envs, bool)  # the games that may have begun against the one before

    def opponents(self, steps: int, latest: Callable[[], Tree]) -> tuple[list[Tree], int]:
        """The two weights for the rollout after `steps`, and which of them new games meet.

        `latest` copies the learner's own.
        """
        if steps >= len(self._past) * self._spacing:
            self._past.append(latest())
        self._playing = self._playing or [self._past[-1]] * 2
        if not self._unfinished.any():
            self._current, self._unfinished[:] = 1 - self._current, True
            is_latest = self._rng.random() < self._latest_share
            self._playing[self._current] = (
                latest() if is_latest else self._past[self._rng.integers(len(self._past))]
            )
        return list(self._playing), self._current

    def note_ends(self, envs: np.ndarray) -> None:
        """Take in the environments [N] in which a game has ended during the latest rollout."""
        self._unfinished[envs] = False

    def snapshot(self, steps: int) -> dict[str, Any]:
        """Its part of a checkpoint."""
        past, playing = (
            [named_arrays(jax.device_get(x)) for x in each] for each in (self._past, self._playing)
        )
        games = {"playing": playing, "current": self._current, "unfinished": self._unfinished.copy()}
        return {"rng": self._rng.bit_generator.state, "steps": steps, "past": past, **games}

    def restore(self, saved: dict[str, Any], template: Tree) -> None:
        """Go on from a snapshot. `template` has the nesting and the shapes of the weights."""
        self._rng.bit_generator.state = saved["rng"]
        self._past = [as_tree(template, arrays) for arrays in saved["past"]]
        if "playing" in saved:  # from version 3 of checkpoints on
            self._playing, self._current = [as_tree(template, x) for x in saved["playing"]], saved["current"]
            self._unfinished[:] = saved["unfinished"]
