"""One-sided SOAP (Vyas et al. 2024, section 7.1): Adam in the eigenbasis of each kernel's gradients.

A layer's inputs are correlated, so plain Adam spends most of a step on the few directions in which they vary
most. Here a kernel's gradient [F, G] is rotated along its inputs before Adam sees it, and the step is rotated
back. The covariance is taken from Adam's running mean once a rollout, and not from each gradient, so that a
step costs two more matmuls for each kernel. All other params get plain Adam.
"""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap
from jax.flatten_util import ravel_pytree

from jaxrl_masked.agents import optimizer
from jaxrl_masked.core.statistics import Collectives
from jaxrl_masked.core.types import Tree, select
from jaxrl_masked.runtime.branching import in_any_run

MAX_INPUTS = 512  # of a kernel that is rotated, since finding a basis costs their cube
_EPSILON = 1e-7  # lower than Adam's, which would hide the weak directions that the rotation sets apart
_DECAY = 0.97  # of a covariance, at each rollout
_PERIOD = 64  # the most gradient steps between two bases; at first they come sooner
# On a CPU, a batch of matrices waits for XLA's threads from one of them, and two such calls can deadlock.
_eigh = sequential_vmap(lambda x: tuple(jnp.linalg.eigh(x)))


class State(NamedTuple):
    """The optimiser's state. Checkpoints hold it under these names.

    The lists have an entry for each of the params' arrays, which is None unless that is rotated.
    """

    adam: optimizer.State  # of the rotated gradients
    bases: list[Any]  # [F, F], with an eigenvector in each column
    covariances: list[Any]  # [F, F], in that basis
    due: Array  # [] int32, the count of steps from which the bases are to be found anew


def init(params: Tree) -> State:
    """The state before the first step, in which nothing is rotated yet."""
    sizes = [len(x) if x.ndim == 2 and 1 < len(x) <= MAX_INPUTS else None for x in jax.tree.leaves(params)]
    bases = jax.tree.map(lambda size: jnp.eye(size, dtype=jnp.float32), sizes)
    return State(optimizer.init(params), bases, jax.tree.map(jnp.zeros_like, bases), jnp.int32(1))


def step(
    params: Tree, state: State, grads: Tree, lr: Array, max_norm: Array, skip: Any = False
) -> tuple[Tree, State, Array]:
    """`optimizer.step`, in the kernels' bases. A rotation leaves the gradient's norm as it is."""
    leaves, structure = jax.tree.flatten(grads)
    rotated = [x if basis is None else basis.T @ x for basis, x in zip(state.bases, leaves, strict=True)]
    changes, adam, norm = optimizer.changes(state.adam, rotated, lr, max_norm, skip, _EPSILON)
    changes = [x if basis is None else basis @ x for basis, x in zip(state.bases, changes, strict=True)]
    params = jax.tree.map(jnp.subtract, params, jax.tree.unflatten(structure, changes))
    return params, state._replace(adam=adam), norm


def update_bases(state: State, params: Tree, shards: Collectives) -> State:
    """The state with the latest gradients added to its covariances and, if they are due, with new bases."""
    _, unravel = ravel_pytree(jax.tree.leaves(params))
    means, count = unravel(state.adam.mu), state.adam.count
    pairs = zip(state.covariances, means, strict=True)
    state = state._replace(covariances=[None if x is None else _DECAY * x + m @ m.T for x, m in pairs])

    def renewed() -> State:
        arrays = zip(state.bases, state.covariances, means, unravel(state.adam.nu), strict=True)
        bases, covariances, mu, nu = zip(*(_in_new_basis(*x, shards) for x in arrays), strict=True)
        adam = optimizer.State(count, ravel_pytree(mu)[0], ravel_pytree(nu)[0])
        new = State(adam, list(bases), list(covariances), count + jnp.minimum(count, _PERIOD))
        return select(count >= state.due, new, state)

    return jax.lax.cond(in_any_run(count >= state.due), renewed, lambda: state)


def _in_new_basis(basis: Any, covariance: Any, mu: Array, nu: Array, shards: Collectives) -> tuple[Any, ...]:
    """The eigenbasis [F, F] of a kernel's `covariance`, with that and Adam's moments [F, G] moved into it."""
    if basis is None:
        return None, None, mu, nu
    chex.assert_shape([basis, covariance], (len(mu), len(mu)))
    # Equal eigenvalues leave the choice to rounding, so all devices take one's, and their params stay equal.
    values, vectors = map(shards.first, _eigh(basis @ covariance @ basis.T))
    turn = vectors.T @ basis
    return vectors, jnp.diag(values), turn @ mu, jnp.square(turn) @ nu
