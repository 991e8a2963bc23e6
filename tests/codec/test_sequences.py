import copy

import chex
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from examples.tasks import Jobs
from jaxrl_masked.codec.limits import ItemLimits
from jaxrl_masked.codec.sequences import pad_sequences
from jaxrl_masked.config.reading import resolve
from jaxrl_masked.recordings.stream import stream_rollouts
from jaxrl_masked.training.setup import prepare
from tests.helpers import Counter, Sampler, dataset, lowest, opened, untrained

CARD = spaces.Dict(rank=spaces.Discrete(3, start=2), worth=spaces.Box(0, 1, (2,)))


def jobs():
    return Jobs("sequence", n=4)


@pytest.mark.parametrize(
    "given",
    [
        ({"rank": 4, "worth": [0.5, 1]}, {"rank": 3, "worth": [0, 0.25]}),
        {"rank": np.array([4, 3]), "worth": np.float32([[0.5, 1], [0, 0.25]])},
    ],
)
def test_items_are_padded_whether_listed_or_stacked(given):
    spec = opened(
        lambda: Counter(space=spaces.Sequence(CARD), obs=given), "auto", ItemLimits(3)
    ).interface.obs
    got = pad_sequences(spec, given)
    assert (got["present"].tolist(), got["rows"]["rank"].tolist()) == ([1, 1, 0], [4, 3, 2])
    assert got["rows"]["worth"].tolist() == [[0.5, 1], [0, 0.25], [0, 0]]
    assert not pad_sequences(spec, ())["present"].any()


@pytest.mark.parametrize(
    "item, obs, limits, message",
    [
        (
            spaces.Discrete(3),
            (1,),
            ItemLimits(),
            "Set max_rows=N or, if each row is an action, network.candidates=obs",
        ),
        (spaces.Discrete(3), (1, 1, 1), ItemLimits(2), r"step 0.*obs has 3 rows, but the maximum is 2"),
        (spaces.Discrete(3), (1, 7), ItemLimits(2), "is 7, but its space has the values 0 to 2"),
        (spaces.Discrete(3), ([1, 1],), ItemLimits(2), r"has shape \(1, 2\), but its Sequence calls for"),
        (CARD, {"rank": [2], "worth": []}, ItemLimits(2), r"have \[0, 1\] rows"),
        (spaces.Sequence(spaces.Discrete(3)), (), ItemLimits(2), "hold a Sequence themselves"),
        (spaces.Box(0, 1, (100,)), (), ItemLimits(10**6), "the limit is"),
    ],
)
def test_what_does_not_fit_is_named(item, obs, limits, message):
    with pytest.raises(jm.UsageError, match=message):
        opened(lambda: Counter(space=spaces.Sequence(item), obs=obs), "auto", limits)


@pytest.mark.parametrize("stack", [False, True])
def test_a_recording_gives_sequences_back_as_they_were(stack):
    space, seen = spaces.Tuple([spaces.Discrete(2), spaces.Sequence(CARD, stack=stack)]), []

    def spy(obs, *, mask, env):
        seen.append(copy.deepcopy(obs[1]))
        return lowest(obs, mask=mask, env=env)

    recording = jm.record(spy, lambda: Sampler(space), 2, out="d", max_rows=50)
    chex.assert_trees_all_equal([x for episode in recording for x in episode["obs"][1][:-1]], seen)
    assert recording.observation_space == space
    again = dataset(list(recording), lambda: Sampler(space), max_rows=50)
    np.testing.assert_array_equal(again.words(1), dataset("d").words(1))


def bare():
    """Only the items, with no mask."""
    inner = jobs()
    inner.observation_space = spaces.Dict(jobs=inner.observation_space["jobs"])  # or its mask would be found
    return gym.wrappers.TransformObservation(inner, lambda obs: obs["jobs"], inner.observation_space["jobs"])


def lenient():
    return gym.wrappers.TransformAction(bare(), lambda action: 0, None)


@pytest.mark.parametrize("env", [None, lenient])
def test_recorded_candidates_with_no_mask_are_legal_while_their_items_are_there(env):
    jm.record(lowest, lenient, 2, out="d", max_rows=4)
    data = prepare(
        resolve({"agent": "bc", "env": env, "network.candidates": "obs", "imitation.data": "d"})
    ).dataset
    assert data.interface.mask == "obs.present"
    assert next(stream_rollouts(data, [1], (4, 1))).rows.mask[:, 0].sum(1).tolist() == [4, 3, 2, 1, 1]


def test_a_field_of_the_items_is_named_as_the_space_names_it():
    space = spaces.Dict(jobs=spaces.Sequence(spaces.Dict(ready=spaces.Discrete(2), size=spaces.Discrete(5))))
    obs = {"jobs": ({"ready": 0, "size": 4}, {"ready": 1, "size": 2})}
    policy = untrained(lambda: Counter(space=space, obs=obs), "obs.jobs.ready", candidates="obs.jobs")
    assert policy.probabilities(obs, None).tolist() == [0, 1, 0]
    with pytest.raises(jm.UsageError, match="Did you mean jobs"):
        untrained(lambda: Counter(space=space, obs=obs), candidates="obs.job")


def test_candidates_with_no_mask_are_legal_while_their_items_are_there():
    policy = untrained(bare, candidates="obs")
    assert (policy.probabilities(np.ones((3, 2)), None) > 0).tolist() == [True, True, True, False]
    assert jm.evaluate(policy, bare, 4).length_mean == 4  # it raises for an illegal job


def test_a_policy_takes_one_observation_or_a_batch_in_either_form():
    policy, envs = untrained(jobs, candidates="obs.jobs"), gym.vector.SyncVectorEnv([jobs] * 3)
    envs.reset(seed=0)
    batch = envs.step([0, 0, 0])[0]
    each = [{key: value[i] for key, value in batch.items()} for i in range(3)]
    wanted = [policy.act(obs, None)[0] for obs in each]
    assert policy.act_batch(batch, None)[0].tolist() == policy.act_batch(each, None)[0].tolist() == wanted
    assert policy.predict(each[1], None, deterministic=True)[0] == wanted[1]
    with pytest.raises(jm.UsageError, match="has 5 rows, but the maximum is 4"):
        policy.predict(each[0] | {"jobs": np.ones((5, 2))}, None)
