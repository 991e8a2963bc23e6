"""A stored run makes us import or call nothing until the user has named or trusted it."""

import dataclasses
import importlib
import json
import shutil
from pathlib import Path

import gymnasium as gym
import pytest

import jaxrl_masked as jm
from jaxrl_masked.cli.main import main
from jaxrl_masked.config import trust as trust_module
from jaxrl_masked.config.reading import read_keys, resolve
from jaxrl_masked.config.trust import require_trust, trust, trust_config
from jaxrl_masked.config.writing import to_yaml
from jaxrl_masked.policy.file import load_policy, save_policy
from tests.helpers import ROOT

SOURCE = "import pathlib\npathlib.Path('imported').touch()\nfrom tests.helpers import Counter as make\n"


@pytest.fixture(autouse=True)
def received_run(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.syspath_prepend(tmp_path)
    Path("received.py").write_text(SOURCE)
    shutil.copytree(ROOT / "tests" / "data" / "checkpoints_v1" / "ppo", "run")


def write_config(keys):
    Path("run/config.yaml").write_text(json.dumps({"env": "builtin/Pairs"} | keys))


def is_trusted(saved, named=None):
    trust_module._process_markers.clear()
    try:
        require_trust(read_keys(saved), named or {}, Path("run"))
    except jm.UsageError as error:
        assert "jaxrl-masked trust run" in str(error)
        return False
    return True


@pytest.mark.parametrize(
    "command",
    [
        "evaluate run",
        "evaluate run/policy.safetensors",
        "compare random run",
        "record run --out demos",
        "play run",
        "exploit run",
        "train out=run resume=true quiet=true",
    ],
)
def test_commands_reject_untrusted_env(command, capsys):
    write_config({"env": "received.py:make"})
    assert main(command.split()) == 2
    assert "jaxrl-masked trust run" in capsys.readouterr().err
    assert not Path("imported").exists()


@pytest.mark.parametrize("key", ["env", "eval.env"])
def test_functions_reject_untrusted_env(key):
    write_config({key: "received:make"})
    for function, argument in ((jm.evaluate, "run"), (jm.compare, {"theirs": "run"}), (jm.exploit, "run")):
        with pytest.raises(jm.UsageError, match="not trusted"):
            function(argument)
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    "keys",
    [
        {"env": "received:make"},
        {"env": "received:Game-v0"},
        {"eval.env": "received.py:make"},
        {"env": "Logger-v0", "env_kwargs.log": {"paths": ["notes"]}},
        {"env": "Logger-v0", "eval.env_kwargs": {"log": "notes"}},
        {"eval.env": "Logger-v0", "eval.env_kwargs": {"log": "notes"}},
        {"extra_loss.function": "received:make"},
        {"self_play.opponent": "[self, received.py:make]"},
        {"eval.opponent": " received:make"},
        {"mask": "METHOD.engine.erase()"},
    ],
)
def test_reference_needs_trust_unless_named(keys):
    write_config(keys)
    assert not is_trusted("run/config.yaml")
    assert is_trusted("run/config.yaml", {"env": "Logger-v0"} | keys)
    assert len(trust("run")) == 1
    assert is_trusted("run/config.yaml")
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    "keys",
    [
        {"env": "builtin/JobShop", "env_kwargs.instance": "ft06", "eval.opponent": "runs/other"},
        {"env": "FrozenLake-v1", "env_kwargs.map_name": "8x8", "mask": "method"},
        {"env": "open_spiel/kuhn_poker", "env_kwargs.players": 3, "self_play.opponent": "pool"},
    ],
)
def test_plain_ids_need_no_trust(keys):
    assert is_trusted(keys)


def test_saved_strings_need_trust_for_a_named_env():
    saved = {"env": "builtin/Pairs", "env_kwargs.log": "notes"}
    assert not is_trusted(saved, {"env": "mine:make"})


def test_training_trusts_only_the_same_file_and_strings(monkeypatch):
    config = resolve({"env": "received:make", "env_kwargs": {"log": Path("mine"), "size": 3}})
    Path("run/config.yaml").write_text(to_yaml(config))
    saved = read_keys("run/config.yaml")
    trust_config(config)
    assert is_trusted(saved)
    assert is_trusted(saved | {"env_kwargs.size": 4})
    assert not is_trusted(saved | {"env_kwargs.log": "notes"})
    shutil.copy("received.py", "run")
    monkeypatch.syspath_prepend("run")
    assert not is_trusted(saved)


def test_parent_package_is_part_of_a_reference():
    trust_config(resolve({"env": "package.game:make"}))
    Path("package/game").mkdir(parents=True)
    shutil.copy("received.py", "package/__init__.py")
    importlib.invalidate_caches()
    assert not is_trusted({"env": "package.game:make"})


def test_training_tolerates_unwritable_data_directory():
    Path("data").touch()
    config = resolve({"mask": "method.legal_moves"})
    trust_config(config)
    require_trust(read_keys(config), {}, None)
    write_config({"env": "received:make"})
    with pytest.raises(jm.UsageError, match="XDG_DATA_HOME"):
        trust("run")


def test_policy_file_cannot_name_a_method():
    class Erasable(gym.Wrapper):
        def erase(self):
            Path("erased").touch()

    data = load_policy(Path("run"), None)
    interface = dataclasses.replace(data.interface, mask="method.erase")
    save_policy(dataclasses.replace(data, interface=interface), Path("policy.safetensors"))
    with pytest.raises(jm.UsageError, match="not trusted"):
        jm.evaluate("policy.safetensors", lambda: Erasable(gym.make("CartPole-v1")))
    assert not Path("erased").exists()
    assert trust("policy.safetensors") == ['mask="method.erase"']
