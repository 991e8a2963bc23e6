"""`jm.check`, which tries an environment with random play, and reports its figures, faults and hints."""

import textwrap
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from jaxrl_masked.codec.building import InterfaceSettings
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.config.reading import resolve
from jaxrl_masked.config.schema import Config
from jaxrl_masked.core.spec import describe, leaves
from jaxrl_masked.envs.games.jax_game import GameEnv
from jaxrl_masked.envs.games.jax_on_host import on_host
from jaxrl_masked.envs.games.probing import find_game_info
from jaxrl_masked.envs.games.seated_host import SeatedEnv
from jaxrl_masked.envs.games.seating import against_random
from jaxrl_masked.envs.gym import calls as gym_calls
from jaxrl_masked.envs.gym.adapter import original_env
from jaxrl_masked.envs.gym.batch import SAME_OBJECT_MESSAGE
from jaxrl_masked.envs.gym.probe import NonClosing, check_first_steps
from jaxrl_masked.envs.gym.vector import VectorEnvSlots
from jaxrl_masked.envs.jax import probe as jax_probe
from jaxrl_masked.envs.jax.as_gym import AsGym
from jaxrl_masked.envs.jax.env import Env
from jaxrl_masked.envs.loading import LIBRARIES, EnvFactory, env_factory, is_env_instance
from jaxrl_masked.envs.opening import get_mask_errors, look_for_mask, probe_on_host
from jaxrl_masked.errors import UsageError
from jaxrl_masked.evaluation.checking.games import check_game
from jaxrl_masked.evaluation.checking.hints import find_hints, undeclared_hints
from jaxrl_masked.evaluation.checking.mask_inversion import find_inversion_hints
from jaxrl_masked.evaluation.checking.random_play import describe_error, is_deterministic, play_randomly
from jaxrl_masked.networks.action_tables import INPUT_WIDTH
from jaxrl_masked.networks.encoders.parts import find_parts
from jaxrl_masked.runtime.seeds import Stream, generator
from jaxrl_masked.system.imports import refuse_during_import

_UNSEEDED_MESSAGE = (
    "reset ignores its seed: the same seed and the same actions gave different episodes. It trains all "
    "the same, but no run will repeat.\n"
    "Call super().reset(seed=seed), draw only from self.np_random, and keep nothing from the last episode."
)
_ENCODINGS = {"category": "one-hot", "flag": "0 or 1"}  # by kind of leaf


@dataclass(frozen=True, kw_only=True)
class Check:
    """What `jm.check` found. Each fault and each hint names its cause, and then the fix.

    Attributes:
      facts: what was seen, such as the spaces and the mask's source, under the labels that are printed
      faults: what would stop a run
      hints: what may make a run learn less, or not repeat
    """

    facts: dict[str, str]
    faults: tuple[str, ...]
    hints: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Whether no fault was found. Hints do not count."""
        return not self.faults

    def __str__(self) -> str:
        entries = [*self.facts.items(), *(("hint", text) for text in self.hints)]
        entries += [("FAULT", text) for text in self.faults]
        lines = [f"{name:14}{textwrap.indent(text, ' ' * 14).lstrip()}" for name, text in entries]
        return "\n".join([*lines, *["No faults found."] * self.ok])


def check(env: Any, /, **overrides: Any) -> Check:
    """Play random legal episodes for a few seconds, and print and return what was found.

    Args:
      env: whatever a config's `env` takes
      overrides: any config key, such as `env_kwargs`, `mask`, `seed` or `quiet`

    Raises:
      UsageError: if there is no such environment to check
    """
    refuse_during_import("jm.check")
    config = resolve({"env": env}, overrides)
    make = env_factory(config.env, config.env_kwargs, config.old_gym)
    found: list[tuple[str, str]] = []
    made = None
    try:
        made = make.as_given()
        made = make.adapt(made)  # if this fails, there is an environment, and the fault is its own
        with ExitStack() as stack:
            if isinstance(made, gym.Env) and not is_env_instance(env):
                stack.callback(made.close)
            for finding in _findings(make, made, config):
                found.append(finding)
    except UsageError as error:
        if made is None:
            raise
        found.append(("fault", str(error)))
    except Exception as error:
        fault = f"The environment raised {describe_error(error)}.\nCorrect that, and check again."
        found.append(("fault", fault))
    result = Check(
        facts={kind: text for kind, text in found if kind not in ("fault", "hint")},
        faults=tuple(text for kind, text in found if kind == "fault"),
        hints=tuple(text for kind, text in found if kind == "hint"),
    )
    if not config.quiet:
        print(result)
    return result


def _findings(make: EnvFactory, made: Any, config: Config) -> Iterator[tuple[str, str]]:
    """Yield each finding as its kind and its text. The kind is `fault`, `hint`, or the name of a fact.

    `made` is the environment that `make` gave. A fault that leaves no way on is raised.
    """
    rng, is_jax = generator(config.seed, Stream.PROBE), isinstance(made, Env)
    settings = InterfaceSettings.of(config)
    if not is_jax:
        gym_calls.check_kind(made)
    with np.printoptions(threshold=20, edgeitems=2):
        described = {"observations": str(made.observation_space), "actions": str(made.action_space)}
    yield from described.items()
    env: Any
    if isinstance(made, GameEnv):
        interface, env = jax_probe.probe(made, settings), (game := on_host(made.game)())
        info, each = find_game_info(game, settings), (interface,) * len(game.names)
        check_first_steps(env, interface, rng)  # which compiles it
    elif is_jax:
        env, interface, info = AsGym(made), jax_probe.probe(made, settings), None
        env.compile()
    else:
        game, (env, interface, info, each) = made.unwrapped, probe_on_host(made, settings, rng)
        if not is_env_instance(config.env) and _makes_same_object(make, made):
            yield "fault", SAME_OBJECT_MESSAGE
    if info:
        whose = (
            f"lengths and returns are those of the role {info.role}"
            if env is not game and info.roles
            else ("lengths count every seat's moves, and returns are the first seat's")
        )
        yield "seats", f"{info.seats}; {whose}"
    yield "mask", interface.describe_mask(sought=config.mask == "auto")
    if candidates := find_parts(interface.task, config.network).candidates:
        yield "candidates", str(candidates)
    yield "network sees", _describe_inputs(interface, config)
    search = look_for_mask(env, interface, settings, rng)
    if search.refusal:  # which `play_randomly` reports as the fault
        search = search._replace(is_conclusive=False)
    yield from (("fault", x) for x in get_mask_errors(search, interface, settings))
    hints = [] if search.is_conclusive else list(search.hints)
    hints += undeclared_hints(gym_calls.reset(env, None)[0], env.observation_space, interface)
    yield from (("hint", x) for x in hints)

    play = play_randomly(env, interface, rng)
    if play.returns:
        yield "episodes", f"{len(play.returns):,} of random legal play, in {len(play.rows):,} steps"
        yield "lengths", _describe_range(play.lengths)
        yield "returns", _describe_range(play.returns)
    if len(play.rows):
        if not interface.actions.continuous:
            name = "legal values" if interface.actions.factored else "legal actions"
            yield name, _describe_range(interface.actions.count_legal(play.rows["mask"]))
        note = ", called one at a time; far more inside jit" if is_jax else ""
        speed = len(play.rows) / max(play.seconds, 1e-9)
        yield "speed", f"{speed:,.0f} steps/s in the environment itself{note}"
    if play.fault:
        yield "fault", play.fault
    if play.refusal and interface.task.masked:
        fix = "Make the mask and step agree, if that is a refusal; otherwise correct step."
        yield "fault", f"{play.refusal}\n{interface.source} allowed that action. {fix}"
    elif play.refusal:
        fix = "If some are not, add action_masks(), or name the mask's place with mask=..."
        yield "fault", f"{play.refusal}\nThere is no mask, so every action was taken for legal. {fix}"
    if not is_deterministic(env, interface, rng):
        yield "hint", _UNSEEDED_MESSAGE
    if info and not (play.fault or play.refusal):
        yield from check_game(game, info, each, rng)
        for role, (seat, *_) in list(info.roles.items())[1:] if not is_jax else ():
            seated = SeatedEnv(lambda: NonClosing(made), each, against_random(replace(info, role=role)))
            own = play_randomly(seated, each[seat], rng)
            hints = list(find_hints(own, each[seat], seated.observation_space, config.network))
            yield from (("hint", f"As {role}: {x}") for x in hints)
            yield from (("fault", f"As {role}: {x}") for x in (own.fault, own.refusal) if x)
    yield from (("hint", x) for x in find_hints(play, interface, env.observation_space, config.network))
    if not (play.fault or play.refusal) and _can_try_illegal_actions(config.env, made):
        yield from (("hint", x) for x in _find_inversion_hints(env, interface, rng))


def _can_try_illegal_actions(env_setting: Any, made: Any) -> bool:
    """Return whether the mask is the user's own, and no library's native code would get an illegal action."""
    prefix = (
        env_setting.partition("/")[0].lower()
        if isinstance(env_setting, str) and ":" not in env_setting
        else ""
    )
    is_library_game = type(made).__module__.startswith("jaxrl_masked.envs.libraries.")
    return prefix not in ("builtin", *LIBRARIES) and not is_library_game


def _find_inversion_hints(env: Any, interface: Interface, rng: np.random.Generator) -> list[str]:
    """Return `find_inversion_hints` for `env`, or for a single environment if it is a vector."""
    if not isinstance(vector := env.unwrapped, VectorEnvSlots):
        return list(find_inversion_hints(env, interface, rng))
    with vector.single() as single:
        return [] if single is vector else list(find_inversion_hints(single, interface, rng))


def _makes_same_object(make: EnvFactory, made: Any) -> bool:
    """Whether `make` returns the environment that it has `made` already, where training needs a new one."""
    other = make()
    if original_env(other) is not original_env(made):
        other.close()
        return False
    return not isinstance(made, VectorEnvSlots)


def _describe_inputs(interface: Interface, config: Config) -> str:
    """A line for each array that the network is given, with its shape and how it is encoded."""
    task, network = interface.task, config.network
    parts, lines = find_parts(task, network), []
    for path, leaf in leaves(task.obs):
        how = "standardised" if parts.standardizes(path, leaf, network) else "raw"
        how = _ENCODINGS.get(leaf.kind, "embedded" if path in parts.embedded else how)
        how += ", convolved" if path in parts.convolved else ""
        how += ", and as a set of ids" if path in parts.with_ids else ""
        how += ", and as a row for each action" if path in parts.per_action else ""
        how += ("", ", row by row", ", pair by pair")[parts.item_axes(path)]
        for x in (x for x in parts.sets_and_graphs if path in x.flags):
            how = f"which {'rows' if x in parts.sets else 'edges'} are there"
        for graph in (x for x in parts.graphs if path == x.links):
            how = f"the edges between the rows of {describe(graph.nodes.roots[0])}"
        lines.append(f"{describe(path)} {leaf.dtype}[{', '.join(map(str, ('T', 'B', *leaf.shape)))}], {how}")
    lines += [f"{interface.critic.source}, which only the critic sees"] if interface.critic else []
    if task.actions.max_legal and parts.candidates is None:
        lines += [f"the previous action [T, B, {INPUT_WIDTH}], embedded"] * network.sees_prev_action
        lines += [f"the legal actions [T, B, {INPUT_WIDTH}], embedded and summed"] * network.mask_input
        return "\n".join(lines)
    if network.sees_prev_action and parts.candidates is None:
        how = "scaled" if task.actions.continuous else "one-hot"
        lines.append(f"the previous action [T, B, {task.actions.width}], {how}")
    if network.mask_input and task.masked:
        lines.append(f"the mask [T, B, {task.actions.width}]")
    return "\n".join(lines)


def _describe_range(values: Any) -> str:
    return f"{np.min(values):.4g} to {np.max(values):.4g}, mean {np.mean(values):.4g}"
