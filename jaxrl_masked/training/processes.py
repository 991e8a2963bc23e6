"""How many processes step and act in a run's Gymnasium environments."""

import gymnasium as gym
import jax

from jaxrl_masked.config.schema import Config
from jaxrl_masked.envs.jax.env import Env
from jaxrl_masked.training.memory_check import state_shapes, tree_bytes
from jaxrl_masked.training.setup import Setup

_MIN_ROWS = 128  # of a rollout in each process, which pay for waking it
_BYTES_PER_ROW = 4096  # of weights that can be sent in the time that sharing one row saves
# Packages whose environments share no state with each other. Any other code stays in the user's process.
_INDEPENDENT_PACKAGES = {"gymnasium", "minigrid", "open_spiel", "pettingzoo", "popgym", "rlcard"}


def count_processes(setup: Setup, max_count: int) -> int:
    """Return the largest process count, up to `max_count`, with equal shares that are worth the exchange."""
    config, agent, opened = setup.config, setup.agent, setup.opened
    placed_by_user = config.devices is not None or config.workers or config.hosts > 1
    if max_count == 1 or placed_by_user or agent.for_acting is None or jax.default_backend() != "cpu":
        return 1
    if not isinstance(config.network.encoder, str):  # a user's own may hold what JAX cannot export
        return 1
    if opened is None or isinstance(opened.env, Env) or _get_package(config) not in _INDEPENDENT_PACKAGES:
        return 1
    if setup.opponent and setup.opponent.has_players:
        return 1
    size = tree_bytes(agent.for_acting(state_shapes(agent)))
    rows = agent.num_envs * agent.rollout_length
    limit = min(max_count, agent.num_envs // 2, rows // _MIN_ROWS, 1 + _BYTES_PER_ROW * rows // max(size, 1))
    return max((count for count in range(2, limit + 1) if agent.num_envs % count == 0), default=1)


def _get_package(config: Config) -> str | None:
    """Return the package that holds all the code of `config.env`, or None if any may be the user's."""
    if not isinstance(config.env, str) or ":" in config.env:
        return None
    spec: gym.envs.registration.EnvSpec | None = gym.registry.get(config.env)
    if spec is None:
        return config.env.partition("/")[0].lower()
    entry_point = spec.entry_point
    module = entry_point if isinstance(entry_point, str) else getattr(entry_point, "__module__", "")
    return None if spec.additional_wrappers else module.replace(":", ".").partition(".")[0]
