"""Small environments and settings that several tests share."""

import contextlib
import csv
import dataclasses
import time
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import psutil
from gymnasium import spaces

import jaxrl_masked as jm
from jaxrl_masked.codec.building import InterfaceSettings
from jaxrl_masked.codec.limits import ItemLimits
from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.config.reading import resolve
from jaxrl_masked.core.outliers import no_extremes
from jaxrl_masked.core.projection import Support
from jaxrl_masked.core.types import Rollout
from jaxrl_masked.envs.opening import open_env
from jaxrl_masked.policy.file import PolicyData
from jaxrl_masked.recordings.dataset import Dataset
from jaxrl_masked.runs import checkpoints
from jaxrl_masked.runtime.seeds import Stream, generator
from jaxrl_masked.training.inheritance import resolve_with_parent
from jaxrl_masked.training.setup import prepare
from jaxrl_masked.training.single import SingleTrainer

ROOT = Path(__file__).parents[1]
TASKS = ROOT / "examples" / "tasks.py"
SMALL = {"encoder_sizes": [8], "memory_sizes": [8], "head_sizes": []}
TINY = {
    "total_steps": 256,
    "num_envs": 4,
    "network": SMALL,
    # Adam compiles sooner, and with the keys that follow the rewards set, no survey is played.
    "ppo": {"rollout_length": 8, "epochs": 1, "minibatches": 2, "optimizer": "adam", "lr": 2e-3}
    | {"gamma": 0.99, "gae_lambda": 0.9, "entropy": 0.01, "value_weight": 0.5},
    "c51": {"rollout_length": 4, "sequence_length": 4, "burn_in": 2, "batch_size": 4, "atoms": 11}
    | {"optimizer": "adam", "gamma": 0.99, "n_step": 3},
    "eval": {"episodes": 4},
}


def fit(**overrides):
    return jm.fit(TINY, **{"quiet": True} | overrides)


def prepared(config=TINY, /, **overrides):
    """The set-up of the run that `jm.fit` would train with the same arguments."""
    return prepare(*resolve_with_parent(config, overrides))


class Trained(NamedTuple):
    policy: jm.Policy
    columns: dict  # of metrics.csv, as arrays


def train(config=TINY, /, **overrides):
    """What `fit` would learn by playing, without the time that a run's folder and its evaluation take."""
    setup, reports = prepared(config, **overrides), []
    runner = setup.make_runner()
    with runner.playing(generator(setup.config.seed, Stream.TRAINING)):
        trainer = SingleTrainer(setup, runner, {})
        while not trainer.done(0):
            if report := trainer.step([0])[0]:
                reports.append(report.columns())
    columns = {name: np.array([line[name] for line in reports]) for name in reports[0]}
    return Trained(jm.Policy(setup.policy_data(trainer.weights(0))), columns)


def rollout_of(obs):
    """A rollout whose real steps have the observations `obs` [T, B], in mid-episode."""
    obs = jax.tree.map(lambda x: jnp.concatenate([x, x[:1]]), obs)
    flags = np.zeros(jax.tree.leaves(obs)[0].shape[:2], bool)
    rows, action = jm.TimeStep(obs=obs, reward=flags * 0.0, terminated=flags, truncated=flags), flags[1:] * 0
    return Rollout(rows=rows, action=action, extras=(), carry=(), prev_action=action[0], first=flags[0])


def weights_of(policy):
    return policy._data.weights


def same_weights(first, second):
    """Whether two policies' weights are equal, bit for bit."""
    return jax.tree.all(jax.tree.map(np.array_equal, weights_of(first), weights_of(second)))


def assert_close_weights(first, second, rtol=1e-5):
    weights = weights_of(first), weights_of(second)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=rtol, atol=1e-5), *weights)


def lines(run):
    """Those of a run's metrics.csv, as text, without what depends on the clock."""
    table = csv.DictReader(Path(run, "metrics.csv").read_text().splitlines())
    return [{name: x for name, x in line.items() if "second" not in name} for line in table]


def checkpoints_of(run):
    """The latest first."""
    return checkpoints.list_checkpoints(Path(run, "checkpoints"))


def opened(env, mask="auto", room=None, **kwargs):
    return open_env(env, kwargs, InterfaceSettings(mask, limits=room or ItemLimits()), 0)


def untrained(env, mask="auto", seed=0, max_rows=None, agent="ppo", keys=None, **network):
    """A policy with large random weights, so that every input sways its answers."""
    config = NetworkConfig(**SMALL | network)
    settings = InterfaceSettings.of(resolve({"mask": mask, "max_rows": max_rows, "network": config}, keys))
    interface = open_env(env, {}, settings, 0).interface
    head = {"atoms": 5, "rank": 2, "dueling": True} if agent == "c51" else {}
    model = PolicyData(agent=agent, interface=interface, network=config, head=head, weights=None)
    shapes = model.weight_shapes()
    units = (
        {"support": Support(*np.float32([-1, 1])), "epsilon": np.float32(0.1)}
        if head
        else {"value_scale": np.ones((), np.float32)}
    )

    def statistic(path, x):
        return no_extremes(x.shape[1:]) if "extremes" in str(path[-1]) else np.ones(x.shape, x.dtype)

    rng = np.random.default_rng(seed)
    weights = shapes._replace(
        params=jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(x.dtype), shapes.params),
        normalizer=jax.tree.map_with_path(statistic, shapes.normalizer),
        **units,
    )
    return jm.Policy(dataclasses.replace(model, weights=weights))


class Counter(gym.Env):
    """Shows t, pays t, and ends at t = `length`. Each other keyword replaces one thing from t = `at` on."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = spaces.Discrete(3)

    def __init__(self, length=3, ending="terminated", at=0, **replaced):
        self.length, self.ending, self.at, self.replaced = length, ending, at, replaced
        self.observation_space = replaced.get("space", self.observation_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._shown()

    def step(self, action):
        self.t += 1
        obs, info = self._shown()
        flags = (
            self.t == self.length and self.ending in (kind, "both") for kind in ("terminated", "truncated")
        )
        return obs, self._value("reward", float(self.t)), *flags, info

    def _shown(self):
        mask = self._value("mask", [1, 0, 1] if self.t < self.length else [0, 0, 0])
        return self._value("obs", np.array([self.t], np.float32)), {} if mask is None else {
            "action_mask": mask
        }

    def _value(self, name, usual):
        return self.replaced.get(name, usual) if self.t >= self.at else usual


def jax_counter(length=3, ending="terminated", at=0, **replaced):
    """`Counter`, in JAX."""

    def shown(t):
        usual = {"obs": t[None] * 1.0, "mask": jnp.array([1, 0, 1]) * (t < length), "reward": t * 1.0}
        given = {
            k: jnp.where(t >= at, jnp.array(replaced[k]), v) if k in replaced else v for k, v in usual.items()
        }
        flags = {kind: (t == length) & (ending in (kind, "both")) for kind in ("terminated", "truncated")}
        return t, jm.TimeStep(**given, **flags)

    return jm.Env(
        reset=lambda key, params: shown(jnp.int32(0)),
        step=lambda key, t, action, params: shown(t + 1),
        observation_space=Counter.observation_space,
        action_space=Counter.action_space,
    )


def jax_duel():
    """Two seats make five moves in turn. Each wins its action from the other, and may not repeat the last.

    It compiles in half the time that pgx's smallest game takes.
    """

    def step(key, state, action, params):
        return (state[0] + 1, jnp.int32(action)), jnp.where(jnp.arange(2) == state[0] % 2, 1.0, -1.0) * action

    return jm.Game(
        seats=2,
        reset=lambda key, params: (0, 0),
        step=step,
        turn=lambda state: jnp.where(state[0] >= 5, -1, state[0] % 2),
        observe=lambda state, seat: jnp.stack(state) * 1.0,
        mask=lambda state: jnp.arange(3) != state[1],
        observation_space=spaces.Box(0, 9, (2,)),
        action_space=spaces.Discrete(3),
        hidden_information=False,
    )


class Sampler(gym.Env):
    """Five steps of random draws from any space, with actions that count from -1."""

    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        assert type(action) is int and action in (-1, 0, 1)
        self.t += 1
        return self.observation_space.sample(), action, self.t == 5, False, {}


def scripted(obs, *, mask, env):
    """Plays any of the example tasks."""
    return env.scripted()


def lowest(obs, *, mask, env):
    return mask.argmax() + (env.action_space.start if isinstance(env, gym.Env) else 0)


def dataset(data, env=None, **keys):
    config = resolve({"agent": "bc", "imitation.data": data} | keys)
    expected = env and opened(env, config.mask, ItemLimits(config.max_rows)).interface
    rewarded = AGENTS[config.agent].replays_demos
    return Dataset(config.imitation, InterfaceSettings.of(config), expected, rewarded)


def until(found, seconds=300, pause=0.05):
    for _ in range(round(seconds / pause)):
        if result := found():
            return result
        time.sleep(pause)
    raise TimeoutError


def listening(commands):
    """Every address at which those processes or their children listen, from now until they end."""
    found = set()

    def ended():
        for command in commands:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(command.pid)
                for x in (process, *process.children(recursive=True)):
                    found.update(c.laddr.ip for c in x.net_connections() if c.status == psutil.CONN_LISTEN)
        return all(command.poll() is not None for command in commands)

    try:
        until(ended, pause=0.2)  # each look reads all of this machine's processes
    finally:
        for command in commands:
            command.kill()
    return {address.removeprefix("::ffff:") for address in found}
