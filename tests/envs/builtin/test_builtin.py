import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_masked as jm
from jaxrl_masked.envs.builtin.cartpole import State


def player(env, steps, choose):
    """From each episode's plan to its return and first state. `choose(plan, t, state, mask)` is an action."""

    def play(key, plan):
        def step(loop, t):
            state, mask, ended = loop
            state, row = env.step(jax.random.fold_in(key, t), state, choose(plan, t, state, mask), None)
            return (state, row.mask, ended | row.last), row.reward * ~ended

        state, row = env.reset(key, None)
        (_, _, ended), rewards = jax.lax.scan(step, (state, row.mask, False), jnp.arange(steps))
        return rewards.sum(), state, ended

    compiled = jax.jit(lambda plans: jax.vmap(play)(jax.random.split(jax.random.key(0), len(plans)), plans))

    def episodes(plans):
        returns, states, ended = jax.device_get(compiled(plans))
        assert ended.all()
        return returns, states

    return episodes


def in_random_order(env, count):
    """`count` games of Battleship, in each of which the cells are fired at in an order of its own."""
    cells = env.action_space.n
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(cells), (count, 1)), axis=1)

    def choose(order, t, state, mask):
        # The mask leaves just the cells that are yet to come, or the shot is wasted.
        return jnp.where(mask[order[t]] & (mask.sum() == cells - t), order[t], -1)

    return player(env, cells, choose)(orders)


@pytest.mark.parametrize("name, shown", [("CartPole", [1, 1, 1, 1]), ("CartPoleNoVelocity", [1, 0, 1, 0])])
def test_cartpole_follows_gymnasium_step_by_step(name, shown):
    ours, theirs, rng = jm.pure.make_env(f"builtin/{name}"), gym.make("CartPole-v1"), np.random.default_rng(0)
    assert ours.observation_space == theirs.observation_space
    step, endings = jax.jit(ours.step), set()
    for seed in range(6):
        obs, _ = theirs.reset(seed=seed)
        steps, ended = np.int32(0), False
        while not ended:
            balance = obs @ [0.1, 0.3, 3, 1] > 0
            action = int([balance, rng.integers(2), obs[2] + obs[3] / 3 > 0.05][seed % 3])
            (_, steps), row = jax.device_get(step(None, State(obs, steps), action, None))
            obs, reward, terminated, truncated, _ = theirs.step(action)
            np.testing.assert_allclose(row.obs, obs * shown, atol=1e-5)
            assert (row.reward, row.terminated, row.truncated) == (reward, terminated, truncated)
            ended = terminated or truncated
        endings.add("time" if truncated else "edge" if abs(obs[0]) > 2.4 else "angle")
    assert endings == {"time", "edge", "angle"}


@pytest.mark.slow
def test_battleship_pays_101_less_the_shots():
    env = jm.pure.make_env("builtin/Battleship")
    returns, states = player(env, 100, lambda plan, t, state, mask: (state.ships & mask).argmax())(
        np.zeros(200)
    )
    assert (returns == 101 - 14).all() and (states.ships.sum(1) == 14).all()
    # The last of 14 cells among 100 in random order comes, on average, at 14 * 101 / 15.
    assert in_random_order(env, 2000)[0].mean() == pytest.approx(101 / 15, abs=0.4)


def test_battleship_places_a_ship_anywhere_with_equal_chance_and_shows_only_the_hit():
    env = jm.pure.make_env("builtin/Battleship", {"size": 3, "ships": [2]})
    _, states = in_random_order(env, 3000)
    boards, counts = np.unique(states.ships, axis=0, return_counts=True)
    assert len(boards) == 12 and counts.min() > 190
    assert {tuple(np.diff(np.flatnonzero(board))) for board in boards} == {(1,), (3,)}
    state = jax.tree.map(lambda x: x[0], states)
    shown = jax.jit(jax.vmap(lambda cell: env.step(None, state, cell, None)[1].obs[0]))(np.arange(9))
    assert shown.tolist() == state.ships.tolist()


def test_a_crowded_fleet_never_overlaps_and_an_impossible_one_is_refused():
    env = jm.pure.make_env("builtin/Battleship", {"size": 4, "ships": [4, 3, 3]})
    assert (in_random_order(env, 500)[1].ships.sum(1) == 10).all()
    with pytest.raises(jm.UsageError, match="cannot place ships"):
        jm.pure.make_env("builtin/Battleship", {"size": 4})


def test_pairs_pays_3_with_memory_and_1_without():
    env = jm.pure.make_env("builtin/pairs")

    def recall(plan, t, state, mask):
        action = jnp.where(state.turn < 3, 13, state.dealer[state.turn % 3])
        return jnp.where(mask[action], action, 13)

    def at_random(noise, t, state, mask):
        return jm.pure.masked_argmax(noise[t], mask)

    assert (player(env, 6, recall)(np.zeros(100))[0] == 3).all()
    noise = np.random.default_rng(0).random((3000, 6, env.action_space.n))
    assert player(env, 6, at_random)(noise)[0].mean() == pytest.approx(1, abs=0.05)
