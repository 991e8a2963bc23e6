"""Gymnasium environments, stepped one after another in this process."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from jaxrl_masked.codec import mask_sources
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.codec.rows import RowWriter, same_mask
from jaxrl_masked.codec.sequences import pad_sequences
from jaxrl_masked.envs.gym import calls as gym_calls
from jaxrl_masked.envs.gym.adapter import Adapter, SeatInfo, make_action_space_getter, original_env
from jaxrl_masked.envs.gym.space_guard import ActionSpaceGuard, check_observation_keys, get_observation_keys
from jaxrl_masked.errors import RowError, StepError, UsageError

SAME_OBJECT_MESSAGE = (
    "env gave the same object for each environment.\n"
    "Give the class, or a function that makes a new one each time it is called."
)


def env_error(problem: Exception, env: int, age: int) -> UsageError:
    """`problem` with the environment's index and the step in front. `age` is the step, and 0 is the reset."""
    when = f"step {age} of an episode" if age else "at reset (step 0)"
    return (StepError if age else UsageError)(f"Environment {env}, {when}: {problem}")


class GymBatch:
    """B Gymnasium environments, stepped in turn, whose results are checked and written as records.

    An environment whose latest row was a last row is reset by the next `step`, which ignores its action.

    Args:
      make: makes one environment a call
      seeds: one for each environment, for its first reset
      first_index: the number that errors give the first environment, if this is a share of a larger batch
    """

    def __init__(
        self,
        make: Callable[[], Any],
        interface: Interface,
        seeds: Sequence[int],
        first_index: int = 0,
    ) -> None:
        with ExitStack() as stack:
            self.envs = [stack.enter_context(closing(make())) for _ in seeds]
            if len({id(original_env(env)) for env in self.envs}) < len(seeds):
                raise UsageError(SAME_OBJECT_MESSAGE)
            self.close = stack.pop_all().close
        self._interface, self._first_index, self._once = interface, first_index, False
        for env in self.envs:
            if isinstance(env.unwrapped, Adapter):
                env.unwrapped.interface = interface
        self._methods = [gym_calls.mask_method(env, interface.method) for env in self.envs]
        self._space_guard = ActionSpaceGuard(interface.actions)
        self._space_getters = [make_action_space_getter(env) for env in self.envs]
        self._observation_keys: list[frozenset[Any] | None] = [None] * len(seeds)  # as of the first reset
        self._writer = RowWriter(interface, np.zeros(len(seeds), interface.layout()))
        names = ("reward", "terminated", "truncated", "first", "prev_action")
        self._columns = [self._writer.records[name] for name in names]
        self._seeds: list[int | None] = list(seeds)
        self._ages = [0] * len(seeds)  # the steps so far in each episode
        self.observations: list[Any] = [None] * len(seeds)  # the latest, just as they were given
        self._last = np.ones(len(seeds), bool)

    def restart(self, seeds: Sequence[int | None], *, once: bool = True) -> np.ndarray:
        """The first records [B] of an episode for each of the `seeds`, whatever was being played.

        With `once`, an environment then rests on a last row when that ends, as does one with no seed.
        """
        self._seeds, self._once, self._last = list(seeds), once, np.ones(len(seeds), bool)
        return self.step(np.zeros(len(seeds), self._interface.actions.code))

    def step(self, actions: np.ndarray) -> np.ndarray:
        """The next records [B], after the action codes [B]. The first call resets every environment.

        The next call overwrites the records.
        """
        # This loop is most of what a step costs us, so it looks nothing up twice.
        interface, writer, ages, records = self._interface, self._writer, self._ages, self._writer.records
        source, masked, outcomes = interface.source, interface.task.masked, []
        step, read_mask, methods = gym_calls.step, gym_calls.read_mask, self._methods
        put_obs, put_mask, observations = writer.put_obs, writer.put_mask, self.observations
        padded, cross_checked = bool(interface.sequences), bool(interface.other_sources)
        has_space_changed = self._space_guard.has_changed
        space_getters = self._space_getters
        changed_spaces: list[tuple[int, Any]] = []
        each = zip(self.envs, interface.actions.decode_to_list(actions), self._last.tolist(), strict=True)
        try:
            for i, (env, action, ended) in enumerate(each):
                if ended and self._once and self._seeds[i] is None:
                    outcomes.append((0.0, True, False))
                    continue
                ages[i] = 0 if ended else ages[i] + 1
                if ended:
                    obs, info = gym_calls.reset(env, self._seeds[i])
                    reward, terminated, truncated, self._seeds[i] = 0.0, False, False, None
                    if type(obs) is not np.ndarray:
                        self._check_observation_space(i)
                else:
                    obs, reward, terminated, truncated, info = step(env, action)
                    if (terminated or truncated) and interface.info_keys:
                        records["infos"][i] = gym_calls.read_numbers(info, interface.info_keys)
                outcomes.append((reward, terminated, truncated))
                if not (terminated or truncated) and has_space_changed(space := space_getters[i]()):
                    if not masked:
                        self._space_guard.check_changed_space(space, None)
                    changed_spaces.append((i, space))
                observations[i] = obs
                if type(info) is SeatInfo:
                    for name, value in info.fields.items():
                        records[name][i] = value
                if interface.critic and not terminated:
                    writer.put_critic_input(i, obs, info)
                if padded:
                    obs = pad_sequences(interface.obs, obs)
                put_obs(i, obs)
                # Nothing depends on a terminal mask, and many environments cannot compute one.
                if masked and not terminated:
                    mask = read_mask(source, methods[i], obs, info)
                    put_mask(i, mask, source)
                    if (mask is None or cross_checked) and not truncated:
                        self._check_mask_sources(i, mask, obs, info)
        except RowError as problem:
            # A mask that is resized with its space fails the shape check first.
            causes = [self._space_guard.describe_change(space) for j, space in changed_spaces if j == i]
            error = RowError("\n".join([*causes, str(problem)]))
            raise env_error(error, self._first_index + i, ages[i]) from None
        rewards, terminations, truncations, firsts, prev_actions = self._columns
        rewards[:], terminations[:], truncations[:] = zip(*outcomes, strict=True)
        firsts[:], prev_actions[:] = self._last, actions
        self._last = terminations | truncations
        try:
            writer.finish(self._last)
        except RowError as problem:
            raise env_error(problem, self._first_index + problem.row, ages[problem.row]) from None
        for i, space in changed_spaces:
            try:
                self._space_guard.check_changed_space(space, records["mask"][i : i + 1])
            except RowError as problem:
                raise env_error(problem, self._first_index + i, ages[i]) from None
        return records

    def _check_observation_space(self, i: int) -> None:
        """After a reset, raise a RowError if the observation space of environment `i` has gained a key."""
        space = getattr(self.envs[i], "observation_space", None)
        if (expected_keys := self._observation_keys[i]) is None:
            self._observation_keys[i] = get_observation_keys(space)
        else:
            check_observation_keys(space, expected_keys)

    def _check_mask_sources(self, i: int, mask: Any, obs: Any, info: Any) -> None:
        """In mid-episode, refuse environment i's mask if it is missing, or another source disagrees."""
        source = self._interface.source
        if mask is None:
            call = "step" if self._ages[i] else "reset"
            absent = "returned None" if source.root == "method" else f"is missing from {call}'s {source.root}"
            raise RowError(f"{source} {absent}.\nGive the mask after reset and after every step.")
        for other_source in self._interface.other_sources:
            other = gym_calls.read_mask(other_source, self._methods[i], obs, info)
            if other is not None and not same_mask(self._interface, mask, other, other_source):
                raise RowError(mask_sources.disagreement_message(source, mask, other_source, other))
