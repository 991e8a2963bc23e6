"""The `num_envs` of a run whose user set none, on an accelerator or in self-play."""

from contextlib import suppress
from dataclasses import replace

from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.config.schema import Config, agent_settings
from jaxrl_masked.errors import UsageError
from jaxrl_masked.runtime.tuning import tuning
from jaxrl_masked.training import memory_check

MIN_ITERATIONS = 500  # that `total_steps` must leave
_SELF_PLAY_ENVS = 128  # at most, since a game's outcome is noisy, and the opponent moves with each update
_MEMORY_SHARE = 1 / 16  # of a device's, for the lower bound on an update, which may take many times that


def with_default_envs(config: Config, interface: Interface, *, on_device: bool, self_play: bool) -> Config:
    """The config with `num_envs` doubled as often as the device, `total_steps` and the agent allow.

    Args:
      on_device: whether the agent plays a JAX environment
      self_play: whether it plays itself in all the seats of a game
    """
    spec, settings = AGENTS[config.agent], agent_settings(config)
    wanted = max((tuning().max_default_envs or 0) * settings.devices * on_device, _SELF_PLAY_ENVS * self_play)
    if not wanted:
        return config
    rows = min(config.total_steps // MIN_ITERATIONS, spec.max_default_rows(settings.own))
    most = int(min(wanted, rows // settings.own.rollout_length))
    available = _MEMORY_SHARE * memory_check.device_bytes(1) * settings.devices
    for doublings in range((most // config.num_envs).bit_length() - 1, 0, -1):
        with suppress(UsageError):  # the user's other keys do not go with so many
            larger = replace(config, num_envs=config.num_envs << doublings)
            if settings.devices > 1 and spec.check_devices:
                spec.check_devices(agent_settings(larger))
            update = spec.update_size(agent_settings(larger))
            if memory_check.update_bytes(interface, config.network, update) <= available:
                return larger
    return config
