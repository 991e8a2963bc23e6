"""A trained policy, which takes observations exactly as the environment gives them."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_masked.codec.columns import ColumnMatcher, check_row_order
from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.config.parsers import COUNT
from jaxrl_masked.config.section import parse_value
from jaxrl_masked.core.distributions import joint_mask
from jaxrl_masked.errors import UsageError, format_value
from jaxrl_masked.networks.encoders.parts import find_parts
from jaxrl_masked.policy import requests
from jaxrl_masked.policy.file import FORMAT, PolicyData, load_policy, save_policy
from jaxrl_masked.policy.inference import Inference
from jaxrl_masked.policy.requests import Request
from jaxrl_masked.policy.resizing import SizeReader, resized, with_max_rows
from jaxrl_masked.policy.return_distribution import ReturnDistribution
from jaxrl_masked.policy.state import OMITTED, State, from_bytes, to_bytes
from jaxrl_masked.runtime.devices import find_device
from jaxrl_masked.runtime.seeds import key_data
from jaxrl_masked.system.files import user_path
from jaxrl_masked.system.run_files import BEST_POLICY, CONFIG, POLICY

_SIZES_KEPT = 64  # for which a policy keeps what it has compiled


class Policy:
    """A trained agent's way of acting, from `jm.fit` or `jm.load`.

    Each call takes a state and returns the next one, so threads can share a policy.

    In every call, `state=None` begins an episode, and omitting `state` is an error if the policy has
    memory or reads its previous action. `mask` is needed unless the mask lies in the observation, or the
    policy was trained without one. `prev_action` overrides the action that the state recalls, for when
    another was played. Labelled inputs, such as a pandas Series, are matched to `columns` by name.

    If its weights do not depend on the number of rows, it takes any number, and compiles for each.
    """

    def __init__(self, data: PolicyData, device: Any = None) -> None:
        self._data = data
        self._interface = data.interface
        self._device = device
        self._matcher = None if data.interface.columns is None else ColumnMatcher(data.interface)
        self._actions, self._rng = data.interface.actions, np.random.default_rng()
        self._sizes_of = SizeReader(data)
        self._resized = lru_cache(_SIZES_KEPT)(lambda sizes: Policy(resized(data, dict(sizes)), device))

    @cached_property
    def _inference(self) -> Inference:
        """Built on first use: an error while a pool's worker unpickles a policy would hang the pool."""
        return Inference(self._data, device=self._device)

    @cached_property
    def _stateful_setting(self) -> str | None:
        """The config setting that makes `state` a required argument, or None."""
        network = self._data.network
        if self._inference.memory_size:
            return f"network.memory={network.memory}"
        reads_action = network.sees_prev_action and not find_parts(self._interface.task, network).candidates
        return "network.prev_action_input=true" if reads_action and not self._data.state_optional else None

    @property
    def sampled(self) -> bool:
        """Whether it samples unless told otherwise, as one from self-play with hidden information does."""
        return self._data.sampled

    @property
    def columns(self) -> dict[str, tuple[str, ...]]:
        """The column names that labelled inputs are matched to, by array: `{"obs": ("price", "stock")}`."""
        return dict(self._interface.columns or {})

    def __repr__(self) -> str:
        kind = f"{self._data.agent}, memory={self._data.network.memory}, mask={self._interface.mask}"
        kind += f", role={self._data.role}" * bool(self._data.role) + ", sampled" * self.sampled
        return f"<Policy {kind}: {self._interface.describe()}>"

    def __reduce__(self) -> Any:
        """For `pickle` and `copy`: its contents, without anything compiled, and for the default devices."""
        return Policy, (replace(self._data),)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a file that `jm.load` opens, at `path` or in that folder, and return its path.

        It may take the place of an earlier policy's file, but not of a run's own, nor of any other file.
        In a game with roles, the file has this policy's role alone.
        """
        path = user_path(path)
        path = path / POLICY if path.is_dir() else path
        if path.exists():
            if path.name in (POLICY, BEST_POLICY) and path.with_name(CONFIG).exists():
                raise UsageError(f"{path} belongs to a run.\nChoose another path.")
            with FORMAT._replace(remedy="Choose another path.").open(path):
                pass
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            save_policy(self._data, path)
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.\nChoose another path.") from None
        return path

    def act(
        self,
        obs: Any,
        state: State | None = OMITTED,
        *,
        mask: Any = None,
        greedy: bool | None = None,
        rng: np.random.Generator | None = None,
        prev_action: Any = None,
    ) -> tuple[Any, State]:
        """The action for one observation, as `env.step` takes it, and the next state.

        `greedy=False` samples, with `rng`. By default it is greedy unless the policy is `sampled`.
        """
        return self._act(Request(obs, state, mask, prev_action), greedy, rng)

    def act_batch(
        self,
        obs: Any,
        state: State | None = OMITTED,
        *,
        mask: Any = None,
        first: Any = None,
        last: Any = None,
        greedy: bool | None = None,
        rng: np.random.Generator | None = None,
        prev_action: Any = None,
    ) -> tuple[Any, State]:
        """The [B] actions for any number of environments, and the next state.

        Args:
          obs: B observations, stacked as a vector environment stacks them, or in a list
          mask: [B, A]
          first: [B], the environments whose memory is cleared before this observation
          last: [B], the final observations: the mask may be empty, the action is a placeholder, and
            memory is cleared afterwards
        """
        check_row_order({"obs": obs, "mask": mask, "first": first, "last": last, "prev_action": prev_action})
        sized, request = self._prepare_request(Request(obs, state, mask, prev_action, first=first, last=last))
        batch = requests.batch_size(sized._interface, request.obs)
        if batch is None:
            raise UsageError("act_batch got one observation, with no batch axis.\nUse act, or stack them.")
        result, state = sized._step(request._replace(batch=batch), greedy, rng)
        return sized._actions.nest(sized._actions.decode(result["action"])), state

    def predict(
        self,
        observation: Any,
        state: State | None = OMITTED,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, State]:
        """The action for one observation or a batch, and the next state, with Stable-Baselines3's arguments.

        As there, it samples by default.
        """
        sized, request = self._prepare_request(Request(observation, state, action_masks, first=episode_start))
        batch = requests.batch_size(sized._interface, request.obs)
        if batch is not None:
            check_row_order({"observation": observation, "action_masks": action_masks})
        mask = request.mask
        if batch in (None, 1) and mask is not None:
            shape = sized._actions.mask_shape if batch is None else (1, *sized._actions.mask_shape)
            mask = requests.single_mask(sized._interface, mask).reshape(shape)
        result, state = sized._step(request._replace(mask=mask, batch=batch), greedy=deterministic)
        actions = sized._actions.decode(result["action"])
        return sized._actions.nest(actions[0] if batch is None else actions), state

    def value(
        self, obs: Any, state: State | None = OMITTED, *, mask: Any = None, prev_action: Any = None
    ) -> float:
        """The discounted return that the policy expects from here, in the environment's reward units."""
        if not AGENTS[self._data.agent].learns_values:
            fix = "Train on from it with init_from=RUN."
            raise UsageError(f"This policy was cloned, and has learned no values.\n{fix}")
        sized, request = self._prepare_request(Request(obs, state, mask, prev_action))
        return float(sized._step(request)[0]["value"][0])

    def probabilities(
        self, obs: Any, state: State | None = OMITTED, *, mask: Any = None, prev_action: Any = None
    ) -> np.ndarray:
        """The probability of sampling each action, laid out as the mask is. Illegal ones have 0."""
        if self._actions.continuous:
            raise UsageError(
                f"The actions are {self._actions}, so no single one has a probability.\n"
                "Draw from them with act(obs, state, greedy=False)."
            )
        sized, request = self._prepare_request(Request(obs, state, mask, prev_action))
        records = sized._records(request, last=np.zeros(1, bool))
        own = sized._inference(records, greedy=True)["probabilities"]
        return sized._actions.spread(records["mask"], own)[0].reshape(sized._actions.mask_shape).copy()

    def return_distribution(
        self, obs: Any, state: State | None = OMITTED, *, mask: Any = None, prev_action: Any = None
    ) -> ReturnDistribution:
        """The distribution of the discounted return after each legal action. Only C51 learns one.

        The result has the possible returns as `atoms` [K], their `probabilities` [A, K], which are all 0 for
        an illegal action, each action's mean in `means` [A], and a `plot()`.
        """
        sized, request = self._prepare_request(Request(obs, state, mask, prev_action))
        records = sized._records(request, last=np.zeros(1, bool))
        returns = sized._inference.returns(records)
        if returns is None:
            raise UsageError(
                f"This policy is {self._data.agent}, which learns no distribution of returns.\n"
                "For one, train with agent=c51."
            )
        legal, space = sized._actions.flags(records["mask"])[0], sized._actions
        if space.factored:  # C51 values each combination of the parts
            legal, space = joint_mask(space, legal), replace(space, joint=True)
        actions = space.decode(np.arange(space.width))
        probabilities = sized._actions.spread(records["mask"], returns[1])[0] * legal[:, None]
        return ReturnDistribution(atoms=returns[0], probabilities=probabilities, actions=actions, mask=legal)

    def player(self, *, greedy: bool | None = None, rng: np.random.Generator | None = None) -> "Player":
        """A function `player(obs, mask=)` that keeps the state itself. Its `reset()` begins an episode."""
        return Player(self, greedy, rng)

    def dump_state(self, state: State) -> bytes:
        """The state as bytes, to be stored between requests. `load_state` reads them."""
        self._check_state(state)
        return to_bytes(state)

    def load_state(self, data: bytes) -> State:
        """The state that `dump_state` gave `data` for, in this process or another. It runs no code."""
        self._check_state(state := from_bytes(data))
        return state

    def _prepare_request(self, request: Request) -> tuple["Policy", Request]:
        """Return the policy for the request's row and edge counts, and the request with columns matched."""
        if matcher := self._matcher:
            obs = matcher.match_observation(request.obs)
            mask = matcher.match_mask(request.mask)
            action = None if request.prev_action is None else matcher.match_action(request.prev_action)
            if obs is not request.obs or mask is not request.mask or action is not request.prev_action:
                request = request._replace(obs=obs, mask=mask, prev_action=action)
        sizes = self._sizes_of(request.obs, request.mask)
        return self._resized(tuple(sizes.items())) if sizes else self, request

    def _act(
        self, request: Request, greedy: bool | None, rng: np.random.Generator | None
    ) -> tuple[Any, State]:
        """The action for one observation, as `env.step` takes it, and the next state."""
        sized, request = self._prepare_request(request)
        result, state = sized._step(request, greedy, rng)
        return sized._actions.decode_to_list(result["action"])[0], state

    def _step(
        self, request: Request, greedy: bool | None = True, rng: np.random.Generator | None = None
    ) -> tuple[np.ndarray, State]:
        """The network's [B] results for a request, as `Inference` gives them, and the next state."""
        last = requests.as_flags(request.last, "last", request.batch or 1)
        records = self._records(request, last)
        greedy = self._data.is_greedy(greedy)
        if not greedy:
            if not isinstance(rng, np.random.Generator | None):
                fix = "Give a NumPy generator: np.random.default_rng(seed)."
                raise UsageError(f"rng is {format_value(rng)}.\n{fix}")
            records["key"][0] = key_data(rng or self._rng)
        result = self._inference(records, greedy=greedy)
        owner = self._inference.owner
        return result, State(memory=result["memory"], prev_action=result["action"], first=last, owner=owner)

    def _records(self, request: Request, last: np.ndarray) -> np.ndarray:
        """A request, checked, as [B] records for the network. `last` [B] flags the final observations."""
        records, state = np.zeros(len(last), self._inference.layout), request.state
        requests.write_observations(self._interface, records, request, last)
        if state is OMITTED and self._stateful_setting:
            raise UsageError(
                f"state is missing, but this policy has {self._stateful_setting}.\n"
                "Pass state=None for an episode's first observation, and then the state that the previous "
                "call returned: action, state = policy.act(obs, state)."
            )
        if state is None or state is OMITTED:
            records["first"] = True
        else:
            self._check_state(state, len(records))
            records["memory"], records["prev_action"] = state.memory, state.prev_action
            records["first"] = state.first
            if request.first is not None:
                records["first"] |= requests.as_flags(request.first, "first (episode_start)", len(records))
        if request.prev_action is not None:
            records["prev_action"] = requests.as_codes(self._actions, request, ~records["first"])
        return records

    def _check_state(self, state: State, batch: int | None = None) -> None:
        """Refuse what is not a state of this policy or, given a `batch`, not of so many environments."""
        if not isinstance(state, State):
            raise UsageError(
                f"state is {format_value(state)}, but it must be None, or what the last call returned.\n"
                "A mask goes in by name: mask=..."
            )
        if state.owner != self._inference.owner:
            fix = "Begin with state=None, and keep a state for each."
            raise UsageError(f"This state comes from another policy.\n{fix}")
        if batch is not None and len(state.first) != batch:
            raise UsageError(
                f"This state is for a batch of {len(state.first)}, but the observations are a batch of "
                f"{batch}.\nKeep a state for each set of environments, and begin each with state=None."
            )


class Player:
    """A policy that keeps its own state, for one episode at a time.

    `player(obs, mask=mask)` is an action, and `reset()` begins the next episode.
    """

    def __init__(self, policy: Policy, greedy: bool | None, rng: np.random.Generator | None) -> None:
        self._policy, self._greedy, self._rng = policy, greedy, rng
        self._state: State | None = None

    def __call__(self, obs: Any, *, mask: Any = None, prev_action: Any = None, env: Any = None) -> Any:
        """The action for `obs`. `env` is ignored: it lets this stand wherever a scripted player does."""
        request = Request(obs, self._state, mask, prev_action)
        action, self._state = self._policy._act(request, self._greedy, self._rng)
        return action

    def reset(self) -> None:
        """Forget the episode so far."""
        self._state = None


def load(
    path: str | os.PathLike[str],
    *,
    encoder: Any = None,
    max_legal: int | None = None,
    device: Any = None,
    role: str | None = None,
    max_rows: int | Mapping[str, int] | None = None,
    max_edges: int | None = None,
) -> Policy:
    """The policy of a run folder or a policy file. It needs no environment, and runs no code from the file.

    Args:
      encoder: the Flax module that the policy was trained with, if it had one of your own
      max_legal: in place of the one that it was trained with
      device: where it acts: a `jax.Device`, or a name such as "cpu", "gpu" or "gpu:1". By default one
        observation is for the CPU, and a batch is for JAX's default device.
      role: whose policy to open, in a run that has roles
      max_rows: the rows to make room for, in every set or, as in {"obs.jobs": 30}, in those that it names
      max_edges: the edges to make room for; by default they grow with the nodes
    """
    device = None if device is None else find_device(device)
    data = load_policy(user_path(path), encoder)
    if role is not None and data.role is None:
        raise UsageError(f"{path} has no roles: one policy plays every seat.\nLeave role out.")
    if (
        role is None
        and data.game
        and data.role == next(iter(data.game.roles), "")
        and user_path(path).is_dir()
    ):
        fix = f"Name one: jm.load(path, role={data.role!r})."
        raise UsageError(f"{path} has a policy for each of {', '.join(data.game.roles)}.\n{fix}")
    data = with_max_rows(data.of_role(role), max_rows, max_edges)
    if max_legal is None:
        return Policy(data, device)
    if not data.interface.actions.max_legal:
        raise UsageError(f"{path} was trained without max_legal, and takes any mask.\nLeave max_legal out.")
    return Policy(data.with_max_legal(parse_value({"parse": COUNT}, "max_legal", max_legal)), device)
