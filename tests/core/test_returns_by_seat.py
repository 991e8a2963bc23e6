import jax
import numpy as np

from jaxrl_masked.core.returns import gae_by_seat
from jaxrl_masked.core.types import TimeStep, Turn


def by_seat(seat, rewards, value, terminated, truncated, out, gamma, gae_lambda):
    """The moves of one environment, whose arguments are [T + 1]."""
    turn = Turn(np.int32(seat), np.float32(rewards), out)
    rows = TimeStep(obs=None, reward=np.float32(value), terminated=terminated, truncated=truncated, turn=turn)
    rows, value = jax.tree.map(lambda x: x[:, None], (rows, np.float32(value)))
    return jax.tree.map(lambda x: np.array(x)[:, 0], jax.jit(gae_by_seat)(rows, value, gamma, gae_lambda))


def test_on_paper():
    # Seats 0, 1, 1 and 0 move, and the game ends. In the next, seat 1 moves, and row T is seat 0's.
    rewards = [[9, 9], [1, 2], [0, 4], [8, 0], [16, 32], [9, 9], [64, 64]]
    ended, no = np.arange(7) == 4, np.zeros(7, bool)
    moves = by_seat(
        [0, 1, 1, 0, 1, 1, 0], rewards, [1, 2, 4, 8, 99, 3, 5], ended, no, np.zeros((7, 2), bool), 0.5, 1
    )
    assert moves.finished.tolist() == [True, True, True, True, False, False]
    assert moves.reward.tolist() == [9, 4, 32, 16, 0, 0]
    assert moves.advantage.tolist() == [9 + 8 - 1, 4 + 16 - 2, 32 - 4, 16 - 8, 0, 0]


def naive(t, seat, rewards, value, terminated, truncated, out, gamma, gae_lambda):
    """The advantage of the move on row t, or None if it is not finished."""
    paid, rest = 0, (seat, rewards, value, terminated, truncated, out, gamma, gae_lambda)
    for later in range(t + 1, len(seat)) if not (terminated[t] or truncated[t]) else ():
        paid += rewards[later, seat[t]]
        if terminated[later] or out[later, seat[t]]:
            return paid - value[t]
        if seat[later] == seat[t]:
            return paid + gamma * (value[later] + gae_lambda * (naive(later, *rest) or 0)) - value[t]
        if truncated[later]:
            break
    return None


def test_it_agrees_with_following_each_seat_forwards():
    rng = np.random.default_rng(0)
    for _ in range(20):
        flags = rng.random((2, 30)) < 0.08
        given = (rng.integers(3, size=30), rng.normal(size=(30, 3)), rng.normal(size=30), *flags)
        given += (rng.random((30, 3)) < 0.05, 0.9, 0.7)
        wanted, moves = [naive(t, *given) for t in range(29)], by_seat(*given)
        assert moves.finished.tolist() == [x is not None for x in wanted]
        np.testing.assert_allclose(moves.advantage, [x or 0 for x in wanted], atol=1e-5)
