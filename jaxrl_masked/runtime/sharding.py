"""Data parallelism: each device runs the same function on its own share of the environments."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrl_masked.core.statistics import DEVICE_AXIS, Collectives
from jaxrl_masked.core.types import Tree
from jaxrl_masked.runtime.compiling import compiler_options

# As `vmap`'s in_axes: a prefix of a tree, with the axis that is split, or None where each device has it all.
Axes = Any


@dataclass(frozen=True)
class Shards(Collectives):
    """The `count` devices, over all `hosts`, among which a run's environments are shared.

    With one device, every method is plain JAX, and works outside this class's `jit` too.
    """

    hosts: int = 1

    @property
    def host(self) -> int:
        """The index of this process among the hosts."""
        return jax.process_index() if self.hosts > 1 else 0

    def jit(self, function: Callable[..., Any], in_axes: Axes, out_axes: Axes, **options: Any) -> Any:
        """`jax.jit` of a `function` that each device runs on its own part. It may use the collectives."""
        options.setdefault("compiler_options", compiler_options())
        if self.count == 1:
            return jax.jit(function, **options)
        # Unchecked, so that a gradient stays the device's own until `mean` is asked for it.
        mapped = jax.shard_map(
            _remove_empty_operands(function),
            mesh=self._mesh,
            in_specs=_specs(in_axes),
            out_specs=_specs(out_axes),
            check_vma=False,
        )
        options |= {"in_shardings": self._shardings(in_axes), "out_shardings": self._shardings(out_axes)}
        return jax.jit(mapped, **options)

    def jit_sharded(self, function: Callable[..., Any], out_axes: Axes, **options: Any) -> Any:
        """`jax.jit` of a `function` that returns whole arrays, of which each device gets only its part."""
        placed: Any = {"out_shardings": self._shardings(out_axes)} if self.count > 1 else {}
        return jax.jit(function, **placed, **options)

    def join_hosts(self, tree: Tree, axis: int) -> Tree:
        """One sharded tree for `jit`, from each host's own part of it along `axis`."""
        if self.hosts == 1:
            return tree
        return jax.tree.map(lambda x: jax.make_array_from_process_local_data(self._shardings(axis), x), tree)

    def fetch(self, tree: Tree) -> Tree:
        """The whole of a sharded `tree`, in NumPy. Every host must call this."""
        return jax.tree.map(np.asarray, tree if self.hosts == 1 else self._gather(tree))

    def first_shard(self, tree: Tree) -> Tree:
        """The first device's part of a sharded `tree`, from outside `jit`, without a copy."""
        return tree if self.count == 1 else jax.tree.map(lambda x: x.addressable_data(0), tree)

    def own_shapes(self, tree: Tree, axes: Axes) -> Tree:
        """The `jax.ShapeDtypeStruct` of one device's part of each array, in a `tree` split by `axes`."""

        def own(axis: int | None, x: Any) -> jax.ShapeDtypeStruct:
            shape = [size // self.count if i == axis else size for i, size in enumerate(x.shape)]
            return jax.ShapeDtypeStruct(shape, x.dtype)

        return map_with_axes(own, axes, tree)

    def own_indices(self, total: int) -> Array:
        """The indices of this device's share of `total` things, [total / count] int32."""
        chex.assert_is_divisible(total, self.count)
        size = total // self.count
        start = size * jax.lax.axis_index(DEVICE_AXIS) if self.count > 1 else 0
        return jnp.arange(size, dtype=jnp.int32) + start

    def env_indices(self, size: int) -> Array:
        """The indices of the environments at hand, [size] int32: a device's in `jit`, and else a host's."""
        if self.count > 1 and DEVICE_AXIS in jax.sharding.get_abstract_mesh().manual_axes:
            return self.own_indices(size * self.count)
        return jnp.arange(size, dtype=jnp.int32) + size * self.host

    @cached_property
    def _gather(self) -> Any:
        """The compiled function that gives every device the whole of a tree."""
        return self.jit_sharded(lambda tree: tree, None)

    @cached_property
    def _mesh(self) -> Mesh:
        """The mesh of one axis, over an equal number of each host's devices."""
        local = [jax.local_devices(i) for i in range(self.hosts)] if self.hosts > 1 else [jax.local_devices()]
        return Mesh(np.concatenate([own[: self.count // self.hosts] for own in local]), (DEVICE_AXIS,))

    def _shardings(self, axes: Axes) -> Tree:
        """The `NamedSharding` on these devices for each of the `axes`."""
        return jax.tree.map(lambda spec: NamedSharding(self._mesh, spec), _specs(axes))


ONE_DEVICE = Shards()


def map_with_axes(function: Callable[..., Any], axes: Axes, *trees: Tree) -> Tree:
    """A tree of `function(axis, *leaves)` over the leaves of `trees`, each with its axis from `axes`."""

    def map_subtree(axis: int | None, *parts: Tree) -> Tree:
        return jax.tree.map(lambda *leaves: function(axis, *leaves), *parts)

    return jax.tree.map(map_subtree, axes, *trees, is_leaf=lambda axis: axis is None)


def _remove_empty_operands(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that `shard_map` passes it no array of size 0, on which jaxlib 0.11 segfaults.

    Empty arguments are recreated inside, so JAX prunes them as unused. The inner `jit` holds the constants
    that `function` closes over, which would otherwise become operands too.
    """

    def recreate_if_empty(array: Array) -> Array:
        return array if array.size else jnp.zeros_like(array)

    return lambda *arguments: jax.jit(function)(*jax.tree.map(recreate_if_empty, arguments))


def _specs(axes: Axes) -> Tree:
    """The `PartitionSpec` for each of the `axes`."""

    def spec(axis: int | None) -> PartitionSpec:
        return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, DEVICE_AXIS)

    return jax.tree.map(spec, axes, is_leaf=lambda axis: axis is None)
