import json
from pathlib import Path

import imageio.v2 as imageio
import pytest

from jaxrl_masked.cli.main import main
from jaxrl_masked.policy import file
from tests.helpers import ROOT, Counter, untrained

FADING = """
import numpy as np, gymnasium as gym

class Fading(gym.Env):
    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (1,)), gym.spaces.Discrete(3)

    def __init__(self, render_mode=None, blank=False):
        self.render_mode = None if blank else render_mode

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return [0], {"action_mask": [0, 1, 0]}

    def step(self, action):
        assert action == 1
        self.t += 1
        return [self.t], 1, self.t == 4, False, {"action_mask": [0, 1, 0]}

    def render(self):
        return np.full((31, 40, 3), 50 * self.t, np.uint8) if self.render_mode else None
"""


@pytest.fixture(autouse=True)
def a_policy_and_its_environment():
    Path("fading.py").write_text(FADING)
    file.save_policy(untrained(Counter)._data, Path("policy.safetensors"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["film.gif", "film.MP4"])
def test_a_film_has_a_frame_for_each_observation(name, capsys):
    assert main(["evaluate", ".", "--env", "fading.py:Fading", "--video", name, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["eval_return_mean"] == 4
    assert [x[..., :3].mean() for x in imageio.mimread(name)] == pytest.approx([0, 50, 100, 150, 200], abs=4)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["CartPole-v1", "pettingzoo/classic/tictactoe-v3"])
def test_other_libraries_environments_are_filmed(env, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    file.save_policy(untrained(env)._data, Path("policy.safetensors"))
    assert main(["evaluate", ".", "--env", env, "--video", "film.gif", "--episodes", "1"]) == 0
    assert len(imageio.mimread("film.gif", memtest=False)) > 2


@pytest.mark.parametrize(
    "words, message",
    [
        ("fading.py:Fading --video film.avi", "must end in .gif or .mp4"),
        ("fading.py:Fading --video mine.gif", "exists already"),
        ("fading.py:Fading --video absent/film.gif", "no folder"),
        ("fading.py:Fading --video film.gif env_kwargs.blank=true", "render() returned None"),
        (f"{ROOT}/tests/helpers.py:jax_counter --mask auto --video film.gif", "single Gymnasium"),
        (f"{ROOT}/examples/tasks.py:Cards85 --video film.gif", "an environment that renders"),
    ],
)
def test_what_cannot_be_filmed_is_named(words, message, capsys):
    Path("mine.gif").write_text("mine")
    assert main(["evaluate", ".", "--env", *words.split()]) == 2
    assert message in capsys.readouterr().err and [x.read_text() for x in Path().glob("*.gif")] == ["mine"]
