import shutil
from collections import namedtuple
from dataclasses import make_dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from jaxrl_masked.recordings import shard_index
from tests.helpers import Counter, Sampler, dataset
from tests.quirks import DictAction, LegalList, WithMission


def episode(action=(0, 2, 0), **more):
    obs = np.arange(3, dtype=np.float32)[:, None]
    return {"obs": obs, "action": list(action), "mask": [[1, 0, 1]] * 3, "reward": [1, 2, 3]} | more


LOGS = [episode(), episode((0, 1, 0)), episode((0, 9, 0)), episode(mask=[[0, 0, 0]] * 3), episode((2, 2, 2))]


@pytest.mark.parametrize("env", [None, Counter])
def test_logs_become_a_recording(env):
    recording = jm.save_episodes((episode() for _ in range(2)), "demos", env)
    assert recording.returns.tolist() == [6, 6] and recording.action_space == Counter.action_space
    assert recording[1]["action"].tolist() == [0, 2, 0] and recording[1]["obs"][:, 0].tolist() == [0, 1, 2, 2]
    assert len(dataset("demos", Counter)) == 2


def test_an_illegal_move_is_refused_before_anything_is_written():
    with pytest.raises(
        jm.UsageError, match=r"(?s)Episode 1 .* step 1: The action is 1.*imitation.illegal=skip"
    ):
        jm.save_episodes(LOGS, "demos", Counter)
    assert not Path("demos").exists()


def test_or_its_episode_is_skipped_and_counted():
    with (
        pytest.warns(UserWarning, match="Skipped 3 of 5"),
        pytest.warns(UserWarning, match="no action at all"),
    ):
        recording = jm.save_episodes(LOGS, "demos", Counter, imitation={"illegal": "skip"})
    assert [x["action"].tolist() for x in recording] == [[0, 2, 0], [2, 2, 2]]
    data = dataset(LOGS, Counter, **{"imitation.illegal": "skip", "imitation.memory_mib": 0})
    assert "3 skipped for an illegal move" in str(data)
    np.testing.assert_array_equal(data.words(1), dataset("demos").words(1))


@pytest.mark.parametrize(
    "logs, message",
    [(LOGS[1:4], "Every episode has an illegal move"), ([episode(obs=[[np.nan]] * 3)], "NaN")],
)
def test_skipping_hides_nothing_else(logs, message):
    with pytest.raises(jm.UsageError, match=message):
        dataset(logs, Counter, **{"imitation.illegal": "skip"})


def test_missing_rewards_are_never_taken_for_zeros():
    jm.save_episodes([episode(reward=None)], "demos")
    assert len(dataset("demos")) == 1
    with pytest.raises(jm.UsageError, match="saved without rewards"):
        dataset("demos", **{"imitation.min_return": 0})


def test_the_columns_of_a_table_are_taken_as_they_are():
    values = [[0.5] * 6] * 2
    table = pd.DataFrame({"seen": values, "legal": [[1, 4], [2]], "move": [4, 2]}, index=[7, 8])
    logs = [{"obs": table["seen"], "mask": table["legal"], "action": table["move"]}]
    saved = jm.save_episodes(logs, "a", LegalList, mask="info.legal_actions", mask_form="indices")[0]
    assert [np.flatnonzero(x).tolist() for x in saved["mask"]] == [[1, 4], [2], [2]]

    steps = [{"values": x, "mission": "win"} for x in values]
    logs = [{"obs": steps, "mask": np.ones((2, 6)), "action": [4, 2]}]
    for out, env in {"b": WithMission, "c": None}.items():
        assert list(jm.save_episodes(logs, out, env, ignore=["obs.mission"])[0]["obs"]) == ["values"]

    moves = [{"card": 4, "call": 0}, {"call": 1, "card": 2}]
    logs = [{"obs": values, "mask": [{"card": [1] * 6, "call": [1, 1]}] * 2, "action": moves}]
    np.testing.assert_equal(
        jm.save_episodes(logs, "d", DictAction)[0]["action"], {"card": [4, 2], "call": [0, 1]}
    )


def test_a_tables_columns_go_by_name():
    first = {"obs": pd.DataFrame({"a": [1], "b": [2]}), "action": pd.DataFrame({"move": [1]})}
    swapped = first | {"obs": first["obs"][["b", "a"]]}
    assert [x["obs"][0].tolist() for x in jm.save_episodes([first, swapped], "a")] == [[1, 2]] * 2
    with pytest.raises(jm.UsageError, match=r"Episode 1 .* lacks the columns \['b'\]"):
        jm.save_episodes([first, first | {"obs": first["obs"][["a"]]}], "b")
    env = partial(Sampler, spaces.Dict(a=spaces.Discrete(3), b=spaces.Discrete(3)))
    assert jm.save_episodes([swapped], "c", env)[0]["obs"]["b"].tolist() == [2, 2]


def test_lists_of_legal_moves_need_no_environment():
    logs = [pd.DataFrame({"obs": [0.1, 0.2], "mask": [[0, 3], [1]], "action": [0, 1]})]
    with pytest.raises(jm.UsageError, match="mask_form=indices"):
        jm.save_episodes(logs, "demos")
    assert jm.save_episodes(logs, "demos", mask_form="indices")[0]["mask"][0].tolist() == [1, 0, 0, 1]


def test_tuple_actions_are_never_transposed():
    space = spaces.Tuple([spaces.Discrete(3)] * 2)
    env = partial(type("Paired", (Counter,), {"action_space": space}), mask=None)
    for out, moves in {"a": [(0, 1), (2, 2)], "b": (np.array([0, 2]), np.array([1, 2]))}.items():
        np.testing.assert_equal(
            jm.save_episodes([{"obs": [[0]] * 2, "action": moves}], out, env)[0]["action"], ([0, 2], [1, 2])
        )
    with pytest.raises(jm.UsageError, match="could be 2 actions"):
        jm.save_episodes([{"obs": [[0]] * 2, "action": ((0, 1), (2, 2))}], "c", env)


def convert_to_steps(fields):
    return [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]


def convert_to_npz(fields):
    np.savez("episode.npz", **fields)
    with np.load("episode.npz") as file:
        yield file


CONTAINERS = {
    "dict": lambda fields: [fields],
    "DataFrame": lambda fields: [pd.DataFrame(convert_to_steps(fields))],
    "Series": lambda fields: [pd.Series(fields)],
    "structured": lambda fields: [pd.DataFrame(convert_to_steps(fields)).to_records(index=False)],
    "npz": convert_to_npz,
    "namedtuple": lambda fields: [namedtuple("Episode", fields)(**fields)],
    "dataclass": lambda fields: [make_dataclass("Episode", fields, slots=True)(**fields)],
    "attributes": lambda fields: [SimpleNamespace(**fields)],
    "steps": lambda fields: [convert_to_steps(fields)],
}


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_is_read_or_rejected_like_a_dict(convert):
    fields = episode(truncated=[False, False, True])
    expected = jm.save_episodes([fields], "expected")[0]
    np.testing.assert_equal(jm.save_episodes(convert(fields), "actual")[0], expected)
    names = {"mask": "action_mask", "reward": "rewards", "truncated": "truncateds"}
    misnamed = {names.get(key, key): value for key, value in fields.items()}
    message = "(?s)" + ".*".join(f"key {wrong}.\nDid you mean {right}" for right, wrong in names.items())
    with pytest.raises(jm.UsageError, match=message):
        jm.save_episodes(convert(misnamed), "rejected")


@pytest.mark.parametrize("episodes", [[], [3], "nowhere", episode(), pd.DataFrame({"obs": [0]})])
def test_errors_name_the_episodes_parameter(episodes):
    with pytest.raises(jm.UsageError, match="episodes") as error:
        jm.save_episodes(episodes, "demos")
    assert "imitation.data" not in str(error.value)


def test_generator_may_reuse_its_arrays():
    def generate_episodes(reused):
        for _ in range(2):
            reused["obs"] += 1
            yield reused

    assert [x["obs"][0, 0] for x in jm.save_episodes(generate_episodes(episode()), "demos")] == [1, 2]


def test_appended_episodes_get_the_stored_dtype_and_action_count():
    jm.save_episodes([{"obs": [0.5], "action": [4]}], "demos")
    recording = jm.save_episodes([{"obs": [2], "action": [1]}], "demos")
    assert recording.action_space.n == 5
    assert recording[1]["obs"].tolist() == [2, 2]


def test_appending_opens_each_shard_once_and_does_not_list_the_directory(monkeypatch):
    calls = []

    def count_calls(function):
        return lambda path: calls.append(function.__name__) or function(path)

    first = jm.save_episodes([episode()], "demos")
    for function in (shard_index.read_summary, shard_index.shard_paths):
        monkeypatch.setattr(shard_index, function.__name__, count_calls(function))
    for _ in range(5):
        last = jm.save_episodes([episode()], "demos")
    assert calls == ["read_summary"] * 5
    assert (len(first), len(last)) == (1, 6)


def test_appending_detects_changes_to_the_directory():
    jm.save_episodes([{"obs": [[0, 0]], "action": [0]}], "other")
    jm.save_episodes([episode()], "demos")
    copied = shutil.copy(next(Path("other").iterdir()), "demos")
    with pytest.raises(jm.UsageError, match="Move it out"):
        jm.save_episodes([episode()], "demos")
    Path(copied).unlink()
    assert len(jm.save_episodes([episode()], "demos")) == 2
    shutil.rmtree("demos")
    assert len(jm.save_episodes("other", "demos")) == 1
