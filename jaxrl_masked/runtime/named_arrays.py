"""Converting between trees and flat dicts of arrays named by their paths, which is how files hold them."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_masked.core.outliers import no_extremes
from jaxrl_masked.core.types import Tree
from jaxrl_masked.runtime import large_arrays


class TreeMismatch(ValueError):
    """Stored arrays do not fit the tree that they are for. The message says where."""


def named_arrays(tree: Tree, separator: str = "/") -> dict[str, Any]:
    """The tree's arrays, each under its path, such as `params/actor/output/bias`."""
    paths = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator=separator): leaf for path, leaf in paths}


def as_tree(template: Tree, arrays: Mapping[str, Any]) -> Tree:
    """The named `arrays` in the nesting of `template`. Other names or shapes raise a `TreeMismatch`."""
    wanted = named_arrays(template)
    # Policies before version 9, and the checkpoints beside them, lack the normaliser's extremes.
    lacking = (name for name in wanted.keys() - arrays.keys() if name.endswith("/extremes"))
    arrays = {name: no_extremes(wanted[name].shape[1:]) for name in lacking} | dict(arrays)
    for name in sorted(wanted.keys() | arrays.keys()):
        needed, got = (side[name].shape if name in side else "absent" for side in (wanted, arrays))
        if needed != got:
            raise TreeMismatch(f"{name} is {got}, but the config makes it {needed}")
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in wanted])


def keys_as_data(tree: Tree) -> Tree:
    """The tree with each random key replaced by its bits, since NumPy has no type for a key."""
    return jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, tree)


def restore_like(tree: Tree, arrays: Mapping[str, np.ndarray]) -> Tree:
    """A tree with the nesting, dtypes and devices of `tree`, and the values of the named `arrays`.

    It undoes `named_arrays(keys_as_data(...))`. An array that is still on disk takes the buffer of its
    counterpart in `tree`.
    """

    def restore(old: jax.Array, bits: jax.Array, new: np.ndarray) -> jax.Array:
        if large_arrays.is_lazy(new):
            return large_arrays.read_into(old, new)
        new = new.astype(bits.dtype, copy=False)
        if len(bits.sharding.device_set) == 1:
            array = jnp.array(new)
        else:
            array = jax.make_array_from_callback(new.shape, bits.sharding, lambda part: np.array(new[part]))
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(old)) if _is_key(old) else array

    plain = keys_as_data(tree)
    return jax.tree.map(restore, tree, plain, as_tree(plain, arrays))


def _is_key(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def stack_trees(trees: list[Tree]) -> Tree:
    """N trees of one structure as a single tree [N], on the host."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
