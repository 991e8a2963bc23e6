"""What an agent sees of a tour in progress: a row for each open city, and a few numbers for the whole.

Places are as seen from the current city, facing home, in units of the mean distance to the open cities. So
they stay the same however the map is moved, turned, mirrored or scaled.
"""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

CITY_FEATURES, TOUR_FEATURES = 29, 4
_TINY = 1e-6


class State(NamedTuple):
    """A tour in progress. It begins at home, which is not among the N other cities."""

    home: Array  # [2]
    cities: Array  # [N, 2]
    unvisited: Array  # [N] bool
    position: Array  # [2]
    extent: Array  # [], the longer side of the map
    size: Array  # [], the cities on it


class SpanningTree(NamedTuple):
    """A minimum spanning tree of the open cities, rooted at home."""

    parent: Array  # [N] int32, or -1 for home
    edge: Array  # [N], the distance to the parent; 0 for a city that is not open
    above: Array  # [N, N] bool, for each city, itself and those on its way to home


def norm(x: Array) -> Array:
    """The lengths [...] of the vectors `x` [..., 2]."""
    chex.assert_shape(x, (..., 2))
    return jnp.sqrt(jnp.square(x[..., 0]) + jnp.square(x[..., 1]))


def spanning_tree(apart: Array, from_home: Array, open_: Array) -> SpanningTree:
    """By Prim's algorithm, for cities that are `apart` [N, N], `from_home` [N], and `open_` [N]."""
    chex.assert_shape([apart, from_home], [(len(open_),) * 2, open_.shape])
    cities = jnp.arange(len(open_), dtype=jnp.int32)

    def add_nearest(_: Any, loop: tuple[Array, SpanningTree]) -> tuple[Array, SpanningTree]:
        outside, (parent, edge, above) = loop
        city = jnp.where(outside, edge, jnp.inf).argmin().astype(jnp.int32)
        joins, outside = outside & (cities == city), outside & (cities != city)
        way = (above[parent[city]] & (parent[city] >= 0)) | joins
        above = above.at[city].set(jnp.where(joins.any(), way, above[city]))
        closer = outside & (apart[city] < edge)
        return outside, SpanningTree(
            jnp.where(closer, city, parent), jnp.where(closer, apart[city], edge), above
        )

    empty = SpanningTree(
        jnp.full_like(cities, -1), jnp.where(open_, from_home, 0), jnp.zeros(apart.shape, bool)
    )
    return jax.lax.fori_loop(0, len(open_), add_nearest, (open_, empty))[1]


def observe(state: State) -> dict[str, Any]:
    """The observation: `cities.rows` [N, F], `cities.present` [N] and `tour` [G]."""
    open_, count = state.unvisited, jnp.maximum(state.unvisited.sum(), 1)
    x, y, home, unit = _in_own_frame(state)
    distance, from_home = norm(jnp.stack([x, y], 1)), norm(jnp.stack([x - home, y], 1))
    closest = jnp.where(open_, distance, 1 / _TINY)
    columns = [x, y, distance, distance**2, from_home, x / (distance + _TINY), y / (distance + _TINY)]
    columns.append(jnp.log((distance + 0.02) / (closest.min() + 0.02)))

    # Its two nearest neighbours, and the mean direction of all, which is long at the rim of the map.
    across, along = x[None] - x[:, None], y[None] - y[:, None]
    apart, others = jnp.sqrt(across**2 + along**2), open_[None] & ~np.eye(len(x), dtype=bool)
    gaps = jnp.where(others, apart, jnp.inf)
    for _ in range(2):
        nearest = (jnp.arange(len(x))[None] == gaps.argmin(1)[:, None]) & jnp.isfinite(gaps)
        columns += [jnp.where(nearest, d, 0).sum(1) for d in (across, along, apart)]
        gaps = jnp.where(nearest, jnp.inf, gaps)
    pull = [jnp.where(others, d / (apart + _TINY), 0).sum(1) / count for d in (across, along)]
    columns += [*pull, norm(jnp.stack(pull, 1))]

    # Its place in the tree: a branch that is passed by must be come back for.
    parent, edge, above = spanning_tree(apart, from_home, open_)
    length, children = edge.sum() + _TINY, (parent[None] == jnp.arange(len(x))[:, None]) & open_[None]
    way = jnp.where(above, edge[None], 0)
    depth, shared = way.sum(1), jnp.where(above[closest.argmin()][None], way, 0).sum(1)
    beyond = jnp.where(above, depth[:, None], 0).max(0) - depth
    gain = jnp.where(open_, depth - distance, -1 / _TINY)
    columns += [edge, *(jnp.where(parent < 0, own, z[parent]) - z for own, z in ((home, x), (0, y)))]
    columns += [children.sum(1), jnp.where(children, edge[None], 0).max(1), way.max(1), jnp.log1p(beyond)]
    columns += [depth / length, jnp.where(above, edge[:, None], 0).sum(0) / length]
    columns += map(jnp.log1p, (depth - shared, depth[closest.argmin()] - shared, gain.max() - gain))

    rows = jnp.where(open_[:, None], jnp.stack(columns, axis=1, dtype=jnp.float32), 0)
    scale = unit / jnp.maximum(state.extent, 1e-20)
    whole = jnp.stack([home, scale, scale * closest.min(), scale * length / jnp.sqrt(state.size)])
    return {"cities": {"rows": rows, "present": open_}, "tour": jnp.where(open_.any(), whole, 0)}


def _in_own_frame(state: State) -> tuple[Array, Array, Array, Array]:
    """The cities' x and y, [N] each, home's x [], and the unit [] of those. Most cities have a y above 0."""
    chex.assert_shape(state.cities, (len(state.unvisited), 2))
    open_, count = state.unvisited, jnp.maximum(state.unvisited.sum(), 1)
    offsets = jnp.where(open_[:, None], state.cities - state.position[None], 0)
    way_home, centre = state.home - state.position, offsets.sum(0) / count
    facing = jnp.where(norm(way_home) > 0, way_home, offsets[norm(offsets).argmax()])
    facing /= jnp.maximum(norm(facing), 1e-20)
    left = jnp.stack([-facing[1], facing[0]])
    left *= jnp.where((centre * left).sum() < 0, -1, 1)
    unit = jnp.maximum((norm(offsets).sum() + norm(way_home)) / (count + 1), 1e-20)
    x, y = ((offsets * axis[None]).sum(1) / unit for axis in (facing, left))
    return x, y, norm(way_home) / unit, unit
