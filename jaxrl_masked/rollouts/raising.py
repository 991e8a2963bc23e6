"""A collector that raises its own faults, for a user's loop in which nothing else looks at them."""

from typing import Any

import jax
from jax import Array

from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.core.types import Rollout, Tree
from jaxrl_masked.rollouts.collector import Collector, CollectorState, Fault
from jaxrl_masked.rollouts.device_runner import fault_error


def raising_faults(collector: Collector, interface: Interface, num_envs: int) -> Collector:
    """The `collector`, with a call back to the host after each of its own, which raises for a faulty row."""

    def check(fault: Fault) -> None:
        if (fault := jax.device_get(fault)).found.any():
            raise fault_error(interface, fault, num_envs)

    def init(key: Array) -> CollectorState:
        envs = collector.init(key)
        jax.debug.callback(check, envs.fault)
        return envs

    def collect(state: Tree, envs: Any, key: Array) -> tuple[CollectorState, Rollout]:
        envs, rollout = collector.collect(state, envs, key)
        jax.debug.callback(check, envs.fault)
        return envs, rollout

    return Collector(init=init, collect=collect)
