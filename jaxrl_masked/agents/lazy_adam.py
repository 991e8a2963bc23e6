"""Lazy Adam: a gradient step that leaves alone the rows of action tables that its batch does not name.

Those rows have no gradient, and their moments do not decay either, so a step costs the same for any number of
actions. All other params get the step of `optimizer` or `soap`, as does a network that has no tables.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from jaxrl_masked.agents import optimizer, soap
from jaxrl_masked.core.statistics import Collectives
from jaxrl_masked.core.types import Inputs, Tree
from jaxrl_masked.errors import UsageError
from jaxrl_masked.networks.action_tables import INPUT_TABLE, OUTPUT_TABLE, TrackedTable


class State(NamedTuple):
    """The optimiser's state for a network with tables. Checkpoints hold its arrays under these names."""

    dense: Tree  # that of `optimizer` or `soap`, for the other params
    moments: dict[str, tuple[Array, Array]]  # under each table's path: the first and the second, [A, E] each


class NamedRows(NamedTuple):
    """The rows of one table that a batch names, each once."""

    codes: Array  # [N] int32, their actions, with A in the places that are left over
    position: Array  # [A] int32, each action's place among them, or N


Named = dict[str, NamedRows]  # under each table's path, so it is empty without tables


def _split(params: Tree) -> tuple[Tree, dict[str, Array]]:
    """The params that are not tables, in their own nesting, and each table under its path."""
    flat = flatten_dict(params, keep_empty_nodes=True) if isinstance(params, dict) else {}
    tables = {
        "/".join(path): flat.pop(path) for path in list(flat) if path[-1] in (INPUT_TABLE, OUTPUT_TABLE)
    }
    return unflatten_dict(flat) if tables else params, tables


def _join(dense: Tree, tables: dict[str, Any]) -> Tree:
    """The params that `_split` took apart."""
    if not tables:
        return dense
    flat = flatten_dict(dense, keep_empty_nodes=True)
    return unflatten_dict(flat | {tuple(path.split("/")): x for path, x in tables.items()})


def init(params: Tree, name: str = "adam") -> Tree:
    """The state of the optimiser of that `name`, to which only `params` with tables add anything."""
    dense, tables = _split(params)
    state = soap.init(dense) if name == "soap" else optimizer.init(dense)
    moments = {path: (jnp.zeros_like(x), jnp.zeros_like(x)) for path, x in tables.items()}
    return State(state, moments) if tables else state


def begin_round(state: Tree, params: Tree, shards: Collectives) -> Tree:
    """The optimiser's state made ready for one rollout's gradient steps, which only SOAP needs."""
    if isinstance(state, State):
        return state._replace(dense=begin_round(state.dense, _split(params)[0], shards))
    return soap.update_bases(state, params, shards) if isinstance(state, soap.State) else state


def named_rows(
    params: Tree, batches: Sequence[tuple[Inputs, Array]], shards: Collectives, scored: Array | None = None
) -> Named:
    """The rows of each table that a gradient step names, on any of the `shards`.

    Args:
      batches: the network's inputs [T, B], each with flags [T, B] for the rows that the loss may depend on
      scored: [...] codes, or -1: the actions whose outputs have a gradient, if not all the legal ones
    """
    if not (tables := _split(params)[1]):
        return {}
    if any(inputs.mask.dtype == bool for inputs, _ in batches):
        raise UsageError(
            "learn got masks of flags, but max_legal is set.\n"
            "Give the legal actions, counted from 0, as [T, B, max_legal] int32, rising and padded with -1."
        )
    chex.assert_rank([used for _, used in batches], 2)
    legal = [jnp.where(used[..., None], x.mask, -1).ravel() for x, used in batches]
    previous = [jnp.where(used & ~x.first, x.prev_action, -1).ravel() for x, used in batches]
    codes = {INPUT_TABLE: legal + previous, OUTPUT_TABLE: legal if scored is None else [scored.ravel()]}
    count = len(next(iter(tables.values())))
    rows = {kind: _distinct(shards.join(jnp.concatenate(x)), count) for kind, x in codes.items()}
    return {path: rows[path.rpartition("/")[2]] for path in tables}


def _distinct(codes: Array, count: int) -> NamedRows:
    """The distinct `codes` [N] among `count` actions, without any -1. There are min(N, count) places."""
    chex.assert_rank(codes, 1)
    size, codes = len(codes), jnp.where(codes < 0, count, codes)
    # Each action takes the first place that names it. That needs no sort, which is slow on a CPU.
    places = jnp.arange(size, dtype=jnp.int32)
    first = jnp.full(count, size, jnp.int32).at[codes].min(places, mode="drop")
    if size < count:
        return NamedRows(jnp.where(first.at[codes].get(mode="clip") == places, codes, count), first)
    own = jnp.where(first < size, jnp.arange(count, dtype=jnp.int32), count)
    return NamedRows(own, own)


def gradient(loss: Callable[[Tree], tuple[Array, Any]], params: Tree, named: Named) -> tuple[Tree, Any]:
    """`jax.grad(loss, has_aux=True)(params)`, with only the `named` rows [N, E] in each table's place."""
    dense, tables = _split(params)

    def tracked_loss(variables: Tree) -> tuple[Array, Any]:
        others, rows = _split(variables)
        tracked = {path: TrackedTable(x, rows[path], named[path].position) for path, x in tables.items()}
        return loss(_join(others, tracked))

    zeros = {path: jnp.zeros((len(named[path].codes), x.shape[1]), x.dtype) for path, x in tables.items()}
    return jax.grad(tracked_loss, has_aux=True)(_join(dense, zeros))


def step(
    params: Tree,
    state: Tree,
    grads: Tree,
    named: Named,
    lr: Array,
    max_norm: Array,
    skip: Any = False,
    shares: Mapping[str, Array] | None = None,
) -> tuple[Tree, Tree, Array]:
    """`optimizer.step` for the `grads` that `gradient` gave. If `skip` [] is set, nothing changes.

    A top-level part of the params that has an entry [] in `shares` moves by only that share of its step.
    """
    shares = {part: x for part, x in (shares or {}).items() if part in params}
    if not named:
        method = soap if isinstance(state, soap.State) else optimizer
        after, state, norm = method.step(params, state, grads, lr, max_norm, skip)
        for part, share in shares.items():
            after[part] = jax.tree.map(partial(_part_way, share), params[part], after[part])
        return after, state, norm
    (dense, tables), (dense_grads, row_grads) = _split(params), _split(grads)
    norm = jnp.sqrt(sum(jnp.vdot(x, x, precision="highest") for x in jax.tree.leaves(grads)))
    count = (state.dense.adam if isinstance(state.dense, soap.State) else state.dense).count + 1
    shrink, moments = max_norm / jnp.maximum(norm, max_norm), {}
    dense_grads = jax.tree.map(lambda x: shrink * x, dense_grads)
    dense, adam, _ = step(dense, state.dense, dense_grads, {}, lr, max_norm, skip, shares)
    for path, rows in named.items():
        codes = jnp.where(skip, len(rows.position), rows.codes)
        change, moments[path] = _adam_on_rows(state.moments[path], codes, shrink * row_grads[path], count)
        tables[path] = (
            tables[path].at[codes].add(-lr * shares.get(path.partition("/")[0], 1) * change, mode="drop")
        )
    return _join(dense, tables), State(adam, moments), norm


def _part_way(share: Array, old: Array, new: Array) -> Array:
    return old + share * (new - old)


def _adam_on_rows(
    moments: tuple[Array, Array], codes: Array, grads: Array, count: Array
) -> tuple[Array, tuple[Array, Array]]:
    """Adam's direction [N, E] for the rows `codes` [N] at step `count` [], and the new `moments` [A, E]."""
    chex.assert_shape(grads, (len(codes), moments[0].shape[1]))
    mean, square = (x.at[codes].get(mode="clip") for x in moments)
    mean, square = optimizer.moments(mean, square, grads)
    first, second = (
        x.at[codes].set(new, mode="drop") for x, new in zip(moments, (mean, square), strict=True)
    )
    # Read back, or XLA would compute them again from the old moments, and copy those whole to do so.
    mean, square = (x.at[codes].get(mode="clip") for x in (first, second))
    return optimizer.direction(mean, square, count), (first, second)
