"""The episodes that `imitation.data` names: checked, filtered, and cached within a memory budget."""

import itertools
import warnings
from array import array
from dataclasses import replace

import numpy as np

from jaxrl_masked.codec.building import InterfaceSettings
from jaxrl_masked.codec.columns import merge_columns
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.config.sections import ImitationConfig
from jaxrl_masked.errors import IllegalMove, UnknownAction, UsageError
from jaxrl_masked.recordings.sources import open_source
from jaxrl_masked.runtime.packing import from_words, to_words

_OVERHEAD_BYTES = 256  # Python's own, for each episode in memory
_ROUNDING = 1e-6  # rewards are stored in float32, so a return may fall this far short of its true value


class Dataset:
    """The recorded episodes that an agent learns from, less any that the `imitation` section leaves out.

    Making one reads every episode once, so that a fault in the last is found before training starts. The
    first episodes stay in memory, as far as `imitation.memory_mib` allows, and the rest are read on demand.

    Args:
      settings: how the episodes are read
      expected: the environment's interface, if there is an environment
      rewarded: whether the agent learns from the episodes' rewards, so that they must have some
      name: the parameter that holds the episodes, for error messages

    Attributes:
      lengths: [N], the steps in each episode
      space: the observation space that came with the episodes, if there is no environment
      rewarded: whether all came with rewards
      left_out, skipped: how many episodes were left out for their return, and for an illegal move
    """

    def __init__(
        self,
        config: ImitationConfig,
        settings: InterfaceSettings,
        expected: Interface | None,
        rewarded: bool,
        name: str = "imitation.data",
    ) -> None:
        min_return, free_bytes = config.min_return, config.memory_mib * 2**20
        if not isinstance(config.data, str) and not len(config.data):
            raise _empty_error(name)
        self._episodes = episodes = open_source(
            config.data, settings, expected, rewarded or min_return is not None, name
        )
        self.name, self.interface, self.space = episodes.name, expected or episodes.interface, episodes.space
        self._layout, self._cached = self.interface.layout(), list[np.ndarray]()
        self._source_indices, lengths, self.left_out, best = array("q"), array("q"), 0, -np.inf
        self.skipped, first_illegal, unknown = 0, None, None
        for index, rows in enumerate(episodes.scan()):
            if isinstance(rows, IllegalMove):
                if config.illegal == "refuse":
                    raise UsageError(
                        f"{rows}\nTo leave out each episode that has such a move, set imitation.illegal=skip."
                    )
                self.skipped, first_illegal = self.skipped + 1, first_illegal or rows
                unknown = unknown or (rows if isinstance(rows, UnknownAction) else None)
                continue
            if min_return is not None:
                total = rows["reward"].sum(dtype=float)
                best = max(best, total)
                if total < min_return - _ROUNDING * np.abs(rows["reward"]).sum(dtype=float):
                    self.left_out += 1
                    continue
            self._source_indices.append(index)
            lengths.append(len(rows) - 1)
            if (free_bytes := free_bytes - rows.nbytes - _OVERHEAD_BYTES) >= 0:
                self._cached.append(to_words(rows).copy())
        self.lengths, self.rewarded = np.array(lengths, np.int64), episodes.rewarded()
        columns = merge_columns(episodes.get_columns(), self.interface.columns)
        self.interface = replace(self.interface, columns=columns)
        if self.left_out and not lengths:
            problem = f"the best episode in {self.name} returns {best:g}"
            fix = "Lower it, or record better play."
            raise UsageError(f"imitation.min_return is {min_return:g}, but {problem}.\n{fix}")
        if not lengths and first_illegal:
            raise UsageError(f"Every episode has an illegal move, so none is left. {first_illegal}")
        if not lengths:
            raise _empty_error(self.name)
        if unknown:
            doubt = "A skipped move is no action at all. If the log counts otherwise, the rest are wrong too."
            warnings.warn(f"{doubt}\n{unknown}", stacklevel=1)

    def __len__(self) -> int:
        return len(self.lengths)

    def __str__(self) -> str:
        text = f"{self.name}: {len(self):,} episodes, {self.lengths.sum():,} steps"
        text += f"; {self.left_out:,} left out for their return" if self.left_out else ""
        text += f"; {self.skipped:,} skipped for an illegal move" if self.skipped else ""
        return text + (f"; {len(self._cached):,} stay in memory" if len(self._cached) < len(self) else "")

    def words(self, episode: int) -> np.ndarray:
        """One episode's records, as [T + 1, W] words."""
        if episode < len(self._cached):
            return self._cached[episode]
        return to_words(self._episodes.read(self._source_indices[episode]))

    def return_range(self, gamma: float) -> tuple[float, float]:
        """The lowest and the highest discounted return from any step, widened to include 0."""
        low = high = 0.0
        for episode in range(len(self)):
            rewards = from_words(self.words(episode), self._layout)["reward"][:0:-1].tolist()
            returns = list(itertools.accumulate(rewards, lambda later, reward: reward + gamma * later))
            low, high = min(low, *returns), max(high, *returns)
        return low, high


def _empty_error(name: str) -> UsageError:
    return UsageError(f"{name} holds no episodes.\nGive at least one.")
