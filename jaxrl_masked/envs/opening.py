"""Making a config's `env`, and probing it, so that it is known to be fit for use."""

import warnings
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl_masked.codec.building import InterfaceSettings
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.config.agents.spec import RewardKind
from jaxrl_masked.core.game_info import GameInfo
from jaxrl_masked.core.spec import Spec
from jaxrl_masked.envs.games.batch import Policies
from jaxrl_masked.envs.games.host_game import HostGame
from jaxrl_masked.envs.games.jax_game import GameEnv
from jaxrl_masked.envs.games.jax_on_host import on_host
from jaxrl_masked.envs.games.probing import count_moves, find_game_info, probe_roles
from jaxrl_masked.envs.games.seated_host import SeatedEnv
from jaxrl_masked.envs.games.seating import against_random
from jaxrl_masked.envs.gym import calls as gym_calls
from jaxrl_masked.envs.gym import probe as gym_probe
from jaxrl_masked.envs.gym.mask_search import SearchResult, search_for_mask
from jaxrl_masked.envs.gym.vector import VectorEnvSlots
from jaxrl_masked.envs.jax import probe as jax_probe
from jaxrl_masked.envs.jax.as_gym import AsGym
from jaxrl_masked.envs.jax.env import Env
from jaxrl_masked.envs.loading import env_factory, is_env_instance
from jaxrl_masked.envs.reward_survey import survey_rewards
from jaxrl_masked.errors import UsageError
from jaxrl_masked.runtime.seeds import Stream, generator
from jaxrl_masked.system.forks import check_not_forked


class OpenedEnv(NamedTuple):
    """An environment that has been probed, with what the probe found."""

    env: Env | Callable[[], Any]  # a JAX environment, or what makes the Gymnasium ones
    interface: Interface
    observation_space: Any
    game: GameInfo | None = None  # for several players
    interfaces: tuple[Interface, ...] = ()  # of each seat
    slots: int | None = None  # the environments in a user's own vector environment
    rewards: RewardKind | None = None  # if they were surveyed
    moves_per_seat: float = 1  # in a game, if it was counted
    policies: Policies | None = None  # in a seated game on the host, any that hold seats
    observation_specs: tuple[Spec, ...] = ()  # the formats in which a game can serve its players, if several

    @property
    def seats(self) -> int:
        return self.game.seats if self.game else 1

    def get_seat_interface(self, seat: int, stored: Interface) -> Interface:
        """Return the interface of `seat` for a policy that was trained with the interface `stored`."""
        interface = self.interfaces[seat]
        return replace(interface, obs=stored.obs) if stored.obs in self.observation_specs else interface


def open_env(
    env: Any,
    kwargs: dict[str, Any],
    settings: InterfaceSettings,
    seed: int,
    *,
    for_training: bool = False,
    survey: Callable[[GameInfo | None], bool] = lambda game: False,
) -> OpenedEnv:
    """Make the environment once, find its interface, and check its first steps.

    Args:
      env, kwargs, seed: the config's `env`, `env_kwargs` and `seed`
      for_training: if so, a game's moves are counted, and a JAX environment plays its first steps too,
        which costs two small compilations
      survey: given any game's info, whether to find out by random play what kind of rewards it pays
    """
    check_not_forked()
    rng = generator(seed, Stream.PROBE)
    make = env_factory(env, kwargs, settings.old_gym, settings.stored and settings.stored.obs)
    instance = make()
    if isinstance(instance, Env):
        interface, as_gym = jax_probe.probe(instance, settings), AsGym(instance)
        game = on_host(instance.game)() if isinstance(instance, GameEnv) else None
        info = find_game_info(game, settings) if game else None
        if for_training:
            _try_out(game or as_gym, interface, settings, rng)
        with jax.core.eval_context():  # since `make_agent` may be called inside `jit`
            rewards = survey_rewards(game or as_gym, interface) if survey(info) else None
        each = (interface,) * (info.seats if info else 1)
        moves = count_moves(game, each) if game and for_training else 1
        return OpenedEnv(instance, interface, instance.observation_space, info, each, None, rewards, moves)
    gym_calls.check_kind(instance)
    slots = len(instance.slots) if isinstance(instance, VectorEnvSlots) else None
    if is_env_instance(env):
        instance = gym_probe.NonClosing(instance)
        make = env_factory(instance, {})
    with closing(instance):
        tried, interface, info, each = probe_on_host(instance, settings, rng)
        _try_out(tried, interface, settings, rng)
        rewards = survey_rewards(tried, interface) if survey(info) else None
        moves = count_moves(instance.unwrapped, each) if info and for_training else 1
        opened = OpenedEnv(make, interface, tried.observation_space, info, each, slots, rewards, moves)
        specs = instance.unwrapped.get_observation_specs() if info else ()
        return opened._replace(observation_specs=specs)


def probe_on_host(
    env: Any, settings: InterfaceSettings, rng: np.random.Generator
) -> tuple[Any, Interface, GameInfo | None, tuple[Interface, ...]]:
    """The environment to try out, its interface, any game's `GameInfo`, and each seat's interface.

    That environment is `env` itself, unless the game has roles. It is then one role's, against random play.
    """
    game = env.unwrapped
    if not isinstance(game, HostGame) or len(game.names) == 1:
        return env, (interface := gym_probe.probe(env, settings, rng)), None, (interface,)
    info = find_game_info(game, settings)
    if game.max_legal and not (settings.max_legal or settings.stored) and settings.mask != "none":
        settings = settings._replace(max_legal=game.max_legal)
    if not info.roles:
        return env, (interface := gym_probe.probe(env, settings, rng)), info, (interface,) * info.seats
    each = tuple(probe_roles(game, info, settings, rng))
    seated = SeatedEnv(lambda: gym_probe.NonClosing(env), each, against_random(info))
    return seated, each[info.own_seats[0]], info, each


def look_for_mask(
    env: Any, interface: Interface, settings: InterfaceSettings, rng: np.random.Generator
) -> SearchResult:
    """What looks like a mask in a Gymnasium environment, if mask=auto has found none there."""
    if settings.mask != "auto" or interface.task.masked or interface.actions.continuous:
        return SearchResult([], None)
    is_vector = isinstance(env.unwrapped, VectorEnvSlots)
    with env.unwrapped.single() if is_vector else nullcontext(env) as single:
        found = search_for_mask(single, interface.actions, rng)
    if settings.mask_form != "auto":
        fix = "\n".join(found.hints) or "Name its place with mask=..., or leave mask_form out."
        raise UsageError(f"mask_form is {settings.mask_form}, but no mask was found.\n{fix}")
    return found


def get_mask_errors(search: SearchResult, interface: Interface, settings: InterfaceSettings) -> list[str]:
    """Return an error message for each ambiguity that could make a run play illegal actions."""
    errors = []
    if search.is_conclusive:
        errors.append("\n".join([*search.hints, "To train with every action legal, set mask=none."]))
    if interface.doubt and not settings.stored:  # stored weights keep the reading that they learned
        errors.append(interface.doubt)
    return errors


def _try_out(env: Any, interface: Interface, settings: InterfaceSettings, rng: np.random.Generator) -> None:
    """Play the first steps, and raise a UsageError if the mask is ambiguous, or exists but is unused."""
    search = look_for_mask(env, interface, settings, rng)
    if not search.refusal and (errors := get_mask_errors(search, interface, settings)):
        raise UsageError("\n".join(errors))
    try:
        if refusal := search.refusal:
            refusal.add_note("No mask was found, so every action was taken for legal. See the mask key.")
            raise refusal
        gym_probe.check_first_steps(env, interface, rng)
    except Exception as error:
        if isinstance(error, UsageError) or not search.hints:
            raise
        raise UsageError("\n".join([f"The environment raised {error!r}.", *search.hints])) from error
    for hint in search.hints:  # a feature that the network sees, and that nothing shows to be a mask
        warnings.warn(hint, stacklevel=1)
