import jax
import numpy as np
import pytest

from jaxrl_masked.networks.row_layers import Attention, Edges, MessagePassing, gather_rows, sum_rows

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 3, 5, 32)).astype(np.float32)
ENDS = RNG.integers(5, size=(2, 2, 3, 7)).astype(np.int32)


def randomised(module, *arguments):
    rng, shapes = np.random.default_rng(0), jax.eval_shape(module.init, jax.random.key(0), *arguments)
    return jax.tree.map(lambda x: rng.normal(0, 0.2, x.shape).astype(x.dtype), shapes)


def dense(params, x):
    return x @ params["kernel"] + params["bias"]


def normed(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)


def feed_forward(params, x):
    return dense(params["output"], np.maximum(dense(params["hidden"]["layer_0"], x), 0))


def test_gathering_and_summing_keep_to_each_graph():
    rows, sums = np.asarray(jax.jit(gather_rows)(X, ENDS[0])), np.zeros_like(X)
    for t, b, e in np.ndindex(ENDS[0].shape):
        assert (rows[t, b, e] == X[t, b, ENDS[0, t, b, e]]).all()
        sums[t, b, ENDS[1, t, b, e]] += rows[t, b, e]
    np.testing.assert_allclose(sum_rows(rows, ENDS[1], 5), sums, atol=1e-5)


def test_attention_is_the_naive_one_over_the_rows_that_are_present():
    present, layer = RNG.random(X.shape[:3]) < 0.7, Attention("relu")
    present[0, 0] = False
    variables = randomised(layer, X, present)
    got, p = jax.jit(layer.apply)(variables, X, present), variables["params"]
    for t, b in np.ndindex(2, 3):
        x, real, mixed = X[t, b], present[t, b], np.zeros((5, 32))
        query, key, value = (dense(p[name], normed(x)) for name in ("query", "key", "value"))
        for head in (slice(0, 16), slice(16, 32)):
            weights = np.exp(query[:, head] @ key[real, head].T / 4)
            mixed[:, head] = weights / weights.sum(1, keepdims=True) @ value[real, head]
        x = x + dense(p["output"], mixed)
        np.testing.assert_allclose(got[t, b], x + feed_forward(p["feed_forward"], normed(x)), atol=1e-4)


def test_message_passing_is_the_naive_one_over_the_edges_that_are_present():
    edges, layer = Edges(*ENDS, RNG.random(ENDS[0].shape) < 0.7), MessagePassing("relu")
    features = RNG.normal(size=(2, 3, 7, 2)).astype(np.float32)
    variables = randomised(layer, X, edges, features)
    got, p = jax.jit(layer.apply)(variables, X, edges, features), variables["params"]
    for t, b, node in np.ndindex(2, 3, 5):
        x, (senders, receivers, real) = normed(X[t, b]), (part[t, b] for part in edges)
        messages = dense(p["sender"], x[senders]) + dense(p["receiver"], x[receivers])
        messages, inputs = np.maximum(messages + dense(p["edge"], features[t, b]), 0), [x[node]]
        for own in (messages[real & (receivers == node)], messages[real & (senders == node)]):
            inputs += [own.sum(0) / max(len(own), 1), [4 * len(own) / (len(own) + 4) - 2]]
        wanted = X[t, b, node] + feed_forward(p["feed_forward"], np.concatenate(inputs))
        np.testing.assert_allclose(got[t, b, node], wanted, atol=1e-4)


def test_the_work_of_message_passing_follows_the_edges():
    def flops(nodes):
        x, ends = np.zeros((1, 1, nodes, 16), np.float32), np.zeros((1, 1, 3 * nodes), np.int32)
        layer, given = MessagePassing("relu"), (x, Edges(ends, ends, ends == 0), None)
        return jax.jit(layer.apply).lower(randomised(layer, *given), *given).cost_analysis()["flops"]

    assert flops(4000) / flops(400) == pytest.approx(10, rel=0.02)
