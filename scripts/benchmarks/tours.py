"""The lengths of optimal tours, and of farthest insertion's, to hold a policy's against."""

import numpy as np
from scipy.optimize import LinearConstraint, milp
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def distances(points: np.ndarray) -> np.ndarray:
    """The distances [N, N] between the `points` [N, 2]."""
    return np.linalg.norm(points[:, None].astype(float) - points[None], axis=2)


def optimal_length(points: np.ndarray) -> float:
    """By an integer program, to which subtours are forbidden as they appear (Dantzig et al. 1954)."""
    count = len(points)
    one, other = np.triu_indices(count, 1)
    cities = np.arange(count)[:, None]
    constraints = [LinearConstraint((cities == one) | (cities == other), 2, 2)]
    while True:
        costs, exact = distances(points)[one, other], {"mip_rel_gap": 0}
        result = milp(costs, constraints=constraints, integrality=1, bounds=(0, 1), options=exact)
        used = result.x > 0.5
        parts, labels = connected_components(
            coo_array((used[used], (one[used], other[used])), (count, count))
        )
        if parts == 1:
            return result.fun
        constraints += [LinearConstraint((labels[one] == i) != (labels[other] == i), 2) for i in range(parts)]


def farthest_insertion_length(points: np.ndarray) -> float:
    """By adding the city that is farthest from the tour, where that costs least."""
    apart = distances(points)
    tour = [int(apart.max(1).argmax())]
    while len(tour) < len(points):
        city, following = int(apart[tour].min(0).argmax()), np.roll(tour, -1)
        tour.insert(
            int((apart[tour, city] + apart[city, following] - apart[tour, following]).argmin()) + 1, city
        )
    return apart[tour, np.roll(tour, -1)].sum()
