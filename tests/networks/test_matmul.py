import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_masked.networks.layers import Convolutions
from jaxrl_masked.networks.matmul import dot, operands_in, product
from jaxrl_masked.networks.memory.gru import GRU
from jaxrl_masked.networks.memory.lstm import LSTM

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def rounded(x):
    return x.astype(jnp.bfloat16).astype(float)


def test_bfloat16_rounds_the_operands_of_both_passes_but_no_sum():
    x, kernel, d_y = normal(300, 200), normal(200, 5), normal(300, 5)
    with operands_in("bfloat16"):
        y, backward = jax.vjp(product, x, kernel)
    wanted = rounded(x) @ rounded(kernel), rounded(d_y) @ rounded(kernel).T, rounded(x).T @ rounded(d_y)
    for got, exact in zip((y, *backward(d_y)), wanted, strict=True):
        assert got.dtype == np.float32
        np.testing.assert_allclose(got, exact, atol=1e-4)
    assert np.abs(y - product(x, kernel)).max() > 1e-2


def gradient_of(layer, dtype):
    """A function from nothing but its params to the gradient of a layer, and those params."""
    if isinstance(layer, Convolutions):
        given = (normal(4, 8, 5, 5, 8),)
    else:
        given = (layer.initial_carry(16), normal(8, 16, 64), np.zeros((8, 16), bool))

    def loss(params):
        with operands_in(dtype):
            return sum(jnp.square(x).sum() for x in jax.tree.leaves(layer.apply(params, *given)))

    return jax.jit(jax.grad(loss)), layer.init(jax.random.key(0), *given)


@pytest.mark.slow
@pytest.mark.parametrize("layer", [GRU(64), LSTM(64), Convolutions((32, 32), "tanh")], ids=type)
def test_a_gradient_in_bfloat16_is_near_that_in_float32(layer):
    state, flat = RNG.bit_generator.state, []
    for dtype in ("float32", "bfloat16"):
        RNG.bit_generator.state = state
        function, params = gradient_of(layer, dtype)
        flat.append(np.concatenate([x.ravel() for x in jax.tree.leaves(function(params))]))
    assert 1e-4 < np.linalg.norm(flat[0] - flat[1]) / np.linalg.norm(flat[0]) < 2e-2


def operand_dtypes(function, *arguments):
    text = function.lower(*arguments).compile().as_text()
    operands = re.findall(r" dot\((%\S+), (%\S+)\)", text)
    return {re.search(rf"{re.escape(name)} = (\w+)", text)[1] for pair in operands for name in pair}


def test_the_compiler_turns_no_matmul_back_into_float32():
    if operand_dtypes(jax.jit(lambda x: dot("bfloat16", x, x)), normal(64, 64)) != {"bf16"}:
        pytest.skip("XLA has no bfloat16 matmul of its own here")
    assert operand_dtypes(*gradient_of(GRU(64), "bfloat16")) == {"bf16"}
