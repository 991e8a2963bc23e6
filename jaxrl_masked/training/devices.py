"""How many devices a run uses."""

import jax
import jax.numpy as jnp

from jaxrl_masked.codec import jax_rows
from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.config.schema import Config, agent_settings
from jaxrl_masked.envs.jax.env import Env
from jaxrl_masked.envs.opening import OpenedEnv
from jaxrl_masked.errors import UsageError
from jaxrl_masked.networks.network import make_actor_critic
from jaxrl_masked.runtime.callbacks import has_host_callback


def count_devices(config: Config, opened: OpenedEnv | None, cores: int | None = None) -> int:
    """The devices of each host: the user's own number, checked, or for auto those of `cores` that help."""
    spec, there, wanted = AGENTS[config.agent], jax.local_devices(), config.devices
    if wanted is None:
        available = min(len(there), cores or len(there)) if there[0].platform == "cpu" else 1
        wanted = spec.useful_devices(agent_settings(config), available)
        wanted = 1 if wanted > 1 and calls_python(opened, config.network) else wanted
        if config.hosts == 1:
            return wanted
    if wanted > len(there):
        raise UsageError(
            f"devices is {wanted}, but JAX has {len(there)} ({there[0].platform}).\n"
            f"Lower it or, on a CPU, set JAX_NUM_CPU_DEVICES={wanted} before Python starts."
        )
    if (total := wanted * config.hosts) > 1 and spec.check_devices:
        spec.check_devices(agent_settings(config, devices=total))
        if calls_python(opened, config.network):
            raise UsageError(
                f"The run has {total} devices, but the environment or the encoder has a callback or a debug "
                "print.\nRemove it, or use one device."
            )
    return wanted


def calls_python(opened: OpenedEnv | None, network: NetworkConfig) -> bool:
    """Whether the user's environment or encoder has a host callback, which rules out several devices.

    They would make its calls out of order, and wait for ever for a device whose call raised.
    """
    assert opened  # only an offline agent does without, and that runs on one device
    env, task = opened.env, opened.interface.task

    def users_code() -> None:
        key, code = jax.random.key(0), jnp.zeros(task.actions.code.shape, task.actions.code.base)
        if isinstance(env, Env):
            state, _ = jax_rows.with_strong_types(env.reset(key, env.params))
            env.step(key, state, jax_rows.decode_action(task.actions, code), env.params)
        if not isinstance(network.encoder, str):
            make_actor_critic(task, network).init(key)

    return has_host_callback(users_code)
