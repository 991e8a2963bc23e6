import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import jaxrl_masked as jm
from jaxrl_masked.cli.main import main
from jaxrl_masked.evaluation.opening import resolve_env
from tests.helpers import ROOT

ENV = f"{Path(__file__).resolve()}:raise_kwargs"


class KwargsError(Exception):
    pass


def raise_kwargs(**kwargs):
    raise KwargsError(kwargs)


def write_config(env_kwargs):
    config = {"env": ENV, "env_kwargs": env_kwargs, "eval": {"env_kwargs": {"size": 9}}}
    Path("run/config.yaml").write_text(json.dumps(config))


@pytest.fixture(autouse=True)
def saved_run():
    shutil.copytree(ROOT / "tests" / "data" / "checkpoints_v1" / "ppo", "run")
    write_config({"size": 3, "count": 1})


def get_kwargs(function, *arguments, **keywords):
    with pytest.raises(KwargsError) as error:
        function(*arguments, **keywords)
    return error.value.args[0]


@pytest.mark.parametrize("env", [ENV, raise_kwargs, f"{__name__}:raise_kwargs"])
def test_functions_keep_env_kwargs_for_the_runs_own_env(env):
    expected = {"size": 3, "count": 2}
    keywords = {"env_kwargs": {"count": 2}}
    assert get_kwargs(jm.evaluate, "run", env, **keywords) == expected
    assert get_kwargs(jm.compare, {"random": "random", "run": "run"}, env, **keywords) == expected
    assert get_kwargs(jm.record, "run", env, out="episodes", **keywords) == expected
    assert get_kwargs(jm.exploit, "run", env, **keywords) == expected
    run = SimpleNamespace(config=jm.Config(env=raise_kwargs, env_kwargs={"size": 3}))
    assert resolve_env([run], env, {"count": 2}) == (env, expected)


@pytest.mark.parametrize(
    "words, env_kwargs, expected", [([], None, {"size": 3, "count": 1}), (["env_kwargs={}"], {}, {})]
)
def test_command_and_function_agree(words, env_kwargs, expected):
    env = f"{__name__}:raise_kwargs"
    assert get_kwargs(main, ["evaluate", "run", "--env", env, *words]) == expected
    assert get_kwargs(jm.evaluate, "run", env, env_kwargs=env_kwargs) == expected


def test_other_env_gets_no_saved_kwargs():
    with pytest.warns(UserWarning, match="env_kwargs are not used"):
        assert resolve_env(["run"], "CartPole-v1", None) == ("CartPole-v1", None)


def test_saved_strings_need_trust_unless_replaced():
    write_config({"log": str(Path.cwd()), "size": 3})
    with pytest.raises(jm.UsageError, match="not trusted"):
        jm.evaluate("run", raise_kwargs)
    assert resolve_env(["run"], ENV, {"log": "mine"})[1] == {"log": "mine", "size": 3}
    jm.trust("run")
    assert resolve_env(["run"], ENV, None)[1] == {"log": str(Path.cwd()), "size": 3}


def test_unsaved_kwarg_must_be_passed_again():
    write_config({"table": "<given in Python>", "size": 3})
    with pytest.raises(jm.UsageError, match=r"does not hold env_kwargs\.table"):
        resolve_env(["run"], ENV, None)
    assert resolve_env(["run"], ENV, {"table": [1]})[1] == {"table": [1], "size": 3}
