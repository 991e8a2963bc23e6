import numpy as np
import pytest

from jaxrl_masked.config.sections import SelfPlayConfig
from jaxrl_masked.self_play.pool import Pool


def pool_of(latest_share):
    return Pool(SelfPlayConfig(pool_size=4, latest_share=latest_share), 0, 1000, num_envs=2)


@pytest.mark.parametrize("latest_share, met", [(0, {0, 25, 50, 75}), (1, set(range(100)))])
def test_the_pool_holds_past_selves_at_even_distances(latest_share, met):
    pool, faced = pool_of(latest_share), []
    for now in range(100):
        weights, current = pool.opponents(10 * now, lambda now=now: now)
        faced.append(weights[current])
        pool.note_ends(np.arange(2))
    assert set(faced) == met and all(past <= now for now, past in enumerate(faced))


def test_a_past_self_keeps_its_weights_until_its_games_have_ended():
    pool, lengths, games, met = pool_of(1), np.array([3, 7]), {}, set()
    for now in range(60):
        weights, current = pool.opponents(10 * now, lambda now=now: now)
        assert all(weights[place] == began_with for place, began_with in games.values())
        pool.note_ends(ended := np.flatnonzero(now % lengths == 0))
        games |= dict.fromkeys(ended.tolist(), (current, weights[current]))
        met.add(weights[current])
    assert len(met) == 10  # one for each of the longer games
