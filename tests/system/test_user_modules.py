import importlib
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from jaxrl_masked.errors import UsageError
from jaxrl_masked.system.imports import import_name, parse_import_path
from tests.helpers import ROOT

VECTOR_SOURCE = """
import enum
import threading
import gymnasium as gym

LOCK = threading.Lock()  # which cannot be pickled
Phase = enum.Enum("Phase", "START", module=__name__)

class WithPhase(gym.Wrapper):
    def reset(self, **kwargs):
        with LOCK:
            return self.env.reset(**kwargs)[0], {"phase": Phase.START}

def make():
    return gym.vector.AsyncVectorEnv([lambda: WithPhase(gym.make("CartPole-v1"))], context="forkserver")
"""


@pytest.fixture(autouse=True)
def restore_sys_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    for name in [name for name in sys.modules if name.startswith("user_")]:
        del sys.modules[name]


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_async_vector_env_workers_import_the_original_source():
    write_files({"vector.py": VECTOR_SOURCE})
    make = parse_import_path("env", "vector.py:make").load()
    write_files({"vector.py": "raise SystemExit"})
    with closing(make()) as env:
        assert env.reset()[1]["phase"][0].name == "START"


@pytest.mark.parametrize("directory", ["user_package", "json", "my-project.v2"])
@pytest.mark.parametrize("has_init", [False, True])
def test_relative_imports_resolve_beside_the_file(directory, has_init):
    source = "from . import rules\nfrom ..sizes import SIZE\ndef make(): return rules.NAME, SIZE"
    write_files({f"{directory}/games/env.py": source, f"{directory}/games/rules.py": "NAME = 'a'"})
    write_files({f"{directory}/sizes.py": "SIZE = 3"})
    if has_init:
        write_files({f"{directory}/__init__.py": "", f"{directory}/games/__init__.py": ""})
    assert parse_import_path("env", f"{directory}/games/env.py:make").load()() == ("a", 3)


def load_target(text):
    return parse_import_path("env", text).load()


@pytest.mark.parametrize(
    "rule_file, settings_file, statement",
    [
        ("rule.py", "user_settings.py", "from user_settings import VALUE"),
        ("rule.py", "user_settings.py", "from user_helper_{version} import VALUE"),
        ("rule.py", "user_namespace/settings.py", "from user_namespace.settings import VALUE"),
        ("user_package/rule.py", "user_package/__init__.py", "from user_package import VALUE"),
    ],
)
def test_same_named_siblings_resolve_per_directory(rule_file, settings_file, statement):
    for version in ("v1", "v2"):
        write_files({f"{version}/{settings_file}": f"VALUE = [{version!r}]"})
        write_files({f"{version}/user_helper_{version}.py": "from user_settings import VALUE"})
        for file in (rule_file, rule_file.replace("rule", "other")):
            write_files({f"{version}/{file}": statement.format(version=version)})
    values = {version: load_target(f"{version}/{rule_file}:VALUE") for version in ("v2", "v1")}
    assert values == {"v1": ["v1"], "v2": ["v2"]}
    for version, value in values.items():
        assert load_target(f"{version}/{rule_file.replace('rule', 'other')}:VALUE") is value


@pytest.mark.parametrize(
    "body",
    [
        "import user_settings",
        "import user_helper",
        "from . import user_helper",
        "return __import__('user_settings')",
    ],
)
def test_deferred_import_of_a_conflicting_sibling_names_both_files(body):
    write_files({"v1/user_settings.py": "VALUE = 1", "v2/user_settings.py": "VALUE = 2"})
    write_files({"v1/rule.py": "def get_value():\n from user_settings import VALUE\n return VALUE"})
    write_files({"v2/rule.py": f"def get_value(): {body}", "v2/user_helper.py": "import user_settings"})
    get_value = load_target("v1/rule.py:get_value")
    with pytest.raises(UsageError, match=r"v1/user_settings\.py instead of .*v2/user_settings\.py"):
        load_target("v2/rule.py:get_value")
    assert get_value() == 1


@pytest.mark.parametrize("is_imported_first", [False, True])
def test_file_and_import_share_one_module(is_imported_first, monkeypatch):
    write_files({"user_shop.py": "class Shop: pass"})
    monkeypatch.syspath_prepend(Path.cwd())
    if is_imported_first:
        importlib.import_module("user_shop")
    shop_class = load_target("user_shop.py:Shop")
    assert shop_class is importlib.import_module("user_shop").Shop
    assert import_name(shop_class) in ("user_shop:Shop", f"{Path.cwd()}/user_shop.py:Shop")


def test_edit_after_import_takes_effect_and_reload_is_shared(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    write_files({"user_shop.py": "VALUE = [1]"})
    monkeypatch.syspath_prepend(Path.cwd())
    module = importlib.import_module("user_shop")
    os.utime(module.__spec__.cached, (0, 0))
    write_files({"user_shop.py": "VALUE = [22]"})
    assert load_target("user_shop.py:VALUE") == [22]
    write_files({"user_shop.py": "VALUE = [333]"})
    assert importlib.reload(module).VALUE is load_target("user_shop.py:VALUE")


def test_running_script_is_not_executed_again():
    source = """
from jaxrl_masked.system.imports import parse_import_path
class Shop: pass
assert parse_import_path("env", "script.py:Shop").load() is Shop
"""
    write_files({"script.py": source})
    subprocess.run([sys.executable, "script.py"], env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
