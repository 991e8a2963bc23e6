"""All that a run needs, opened and checked before anything is compiled or written."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from jax import Array

from jaxrl_masked.agents.contract import Agent, Traced
from jaxrl_masked.agents.extra_loss import load_function
from jaxrl_masked.agents.registry import make_agent
from jaxrl_masked.codec.building import InterfaceSettings
from jaxrl_masked.codec.columns import merge_columns
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.config.parsers import as_tuple
from jaxrl_masked.config.paths import names_code
from jaxrl_masked.config.schema import Config, agent_settings, evaluation_env
from jaxrl_masked.core.types import Rollout, Tree, as_key
from jaxrl_masked.envs.gym.probe import PROBE_STEPS
from jaxrl_masked.envs.jax.env import Env
from jaxrl_masked.envs.loading import is_env_instance
from jaxrl_masked.envs.opening import OpenedEnv, open_env
from jaxrl_masked.errors import UsageError, key_conflict
from jaxrl_masked.evaluation.evaluator import Evaluator
from jaxrl_masked.evaluation.players import RandomPlayer
from jaxrl_masked.policy.file import PolicyData
from jaxrl_masked.policy.resizing import suited_to
from jaxrl_masked.recordings.dataset import Dataset
from jaxrl_masked.recordings.stream import StreamPosition, shuffled_forever, stream_rollouts
from jaxrl_masked.rollouts.runner import Runner, make_runner
from jaxrl_masked.runtime.compiling import compiler_options
from jaxrl_masked.runtime.named_arrays import named_arrays, restore_like
from jaxrl_masked.runtime.seeds import Stream, generator, key_data
from jaxrl_masked.self_play.loading import Opponent, load_opponent
from jaxrl_masked.self_play.opponents import TrainingOpponents
from jaxrl_masked.self_play.settings import resolve_self_play, self_play_kind
from jaxrl_masked.system.forks import check_not_forked
from jaxrl_masked.training import hosts
from jaxrl_masked.training.default_envs import with_default_envs
from jaxrl_masked.training.defaults import needs_survey, with_task_defaults
from jaxrl_masked.training.devices import count_devices
from jaxrl_masked.training.inheritance import (
    Inheritance,
    adopt,
    inherit,
    with_stored_bounds,
    with_trained_sizes,
)
from jaxrl_masked.training.memory_check import check_memory
from jaxrl_masked.training.split import Split, split_episodes


class Setup(NamedTuple):
    """A run's environment, data, agent and opponents, ready to train."""

    config: Config  # with the mask's source, the opponent and the task's defaults resolved
    mask_was_sought: bool
    interface: Interface
    agent: Agent
    opened: OpenedEnv | None  # an offline agent needs no environment
    dataset: Dataset | None
    split: Split | None  # for an offline agent
    inherited: Inheritance | None = None
    opponent: TrainingOpponents | None = None  # in a game
    eval_opponent: Opponent | None = None
    eval_opened: OpenedEnv | None = None  # which is `opened`, unless the `eval` section says otherwise

    @property
    def on_device(self) -> bool:
        """Whether it trains by playing a JAX environment."""
        is_jax = self.opened is not None and isinstance(self.opened.env, Env)
        return self.opponent.in_jit if self.opponent else is_jax and self.split is None

    @property
    def opponents_change(self) -> bool:
        """Whether the host gives a game's opponents new weights between rollouts."""
        return self.opponent is not None and self.opponent.change

    @property
    def role(self) -> str | None:
        """The one that it trains, in a game with roles."""
        return self.opened.game.role if self.opponent and self.opened and self.opened.game else None

    def played(self) -> OpenedEnv:
        """The environment that it trains in. A game is seated."""
        assert self.opened
        return self.opponent.seated() if self.opponent else self.opened

    def jax_env(self) -> tuple[Env, Interface]:
        """That environment, which must be in JAX, and the interface of its rows."""
        played = self.played()
        assert isinstance(played.env, Env)
        return played.env, played.interface

    def make_runner(self, **options: Any) -> Runner:
        """The runner of its agent in that environment, with the `options` of `make_runner`."""
        if self.opponents_change:
            options["params"] = partial(getattr, self.opponent, "params")
        return make_runner(self.played(), self.agent, **options)

    def init(self, data: Array, traced: Traced | None = None, fields: dict[str, Tree] | None = None) -> Tree:
        """A new state of the agent, from a key's `data` [2], with what it inherits.

        `fields` are the inherited ones again, for a caller that would have them arguments and not constants.
        """
        state = self.agent.init(as_key(data), traced)
        return adopt(self.agent, state, fields or self.inherited.fields) if self.inherited else state

    def first_state(self, saved: dict[str, np.ndarray] | None = None) -> Tree:
        """The state that a single run starts with, on its devices: a new one, or the `saved` one."""
        options = compiler_options(once=True)
        init = self.agent.shards.jit_sharded(self.init, self.agent.state_axes, compiler_options=options)
        data = key_data(generator(self.config.seed, Stream.WEIGHTS))
        state = init(data, None, self.inherited and self.inherited.fields)
        return state if saved is None else self.restore(state, saved)

    def restore(self, state: Tree, saved: dict[str, np.ndarray]) -> Tree:
        """The `saved` arrays in place of a new `state`'s, but for its traced settings, which may differ."""
        paths = self.agent.traced_paths
        traced = {name: x for name, x in named_arrays(state).items() if name.startswith(paths)}
        return restore_like(state, saved | self.agent.shards.fetch(traced))

    def demos(self, position: StreamPosition | None = None) -> Iterator[Rollout | None]:
        """The recorded rows for each `learn`, from `position` on and without end; or None for each."""
        if self.dataset is None or (shape := agent_settings(self.config).demo_shape) is None:
            return itertools.repeat(None)
        order = shuffled_forever(len(self.dataset), generator(self.config.seed, Stream.IMITATION))
        dense = AGENTS[self.config.agent].replays_demos
        return stream_rollouts(self.dataset, order, shape, dense=dense, position=position)

    def policy_data(self, weights: Tree) -> PolicyData:
        """What a policy with those weights holds."""
        config, game = self.config, self.opened.game if self.opened else None
        plays_itself = AGENTS[config.agent].plays_all_seats and config.self_play.opponent in ("self", "pool")
        return PolicyData(
            agent=config.agent,
            interface=self.interface,
            network=config.network,
            head=self.agent.head,
            weights=weights,
            game=game,
            sampled=bool(game and plays_itself and game.hidden_information and not game.cooperative),
        )


def prepare(
    config: Config,
    parent: PolicyData | None = None,
    cores: int | None = None,
    stored: Interface | None = None,
    *,
    choose_envs: bool = False,
    role: str | None = None,
    **found: Any,
) -> Setup:
    """Open and check all that `config` names, and build its agent.

    Args:
      parent: the policy that `init_from` names
      cores: the most that `devices=auto` may take
      stored: the interface of the checkpoint that the run goes on from
      choose_envs: whether the user set no `num_envs`, so that the run may take more
      role: the one to train, in a game with roles; by default the first
      found: fields of the agent's `AgentSettings`
    """
    check_not_forked()
    parent = parent and parent.of_role(role)
    reading = InterfaceSettings.of(config, parent.interface if parent else stored)._replace(role=role)
    spec, opened, dataset, split = AGENTS[config.agent], _open_env(config, reading), None, None
    if opened and config.hosts > 1:  # whose environments may differ, or ignore their seeds
        opened = opened._replace(rewards=hosts.from_writer(config.hosts, opened.rewards or "") or None)  # type: ignore[arg-type]
    config = with_task_defaults(_with_env_settings(config, opened), opened, parent)
    if choose_envs and opened and not spec.offline:
        self_play = self_play_kind(config, opened.game) is not None
        has_scripts = any(names_code("self_play.opponent", x) for x in as_tuple(config.self_play.opponent))
        config = with_default_envs(
            config,
            opened.interface,
            on_device=isinstance(opened.env, Env) and not has_scripts,
            self_play=self_play,
        )
    found["extra_loss"] = load_function(config.extra_loss)
    found["devices"] = count_devices(config, opened, cores) * config.hosts
    if config.eval.every not in ("auto", None) and (
        spec.offline or (is_env_instance(config.env) and config.eval.env is None)
    ):
        held_out = f"{config.agent} chooses by held-out episodes"
        why = held_out if spec.offline else "env is one object, which is busy training"
        raise UsageError(f"eval.every is set, but {why}.\nLeave it out.")
    if config.imitation.data is not None:
        expected = (
            replace(opened.interface.for_acting(), info_keys=()) if opened else None
        )  # recordings hold no infos
        dataset = Dataset(
            config.imitation, reading._replace(info_keys=(), critic_input=None), expected, spec.replays_demos
        )
        found["demo_returns"] = dataset.return_range
    interface = (opened or dataset).interface  # type: ignore[union-attr]
    found["critic_input"] = interface.critic and interface.critic.leaf
    columns = merge_columns((reading.stored or interface).columns, interface.columns)
    interface = replace(
        interface, columns=merge_columns(columns, dataset.interface.columns if dataset else None)
    )
    interface = with_trained_sizes(interface.for_acting(), reading.stored, parent)
    interface = with_stored_bounds(interface, reading.stored, config.network)
    training = None
    if opened and opened.game and not spec.offline:
        training = _training_opponents(config, opened)
        found["seats"] = opened.seats if training.holds_several else 1
    settings = agent_settings(config, **found)
    if dataset and spec.offline:
        split = split_episodes(dataset.lengths, settings, config.seed)
        settings = replace(settings, total_steps=split.total_steps)
    agent = make_agent(config.agent, interface.task, settings)
    # Each role may keep its mask in another place.
    has_one_mask = opened and all(x.mask == interface.mask for x in opened.interfaces)
    resolved = replace(config, mask=interface.mask) if has_one_mask else config
    setup = Setup(resolved, config.mask == "auto", interface, agent, opened, dataset, split)
    inherited = inherit(parent, str(config.init_from), setup.policy_data(None), agent) if parent else None
    check_memory(agent, interface, config.network, spec.update_size(settings))
    eval_opened = opened and _open_eval_env(config, opened, reading, setup.policy_data(None))
    evaluation = eval_opened and load_opponent("eval.opponent", config.eval.opponent, eval_opened)
    if eval_opened and evaluation and evaluation.has_scripts:  # so that a faulty one is found before training
        evaluator = Evaluator(eval_opened, evaluation, max_steps=PROBE_STEPS, num_envs=1)
        list(evaluator.play(RandomPlayer(), evaluator.seeds(config.seed, range(eval_opened.seats))))
    if training:
        training.copy_from(setup.policy_data(None))
    return setup._replace(
        inherited=inherited, opponent=training, eval_opponent=evaluation, eval_opened=eval_opened
    )


def _training_opponents(config: Config, opened: OpenedEnv) -> TrainingOpponents:
    opponent = load_opponent("self_play.opponent", config.self_play.opponent, opened)
    assert opponent and opened.game
    made = TrainingOpponents(opened, opponent, config.self_play, AGENTS[config.agent].plays_all_seats)
    if config.record is not None and (made.holds_several or opened.game.roles):
        fix = "Record the trained policy with `jaxrl-masked record`."
        raise key_conflict(
            "record", "the run learns from several seats of a game, and a recording holds one", fix
        )
    if config.hosts > 1 and opened.game.roles:
        raise key_conflict("hosts", "the game has roles, which train on one host", "Leave it out.")
    return made


def _open_env(config: Config, reading: InterfaceSettings) -> OpenedEnv | None:
    if (env := config.env) is None:
        return None
    if is_env_instance(env) and not isinstance(env, gym.vector.VectorEnv) and config.num_envs > 1:
        raise UsageError(
            f"env is one {type(env).__name__} object, but num_envs is {config.num_envs}.\n"
            "Give the class, or a function that makes a new one each time it is called."
        )
    opened = open_env(
        env, config.env_kwargs, reading, config.seed, for_training=True, survey=partial(needs_survey, config)
    )
    if config.workers and isinstance(opened.env, Env):
        raise UsageError(
            f"workers is {config.workers}, but a JAX environment runs on the device.\nSet workers=0."
        )
    return opened


def _open_eval_env(
    config: Config, opened: OpenedEnv, reading: InterfaceSettings, policy: PolicyData
) -> OpenedEnv:
    """The environment that the run is evaluated on, which must suit the `policy` from `opened`."""
    if config.eval.env is None and not config.eval.env_kwargs:
        return opened
    reading = reading.with_limits_of(opened.interface, config.network)
    own = open_env(
        *evaluation_env(config), reading._replace(stored=opened.interface, critic_input=None), config.seed
    )
    fix = "Give eval.env and eval.env_kwargs the same spaces. For a Sequence, max_rows must cover both."
    suited_to(policy, own.interface, "env has", "The evaluation's environment has", fix)
    return own


def _with_env_settings(config: Config, opened: OpenedEnv | None) -> Config:
    """The config with what follows from its environment: a vector's own `num_envs`, and a game's opponent."""
    if opened and opened.slots:
        slots = opened.slots * config.hosts
        for key, usual in {"num_envs": (slots, Config().num_envs), "workers": (0,)}.items():
            if getattr(config, key) not in usual:
                raise UsageError(
                    f"{key} is {getattr(config, key)}, but env is a vector environment, which steps its own "
                    f"{slots}.\nLeave {key} out, or give the single environment."
                )
        config = replace(config, num_envs=slots)
    if opened and config.max_legal is None:  # a game's library may have one
        config = replace(config, max_legal=opened.interface.actions.max_legal)
    return replace(config, self_play=resolve_self_play(config, opened and opened.game))
