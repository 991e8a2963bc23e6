"""Every form of mask gives the same list of legal actions, and none is ever cut short."""

import tracemalloc
from functools import partial

import jax
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from jaxrl_masked.codec import jax_legal_lists, jax_rows
from jaxrl_masked.codec.building import InterfaceSettings, build_interface
from jaxrl_masked.codec.rows import RowWriter
from jaxrl_masked.core.types import index
from jaxrl_masked.errors import RowError
from tests.sparse import OBSERVATIONS


def interface(space=None, form="auto", max_legal=3, sources=("timestep",), example=None):
    settings = InterfaceSettings(mask_form=form, max_legal=max_legal)
    return build_interface(OBSERVATIONS, space or spaces.Discrete(8), settings, sources, lambda _: example)


def on_host(made, mask):
    writer = RowWriter(made, np.zeros(1, made.layout()))
    writer.put_mask(0, mask, made.source)
    writer.finish(np.zeros(1, bool))
    return writer.records["mask"][0].tolist()


def on_device(made, mask):
    @jax.jit
    def read(mask):
        raw = jax_rows.raw_row(made, jm.TimeStep(obs=np.zeros(2, np.float32), mask=mask))
        return raw, jax_rows.passes_checks(made, index(raw, (None, None)))

    raw, sound = read(np.array(mask))
    if not sound.all():
        raise jax_rows.row_error(made, raw)
    return jax_rows.row_mask(made.actions, raw).tolist()


@pytest.mark.parametrize("read", [on_host, on_device])
@pytest.mark.parametrize(
    "space, form, mask",
    [
        (None, "auto", [0, 1, 0, 0, 0, 0, 1, 0]),
        (None, "indices", [False, True, False, False, False, False, True, False]),
        (None, "indices", [6, -1, 1, 6]),
        (None, "indices", [6.0, 1.0]),
        (spaces.Discrete(8, start=-2), "indices", np.array([4, -1])),
        (spaces.MultiDiscrete([2, 4]), "joint", [[0, 1, 0, 0], [0, 0, 1, 0]]),
        (spaces.MultiDiscrete([2, 4]), "indices", [(1, 2), (0, 1), (-1, -1)]),
    ],
)
def test_each_form_gives_rising_codes(read, space, form, mask):
    assert read(interface(space, form), mask) == [1, 6, -1]


@pytest.mark.parametrize("read", [on_host, on_device])
@pytest.mark.parametrize(
    "form, mask, message",
    [
        ("auto", [1, 1, 0, 1, 0, 1, 0, 1], "allows 5 actions, but max_legal is 3.\nRaise max_legal"),
        ("indices", [7, 2, 2, 0, 4], "allows 4 actions, but max_legal is 3"),
        ("indices", [-1, -1], "allows no action"),
        ("indices", [1, 8], "lists"),
        ("auto", [0, 0.5, 0, 1, 0, 0, 0, 0], "other than 0 and 1"),
    ],
)
def test_a_wrong_mask_is_refused(read, form, mask, message):
    with pytest.raises(RowError, match=message):
        read(interface(form=form), mask)


@pytest.mark.parametrize("count", [5, 32, 200])
def test_the_device_lists_what_numpy_does(count):
    rng, size = np.random.default_rng(0), 6
    flags = rng.random((50, count)) < np.linspace(0, 10 / count, 50)[:, None]
    shuffled = rng.permuted(np.tile(np.where(flags, np.arange(count, dtype=np.int32), -1), 2), axis=1)
    wanted = [[*np.flatnonzero(x), *[-1] * size][:size] for x in flags]
    for function, given in [(jax_legal_lists.from_flags, flags), (jax_legal_lists.from_codes, shuffled)]:
        lists, counts = jax.jit(jax.vmap(partial(function, size=size)))(given)
        assert lists.tolist() == wanted and counts.tolist() == flags.sum(1).tolist()


@pytest.mark.parametrize("mask", [{999_999, 5}, [5.0, 999_999.0]])
def test_a_list_never_becomes_flags_on_the_host(mask):
    made = interface(spaces.Discrete(10**6), "indices")
    on_host(made, mask)  # NumPy imports some of itself late
    tracemalloc.start()
    listed, (_, peak) = on_host(made, mask), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert listed == [5, 999_999, -1] and peak < 10**5


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"sources": []}, "no mask was found"),
        ({"space": spaces.Box(0, 1, (2,)), "sources": []}, "takes no mask"),
        ({"space": spaces.MultiDiscrete([2, 4]), "example": np.ones(6)}, "chosen one by one"),
    ],
)
def test_max_legal_is_refused_where_it_means_nothing(keys, message):
    with pytest.raises(jm.UsageError, match=message):
        interface(**keys)


def test_a_list_is_no_longer_than_the_actions():
    assert on_host(interface(max_legal=100), np.ones(8)) == list(range(8))
