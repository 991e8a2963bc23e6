import json
import shutil
from collections import namedtuple
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from jaxrl_masked.codec.columns import ColumnMatcher
from jaxrl_masked.codec.limits import ItemLimits
from tests.helpers import ROOT, Counter, Sampler, dataset, opened, prepared, untrained
from tests.quirks import DictAction

TABLE = pd.DataFrame({"price": [1.0, 2.0], "stock": [3, 4], "open": [True, False]})
MASKS = pd.DataFrame({"buy": [True, True], "hold": [True, False], "sell": [False, True]})
COLUMNS = {"obs": tuple(TABLE), "mask": tuple(MASKS)}
VALUES = TABLE.to_numpy(float)
MASK_ORDER_ERROR = r"\['sell', 'hold', 'buy'\]; expected the order \['buy', 'hold', 'sell'\]"
BOX = spaces.Box(-9, 9, (3,))
Shop = partial(Counter, space=BOX, obs=np.zeros(3))


def reverse_columns(table):
    return table.iloc[:, ::-1]


def make_episode(obs=TABLE, mask=MASKS):
    return {"obs": obs, "mask": mask, "action": [0, 0]}


@cache
def make_policy(*, named):
    data = untrained(Shop, memory="none")._data
    return jm.Policy(replace(data, interface=replace(data.interface, columns=COLUMNS if named else {})))


BATCH_FORMATS = {
    "DataFrame": lambda table: table,
    "structured": lambda table: table.to_records(index=False),
    "Series": lambda table: [row for _, row in table.iterrows()],
    "namedtuples": lambda table: list(table.itertuples(index=False)),
    "dicts": lambda table: table.to_dict("records"),
}


@pytest.mark.parametrize("convert", BATCH_FORMATS.values(), ids=BATCH_FORMATS)
def test_policy_matches_columns_by_name(convert):
    policy = make_policy(named=True)
    obs = convert(reverse_columns(TABLE))
    masks = convert(MASKS)
    expected, _ = policy.act_batch(VALUES, mask=MASKS.to_numpy())
    assert policy.act_batch(obs, mask=masks)[0].tolist() == expected.tolist()
    assert policy.predict(obs, action_masks=masks, deterministic=True)[0].tolist() == expected.tolist()
    row, mask = (getattr(batch, "iloc", batch)[0] for batch in (obs, masks))
    for method in (policy.probabilities, policy.value):
        np.testing.assert_array_equal(method(row, mask=mask), method(VALUES[0], mask=[1, 1, 0]))
    assert policy.act(row, mask=mask)[0] == policy.player()(row, mask=mask) == expected[0]
    with pytest.raises(jm.UsageError, match=MASK_ORDER_ERROR):
        policy.act_batch(obs, mask=convert(reverse_columns(MASKS)))


@pytest.mark.parametrize(
    "obs, message",
    [
        (TABLE.rename(columns={"stock": "stocks"}), r"(?s)unknown columns \['stocks'\].*Did you mean stock"),
        (TABLE.assign(day=1), r"(?s)unknown columns \['day'\].*to_numpy"),
        (TABLE[["price", "open"]], r"lacks the columns \['stock'\]"),
        (TABLE[["price", "stock", "open", "open"]], "duplicate"),
        (TABLE[::-1], "same index in different orders"),
    ],
)
def test_policy_rejects_other_labels(obs, message):
    with pytest.raises(jm.UsageError, match=message):
        make_policy(named=True).act_batch(obs, mask=MASKS)


def test_policy_without_names_rejects_only_labels_that_identify_columns():
    policy = make_policy(named=False)
    expected = policy.value(VALUES[0], mask=[1, 1, 0])
    point = namedtuple("Point", "x y z")(*VALUES[0])
    for obs in (pd.Series(VALUES[0]), pd.Series(VALUES[0], [7, 8, 9]), point):
        assert policy.value(obs, mask=[1, 1, 0]) == expected
    for obs in (TABLE.iloc[0], pd.Series(VALUES[0])[::-1]):
        with pytest.raises(jm.UsageError, match="no column names are stored"):
            policy.value(obs, mask=[1, 1, 0])


def test_older_policy_file_reads_labels_by_position():
    policy = jm.load(jm.load(ROOT / "tests" / "data" / "run_v1").save("copy"))
    obs = json.loads((ROOT / "tests" / "data" / "run_v1" / "answers.json").read_text())[0]["obs"]
    mask = pd.Series(obs["action_mask"]).rename(lambda index: f"action {index}")
    assert policy.value(obs | {"action_mask": mask}, None) == policy.value(obs, None)


def test_nested_tables_are_matched():
    space = spaces.Dict(jobs=spaces.Sequence(BOX, stack=True), pair=spaces.Tuple([BOX, spaces.Discrete(2)]))
    interface = opened(partial(Sampler, space), room=ItemLimits(max_rows=50)).interface
    matcher = ColumnMatcher(interface, store_names=True)
    matcher.match_observation({"jobs": TABLE, "pair": (TABLE.iloc[0], 1)})
    table = reverse_columns(TABLE)
    (actual,) = matcher.match_observation([{"jobs": table, "pair": (table.iloc[0], 1)}])
    np.testing.assert_equal(actual, {"jobs": VALUES, "pair": (VALUES[0], 1)})


def test_dict_actions_and_masks_are_read_from_tables_by_key():
    action = pd.DataFrame({"call": [1], "card": [4]})
    mask = pd.DataFrame({"call": [[0, 1]], "card": [[1] * 6]})
    episodes = [
        {"obs": [[0] * 6], "action": convert(action), "mask": convert(mask)}
        for convert in (pd.DataFrame, reverse_columns)
    ]
    first, second = jm.save_episodes(episodes, "demos", DictAction)
    np.testing.assert_equal(first, second)
    np.testing.assert_equal(first["action"], {"call": [1], "card": [4]})


@pytest.mark.parametrize("env", [None, Shop])
def test_appended_episodes_follow_the_stored_order(env):
    jm.save_episodes([make_episode()], "demos", env)
    recording = jm.save_episodes([make_episode(reverse_columns(TABLE))], "demos", env)
    assert recording.columns == COLUMNS
    np.testing.assert_equal(recording[1], recording[0])
    with pytest.raises(jm.UsageError, match="unknown columns"):
        jm.save_episodes([make_episode(TABLE.rename(columns=str.upper))], "demos", env)


def test_masks_in_different_orders_are_rejected():
    episodes = [make_episode(), make_episode(mask=reverse_columns(MASKS)) | {"action": [2, 2]}]
    with pytest.raises(jm.UsageError, match=f"Episode 1 .*{MASK_ORDER_ERROR}"):
        jm.save_episodes(episodes, "demos")
    jm.save_episodes(episodes[:1], "demos")
    with pytest.raises(jm.UsageError, match=MASK_ORDER_ERROR):
        jm.save_episodes(episodes[1:], "demos")
    assert len(jm.Recording("demos")) == 1


def test_structured_arrays_are_saved_as_tables():
    tables = (TABLE, reverse_columns(TABLE))
    episodes = [
        make_episode(table.to_records(index=False), MASKS.to_records(index=False)) for table in tables
    ]
    recording = jm.save_episodes(episodes, "demos")
    assert recording.columns == COLUMNS
    np.testing.assert_array_equal(recording[1]["obs"][:2], VALUES)


def test_appending_floats_to_integers_suggests_a_cast():
    jm.save_episodes([make_episode(TABLE.astype(int))], "demos")
    with pytest.raises(jm.UsageError, match=r"stored as int32\. Cast it in the first batch"):
        jm.save_episodes([make_episode()], "demos")


def test_first_invalid_episode_is_reported():
    with pytest.raises(jm.UsageError, match="Episode 0 of"):
        jm.save_episodes([make_episode() | {"action": ["a", "b"]}] * 3, "demos")


def test_merged_shards_are_read_in_one_order():
    jm.save_episodes([make_episode()], "demos")

    def merge_episode(episode, directory):
        jm.save_episodes([episode], directory)
        shutil.copy(next(Path(directory).iterdir()), "demos/shard-00000001-merged.safetensors")
        return jm.Recording("demos")

    np.testing.assert_equal(*merge_episode(make_episode(reverse_columns(TABLE)), "reversed"))
    with pytest.raises(jm.UsageError, match="unknown columns"):
        merge_episode(make_episode(TABLE.rename(columns=str.upper)), "renamed")
    with pytest.raises(jm.UsageError, match=r"mask has the columns .* expected the order"):
        merge_episode(make_episode(mask=MASKS[["buy", "sell", "hold"]]), "other_actions")


@pytest.mark.parametrize("env", [None, Shop])
def test_training_keeps_the_names_of_its_data_and_its_parent(env):
    keys = {"agent": "bc", "env": env, "network.memory": "none"}
    assert prepared(keys | {"imitation.data": [make_episode()]}).interface.columns == COLUMNS
    make_policy(named=True).save("parent")
    episodes = [make_episode(reverse_columns(TABLE))]
    for data in (episodes, jm.save_episodes(episodes, "demos")):
        setup = prepared(keys | {"imitation.data": data, "init_from": "parent"})
        assert setup.interface.columns == COLUMNS
        np.testing.assert_array_equal(setup.dataset.words(0), dataset([make_episode()]).words(0))


class LabelledShop(Counter):
    """Returns Series with the labels `get_labels(episode_id, step)`. Only action 0 is legal."""

    observation_space = BOX

    def __init__(self, get_labels):
        super().__init__(space=BOX, obs=np.zeros(3))
        self.get_labels = get_labels

    def reset(self, *, seed=None, options=None):
        self.episode_id = seed or 0
        self.step_index = 0
        return self.get_outputs()

    def step(self, action):
        assert action == 0
        self.step_index += 1
        obs, info = self.get_outputs()
        return obs, 0, self.step_index == 2, False, info

    def get_outputs(self):
        labels = self.get_labels(self.episode_id, self.step_index)
        return pd.Series([1.0, 2.0, 3.0], labels), {"action_mask": pd.Series([True, False, False], labels)}


def attach_columns(columns):
    data = make_policy(named=False)._data
    return jm.Policy(replace(data, interface=replace(data.interface, columns=columns)))


@pytest.mark.parametrize(
    "get_labels, expected",
    [
        (lambda episode_id, step: list("abc"), tuple("abc")),
        (lambda episode_id, step: [f"job {episode_id + i}" for i in range(3)], ()),
        (lambda episode_id, step: [f"2024-01-0{step + i + 1}" for i in range(3)], ()),
        (lambda episode_id, step: np.roll(list("abc"), step).tolist(), ()),
        (lambda episode_id, step: [2, 0, 1], ()),
    ],
    ids=["constant", "job ids", "dates", "permuted", "integers"],
)
def test_environment_labels_are_names_only_if_constant(get_labels, expected):
    make_env = partial(LabelledShop, get_labels)
    recording = jm.record(lambda obs, mask, env: 0, make_env, 2, out="demos")
    assert recording.columns == {"obs": expected, "mask": expected}
    np.testing.assert_array_equal(recording[1]["obs"], [[1, 2, 3]] * 3)
    obs, info = make_env().reset(seed=7)
    assert attach_columns(recording.columns).act(obs, mask=info["action_mask"])[0] == 0


def test_environment_is_matched_to_the_names_of_a_policy():
    make_env = partial(LabelledShop, lambda episode_id, step: list("abc"))

    def record_observation(columns, directory):
        return jm.record(attach_columns(columns), make_env, 1, out=directory)[0]["obs"][0].tolist()

    assert record_observation({"obs": tuple("cba")}, "reordered") == [3, 2, 1]
    assert record_observation({"obs": tuple("xyz"), "mask": tuple("xyz")}, "other_ids") == [1, 2, 3]
    with pytest.raises(jm.UsageError, match=r"environment's mask has the columns .* expected the order"):
        record_observation({"mask": tuple("cba")}, "other_actions")


def test_stored_policy_version_10_and_recording_version_5():
    directory = ROOT / "tests" / "data" / "columns_v10"
    expected = json.loads((directory / "answers.json").read_text())
    policy = jm.load(directory)
    recording = jm.Recording(directory / "recording_v5")
    assert policy.columns == recording.columns == {"obs": ("price", "stock"), "mask": tuple(MASKS)}
    assert json.loads(json.dumps(recording[0], default=np.ndarray.tolist)) == expected["episode"]
    state = None
    for step, probabilities in enumerate(expected["probabilities"]):
        obs, mask = (pd.Series(recording[0][key][step], policy.columns[key]) for key in ("obs", "mask"))
        obs = obs[::-1]
        np.testing.assert_allclose(policy.probabilities(obs, state, mask=mask), probabilities, atol=1e-5)
        _, state = policy.act(obs, state, mask=mask)
