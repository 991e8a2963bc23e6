"""Probing a JAX environment, to find its mask and check its shapes before the learner compiles."""

import inspect
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import spaces

from jaxrl_masked.codec import jax_rows
from jaxrl_masked.codec.action_spaces import actions_of
from jaxrl_masked.codec.building import InterfaceSettings, build_interface
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.codec.mask_sources import MaskSource, sources_in_obs
from jaxrl_masked.codec.spaces import subspaces
from jaxrl_masked.envs.jax.env import Env
from jaxrl_masked.errors import UsageError


def probe(env: Env, settings: InterfaceSettings) -> Interface:
    """The environment's interface, found by tracing `reset` and `step`. Nothing is compiled."""
    actions, mask, space = actions_of(env.action_space), settings.mask, env.observation_space
    for name, part in [("obs", space), *subspaces(space)]:
        is_seen = not any(
            f"{name}.".startswith(f"{x}.") for x in (*settings.ignore, mask, *sources_in_obs(space))
        )
        if is_seen and isinstance(part, spaces.Sequence | spaces.Graph):
            raise UsageError(
                f"{name} is a {type(part).__name__}, but arrays in a jm.Env have fixed shapes.\n"
                "Pad it, as Dict(rows=Box(..., (N, features)), present=MultiBinary(N)), and set "
                "network.padded_rows=true. A graph is a Dict with such nodes, and an edge list that is "
                "padded with -1 and named in network.edges."
            )
    if settings.info_keys:
        raise UsageError("info_keys is set, but a jm.Env has no info.\nLeave it out.")
    if (settings.critic_input or "").startswith("info"):
        raise UsageError("network.critic_input is in the info, but a jm.Env has none.\nUse obs.KEY.")
    if mask.startswith(("method", "info")):
        raise UsageError(f"mask={mask} is for Gymnasium, but this is a jm.Env.\nUse mask=auto.")
    for name, arguments in {"reset": ("key", "params"), "step": ("key", "state", "action", "params")}.items():
        try:
            inspect.signature(getattr(env, name)).bind(*arguments)
        except TypeError:
            raise UsageError(f"The jm.Env's {name} must be a function of ({', '.join(arguments)}).") from None
    interfaces = []

    def trace() -> None:
        key = jax.random.key(0)
        state, first = jax_rows.check_result(env.reset(key, env.params), "reset")
        action = jax_rows.decode_action(actions, jnp.zeros(actions.code.shape, actions.code.base))
        next_state, second = jax_rows.check_result(env.step(key, state, action, env.params), "step")
        _check_states(state, next_state)
        in_timestep = [] if first.mask is None and second.mask is None else ["timestep"]
        sources = sources_in_obs(space, first.obs) + in_timestep if mask == "auto" else [mask]

        def sample(source: MaskSource) -> Any:
            return source.find_in(first.obs) if source.root == "obs" else first.mask

        interfaces.append(build_interface(space, env.action_space, settings, sources, sample))
        for timestep in (first, second):
            jax_rows.raw_row(interfaces[0], timestep)

    jax.eval_shape(trace)
    return interfaces[0]


def _check_states(from_reset: Any, from_step: Any) -> None:
    """Refuse states that differ in structure, shape or dtype, since `lax.scan` could not carry them."""
    before, after = (jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", s) for s in (from_reset, from_step))
    if jax.tree.flatten(before) != jax.tree.flatten(after):
        fix = "Give it the same structure, shapes and dtypes in both."
        raise UsageError(f"The jm.Env's state is {before} from reset, but {after} from step.\n{fix}")
