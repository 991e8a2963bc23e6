import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from jaxrl_masked.codec.action_spaces import actions_of
from jaxrl_masked.envs.gym import mask_search
from jaxrl_masked.envs.gym.mask_search import search_for_mask
from jaxrl_masked.evaluation.checking import random_play
from tests import quirks
from tests.helpers import opened, prepared
from tests.quirks import Pick


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(random_play, "STEPS", 200)
    monkeypatch.setattr(mask_search, "SECONDS", 60)


def variant(info=lambda env: {}, obs=None, lenient=False, **attributes):
    """Pick with other things to show. A lenient one punishes an illegal action, instead of raising."""

    class Variant(Pick):
        def observe(self):
            return obs(self) if obs else self.values

        def describe(self):
            return info(self)

        def step(self, action):
            if lenient and not self.legal[action]:
                return self.observe(), -1.0, False, False, self.describe()
            return super().step(action)

    return type("Variant", (Variant,), attributes)


def lights(env):
    """Flags that say nothing about what is legal."""
    return env.values > np.sort(env.values)[1]


def best_is_off(env):
    return np.arange(6) != np.argmax(env.values * env.legal)


def cheaper_in_the_dark(env, action):
    cost = float(lights(env)[action])
    return env.show()[0], -cost, False, False, env.describe()


class Engine:
    def __init__(self, env):
        self.env = env

    def legal_moves(self):
        return np.flatnonzero(self.env.legal)


def settings(env, seed=0):
    hints = search_for_mask(env(), actions_of(env.action_space), np.random.default_rng(seed)).hints
    return [re.search(r"set ('?mask=.*?)\.( |$)", hint)[1] for hint in hints]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "env, wanted",
    [
        (quirks.LegalList, ["mask=info.legal_actions mask_form=indices"]),
        (quirks.OtherMethod, ["mask=method.valid_action_mask"]),
        (quirks.LegalInObservation, ["mask=obs.moves mask_form=indices"]),
        (quirks.TupleAction, ["mask=info.legal mask_form=indices"]),
        (variant(lambda x: {"table": {"open": x.legal}, "lights": lights(x)}), ["mask=info.table.open"]),
        (variant(lambda x: {"legalMoves": x.legal * 1}, lenient=True), ["mask=info.legalMoves"]),
        (variant(obs=lambda x: {"mask": x.legal, "on": lights(x)}, lenient=True), ["mask=obs.mask"]),
        (variant(obs=lambda x: np.r_[lights(x), x.legal, 1]), ["mask=obs[6:12]"]),
        (
            variant(allowed=property(lambda x: set(np.flatnonzero(x.legal)))),
            ["mask=method.allowed mask_form=indices"],
        ),
        (variant(lambda x: {"legal": x.legal} if x.t else {}, lenient=True), ["mask=info.legal"]),
        (variant(game=property(Engine)), ["mask=method.game.legal_moves mask_form=indices"]),
        (variant(lambda x: {"legal moves": x.legal}), ["'mask=info.legal moves'"]),
        # None of these is a mask.
        (variant(lambda x: {"valid_sensors": lights(x)}, step=cheaper_in_the_dark), []),
        (variant(lambda x: {"valid": [1]}, lenient=True), []),
        (variant(obs=lights), []),
        (variant(obs=lights, lenient=True), []),
        (variant(lambda x: {"legal": lights(x)}), []),
        (variant(lambda x: {"mask": ~x.legal}), []),
        (variant(lambda x: {"mask": best_is_off(x)}, lenient=True), []),
        (variant(lambda x: {"attention_mask": lights(x), "invalid_actions": ~x.legal}, lenient=True), []),
        (variant(lambda x: {"avail_actions": np.outer(x.legal, x.values)}, lenient=True), []),
        (variant(possible_actions=range(6), lenient=True), []),
        (variant(make_valid_move=lambda x: pytest.fail("it was called")), []),
    ],
)
def test_what_is_named(env, wanted, seed):
    assert settings(env, seed) == wanted


@pytest.mark.parametrize(
    "make", [quirks.OtherMethod, lambda: gym.vector.SyncVectorEnv([quirks.OtherMethod] * 2)]
)
def test_a_refused_action_stops_a_run_with_the_hint(make):
    with pytest.raises(jm.UsageError, match=r"(?s)raised ValueError.*set mask=method.valid_action_mask"):
        opened(make)
    assert "set mask=method.valid_action_mask" in jm.check(make).hints[0]


def test_unused_mask_stops_a_run_unless_it_is_declined(recwarn):
    env = variant(lambda x: {"legal": x.legal}, lenient=True)
    prepared(env=env, mask="none")
    assert not recwarn
    with pytest.raises(jm.UsageError, match=r"set mask=info.legal.\n.*set mask=none"):
        prepared(env=env)
    assert "set mask=info.legal" in jm.check(env).faults[0]


def test_feature_with_a_vague_name_and_no_penalty_does_not_stop_a_run():
    env = variant(
        obs=lambda x: {"available": lights(x)}, observation_space=spaces.Dict(available=spaces.MultiBinary(6))
    )
    env.step = lambda self, action: (self.observe(), 0.0, False, False, {})
    with pytest.warns(UserWarning, match="set mask=obs.available"):
        assert opened(env).interface.mask == "none"


def test_square_mask_with_two_readings_is_rejected():
    env = variant(lambda x: {"action_mask": np.ones((2, 2))}, action_space=spaces.MultiBinary(2))
    env.step = lambda self, action: Pick.step(self, self.legal.argmax())
    with pytest.raises(jm.UsageError, match=r"mask_form=joint.*mask_form=parts"):
        opened(env)
    assert "mask_form=parts" in jm.check(env).faults[0]


def test_flat_mask_for_a_sorted_dict_needs_mask_form():
    space = spaces.Dict({"row": spaces.Discrete(3), "column": spaces.Discrete(3)})
    env = variant(lambda x: {"action_mask": np.eye(3)}, action_space=space)
    env.step = lambda self, action: Pick.step(self, self.legal.argmax())
    assert "may have sorted: column, row" in jm.check(env).faults[0]
    assert jm.check(env, mask_form="joint").ok


@pytest.mark.parametrize("vector", [False, True])
def test_a_method_of_the_games_engine_can_be_named(vector):
    env = variant(game=property(Engine))
    make = (lambda: gym.vector.SyncVectorEnv([env] * 2)) if vector else env
    assert jm.check(make, mask="method.game.legal_moves", mask_form="indices").ok


def test_an_attribute_that_is_only_a_cache_leaves_the_mask_alone():
    assert opened(type("Cached", (Pick,), {"action_masks": {}})).interface.mask == "info.action_mask"
