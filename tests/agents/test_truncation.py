from dataclasses import replace

import jax
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

import jaxrl_masked as jm
from jaxrl_masked.agents import truncation
from jaxrl_masked.core.statistics import ONE_DEVICE
from jaxrl_masked.runs import checkpoints
from tests.fixtures.faults import Shift
from tests.helpers import checkpoints_of, fit, rollout_of, train

ROLLOUT_LENGTH = 4


def make_rollouts(episodes):
    """Return one environment's rollouts. 3T is a truncation after 3 steps, 3D a termination, 3B both."""
    flags = [
        (step == 0, step == int(text[:-1]) and text[-1] in "DB", step == int(text[:-1]) and text[-1] in "TB")
        for text in [*episodes.split(), *["1D"] * ROLLOUT_LENGTH]
        for step in range(int(text[:-1]) + 1)
    ]
    template = rollout_of(np.zeros((ROLLOUT_LENGTH, 1)))
    rollouts = []
    for start in range(0, len(flags) - ROLLOUT_LENGTH, ROLLOUT_LENGTH):
        first, terminated, truncated = np.array(flags[start : start + ROLLOUT_LENGTH + 1]).T[:, :, None]
        rows = replace(template.rows, terminated=terminated, truncated=truncated)
        rollouts.append(replace(template, rows=rows, first=first[0]))
    return rollouts


@jax.jit
def update_lengths(lengths, rollout):
    return truncation.update_lengths(lengths, rollout, ONE_DEVICE)


def is_terminal_after(rollouts):
    lengths = truncation.init_lengths("auto", 1)
    for rollout in rollouts:
        lengths = update_lengths(lengths, rollout)
    return bool(truncation.is_truncation_terminal("auto", lengths))


@pytest.mark.parametrize(
    "episodes, expected",
    [
        ("9T 9T 9T 9T 9T", False),
        ("1T 1T 1T", False),
        ("2D 6T 5D 6B 6D 6T", False),
        ("2B 7B 3B", False),
        ("6T 5T", True),
        ("5T 6T", True),
        ("5T 6D", True),
        ("6D 5T", True),
        ("3T 9T 9T 9T 9T", True),
    ],
)
def test_truncation_is_terminal_once_an_episode_exceeds_a_truncated_one(episodes, expected):
    assert is_terminal_after(make_rollouts(episodes)) == expected


def test_truncation_by_resuming_is_not_evidence():
    interrupted = make_rollouts("9T 9T")[:3]
    resumed = make_rollouts("0T 9T 9T")
    resumed[0] = replace(resumed[0], first=np.array([False]))
    assert not is_terminal_after(interrupted + resumed)


@pytest.mark.parametrize("mode, expected", [("bootstrap", False), ("terminate", True)])
def test_explicit_mode_keeps_no_state(mode, expected):
    (rollout, *_) = make_rollouts("2T")
    lengths = truncation.init_lengths(mode, 1)
    result = truncation.terminate_truncations(rollout, truncation.is_truncation_terminal(mode, lengths))
    assert lengths is None
    assert result.rows.terminated[2, 0] == expected


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "c51"])
def test_agent_maximises_return_under_a_clock_limit(agent):
    network = {"memory": "none", "encoder_sizes": [32], "head_sizes": []}
    keys = {"agent": agent, "network": network, "total_steps": 40_000}
    policy = train(keys, env=lambda: TimeLimit(Shift(), 200)).policy
    actions = [policy.act(np.float32([value]), None)[0] for value in np.linspace(0, 1, 20)]
    assert actions == [0] * 20


@pytest.mark.slow
def test_raising_the_step_limit_on_resume_keeps_bootstrapping(no_evaluation):
    fit(env="MountainCar-v0", env_kwargs={"max_episode_steps": 5}, out="run")
    jm.fit(out="run", resume=True, quiet=True, env_kwargs={"max_episode_steps": 8}, total_steps=512)
    arrays = checkpoints.read(checkpoints_of("run")[0])["trainer"]["agent"]
    assert arrays["episode_lengths/longest"] == arrays["episode_lengths/shortest_truncated"] == 8
