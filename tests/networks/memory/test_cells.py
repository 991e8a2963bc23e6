from pkgutil import resolve_name

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_masked.config.network import CELLS
from tests.plain_scan import PLAIN_CELLS

WIDTH = 5
SHIPPED = [kind for kind, name in CELLS.items() if name.startswith("jaxrl_masked.")]


def make_cell(kind, registry=CELLS):
    return resolve_name(registry[kind])(WIDTH)


def as_flax(kind, params):
    """Our fused parameters, as those of Flax's cell."""
    gates = "rzn" if kind == "gru" else "ifgo"
    fused = (params["input"]["kernel"], params["input"]["bias"], params["kernel"])
    cell = {}
    for gate, inward, bias, recurrent in zip(
        gates, *(jnp.split(x, len(gates), -1) for x in fused), strict=True
    ):
        cell[f"i{gate}"], cell[f"h{gate}"] = {"kernel": inward}, {"kernel": recurrent}
        cell[f"i{gate}" if kind == "gru" else f"h{gate}"]["bias"] = bias
    if kind == "gru":
        cell["hn"]["bias"] = params["bias"]
    return {"cell": cell}


def problem(kind, steps, batch, lead=()):
    rng, cell = np.random.default_rng(steps), make_cell(kind)
    carry, x = jax.eval_shape(lambda: (cell.initial_carry(batch), jnp.zeros((steps, batch, steps))))
    first = rng.random((steps, batch)) < 0.3
    params = jax.eval_shape(cell.init, jax.random.key(0), carry, x, first)["params"]
    return jax.tree.map(
        lambda x: rng.normal(0, 0.6, lead + x.shape).astype(np.float32), (params, carry, x)
    ), first


def outputs_and_gradients(cell, convert, first):
    def loss(arguments):
        params, carry, x = arguments
        results = cell.apply({"params": convert(params)}, carry, x, first)
        return sum(jnp.sin(part + i).sum() for i, part in enumerate(jax.tree.leaves(results))), results

    return jax.grad(loss, has_aux=True)


@pytest.mark.parametrize("kind", ["gru", "lstm"])
@pytest.mark.parametrize(
    "steps, batch", [(12, 3), (1, 4), *(pytest.param(*x, marks=pytest.mark.slow) for x in [(5, 5), (6, 1)])]
)
def test_the_tuned_path_equals_flaxs_scan_in_outputs_and_gradients(kind, steps, batch):
    arguments, first = problem(kind, steps, batch)
    tuned = outputs_and_gradients(make_cell(kind), lambda params: params, first)
    plain = outputs_and_gradients(make_cell(kind, PLAIN_CELLS), lambda params: as_flax(kind, params), first)
    chex.assert_trees_all_close(jax.jit(tuned)(arguments), jax.jit(plain)(arguments), atol=2e-5, rtol=1e-4)


def by_the_book(kind, params, carry, x, first):
    """One column and one row at a time, and for the LRU in complex numbers."""
    projected, outputs = x @ params["input"]["kernel"], np.zeros((*first.shape, WIDTH))
    for b in range(first.shape[1]):
        h = carry[0][b] + (1j * carry[1][b] if kind == "lru" else 0)
        for t in range(len(first)):
            h, (left, right) = h * ~first[t, b], np.split(projected[t, b] + params["input"]["bias"], 2)
            if kind == "mingru":
                gate = 1 / (1 + np.exp(np.linspace(0, 4, WIDTH) - left))
                outputs[t, b] = h = (1 - gate) * h + gate * np.tanh(right)
            else:
                factor = np.exp(-np.exp(params["log_decay"]) + 1j * np.exp(params["log_angle"]))
                h = factor * h + np.sqrt(1 - abs(factor) ** 2) * (left + 1j * right)
                outputs[t, b] = np.tanh(
                    np.r_[h.real, h.imag] @ params["output"]["kernel"] + params["output"]["bias"]
                )
    return outputs


@pytest.mark.parametrize("kind", ["mingru", "lru"])
def test_a_diagonal_cell_follows_its_formula_whole_and_row_by_row(kind):
    (params, carry, x), first = problem(kind, 9, 3)
    apply, wanted = jax.jit(make_cell(kind).apply), by_the_book(kind, params, carry, x, first)
    np.testing.assert_allclose(apply({"params": params}, carry, x, first)[1], wanted, atol=2e-5)
    for t in range(9):
        carry, output = apply({"params": params}, carry, x[t : t + 1], first[t : t + 1])
        np.testing.assert_allclose(np.asarray(output)[0], wanted[t], atol=2e-5)


@pytest.mark.parametrize("kind", SHIPPED)
def test_nothing_passes_a_reset_in_either_direction(kind):
    (params, carry, x), _ = problem(kind, 4, 2)
    first = np.arange(4)[:, None].repeat(2, 1) == 2

    def after(carry, x):
        return make_cell(kind).apply({"params": params}, carry, x, first)[1][2:].sum()

    d_carry, d_x = jax.device_get(jax.jit(jax.grad(after, (0, 1)))(carry, x))
    assert not any(map(np.any, jax.tree.leaves(d_carry))) and not d_x[:2].any() and d_x[2:].all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", SHIPPED)
def test_the_backward_pass_vmaps(kind):
    arguments, first = problem(kind, 4, 3, lead=(2,))
    function = outputs_and_gradients(make_cell(kind), lambda params: params, first)
    together = jax.tree.map(lambda x: np.asarray(x)[1], jax.jit(jax.vmap(function))(arguments))
    chex.assert_trees_all_close(
        together, jax.jit(function)(jax.tree.map(lambda x: x[1], arguments)), atol=1e-5
    )
