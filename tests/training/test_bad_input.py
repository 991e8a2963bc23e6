"""Drawn environments, and values and sizes at the edge, each through a whole run."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxrl_masked as jm
from jaxrl_masked.core.spec import get_part, leaves
from jaxrl_masked.envs.gym.batch import GymBatch
from jaxrl_masked.rollouts.episodes import RolloutOutcomes
from jaxrl_masked.training.loop import Stopwatch
from jaxrl_masked.training.progress import Progress
from tests.drawn import Drawn
from tests.helpers import Counter, fit, jax_counter, opened, prepared, weights_of


@pytest.mark.parametrize("draw", range(60))
def test_rows_hold_what_a_drawn_environment_gives_when_it_is_played_alone(draw):
    make, interface, *_ = opened(Drawn, draw=draw)
    batch, alone, rng = GymBatch(make, interface, [5, 6]), Drawn(draw), np.random.default_rng(draw)
    (obs, info), flags, first = alone.reset(seed=6), (False, False), True
    codes = np.zeros(2, interface.actions.code)
    for _ in range(30):
        row = (rows := batch.step(codes))[1]
        for part in interface.parts:
            np.testing.assert_allclose(row[part.field], get_part(obs, part.path), rtol=1e-6)
        assert (row["first"], row["reward"], row["terminated"], row["truncated"]) == (
            first,
            1 - first,
            *flags,
        )
        assert row["mask"].any() if any(flags) else np.array_equal(row["mask"], info["action_mask"].ravel())
        codes[:] = [interface.actions.draw(rng, mask) for mask in rows["mask"]]
        if first := any(flags):
            (obs, info), flags = alone.reset(), (False, False)
        else:
            obs, _, *flags, info = alone.step(interface.actions.decode_to_list(codes)[1])


@pytest.mark.slow
@pytest.mark.parametrize("draw", range(100, 106))
def test_a_drawn_environment_survives_training_recording_loading_and_acting(draw):
    keys = {"env": Drawn, "env_kwargs": {"draw": draw}, "agent": ("ppo", "c51")[draw % 2], "record": "played"}
    if keys["agent"] == "ppo":  # T = B; and with one gradient step, learning sees the weights that acted
        keys["ppo"] = {"rollout_length": 4, "minibatches": 1, "clip": 1e-4}
    run = fit(network={"memory": ("gru", "lstm", "none")[draw // 2 % 3]}, **keys)
    table = np.genfromtxt(run.path / "metrics.csv", delimiter=",", names=True)
    np.testing.assert_array_equal(table["return_mean"], table["length_mean"])
    assert keys["agent"] == "c51" or not table["clip_fraction"].any()
    assert len(jm.Recording("played")) == table["episodes"][-1]
    env, player = Drawn(draw), jm.load(run.path).player(greedy=False, rng=np.random.default_rng(0))
    obs, info = env.reset(seed=0)
    for _ in range(50):
        obs, _, terminated, truncated, info = env.step(player(obs, mask=info["action_mask"]))
        if terminated or truncated:
            (obs, info), _ = env.reset(), player.reset()


def test_the_drawn_spaces_are_of_every_kind():
    kinds = {leaf.kind for n in range(60) for _, leaf in leaves(opened(Drawn, draw=n).interface.obs)}
    assert kinds == {"quantity", "flag", "category"}


def with_params(**replaced):
    """`jax_counter` with its late values as params, so that all of them share a program."""
    given = {"obs": [50.0], "reward": 50.0} | replaced
    return dataclasses.replace(
        jax_counter(),
        step=lambda key, t, action, params: jax_counter(**params).step(key, t, action, None),
        params={name: np.array(x, np.float32) for name, x in given.items()},
    )


@pytest.mark.slow
@pytest.mark.parametrize("env", [Counter, with_params])
@pytest.mark.parametrize("part", ["obs", "reward"])
def test_a_value_near_1e30_is_named_and_the_policy_stays_finite(env, part):
    kwargs = {"length": 99, "at": 50, part: [1e30] if part == "obs" else 1e30}
    with pytest.raises(jm.UsageError, match=rf"step 50 .*{part}.* 1(\.0+\d*)?e\+30"):
        fit(env=env, env_kwargs=kwargs, out="run")
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(weights_of(jm.load("run"))))


@pytest.mark.parametrize(
    "keys, fix",
    [
        ({"num_envs": 1e5, "ppo.rollout_length": 1000}, "num_envs or ppo.rollout_length"),
        (
            {"agent": "c51", "c51.batch_size": 1e6, "c51.burn_in": 500, "c51.buffer_size": 5e6},
            "c51.batch_size",
        ),
    ],
)
def test_an_update_larger_than_memory_is_refused_with_its_size(keys, fix):
    with pytest.raises(jm.UsageError, match=rf"(?s)needs at least [\d,.]+ GiB.*{fix}"):
        fit(env=Counter, total_steps=1e12, network={"head_sizes": [16_384]}, **keys)


@pytest.mark.parametrize("before, after", [(0, 1), (2**31 - 2, 2**31 - 1), (2**31 - 1, 2**31 - 1)])
def test_the_count_of_iterations_does_not_wrap(before, after):
    progress, flags = Progress(prepared(env=Counter), Stopwatch(), {}), np.zeros((9, 4), bool)
    progress.iteration = before
    progress.add(RolloutOutcomes(np.zeros((9, 4)), flags, flags, None), {}, lambda: None)
    assert progress.iteration == after
