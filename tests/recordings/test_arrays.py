from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from examples.tasks import Cards85, Jobs, Signal15
from jaxrl_masked.recordings.stream import stream_rollouts
from tests.helpers import Counter, Sampler, dataset, scripted

GOOD = {
    "obs": [[0.0], [1.0], [2.0], [3.0]],
    "action": [0, 2, 2],
    "mask": [[1, 0, 1], [1, 0, 1], [0, 0, 1], [0, 0, 0]],
    "reward": [1, 2, 4],
}


def rollout(episode, **keys):
    return next(stream_rollouts(dataset([episode], **keys), [0], (3, 1)))


@pytest.mark.parametrize("count, final", [(3, 2), (4, 3)])
def test_an_episode_has_t_observations_or_one_more(count, final):
    got = rollout(GOOD | {"obs": GOOD["obs"][:count], "mask": GOOD["mask"][:count]})
    assert got.rows.obs[:, 0, 0].tolist() == [0, 1, 2, final]
    assert got.action[:, 0].tolist() == [0, 2, 2] and got.rows.reward[:, 0].tolist() == [0, 1, 2, 4]
    assert got.rows.mask[:, 0].tolist() == [*GOOD["mask"][:3], [0, 0, 1]]
    assert got.valid.all() and got.first.all()


@pytest.mark.parametrize(
    "flags, wanted",
    [
        ({}, (True, False)),
        ({"truncated": True}, (False, True)),
        ({"terminated": False}, (False, True)),
        ({"terminated": [0, 0, 1], "truncated": [0, 0, 1]}, (True, True)),
    ],
)
def test_how_an_episode_ends(flags, wanted):
    rows = rollout(GOOD | flags).rows
    assert (rows.terminated[3, 0], rows.truncated[3, 0]) == wanted and not rows.last[:3].any()


@pytest.mark.parametrize(
    "changes, message",
    [
        (
            {"obs": [[0.0]] * 2},
            r"Episode 1 .*obs has shape \(2, 1\), but there are 3 actions.\nGive it 3 or 4",
        ),
        ({"obs": [[0.0]] * 5}, r"Episode 1 .*obs has shape \(5, 1\)"),
        ({"obs": [[0.0, 1.0]] * 4}, r"Episode 1 .*shape \(4, 2\), but its space calls for \(4, 1\)"),
        ({"obs": [[0], [0], [np.nan], [0]]}, "Episode 1 .*step 2: obs.* is NaN"),
        ({"action": [0, 2, 0]}, "Episode 1 .*step 2: The action is 0, which its mask forbids"),
        ({"action": [0, 3, 2]}, "Episode 1 .*step 1 is 3, but the actions are those from 0 to 2"),
        ({"action": [0, 0.5, 2]}, "step 1 is 0.5"),
        ({"action": []}, "at least one"),
        ({"mask": None}, "Episode 1 .*It has no mask"),
        ({"mask": [[1, 0]] * 4}, r"Episode 1 .*has shape \(2,\), but the action space is Discrete\(3\)"),
        ({"reward": [1, 2, 3, 4]}, r"reward has shape \(4,\)"),
        ({"reward": [1, np.inf, 3]}, "the reward is inf"),
        ({"terminated": [0, 1, 1]}, "terminated is set on step 1"),
        ({"actions": [0]}, "Episode 1 .*unknown key actions.\nDid you mean action"),
        ({"obs": None}, "Episode 1 .*has no obs"),
    ],
)
def test_a_fault_names_its_episode(changes, message):
    with pytest.raises(jm.UsageError, match=message):
        dataset([GOOD, GOOD | changes])


@pytest.mark.parametrize("obs", [tuple(GOOD["obs"]), (0, 1, 2), {"hand": tuple(GOOD["obs"])}])
def test_steps_in_a_tuple_as_zip_gives_them_are_refused_with_the_fix(obs):
    with pytest.raises(jm.UsageError, match=r"is ambiguous.*\n.*holds the steps, make it a list"):
        dataset([GOOD | {"obs": obs}])


def test_tuple_is_components_if_any_episode_rules_out_steps():
    square = GOOD | {"obs": tuple(np.eye(3))}
    short = {"obs": ([0], [0], [0]), "action": [0], "mask": [[1, 0, 0]]}
    assert len(dataset([square, short]).interface.obs) == 3
    with pytest.raises(jm.UsageError, match="obs is ambiguous"):
        dataset([square])


def test_tuple_space_steps_are_never_transposed():
    env = partial(Sampler, spaces.Tuple([spaces.Discrete(5)] * 2))
    steps = [(0, 1), (2, 3)]
    saved = jm.save_episodes([{"obs": steps, "action": [0, 0]}], "demos", env)
    np.testing.assert_array_equal(saved[0]["obs"], [[0, 2, 2], [1, 3, 3]])
    with pytest.raises(jm.UsageError, match="obs is ambiguous"):
        jm.save_episodes([{"obs": tuple(steps), "action": [0, 0]}], "demos", env)


@pytest.mark.parametrize(
    "observations, message",
    [
        ([{"a": [0, 0]}, {"a": [0, 0], "b": [0, 0]}], "Episode 1 .* has obs.b, but episode 0 does not"),
        ([[{"a": 0}, {"a": 0, "b": 0}]], r'obs\["b"\] is \[None, 0\]'),
    ],
)
def test_observation_key_that_appears_later_is_not_dropped(observations, message):
    with pytest.raises(jm.UsageError, match=message):
        dataset([{"obs": obs, "action": [0, 1]} for obs in observations])


def test_recorded_masks_are_dropped_only_with_mask_none():
    env = partial(Counter, mask=None)
    with pytest.raises(jm.UsageError, match="has a mask, but env has none"):
        dataset([GOOD], env)
    assert not dataset([GOOD], env, mask="none").interface.task.masked


def test_spaces_are_guessed_from_all_episodes():
    whole = GOOD | {"obs": [[0], [1], [2], [3]]}
    assert dataset([whole, GOOD | {"obs": [[0.5]] * 4}]).interface.obs.dtype == "float32"
    with pytest.raises(jm.UsageError, match=r"Episode 0 .*It has no mask"):
        dataset([GOOD | {"mask": None}, GOOD])
    with pytest.raises(jm.UsageError, match=r"Episode 1 .*action is \[0, None\]"):
        dataset([GOOD, GOOD | {"action": [0, None]}])


def test_rewards_are_asked_for_only_where_they_are_used():
    bare = [{"obs": GOOD["obs"], "action": [0, 4, 2]}]
    task = dataset(bare).interface.task
    assert (task.actions.width, task.masked) == (5, False)
    with pytest.raises(jm.UsageError, match="has no reward"):
        dataset(bare, **{"imitation.min_return": 0})


def test_episodes_are_filtered_by_return_despite_float32():
    episodes = [GOOD | {"reward": [x, 0, 0]} for x in (0.7, 0.6, 0.9)]
    kept = dataset(episodes, **{"imitation.min_return": 0.7, "imitation.memory_mib": 0})
    assert (len(kept), kept.left_out) == (2, 1) and kept.return_range(1) == pytest.approx((0, 0.9))
    with pytest.raises(jm.UsageError, match=r"the best episode .* returns 0\.9"):
        dataset(episodes, **{"imitation.min_return": 1})


def test_the_range_of_returns_is_over_every_step():
    assert dataset([GOOD | {"reward": [-6, 2, 4]}]).return_range(0.5) == (-4, 4)


@pytest.mark.parametrize("task", [Cards85, Signal15])
def test_boxes_need_no_environment_to_tell_their_spaces(task):
    episodes = list(jm.record(scripted, task, 2, out="d"))
    assert dataset(episodes).interface.task == dataset("d", task).interface.task


@pytest.mark.parametrize(
    "data, message",
    [
        ([], "holds no episodes"),
        ([3], "Give a mapping"),
        ("nowhere", "neither a recording nor"),
        (GOOD, "a list"),
    ],
)
def test_what_is_not_data(data, message):
    with pytest.raises(jm.UsageError, match=message):
        dataset(data)


def test_other_spaces_are_refused_with_both_shown():
    jm.record(scripted, Jobs, 1, out="d")
    both = r"(?s)(?=.*obs float32\[1\]; 3 actions)(?=.*RemLaxity_jobs.*10 actions)"
    with pytest.raises(jm.UsageError, match=both):
        dataset("d", Counter)
    with pytest.raises(jm.UsageError, match=both):
        jm.record(lambda obs, mask, env: 0, Counter, 1, out="d")
