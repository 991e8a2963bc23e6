"""A policy with `max_legal` answers from its list as it would from flags, in every call and in ONNX."""

import json
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest

import jaxrl_masked as jm
from examples.tasks import Jobs
from jaxrl_masked.policy.export import export
from tests.fixtures.onnx_sessions import open_onnx_session
from tests.helpers import ROOT, lowest, untrained
from tests.sparse import COUNT, Sparse

STORED = ROOT / "tests" / "data" / "listed_v6"


@cache
def listing(agent="ppo", form="flags", start=0):
    keys = {"max_legal": 4, "mask_form": "indices" if form == "list" else "auto"}
    return untrained(partial(Sparse, form, start), agent=agent, keys=keys)


@pytest.mark.parametrize("agent, form, start", [("ppo", "list", 3), ("c51", "table", 0)])
def test_it_answers_as_onnx_does_from_flags(agent, form, start):
    policy, env = listing(agent, form, start), Sparse(form, start)
    export(policy.save("policy.safetensors"), Path("policy.onnx"))
    session = open_onnx_session("policy.onnx")
    (obs, _), state, flat = env.reset(seed=0), None, np.zeros((1, 9), np.float32)
    for t in range(4):
        mask = env.action_masks()
        flags = mask if form == "table" else np.isin(np.arange(COUNT) + start, mask)
        given = {"obs": obs[None], "mask": flags[None], "state": flat, "reset": np.bool_([t == 0])}
        theirs = dict(zip([x.name for x in session.get_outputs()], session.run(None, given), strict=True))
        probabilities = policy.probabilities(obs, state, mask=mask)
        assert probabilities.sum() == pytest.approx(1) and ((probabilities > 0) == flags).all()
        if agent == "ppo":
            np.testing.assert_allclose(probabilities, theirs["probabilities"][0], atol=1e-4)
        else:
            means = policy.return_distribution(obs, state, mask=mask).means.reshape(flags.shape)
            np.testing.assert_allclose(means[flags], theirs["values"][0][flags], atol=1e-4)
            assert np.isnan(means[~flags]).all()
            assert policy.value(obs, state, mask=mask) == pytest.approx(np.nanmax(means), abs=1e-5)
        action, state = policy.act(obs, state, mask=mask)
        assert np.array_equal(action, theirs["action"][0])
        obs, flat = env.step(action)[0], theirs["next_state"]


@pytest.mark.parametrize("agent", ["ppo", "c51"])
def test_candidates_get_the_same_probabilities_with_and_without(agent):
    env = partial(Jobs, form="sequence")
    plain, listed = (
        untrained(env, agent=agent, candidates="obs.jobs", keys={"max_legal": x}) for x in (None, 10)
    )
    obs, _ = env().reset(seed=0)
    obs["action_mask"] = np.float32([0, 1, 0, 0, 1, 0, 0, 0, 0, 1])
    np.testing.assert_allclose(listed.probabilities(obs, None), plain.probabilities(obs, None), atol=1e-5)
    assert listed.value(obs, None) == pytest.approx(plain.value(obs, None), abs=1e-4)


def test_a_batch_takes_lists_of_any_length():
    policy, obs = listing("ppo", "list", 3), np.zeros((3, 2), np.float32)
    actions, _ = policy.act_batch(obs, None, mask=[[42], [], {7, 9}], last=[0, 1, 0], greedy=False)
    assert actions[0] == 42 and actions[2] in (7, 9)
    assert policy.predict(obs[0], None, episode_start=True, action_masks=[12])[0] == 12
    with pytest.raises(jm.UsageError, match="Row 1 of the batch: mask allows 5 actions, but max_legal is 4"):
        policy.act_batch(obs, None, mask=[[3], [3, 4, 5, 6, 7], [3]])


def test_it_is_loaded_for_more_legal_actions():
    policy, obs = listing("ppo", "list", 3), np.ones(2, np.float32)
    wider = jm.load(policy.save("policy.safetensors"), max_legal=6)
    assert np.count_nonzero(wider.probabilities(obs, None, mask=[3, 4, 5, 6, 7])) == 5
    np.testing.assert_allclose(
        *(x.probabilities(obs, None, mask=[9, 20]) for x in (policy, wider)), atol=1e-6
    )
    with pytest.raises(jm.UsageError, match="trained without max_legal"):
        jm.load(STORED.parent / "run_v1", max_legal=6)


def test_other_players_meet_the_same_episodes_beside_it():
    others = {"random": "random", "script": lowest}
    beside, alone = (jm.compare(x, Sparse, 6).evaluations for x in ({"policy": listing()} | others, others))
    assert all(np.array_equal(beside[name].returns, alone[name].returns) for name in others)
    with pytest.raises(jm.UsageError, match=r"step 3 of an episode: action_masks\(\) allows 5 actions"):
        jm.evaluate(listing(), partial(Sparse, crowded=3), 1)


def test_its_recording_holds_flags():
    recording = jm.record(listing(), Sparse, 2, out="demos")
    jm.record("random", Sparse, 1, out="demos")  # which has no max_legal
    assert recording[0]["mask"].shape == (6, COUNT) and (recording[0]["mask"].sum(1) == 3).all()
    assert b"max_legal" not in next(Path("demos").iterdir()).read_bytes()


@pytest.mark.parametrize("agent", ["ppo", "c51"])
def test_a_policy_of_version_6_answers_as_it_did(agent):
    policy, state = jm.load(STORED / f"{agent}.safetensors"), None
    for step in json.loads((STORED / "answers.json").read_text())[agent]:
        obs, mask = step["obs"], step["mask"]
        assert policy.value(obs, state, mask=mask) == pytest.approx(step["value"], abs=1e-4)
        np.testing.assert_allclose(
            policy.probabilities(obs, state, mask=mask), step["probabilities"], atol=1e-5
        )
        action, state = policy.act(obs, state, mask=mask)
        assert np.array_equal(action, step["action"])
