"""Runners, which collect a rollout and learn from it. Only here does the kind of environment matter.

Within `with runner.playing(rng)`, call `begin` once, and then `iterate` with the state that was last
begun with or returned. Its other results are on the host.
`start_compiling` may come first, before the state is made.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jaxrl_masked.agents.contract import Agent
from jaxrl_masked.core.types import Tree
from jaxrl_masked.envs.games.batch import GameBatch
from jaxrl_masked.envs.gym.batch import GymBatch
from jaxrl_masked.envs.gym.vector import VectorBatch
from jaxrl_masked.envs.gym.workers import WorkerBatch
from jaxrl_masked.envs.jax.env import Env
from jaxrl_masked.envs.opening import OpenedEnv
from jaxrl_masked.rollouts.collector_group import CollectorGroup
from jaxrl_masked.rollouts.device_runner import DeviceRunner
from jaxrl_masked.rollouts.host_runner import HostRunner
from jaxrl_masked.rollouts.looped_runner import LoopedRunner

Runner = DeviceRunner | HostRunner
Batch = GymBatch | VectorBatch | WorkerBatch


def make_runner(
    opened: OpenedEnv,
    agent: Agent,
    *,
    workers: int = 0,
    timeout: float | None = None,
    watch: Callable[[np.ndarray], None] | None = None,
    params: Callable[[], Tree] | None = None,
    iterations_per_call: int = 1,
    children: Sequence[Any] = (),
) -> Runner:
    """The runner that suits the environment.

    Args:
      workers, timeout: the processes that step Gymnasium environments, and the seconds that a step may take
      watch: is shown each rollout, as `[T + 1, B]` records
      params: gives a JAX environment's params for each rollout, if they change; all must be arrays
      iterations_per_call: on a JAX environment, the most that one compiled call can make
      children: processes that may each step and act in a share of Gymnasium environments
    """
    env, interface = opened.env, opened.interface
    if isinstance(env, Env) and iterations_per_call > 1:
        return LoopedRunner(env, interface, agent, watch, params, capacity=iterations_per_call)
    if isinstance(env, Env):
        return DeviceRunner(env, interface, agent, watch, params)
    own_batch = partial(make_batch, opened, workers=workers, timeout=timeout)
    step_timeout = None if workers else timeout  # a WorkerBatch has its own
    make_group = partial(CollectorGroup, own_batch, env, interface, children=children, timeout=step_timeout)
    return HostRunner(make_group, interface, agent, watch)


def make_batch(
    opened: OpenedEnv, seeds: list[int], *, workers: int = 0, timeout: float | None = None
) -> Batch:
    """A new Gymnasium environment for each of the `seeds`, in the kind of batch that suits them."""
    assert not isinstance(opened.env, Env)
    if workers and not opened.slots:
        games = (GameBatch, opened.policies) if opened.policies else ()
        return WorkerBatch(opened.env, opened.interface, seeds, min(workers, len(seeds)), timeout, *games)
    if opened.policies:
        return GameBatch(opened.env, opened.interface, seeds, policies=opened.policies)
    whole_vector = opened.slots == len(seeds)  # otherwise only its first slot is played
    return (VectorBatch if whole_vector else GymBatch)(opened.env, opened.interface, seeds)
