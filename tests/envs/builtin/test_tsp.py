import numpy as np
import pytest

import jaxrl_masked as jm
from jaxrl_masked.envs.jax.as_gym import AsGym

POINTS = np.random.default_rng(0).random((6, 2))


def tour(cities, order):
    env = AsGym(jm.pure.make_env("builtin/TSP", {"cities": cities}))
    first, _ = env.reset(seed=0)
    steps = [env.step(city - 1) for city in order]
    assert [bool(x[2]) for x in steps] == [False] * (len(order) - 1) + [True]
    return np.array([first["cities"]["rows"], *(x[0]["cities"]["rows"] for x in steps)]), sum(
        x[1] for x in steps
    )


@pytest.mark.slow
def test_the_return_is_the_length_and_the_rows_ignore_how_the_map_is_turned_or_scaled():
    order = [3, 1, 5, 2, 4]
    rows, total = tour(POINTS.tolist(), order)
    assert -total == pytest.approx(np.linalg.norm(np.diff(POINTS[[0, *order, 0]], axis=0), axis=1).sum())
    moved, larger = tour(POINTS @ np.array([[60, 80], [80, -60]]) + 7, order)
    np.testing.assert_allclose(moved, rows, atol=1e-3)
    assert larger == pytest.approx(100 * total, rel=1e-5)


@pytest.mark.slow
def test_sizes_mix_and_cities_may_coincide():
    env = AsGym(jm.pure.make_env("builtin/TSP", {"cities": [3, 5]}))
    assert {int(env.reset(seed=seed)[1]["timestep"].sum()) for seed in range(20)} == {2, 3, 4}
    rows, total = tour([[1, 1]] * 3, [2, 1])
    assert np.isfinite(rows).all() and total == 0


@pytest.mark.parametrize("cities", [2, 10**6, [[0, 0], [1], [2, 2]], [[0, 0], [1, np.nan], [2, 2]], "many"])
def test_bad_cities_are_refused(cities):
    with pytest.raises(jm.UsageError, match=r"env_kwargs\.cities is"):
        jm.pure.make_env("builtin/TSP", {"cities": cities})
