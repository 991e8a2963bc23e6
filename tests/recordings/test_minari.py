import json
import sys
from pathlib import Path

import chex
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from examples.tasks import Cards85, Echo86, Jobs, Signal15
from jaxrl_masked.cli.main import main
from jaxrl_masked.recordings.stream import stream_rollouts
from tests.helpers import Counter, Sampler, dataset, fit, lowest

minari = pytest.importorskip("minari")

pytestmark = pytest.mark.filterwarnings("ignore:.* is (set to )?None")  # Minari's, for credits left blank


@pytest.fixture(autouse=True)
def local_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def collect(task, episodes, **options):
    env = minari.DataCollector(task, **options)
    for seed in range(episodes):
        env.reset(seed=seed)
        while not env.step(task.scripted())[2]:
            pass
    return env.create_dataset("team/made-v0")


def pictures():
    return Sampler(spaces.Tuple([spaces.Box(0, 255, shape, "uint8") for shape in [(4, 32, 32), (32, 32, 3)]]))


@pytest.mark.slow
def test_a_collected_dataset_with_a_dict_observation_clones_as_it_is():
    made = collect(Jobs(n=4), 12)
    run = fit(
        agent="bc",
        imitation={"data": "team/made-v0", "batch_size": 2, "sequence_length": 5},
        bc={"epochs": 30, "lr": 0.02, "held_out": 0},
    )
    assert run.summary["env_steps"] == 30 * 12 * 4
    agreed = 0
    for episode in made:
        obs = {key: value[0] for key, value in episode.observations.items()}
        agreed += run.policy.act(obs, None)[0] == episode.actions[0]
    assert agreed >= 10


@pytest.mark.parametrize("env", [pictures, Cards85, Echo86, Signal15])
def test_a_recording_goes_to_minari_and_back_bit_for_bit(env):
    recording = jm.record(lowest, env, 3, out="d")
    assert main(["to-minari", "d", "team/copy-v0"]) == 0
    copy = minari.load_dataset("team/copy-v0")
    assert (copy.observation_space, copy.total_steps) == (env().observation_space, recording.lengths.sum())
    for ours, theirs in zip(recording, copy, strict=True):
        chex.assert_trees_all_equal((ours["obs"], ours["action"]), (theirs.observations, theirs.actions))
    wanted = next(stream_rollouts(dataset("d"), range(3), (90, 3)))
    for data, expected in [("team/copy-v0", None), ("minari/team/copy-v0", env)]:
        chex.assert_trees_all_equal(next(stream_rollouts(dataset(data, expected), range(3), (90, 3))), wanted)


def test_an_export_overwrites_nothing():
    recording = jm.record(lowest, Counter, 2, out="d")
    path = recording.to_minari("copy-v0")
    for name, message in [("copy-v0", "exists"), ("../copy-v0", "not a Minari id")]:
        with pytest.raises(jm.UsageError, match=message):
            recording.to_minari(name)
    with pytest.raises(jm.UsageError, match="has a / in a key"):
        jm.record(lowest, Sampler(spaces.Dict({"a/b": spaces.Discrete(2)})), 1, out="e").to_minari("e-v0")
    assert len(minari.MinariDataset(path / "data")) == 2


def test_a_dataset_without_the_masks_or_of_other_spaces_is_refused():
    collect(Signal15(), 1)
    with pytest.raises(jm.UsageError, match="record_infos=True"):
        dataset("team/made-v0", Signal15)
    with pytest.raises(jm.UsageError, match=r"(?s)91 actions.*4 actions"):
        dataset("team/made-v0", Cards85)


def test_an_environment_that_reused_its_arrays_is_blamed():
    collect(Cards85(), 1)
    with pytest.raises(jm.UsageError, match="does not copy"):
        dataset("team/made-v0")


def test_no_environment_is_made_to_find_missing_spaces():
    collect(Signal15(), 1)
    path = Path("minari/team/made-v0/data/metadata.json")
    path.write_text(
        json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "action_space"})
    )
    with pytest.raises(jm.UsageError, match="does not state its spaces"):
        dataset("team/made-v0")


def test_without_the_extra_recordings_work_and_minari_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "minari", None)
    jm.record(lowest, Counter, 2, out="d")
    assert len(dataset("d")) == 2
    with pytest.raises(jm.UsageError, match=r"jaxrl-masked\[minari\]"):
        dataset("team/made-v0")


def test_a_dataset_object_gives_exactly_its_episodes():
    jm.record(lowest, Signal15, 6, out="demos").to_minari("team/all-v0")
    whole, everything = minari.load_dataset("team/all-v0"), dataset("team/all-v0")
    odd = whole.filter_episodes(lambda episode: episode.id % 2 == 1)
    for given, wanted in [(whole, range(6)), (odd, [1, 3, 5]), (list(odd), [1, 3, 5])]:
        data = dataset(given, Signal15)
        assert [data.words(i).tolist() for i in range(len(data))] == [
            everything.words(i).tolist() for i in wanted
        ]
    assert dataset(odd).interface.task == everything.interface.task
