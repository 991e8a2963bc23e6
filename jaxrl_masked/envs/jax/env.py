"""`jm.Env`, the contract for an environment written in JAX."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import jax
import numpy as np
from jax import Array

from jaxrl_masked.core.types import TimeStep


@dataclass(frozen=True, kw_only=True)
class Env:
    """One environment as two pure functions. Neither batches nor resets by itself: the collector does.

    Attributes:
      reset: `(key, params) -> state, TimeStep`
      step: `(key, state, action, params) -> state, TimeStep`; a time limit sets `truncated`
      observation_space: a Gymnasium space
      action_space: a Gymnasium space
      params: any pytree; its arrays are traced, and its other leaves stay as they are
    """

    reset: Callable[[Array, Any], tuple[Any, TimeStep]]
    step: Callable[[Array, Any, Array, Any], tuple[Any, TimeStep]]
    observation_space: Any
    action_space: Any
    params: Any = None


@dataclass(frozen=True, kw_only=True)
class FiniteEnv(Env):
    """An `Env` whose every episode terminates within `horizon` steps, so it needs no default step limit."""

    horizon: int


def is_traced(leaf: Any) -> bool:
    """Return whether a leaf of `Env.params` is an argument of the compiled program, not a constant in it."""
    return isinstance(leaf, np.ndarray | jax.Array)


def compute_program_key(env: Env) -> bytes | None:
    """Return a digest of everything in `env` except the values of the arrays in `params`.

    Environments with equal keys trace to the same program. The digest covers the code of `reset` and `step`
    and the values in their closures. Returns None if those cannot be pickled.
    """
    leaves, tree = jax.tree.flatten(env.params)
    signature = [(leaf.shape, str(jax.typeof(leaf))) if is_traced(leaf) else [leaf] for leaf in leaves]
    try:
        return hashlib.sha256(cloudpickle.dumps((replace(env, params=None), tree, signature))).digest()
    except Exception:  # a closure may hold any object, and `__reduce__` may raise any error
        return None


def split_params(env: Env) -> tuple[list[Array], Callable[[list[Array]], Any]]:
    """The arrays among an environment's params, to be traced, and a function that puts them back."""
    leaves, tree = jax.tree.flatten(env.params)
    traced = [is_traced(leaf) for leaf in leaves]

    def params_from(arrays: list[Array]) -> Any:
        rest = iter(arrays)
        return jax.tree.unflatten(tree, [next(rest) if t else x for x, t in zip(leaves, traced, strict=True)])

    return [leaf for leaf, t in zip(leaves, traced, strict=True) if t], params_from
