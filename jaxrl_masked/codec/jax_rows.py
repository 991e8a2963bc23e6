"""Converting a JAX environment's time steps to rows, and checking them.

Compiled code cannot raise. So `passes_checks` only marks the faulty rows, and `row_error` words the
error on the host.
"""

import functools
from dataclasses import replace
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_masked.codec import jax_legal_lists, legal_lists, mask_forms, mask_sources
from jaxrl_masked.codec.interface import CriticInput, Interface, ObsPart
from jaxrl_masked.codec.numbers import as_scalar
from jaxrl_masked.codec.rows import MAX_MAGNITUDE, RowWriter, check_turn, fetch_part, shape_error
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.spec import describe
from jaxrl_masked.core.types import TimeStep
from jaxrl_masked.errors import RowError, UsageError


def check_result(result: Any, call: str) -> tuple[Any, TimeStep]:
    """`with_strong_types(result)`, if what the environment's `call` returned is a state and a time step."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], TimeStep)):
        got = f"{len(result)} values" if isinstance(result, tuple) else "one value"
        fix = "Return (state, jm.TimeStep(obs=..., ...))."
        raise UsageError(f"The jm.Env's {call} returned {got}, not a state and a time step.\n{fix}")
    return with_strong_types(result)


def with_strong_types(result: tuple[Any, Any]) -> tuple[Any, Any]:
    """`result` with its state as arrays of no weak type, so that the types match from call to call."""
    state = jax.tree.map(lambda x: as_array(x, "The state, or a part of it,"), result[0])
    return jax.tree.map(lambda x: jnp.asarray(x, x.dtype), state), result[1]


def decode_action(actions: Actions, code: Array) -> Any:
    """The action that a JAX environment's `step` takes for one `code`."""
    chex.assert_shape(code, actions.code.shape)
    return actions.nest(actions.decode(code, actions.code.base))


def raw_row(interface: Interface, timestep: TimeStep) -> TimeStep:
    """One environment's time step with its shapes checked and its values untouched.

    Its `obs` is a dict of the interface's parts, and its `mask` a list of [A], one for each source. With
    `max_legal` each is [K + 1]: the list, and then the number of legal actions, or -1 for a faulty mask.
    """
    obs = {}
    for part in interface.parts:
        obs[part.field] = as_array(fetch_part(timestep.obs, part.path), describe(part.path))
        if obs[part.field].shape != part.given:
            raise shape_error(part, obs[part.field].shape, part.given)
    sources = (interface.source, *interface.other_sources)
    return TimeStep(
        obs=obs,
        mask=[_read_mask(interface, source, timestep) for source in sources],
        reward=as_scalar(timestep.reward, "the reward", as_array).astype(jnp.float32),
        terminated=as_scalar(timestep.terminated, "terminated", as_array).astype(bool),
        truncated=as_scalar(timestep.truncated, "truncated", as_array).astype(bool),
        turn=timestep.turn,
        critic_input=interface.critic and _read_critic_input(interface.critic, timestep),
    )


def _read_critic_input(critic: CriticInput, timestep: TimeStep) -> Array:
    """The critic's own input [*shape], from one time step's observation."""
    value = as_array(fetch_part(timestep.obs, critic.source.path), critic.source)
    if value.shape != critic.leaf.shape:
        raise RowError(
            f"{critic.source} has shape {value.shape}, but its space calls for {critic.leaf.shape}."
        )
    return value.astype(jnp.float32)


def _read_mask(interface: Interface, source: mask_sources.MaskSource, timestep: TimeStep) -> Array:
    """The mask [A] that `source` names in one time step. With no source, every action is legal."""
    if source.root == "none":
        return jnp.ones(interface.actions.width, bool)
    mask = timestep.mask if source.root == "timestep" else source.find_in(timestep.obs)
    if mask is None:
        raise RowError(f"{source} is missing.\nGive the mask from both reset and step.")
    actions = interface.actions
    if actions.mask_form == "indices" and not mask_forms.is_bool(mask):
        codes, sound = _listed_codes(actions, as_array(mask, source), source)
        if not actions.max_legal:
            flags = jnp.zeros(actions.width, jnp.float32).at[codes].set(1, mode="drop")
            return jnp.where(sound, flags, jnp.nan)
        legal, count = jax_legal_lists.from_codes(
            jnp.where(codes < actions.width, codes, -1), actions.max_legal
        )
    else:
        flags = mask_forms.flatten_mask(mask, actions, source, as_array)
        if not actions.max_legal:
            return flags
        sound = jnp.bool_(True) if flags.dtype == bool else ((flags == 0) | (flags == 1)).all()
        legal, count = jax_legal_lists.from_flags(flags == 1, actions.max_legal)
    return jnp.append(legal, jnp.where(sound, count, -1)).astype(jnp.int32)


def row_mask(actions: Actions, raw: TimeStep) -> Array:
    """The mask as rows hold it, [..., A] or [..., K], from the `raw` rows [...] of `raw_row`."""
    chex.assert_shape(raw.mask[0], (..., actions.mask_size + bool(actions.max_legal)))
    return raw.mask[0][..., :-1] if actions.max_legal else raw.mask[0] == 1


def _listed_codes(actions: Actions, legal: Array, name: object) -> tuple[Array, Array]:
    """The codes [N] in `legal` [N] or [N, P], with A for padding, and whether it is a list of actions, []."""
    if legal.ndim == 0 or legal.size != len(legal) * actions.parts:
        fix = f"List the legal actions along the first axis, and pad with {mask_forms.PADDING}."
        raise RowError(f"{name} has shape {legal.shape}, but mask_form is indices.\n{fix}")
    values = legal.reshape(len(legal), actions.parts)
    digits, counts = values - np.array([actions.low], np.int32), np.array([actions.counts], np.int32)
    in_space = ((digits >= 0) & (digits < counts) & (digits == digits.astype(jnp.int32))).all(1)
    codes = jnp.where(in_space, digits.astype(jnp.int32) @ actions.strides, actions.width)
    sound = (in_space | (values == mask_forms.PADDING).all(1)).all()
    if actions.parts == 1:
        sound &= jnp.logical_not(mask_forms.looks_like_flags(values[:, 0], actions))
    return codes, sound


def as_array(value: Any, name: object) -> Array:
    """`value` as a JAX array. Errors call it `name`."""
    try:
        return jnp.asarray(value)
    except (TypeError, ValueError):
        raise RowError(
            f"{name} is a {type(value).__name__}, but in a jm.Env it must be an array.\n"
            "Group arrays in a NamedTuple, a dict or another pytree, and observations as their space does."
        ) from None


def network_obs(interface: Interface, raw_obs: dict[str, Array]) -> Any:
    """The observation as the network sees it [...], from the `obs` [...] of `raw_row`."""
    fields = {part.field: _without_mask(part, raw_obs).astype(part.leaf.dtype) for part in interface.parts}
    return interface.nest(fields)


def _without_mask(part: ObsPart, raw_obs: dict[str, Array]) -> Array:
    """The part's array in `raw_obs`, less the slice that is the mask, if it has one."""
    chex.assert_shape(raw_obs[part.field], (..., *part.given))
    return raw_obs[part.field] if part.keep is None else raw_obs[part.field][..., part.keep]


def passes_checks(interface: Interface, raw: TimeStep) -> Array:
    """Which of the `raw` rows [T, B], from `raw_row`, are sound: [T, B] bool."""
    chex.assert_rank(raw.reward, 2)
    (mask, *others), actions = raw.mask, interface.actions
    checks = [
        jnp.abs(raw.reward) <= MAX_MAGNITUDE,
        raw.last | actions.has_legal_action(row_mask(actions, raw)),
    ]
    if actions.max_legal:
        checks += [raw.terminated | ((mask[..., -1] >= 0) & (mask[..., -1] <= actions.max_legal))]
    else:
        checks += [raw.terminated | ((mask == 0) | (mask == 1)).all(2)]
    checks += [raw.last | (mask == other).all(2) for other in others]
    if raw.turn:
        is_seat = (raw.turn.seat >= 0) & (raw.turn.seat < raw.turn.out.shape[2])
        checks += [is_seat, jnp.abs(raw.turn.rewards) <= MAX_MAGNITUDE]
    if interface.critic:
        checks.append(jnp.abs(raw.critic_input) <= MAX_MAGNITUDE)
    for part in interface.parts:
        x = _without_mask(part, raw.obs)
        stored = x.astype(part.leaf.dtype)
        checks.append(jnp.abs(stored) <= MAX_MAGNITUDE if part.leaf.dtype == "float32" else stored == x)
        if part.leaf.kind != "quantity":
            low, high = (bound[None, None] for bound in part.leaf.bounds)
            checks.append((stored >= low) & (stored <= high))
    return functools.reduce(jnp.logical_and, [ok.all(tuple(range(2, ok.ndim))) for ok in checks])


def row_error(interface: Interface, raw: TimeStep) -> RowError:
    """The error for `raw`, one row from `raw_row` that does not pass the checks."""
    try:
        _check_on_host(interface, raw)
    except RowError as problem:
        return problem
    return RowError("The observation does not fit its space's dtype.\nGive values within the space.")


def _with_flags(interface: Interface, raw: TimeStep) -> TimeStep:
    """One `raw` row on the host, with flags in place of its lists. One that lost anything is a RowError."""
    actions, masks = interface.actions, []
    for source, listed in zip((interface.source, *interface.other_sources), raw.mask, strict=True):
        if (count := int(listed[-1])) > actions.mask_size and not raw.terminated:
            raise legal_lists.too_many_error(source, count, actions)
        if count < 0 and not raw.terminated and actions.mask_form != "indices":
            fix = "Give one flag for each action. For a list of the legal actions, set mask_form=indices."
            raise RowError(f"{source} holds numbers other than 0 and 1.\n{fix}")
        masks.append(np.where(count < 0, np.nan, actions.flags(listed[None, :-1].astype(np.int32))[0]))
    return replace(raw, mask=masks)


def _check_on_host(interface: Interface, raw: TimeStep) -> None:
    """Raise the RowError that a Gymnasium environment would get for `raw`, one row from `raw_row`."""
    raw = jax.device_get(raw)
    if raw.turn:
        check_turn(int(raw.turn.seat), len(raw.turn.out))
        interface = replace(interface, seats=len(raw.turn.out))
    if interface.actions.max_legal:
        raw, interface = _with_flags(interface, raw), interface.with_max_legal(None)
    writer = RowWriter(interface, np.zeros(1, interface.layout()))
    writer.put_obs(0, interface.nest(raw.obs))
    mask = raw.mask[0].reshape(interface.actions.mask_shape)
    if interface.actions.mask_form == "indices":
        if np.isnan(mask).any() and not raw.terminated:
            problem = f"{interface.source} lists what is none of the actions {interface.actions.range}."
            raise RowError(f"{problem}\nPad it with {mask_forms.PADDING}. Give flags as bools.")
        mask = mask == 1
    writer.put_mask(0, None if raw.terminated else mask, interface.source)
    writer.records["reward"] = raw.reward
    if raw.turn:
        writer.records["rewards"] = raw.turn.rewards
    if interface.critic:
        given = functools.reduce(
            lambda x, key: {key: x}, reversed(interface.critic.source.path), raw.critic_input
        )
        writer.put_critic_input(0, given, None)
    writer.finish(np.array([raw.last]))
    for source, other in zip(interface.other_sources, raw.mask[1:], strict=True):
        if not raw.last and not np.array_equal(raw.mask[0], other):
            raise RowError(mask_sources.disagreement_message(interface.source, raw.mask[0], source, other))
