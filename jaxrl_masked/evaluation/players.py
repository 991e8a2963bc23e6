"""Whoever plays an evaluation's episodes: a policy, uniformly random legal play, or a script."""

import os
from collections.abc import Callable
from typing import Any, Protocol

import chex
import numpy as np

from jaxrl_masked.codec.action_spaces import legal_code
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.core.types import Tree, index
from jaxrl_masked.envs.games.host_game import HostGame
from jaxrl_masked.envs.games.jax_game import users_state
from jaxrl_masked.envs.games.jax_on_host import in_numpy
from jaxrl_masked.envs.games.seated_host import SeatedEnv
from jaxrl_masked.envs.games.seated_jax import SeatedState
from jaxrl_masked.envs.gym.adapter import Adapter, original_env
from jaxrl_masked.envs.jax.batch import JaxBatch
from jaxrl_masked.errors import UsageError, format_value
from jaxrl_masked.policy.file import PolicyData, load_policy
from jaxrl_masked.policy.inference import Inference
from jaxrl_masked.policy.policy import Player, Policy
from jaxrl_masked.policy.resizing import at_sizes_of
from jaxrl_masked.runtime.packing import to_words
from jaxrl_masked.self_play.loading import AT_RANDOM
from jaxrl_masked.self_play.seat_policy import SeatPolicy
from jaxrl_masked.system import imports
from jaxrl_masked.system.files import user_path

_NOISE_STEPS = 64  # for which random play draws its numbers at once


class BatchPlayer(Protocol):
    """Plays B episodes that begin together. What it does in one depends on that one's noise alone."""

    one_at_a_time: bool  # whether B must be 1
    data: PolicyData | None  # the policy behind it, which the environment must suit

    def partner(self, role: str | None) -> Any:
        """Who takes its side's other seats of that `role` in a game, in the form that `Opponents` takes."""

    def begin(self, batch: Any, interface: Interface, noise: np.ndarray) -> None:
        """Forget the last episodes. `noise` [B] uint32 seeds its random choices in the new ones."""

    def act(self, rows: np.ndarray, step: int) -> np.ndarray:
        """The action codes [B] for the records `rows` [B]."""


def as_player(given: Any, *, greedy: bool | None, name: str = "The player") -> BatchPlayer:
    """The player that a user means: a policy, a run's path, "random", a script, or a script's import path.

    With `greedy=None`, a policy plays as it is meant to.
    """
    if isinstance(given, str) and given.strip().lower() == "random":
        return RandomPlayer()
    if isinstance(given, str | os.PathLike):
        script = None if is_saved_policy(given) else imports.parse_import_path(name, os.fspath(given))
        given = script.load() if script else Policy(load_policy(user_path(given), None))
    given = getattr(given, "policy", given) if hasattr(given, "summary") else given  # a jm.Run
    if isinstance(given, Policy):
        return PolicyPlayer(given._data, greedy=greedy)
    form = '(obs, *, mask, env) -> action; or a policy, a run\'s path, or "random"'
    if not callable(given):
        raise UsageError(f"{name} is {format_value(given)}, which is not a player.\nGive a function {form}.")
    imports.check_call(given, name, form, None, mask=None, env=None)
    return ScriptedPlayer(given)


def is_saved_policy(given: Any) -> bool:
    """Whether `given` is the path of a run or of a policy's file."""
    is_path = isinstance(given, str | os.PathLike) and given != "random"
    return is_path and user_path(given).exists() and user_path(given).suffix != ".py"


class PolicyPlayer:
    """A policy, with the carry of each episode. `set_weights` gives it others of the same network."""

    one_at_a_time = False

    def __init__(self, data: PolicyData, *, greedy: bool | None) -> None:
        self.data: PolicyData | None = data
        self._policy = SeatPolicy(data, greedy=data.is_greedy(greedy))
        self._inference, self.other_roles = self._policy.inference, dict[str | None, SeatPolicy]()
        self._by_sizes = {repr(data.interface.obs): self._inference}

    @property
    def greedy(self) -> bool:
        return self._policy.greedy

    @greedy.setter
    def greedy(self, greedy: bool) -> None:
        self._policy.greedy = greedy

    def partner(self, role: str | None) -> Any:
        if (data := self._policy.data).role in (None, role):
            return self._policy
        if role not in self.other_roles:
            self.other_roles[role] = SeatPolicy(data.of_role(role), greedy=self.greedy)
        return self.other_roles[role]

    def set_weights(self, weights: Tree) -> None:
        self._policy.inference.weights = weights

    def begin(self, batch: Any, interface: Interface, noise: np.ndarray) -> None:
        if (sizes := repr(interface.obs)) not in self._by_sizes:
            data = at_sizes_of(self._policy.data, interface)
            same = data is self._policy.data
            self._by_sizes[sizes] = self._policy.inference if same else Inference(data, own_keys=True)
        self._inference = self._by_sizes[sizes]
        self._inference.weights = self._policy.inference.weights
        self._records = np.zeros(len(noise), self._inference.layout)
        self._records["key"][:, 0] = noise
        self._shared = interface.layout().fields["key"][1] // 4  # type: ignore[index]  # words, in both layouts

    def act(self, rows: np.ndarray, step: int) -> np.ndarray:
        chex.assert_equal_shape([rows, self._records])
        to_words(self._records)[:, : self._shared] = to_words(rows)[:, : self._shared]
        self._records["key"][:, 1] = step
        result = self._inference(self._records, greedy=self.greedy)
        self._records["memory"] = result["memory"]
        return result["action"]


class RandomPlayer:
    """Uniformly random legal actions. In a Box they are uniform within its bounds, or else from -1 to 1."""

    one_at_a_time = False
    data: PolicyData | None = None

    def partner(self, role: str | None) -> Any:
        return AT_RANDOM

    def begin(self, batch: Any, interface: Interface, noise: np.ndarray) -> None:
        self._actions, self._rngs = interface.actions, [np.random.default_rng(x) for x in noise.tolist()]

    def act(self, rows: np.ndarray, step: int) -> np.ndarray:
        actions = self._actions
        if step % _NOISE_STEPS == 0:
            self._uniform = np.stack(
                [rng.random((_NOISE_STEPS, actions.parts)) for rng in self._rngs], axis=1
            )
        uniform = self._uniform[step % _NOISE_STEPS]  # [B, P]
        if actions.continuous:
            return (actions.scale[0] + actions.scale[1] * (2 * uniform - 1)).astype(np.float32)
        if actions.max_legal:
            return rows["mask"][np.arange(len(rows)), _pick_legal(rows["mask"] >= 0, uniform[:, 0])]
        if not actions.factored:
            return _pick_legal(rows["mask"], uniform[:, 0])
        masks = np.split(rows["mask"], actions.offsets[1:], axis=1)
        return np.stack(list(map(_pick_legal, masks, uniform.T)), axis=1)


def _pick_legal(mask: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """The legal index [B] in `mask` [B, A] that lies the share `uniform` [B] of the way through them."""
    chex.assert_equal_shape_prefix([mask, uniform], 1)
    counted = mask.cumsum(1, dtype=np.int32)
    return (counted > (uniform * counted[:, -1]).astype(int)[:, None]).argmax(1).astype(np.int32)


class ScriptedPlayer:
    """A user's `script(obs, *, mask, env)`. Its `reset()`, if it has one, is called before each episode."""

    one_at_a_time = True

    def __init__(self, script: Callable[..., Any]) -> None:
        self._script = script
        self.data: PolicyData | None = script._policy._data if isinstance(script, Player) else None

    def partner(self, role: str | None) -> Any:
        if isinstance(player := self._script, Player):
            return PolicyPlayer(player._policy._data, greedy=player._greedy).partner(role)
        return self._script

    def begin(self, batch: Any, interface: Interface, noise: np.ndarray) -> None:
        self._batch, self._actions = batch, interface.actions
        getattr(self._script, "reset", lambda: None)()

    def act(self, rows: np.ndarray, step: int) -> np.ndarray:
        chex.assert_shape(rows, (1,))
        if isinstance(self._batch, JaxBatch):
            obs, seat = index(in_numpy((self._batch.observations, self._batch.states)), 0)
            env = users_state(seat.game) if isinstance(seat, SeatedState) else seat
        else:
            obs, seat = self._batch.observations[0], self._batch.envs[0]
            game = seat.game if isinstance(seat, SeatedEnv) else seat.unwrapped
            env = original_env(seat) if isinstance(game, Adapter) else seat
            env = game.for_scripts if isinstance(game, HostGame) else env
        if isinstance(seat, SeatedState | SeatedEnv) and seat.out:  # the game ended before its turn
            return np.zeros(1, self._actions.code)
        flags = self._actions.flags(rows["mask"])
        chosen = self._script(obs, mask=flags[0].reshape(self._actions.mask_shape).copy(), env=env)
        return legal_code(self._actions, chosen, flags)
