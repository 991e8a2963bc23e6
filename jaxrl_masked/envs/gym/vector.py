"""A user's own Gymnasium vector environment, taken apart into slots that are checked like single ones."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from jaxrl_masked.codec import mask_forms
from jaxrl_masked.codec.action_spaces import action_values, actions_of
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.codec.mask_sources import sources_in_obs
from jaxrl_masked.codec.numbers import as_numbers
from jaxrl_masked.codec.rows import fetch_part
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.envs.gym import async_workers, hidden_masks
from jaxrl_masked.envs.gym import calls as gym_calls
from jaxrl_masked.envs.gym.adapter import Adapter
from jaxrl_masked.envs.gym.batch import GymBatch
from jaxrl_masked.errors import RowError, UsageError

# Reading the spaces of an AsyncVectorEnv costs as much as a step, so after the first steps they are sampled.
# The period is prime, so that it rarely coincides with a fixed episode length.
_SPACE_POLL_PERIOD = 37


class VectorEnvSlot(gym.Env[Any, Any]):
    """One environment of a vector environment, which only hands back what the latest call left for it."""

    result: tuple[Any, Any, Any, Any, Any]  # obs, reward, terminated, truncated, info
    mask: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.result[0], self.result[4]

    def step(self, action: Any) -> Any:
        return self.result

    def has_wrapper_attr(self, name: str) -> bool:
        return True

    def get_wrapper_attr(self, name: str) -> Any:
        """Whichever method gives the mask, the slot holds what it gave."""
        return lambda: self.mask


class VectorEnvSlots(Adapter):
    """A vector environment whose results are split into `slots`, one for each of its environments.

    For probing it is also a single environment: the first slot, beside which the others play at random.
    """

    def __init__(self, env: VectorEnv) -> None:
        _check_autoreset_mode(env)
        self.original, self.slots = env, [VectorEnvSlot() for _ in range(env.num_envs)]
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        for slot in self.slots:
            slot.action_space = self.action_space
        # Whether no vector wrapper translates the actions, so that the single environments receive them.
        self._passes_actions = self.action_space == env.unwrapped.single_action_space
        self._call_count = 0
        self._has_single_envs = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        self._mask_method, self._actions = cache(partial(_mask_method, env)), actions_of(self.action_space)
        self._ended = np.zeros(env.num_envs, bool)  # the episodes that ended on the latest step
        async_workers.ignore_ctrl_c(env)
        for layer in [env, *(env.unwrapped.envs if isinstance(env.unwrapped, SyncVectorEnv) else ())]:
            hidden_masks.expose_hidden_mask(layer)

    def has_wrapper_attr(self, name: str) -> bool:
        return self._mask_method(name) is not None

    def get_wrapper_attr(self, name: str) -> Any:
        """The first slot's share of the method or attribute that gives masks, as a method."""
        return lambda: self._masks(name, [True] + [False] * (len(self.slots) - 1))[0]

    def get_action_space(self) -> Any:
        return self.slots[0].action_space

    def find_hidden_mask(self, stored_mask: str | None) -> str | None:
        """Return `hidden_masks.find_hidden_mask` for the vector's wrappers, or else for a single env's."""
        vector = self.original
        if mask := hidden_masks.find_hidden_mask(vector, stored_mask):
            return mask
        if sources_in_obs(self.observation_space) or not self._has_single_envs:
            return None
        with self.single() as single:
            for source in sources_in_obs(gym_calls.reset(single, None)[0]):
                if source not in sources_in_obs(single.observation_space):
                    raise UsageError(
                        f"The observation has the mask {source}, but its space does not, so the "
                        f"{type(vector.unwrapped).__name__} drops it.\n"
                        "Add it to the space, or give the single environment."
                    )
            mask = hidden_masks.find_hidden_mask(single, stored_mask)
        if mask and vector is not vector.unwrapped:  # a vector wrapper may change a slice's values
            mask = hidden_masks.METHOD_MASK
        if mask == hidden_masks.METHOD_MASK and isinstance(vector.unwrapped, AsyncVectorEnv):
            raise UsageError(
                "A wrapper hides the mask in the observation of the AsyncVectorEnv's environments.\n"
                "Give them an action_masks() method, or give the single environment and set workers."
            )
        return mask

    @contextmanager
    def single(self) -> Iterator[Any]:
        """One environment whose `step` may raise without harm: a real one, if this is made of such."""
        vector = self.original.unwrapped
        if not self._has_single_envs:
            yield self
            return
        with ExitStack() as stack:
            is_async = isinstance(vector, AsyncVectorEnv)
            env = stack.enter_context(closing(vector.env_fns[0]())) if is_async else vector.envs[0]
            yield env if env.action_space == self.action_space else self

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.reset_all([seed + i for i in range(len(self.slots))] if seed is not None else None)
        return self.slots[0].reset()

    def step(self, action: Any) -> Any:
        own = action_values(self._actions, action)
        self.step_all(np.array([own, *(self._random_action(slot, own) for slot in self.slots[1:])]))
        return self.slots[0].result

    def reset_all(self, seeds: list[Any] | None) -> None:
        """Reset every slot. A vector environment that is not made of single ones takes the first seed."""
        async_workers.settle_autoreset(self.original, self._ended)
        self._ended, zeros = np.zeros(len(self.slots), bool), np.zeros(len(self.slots))
        result = self.original.reset(seed=seeds if self._has_single_envs else seeds and seeds[0])
        self._fill_slots((result[0], zeros, self._ended, self._ended, result[1]))

    def step_all(self, actions: np.ndarray) -> None:
        """Step every slot, with the values `actions` [B] from `Actions.decode`."""
        result = self.original.step(self._actions.nest(actions))
        self._fill_slots(result)
        self._ended = np.array([any(slot.result[2:4]) for slot in self.slots])

    def _masks(self, name: str, needed: list[bool]) -> Any:
        """Each slot's mask [B] from the method of that `name`. Those that are not `needed` may be None."""
        return mask_forms.split_by_env(self._mask_method(name)(needed), self._actions, len(self.slots))  # type: ignore[misc]

    def _update_action_spaces(self) -> None:
        """Give each slot the current action space of its environment."""
        vector = self.original.unwrapped
        self._call_count += 1
        if not (self._has_single_envs and self._passes_actions):
            current = [self.original.single_action_space] * len(self.slots)
        elif isinstance(vector, SyncVectorEnv):
            current = [env.action_space for env in vector.envs]
        elif self._call_count <= _SPACE_POLL_PERIOD or self._call_count % _SPACE_POLL_PERIOD == 0:
            current = vector.get_attr("action_space")
        else:
            current = [self.action_space] * len(self.slots)
        for slot, space in zip(self.slots, current, strict=True):
            slot.action_space = space

    def _fill_slots(self, result: Any) -> None:
        """Give each slot its share of a step's `result`, and its mask."""
        self._update_action_spaces()
        obs, *outcome, infos = result  # the outcome is the reward, terminated and truncated
        count, actions = len(self.slots), self._actions
        masks = [None] * count
        if self.interface and self.interface.method:
            masks = self._masks(self.interface.method, np.logical_not(outcome[1]).tolist())
        for i in range(count):
            try:
                info = infos[i] if isinstance(infos, list) else _slot_info(infos, i, count, actions)
                reward, terminated, truncated = (np.asarray(column)[i].tolist() for column in outcome)
                slot_obs, self.slots[i].mask = _slot_obs(self.observation_space, obs, i), masks[i]
            except (IndexError, TypeError):
                raise RowError(
                    f"The {type(self.original).__name__} gave nothing for its environment {i}.\n"
                    "Give each observation, reward, flag and mask a first axis of num_envs."
                ) from None
            self.slots[i].result = (slot_obs, reward, terminated, truncated, info)

    def _random_action(self, slot: VectorEnvSlot, fallback: Any) -> Any:
        """A random action that the slot's mask allows, or `fallback` if there is no mask to go by."""
        obs, _, terminated, truncated, info = slot.result
        if self.interface is None or not self.interface.task.masked or terminated or truncated:
            return fallback
        actions, source = self.interface.actions, self.interface.source
        given = gym_calls.read_mask(source, lambda: slot.mask, obs, info)
        mask = mask_forms.flatten_mask(given, actions, source, as_numbers) == 1
        if not actions.has_legal_action(mask):
            return fallback
        return actions.decode(np.asarray(actions.draw(self.np_random, mask)))


class VectorBatch:
    """A user's vector environment, with the same calls and records as a `GymBatch` of single ones."""

    def __init__(self, make: Callable[[], Any], interface: Interface, seeds: Sequence[int]) -> None:
        with ExitStack() as stack:
            self._vector: VectorEnvSlots = stack.enter_context(closing(make())).unwrapped
            self._vector.interface, self._actions = interface, interface.actions
            self._batch = GymBatch(iter(self._vector.slots).__next__, interface, seeds)
            self.close = stack.pop_all().close
        self._seeds: list[int] | None = list(seeds)

    def restart(self, seeds: Sequence[int | None]) -> np.ndarray:
        """The first records [B] of new episodes. Unlike in a `GymBatch`, others follow them."""
        self._seeds = None
        self._vector.reset_all(list(seeds))
        return self._batch.restart(seeds, once=False)

    def step(self, actions: np.ndarray) -> np.ndarray:
        """The next records [B], as from `GymBatch.step`."""
        if self._seeds:
            self._vector.reset_all(self._seeds)
            self._seeds = None
        else:
            self._vector.step_all(self._actions.decode(actions))
        return self._batch.step(actions)


def _check_autoreset_mode(env: VectorEnv) -> None:
    """Refuse a vector environment unless it resets on the step after an episode's last, as rows do."""
    # The metadata is shared between vector environments, so it may hold another's mode.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    if mode not in (AutoresetMode.NEXT_STEP, AutoresetMode.NEXT_STEP.value):
        got = "states no autoreset mode" if mode is None else f"has the autoreset mode {mode}"
        raise UsageError(
            f"The {type(env).__name__} {got}, but it must reset on the step after an episode's last.\n"
            "Make it with autoreset_mode=gymnasium.vector.AutoresetMode.NEXT_STEP. "
            'A class of your own states that in metadata["autoreset_mode"].'
        )


def _mask_method(env: Any, name: str) -> Callable[[list[bool]], Any] | None:
    """A function that gives each slot's mask, or None if there is no method or attribute of that `name`.

    It takes the outermost one, or else those of the single environments. It is told which slots need a mask,
    since many environments cannot compute a terminal one.
    """
    while not hasattr(env, name) and isinstance(env, gym.vector.VectorWrapper):
        env = env.env
    if hasattr(env, name):
        return lambda needed: found() if callable(found := getattr(env, name)) else found
    if isinstance(env, SyncVectorEnv) and gym_calls.has_method(env.envs[0], name):
        methods = [gym_calls.mask_method(single, name) for single in env.envs]
        return lambda needed: [method() if ask else None for method, ask in zip(methods, needed, strict=True)]
    if isinstance(env, AsyncVectorEnv) and env.call("has_wrapper_attr", name)[0]:
        return lambda needed: list(env.call(name))
    return None


def _slot_obs(space: Any, obs: Any, i: int, path: tuple[Any, ...] = ()) -> Any:
    """Slot i's observation, from the batched `obs`. `space` is that of one slot's part at `path`."""
    if isinstance(space, spaces.Dict):
        parts = {key: _slot_obs(part, obs, i, (*path, key)) for key, part in space.items()}
        given = fetch_part(obs, path)  # which may have a mask that the space lacks
        extra = [key for key in given if key not in parts] if isinstance(given, Mapping) else []
        return parts | {key: given[key][i] for key in extra if np.ndim(given[key]) > 1}
    if isinstance(space, spaces.Tuple):
        return tuple(_slot_obs(part, obs, i, (*path, key)) for key, part in enumerate(space))
    return fetch_part(obs, path)[i]


def _slot_info(infos: Mapping[str, Any], i: int, count: int, actions: Actions) -> dict[str, Any]:
    """Slot i's info, from the batched `infos` of `count` slots.

    In Gymnasium `_KEY` tells which slots have KEY. A value with no batch axis goes to every slot whole.
    """
    info = {}
    for key, column in infos.items():
        if f"_{key}" not in infos or infos[f"_{key}"][i]:
            if isinstance(column, Mapping):
                info[key] = _slot_info(column, i, count, actions)
            else:
                column = mask_forms.split_by_env(column, actions, count)
                batched = getattr(column, "ndim", isinstance(column, list | tuple)) and len(column) == count
                info[key] = column[i] if batched else column
    return info
