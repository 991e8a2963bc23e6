"""The matmuls of dense layers and memory cells, with operands in float32 or bfloat16.

Weights, sums and results are always float32.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array

_OPERANDS: ContextVar[str] = ContextVar("operands", default="float32")


@contextmanager
def operands_in(dtype: str) -> Iterator[None]:
    """A block whose layers round the operands of their matmuls to that `dtype`, in both passes."""
    token = _OPERANDS.set(dtype)
    try:
        yield
    finally:
        _OPERANDS.reset(token)


def operand_dtype() -> str:
    """The dtype of the innermost `operands_in`. A backward pass is traced outside it, and must be told."""
    return _OPERANDS.get()


def dot(dtype: str, x: Array, y: Array) -> Array:
    """The product [N, G] of `x` [N, F] and `y` [F, G], once both are rounded to `dtype`."""
    chex.assert_shape([x, y], [(None, len(y)), (None, None)])
    return jnp.dot(x.astype(dtype), y.astype(dtype), preferred_element_type=jnp.float32)


def kernel_gradient(dtype: str, x: Array, d_y: Array) -> Array:
    """The gradient [F, G] of the kernel that took `x` [N, F] to outputs whose cotangent is `d_y` [N, G]."""
    chex.assert_equal_shape_prefix([x, d_y], 1)
    columns = x.astype(dtype).T
    if dtype != "float32" and jax.default_backend() == "cpu":
        # A real copy, since XLA multiplies in float32 if an operand's rows do not lie in order.
        columns = jax.lax.optimization_barrier(columns.ravel()).reshape(columns.shape)
    return dot(dtype, columns, d_y)


def product(x: Array, kernel: Array) -> Array:
    """`x @ kernel`, [N, G], from `x` [N, F] and `kernel` [F, G], with operands of `operand_dtype`."""
    chex.assert_shape([x, kernel], [(None, len(kernel)), (None, None)])
    return x @ kernel if operand_dtype() == "float32" else _in_bfloat16(x.astype(jnp.float32), kernel)


# Its backward pass is written out, since autodiff would not round the cotangent, and so multiply in float32.
@jax.custom_vjp
def _in_bfloat16(x: Array, kernel: Array) -> Array:
    return dot("bfloat16", x, kernel)


def _forward(x: Array, kernel: Array) -> tuple[Array, Any]:
    x, kernel = x.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)
    return dot("bfloat16", x, kernel), (x, kernel)


def _backward(saved: Any, d_y: Array) -> tuple[Array, Array]:
    x, kernel = saved
    d_x = jnp.einsum("ng,fg->nf", d_y.astype(jnp.bfloat16), kernel, preferred_element_type=jnp.float32)
    return d_x, kernel_gradient("bfloat16", x, d_y)


_in_bfloat16.defvjp(_forward, _backward)
