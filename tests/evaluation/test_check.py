import re

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from examples.tasks import Cards85, Echo86, Jobs, Signal15, TwentyOne
from jaxrl_masked.cli.main import main
from jaxrl_masked.evaluation.checking import random_play
from tests.games import Gifts
from tests.helpers import TASKS, Counter, jax_counter


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(random_play, "STEPS", 600)
    monkeypatch.setattr(random_play, "SECONDS", 60)


class Generous(Signal15):
    def action_masks(self):
        return [True] * 4

    def step(self, action):
        if action != 3 and self.left:
            raise ValueError("too early")
        return super().step(action)


class Unseeded(TwentyOne):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class Old(Counter):
    def step(self, action):
        return super().step(action)[:4]


class Broken(Counter):
    def reset(self, *, seed=None, options=None):
        raise KeyError("deck")


class Forgetful(Counter):
    def action_masks(self):
        return {0: [1, 0, 1]}[self.t]


class Twice(Counter):
    def action_masks(self):
        return [1, 1, 1]


ONLY = Counter()
TAXI = next(name for name in gym.registry if name.startswith("Taxi"))  # whose version depends on Gymnasium's


def test_the_figures_of_a_sound_environment_need_no_compilation(capsys):
    compiled = []
    listen = lambda event, *_, **__: compiled.append(event)  # noqa: E731
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        assert main(["check", "tests.helpers:Counter", "env_kwargs.length=4"]) == 0
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    printed = capsys.readouterr().out
    for line in [
        r"actions +Discrete\(3\)",
        r'mask +info\["action_mask"\]',
        r"network sees +obs float32\[T, B, 1\], standardised",
        "lengths +4 to 4",
        "returns +10 to 10",
        "legal actions +2 to 2",
        r"speed +[\d,]+ steps/s",
        "No faults found",
    ]:
        assert re.search(line, printed), line
    assert not compiled


@pytest.mark.parametrize(
    "env, keys",
    [
        *(
            (env, {})
            for env in (Echo86, TwentyOne, Signal15, Jobs, Counter(), "CartPole-v1", TAXI, jax_counter)
        ),
        (Jobs, {"env_kwargs": {"form": "flat"}, "mask": "obs[41:51]"}),
        (Jobs, {"env_kwargs": {"form": "sequence"}, "network": {"candidates": "obs.jobs"}}),
        (Cards85, {"network": {"categories": "obs.observation"}}),
    ],
)
def test_a_sound_environment_gets_neither_fault_nor_hint(env, keys):
    result = jm.check(env, **keys)
    assert (result.ok, result.faults, result.hints) == (True, (), ())


@pytest.mark.parametrize(
    "env, kwargs, message",
    [
        (Counter, {"mask": 1}, "is a scalar"),
        (Counter, {"mask": [0, 2]}, r"has shape \(2,\)"),
        (Counter, {"mask": [0, -np.inf, 0]}, "looks like logits"),
        (Counter, {"length": 99, "at": 70, "mask": [0, 0, 0]}, "step 70 .* allows no action"),
        (Counter, {"at": 1, "mask": None}, "missing from step's info"),
        (Counter, {"at": 2, "reward": np.nan}, "the reward is NaN"),
        (Counter, {"at": 1, "obs": [1e30]}, r"obs\[0\] is 1e\+30"),
        (Counter, {"at": 1, "obs": [1, 2]}, r"obs has shape \(2,\)"),
        (Counter, {"space": spaces.Text(3)}, "cannot be observed"),
        (jax_counter, {"at": 2, "mask": [0, 0, 0]}, "step 2 .* allows no action"),
        (Twice, {}, "Two masks disagree"),
        (Forgetful, {}, r"action_masks\(\) raised KeyError: 1"),
        (Old, {}, "old Gym interface"),
        (lambda: ONLY, {}, "the same object"),
        (lambda: gym.vector.SyncVectorEnv([Counter], autoreset_mode="SameStep"), {}, "NEXT_STEP"),
        (Broken, {}, r"KeyError: 'deck' \(.*test_check.py, line \d+\)"),
        (Generous, {}, r"(?s)action \d raised ValueError: too early.*action_masks\(\) allowed that action"),
    ],
)
def test_each_fault_is_reported_alone_with_its_fix(env, kwargs, message):
    (fault,) = jm.check(env, env_kwargs=kwargs).faults
    assert re.search(message, fault) and "\n" in fault


def test_padding_is_a_hint_and_no_fault():
    result = jm.check(Cards85)
    (hint,) = result.hints
    assert result.ok and "is -99 in" in hint and "network.categories=obs.observation" in hint


@pytest.mark.parametrize("form, source", [("flat", "obs[41:51]"), ("tuple", "obs.0")])
def test_the_command_points_at_a_mask_that_was_not_named(form, source, capsys):
    assert main(["check", f"{TASKS}:Jobs", f"env_kwargs.form={form}"]) == 1
    printed = capsys.readouterr()
    assert f"set mask={source}." in printed.out and "illegal job" in printed.out
    assert "Traceback" not in printed.out + printed.err


@pytest.mark.parametrize(
    "kwargs, message",
    [
        ({"length": 10**9}, "stopped 599 steps into the first episode"),
        ({"space": spaces.Box(0, 1)}, "reached 2, outside"),
        ({"space": spaces.Dict(a=spaces.Discrete(2)), "obs": {"a": 1, "b": 5}}, 'obs["b"] is not in the'),
    ],
)
def test_other_hints(kwargs, message):
    (hint,) = jm.check(Counter, env_kwargs=kwargs).hints
    assert message in hint


def test_a_name_that_leads_nowhere_is_the_users_mistake(capsys):
    assert main(["check", "CartPole"]) == 2 and "CartPole-v1" in capsys.readouterr().err


def test_a_reset_that_ignores_its_seed_is_no_fault():
    result = jm.check(Unseeded)
    assert result.ok and "no run will repeat" in result.hints[0]


class Accounted(Gifts):
    def __init__(self, moves=6, forgets=False):
        self.moves, self.forgets = moves, forgets

    def reset(self, seed=None, options=None):
        super().reset()
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)

    def step(self, action):
        self._cumulative_rewards[self.agent_selection] *= self.forgets
        super().step(action)
        self._accumulate_rewards()


@pytest.mark.parametrize(
    "kwargs, hints",
    [
        ({}, []),
        ({"moves": 2}, [r"c \(seat 2\) never got a turn"]),
    ],
)
def test_hints_about_a_game(kwargs, hints):
    result = jm.check(Accounted, env_kwargs=kwargs)
    assert result.ok and all(re.search(*pair) for pair in zip(hints, result.hints, strict=True))


def test_rewards_that_disagree_with_last_are_a_fault():
    (fault,) = jm.check(Accounted, env_kwargs={"forgets": True}).faults
    assert re.search(r"b got \d+ by `rewards` after each move, but \d+ by last\(\)", fault)


@pytest.mark.parametrize(
    "links, dtype, hint",
    [
        ([[1, 2], [2, 3], [3, 1]], int, "links to node 3, but there are 3 nodes"),
        ([[1, 2], [0, 0], [0, 0]], int, "If they are padding"),
        ([[1, 2], [0, 1], [2, 0]], np.float32, "looks like an edge list"),
    ],
)
def test_a_doubtful_edge_list_gets_a_hint(links, dtype, hint):
    space = spaces.Dict(x=spaces.Box(0, 1, (3,)), edge_index=spaces.Box(-1, 3, (3, 2), dtype))
    obs = {"x": np.zeros(3, np.float32), "edge_index": np.array(links, dtype)}
    assert any(
        hint in x for x in jm.check(lambda: Counter(space=space, obs=obs), network={"edges": "auto"}).hints
    )
