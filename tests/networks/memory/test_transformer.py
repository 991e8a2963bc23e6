import chex
import jax
import numpy as np
import pytest

from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.networks.memory import transformer
from jaxrl_masked.networks.torso import make_cells

T, B, WIDTH, WINDOW = 11, 2, 8, 4
RNG = np.random.default_rng(0)
X = RNG.normal(size=(T, B, WIDTH)).astype(np.float32)
FIRST = np.zeros((T, B), bool)
FIRST[[0, 6, 7], 1] = True
(CELL,) = make_cells(NetworkConfig(memory="transformer", memory_sizes=[WIDTH], window=WINDOW))
EMPTY = CELL.initial_carry(B)
PARAMS = jax.tree.map(
    lambda x: RNG.normal(0, 0.5, x.shape).astype(x.dtype),
    jax.eval_shape(CELL.init, jax.random.key(0), EMPTY, X, FIRST),
)


def naive(t, b):
    """One row's output, from the rows of its window alone."""
    p = PARAMS["params"]

    def linear(name, x):
        return x @ p[name]["kernel"] + p[name]["bias"]

    def norm(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)

    def gated(name, x, y):
        return x + linear(f"{name}_output", y) / (1 + np.exp(1 - linear(f"{name}_gate", x)))

    start = max(t - WINDOW + 1, 0, *np.flatnonzero(FIRST[: t + 1, b]))
    rows, read = norm(X[start : t + 1, b])[::-1], []
    for head in np.split(np.arange(WIDTH), 4):
        keys = (rows @ p["keys"])[:, head] + p["distances"][: len(rows)]
        weights = np.exp(keys @ linear("queries", rows[0])[head] / len(head) ** 0.5)
        read.extend(weights / weights.sum() @ (rows @ p["values"])[:, head])
    x = gated("attention", X[t, b], np.array(read))
    return gated("feed_forward", x, np.maximum(linear("hidden", norm(x)), 0))


@pytest.mark.parametrize("block, cut", [(128, 1), (128, 6), (3, 2)])
def test_any_split_of_the_rows_gives_the_naive_outputs(block, cut, monkeypatch):
    monkeypatch.setattr(transformer, "_BLOCK", block)

    def in_two_calls():
        carry, early = CELL.apply(PARAMS, EMPTY, X[:cut], FIRST[:cut])
        return early, CELL.apply(PARAMS, carry, X[cut:], FIRST[cut:])[1]

    wanted = np.float32([[naive(t, b) for b in range(B)] for t in range(T)])
    chex.assert_trees_all_close(np.concatenate(jax.jit(in_two_calls)()), wanted, atol=1e-4)


def test_the_cache_keeps_nothing_of_an_earlier_episode():
    (cache, count), _ = jax.jit(CELL.apply)(PARAMS, EMPTY, X[:8], FIRST[:8])
    assert count.tolist() == [3, 1] and cache.any(2).tolist() == [[True] * 3, [False, False, True]]
