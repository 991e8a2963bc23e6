import pytest

from examples import tasks
from jaxrl_masked.codec.building import InterfaceSettings
from jaxrl_masked.envs.opening import open_env


@pytest.mark.parametrize(
    "env, expected",
    [
        (tasks.Echo86, "dense"),
        (tasks.Cards85, "dense"),
        (tasks.Jobs, "dense"),
        (tasks.Signal15, "sparse"),
        ("CartPole-v1", "sparse"),
        ("builtin/CartPole", "sparse"),
        ("Pendulum-v1", "dense"),
    ],
)
def test_survey_classifies_rewards(env, expected):
    assert open_env(env, {}, InterfaceSettings(), 7, survey=lambda game: True).rewards == expected
