import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import jaxrl_masked as jm
from jaxrl_masked.config.reading import read_keys, resolve
from jaxrl_masked.config.section import settings
from jaxrl_masked.config.versions import OLD_DEFAULTS, VERSION, VERSION_3_DEFAULTS
from jaxrl_masked.config.writing import dump, to_yaml
from jaxrl_masked.config.yaml_text import parse_yaml
from jaxrl_masked.runs.opening import open_run
from jaxrl_masked.sweeps.manifest import SweepManifest, manifest_for
from jaxrl_masked.sweeps.plan import SweepPlan
from tests.helpers import ROOT

DATA = ROOT / "tests" / "data"


def changed(config):
    return {key: value for key, value, _ in settings(config) if key in OLD_DEFAULTS}


@pytest.mark.parametrize("source, overrides", [({"version": 1}, {}), ({}, {"version": "2"})])
def test_an_older_version_keeps_its_defaults_beneath_all_that_is_set(source, overrides):
    config = resolve(read_keys(source | {"ppo": {"lr": 0.5}}), overrides | {"ppo.gamma": "auto"})
    assert changed(config) == OLD_DEFAULTS | {"ppo.lr": 0.5, "ppo.gamma": None}


def test_a_config_with_todays_version_or_none_has_todays_defaults():
    assert resolve({"version": VERSION}) == resolve({"version": 2}, {"version": "4"}) == jm.Config()
    old_defaults = OLD_DEFAULTS | VERSION_3_DEFAULTS
    assert all(value != old_defaults[key] for key, value in changed(jm.Config()).items())


def test_stored_version_4_files_keep_their_meaning():
    config = resolve(DATA / "sweep_v3" / "trials" / "000-seed0" / "config.yaml")
    assert SweepManifest.read(DATA / "sweep_v3").config_version == 4
    assert (config.ppo.truncation, config.network.edges, config.network.padded_rows) == ("auto", None, False)


def test_version_3_keeps_its_defaults():
    assert changed(resolve({"version": 3})) == changed(jm.Config()) | VERSION_3_DEFAULTS


def test_an_older_config_means_the_same_when_it_is_written_again():
    old = resolve({"version": 2})
    assert resolve(parse_yaml(dump({"version": 2}, None).encode(), "a copy")) == old
    again = resolve(parse_yaml(to_yaml(old).encode(), "a run's"))
    assert (again.network, again.ppo) == (old.network, old.ppo)


@pytest.mark.parametrize("folder, config_version", [("sweep_v1", 2), ("sweep_v2", 3)])
def test_a_sweep_goes_on_with_the_defaults_that_it_began_with(folder, config_version):
    plan = SweepPlan(DATA / folder / "sweep.yaml", {"sweep.seeds": [0, 1]})
    manifest = manifest_for(DATA / folder, plan)
    config = resolve(plan.trial_keys(manifest.settings[0], 1))
    assert manifest.config_version == config_version
    expected = resolve({"version": config_version})
    assert (config.ppo.optimizer, config.ppo.truncation) == (expected.ppo.optimizer, "bootstrap")


def test_new_trials_of_a_version_3_sweep_take_the_discount_of_its_stored_trials():
    shutil.copytree(DATA / "sweep_v2", "sweep")
    path = Path("sweep/trials/000-seed0/config.yaml")
    path.write_text(path.read_text().replace("gamma: 0.99", "gamma: 0.0"))
    plan = SweepPlan("sweep/sweep.yaml", {"sweep.seeds": [0, 1]})
    manifest = manifest_for(Path("sweep"), plan)
    assert resolve(plan.trial_keys(manifest.settings[0], 1)).ppo.gamma == 0


def test_an_older_sweep_of_a_config_object_goes_on():
    config = jm.Config(env="builtin/CartPole", network={"activation": "relu"})
    plan = SweepPlan(config, {"sweep.grid.ppo.clip": [0.1, 0.2]})
    stored = manifest_for(None, plan)
    then = {key: x for key, x in OLD_DEFAULTS.items() if key.endswith((".lr", ".gamma", ".epochs"))}
    stored.definition |= then | {"network.activation": "relu"}
    del stored.definition["self_play.teams"]
    replace(stored, config_version=2).write(Path())
    trial = resolve(plan.trial_keys(manifest_for(Path(), plan).settings[0], 0))
    assert changed(trial) == OLD_DEFAULTS | {"network.activation": "relu"}


def test_an_older_run_is_resumed_from_a_config_object_with_its_own_keys():
    shutil.copytree(DATA / "checkpoint_v2", "run")
    stored = read_keys("run/config.yaml")
    same = resolve({key: x for key, x in stored.items() if key not in (*OLD_DEFAULTS, "version")})
    run = open_run(same, {"out": "run", "resume": True})
    assert run.changes == {} and run.setup.config.network.normalizer == "plain"
