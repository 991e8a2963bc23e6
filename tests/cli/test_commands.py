import json
import subprocess
import sys
from pathlib import Path

import jax
import psutil
import pytest
from platformdirs import user_cache_dir

import jaxrl_masked as jm
from examples.tasks import Cards85
from jaxrl_masked.cli.main import main
from jaxrl_masked.config.reading import parse_overrides, resolve
from tests.helpers import TASKS, TINY


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=300)


@pytest.mark.slow
def test_train_twice_on_the_cores_compiling_once_then_play_and_evaluate_in_another_process(
    capsys, monkeypatch
):
    Path("tiny.yaml").write_text(json.dumps(TINY))
    monkeypatch.delenv("JAX_NUM_CPU_DEVICES")
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.delenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS")
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    words = ["tiny.yaml", f"env={TASKS}:Cards85", "num_envs=16", "ppo.rollout_length=32", "total_steps=512"]
    kept = []
    for more in (["seed=1", "out=first"], ["out=run"]):
        result = python("-m", "jaxrl_masked.train", *words, *more)
        assert (result.returncode, result.stderr) == (0, "")
        assert 'obs["valid_actions"]' in result.stdout
        kept.append(set(Path(user_cache_dir("jaxrl-masked")).glob("*-cache")))
    assert kept[0] and kept[0] == kept[1]
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["devices"] == 1 + (jax.default_backend() == "cpu" and psutil.cpu_count(logical=False) > 1)

    policy, env, state = jm.load("run"), Cards85(), None
    obs, _ = env.reset(seed=0)
    for _ in range(12):
        action, state = policy.act(obs, state)
        obs, _, ended, _, _ = env.step(action)  # raises for an illegal card
    assert ended

    assert main(["evaluate", "run", "--json"]) == 0
    assert json.loads(capsys.readouterr().out).items() <= summary.items()
    Path("run/policy.safetensors").rename("alone.safetensors")
    assert main(["evaluate", "alone.safetensors"]) == 2
    assert "--env" in capsys.readouterr().err
    assert main(["evaluate", "alone.safetensors", "--env", "examples.tasks:Cards85", "--episodes", "3"]) == 0
    assert "over 3 episodes" in capsys.readouterr().out


@pytest.mark.parametrize(
    "words, message",
    [
        (["train", "ppo.lr=fast"], "ppo.lr is 'fast'"),
        (["train", "seed=1", "seed=2"], "given twice"),
        (["train", "seed=1", "lstm"], "not of the form key=value"),
        (["train", "CartPole-v1"], "write env="),
        (["train", "env=tests.helpers:Counter", "env_kwargs.reward=.nan"], "the reward is NaN"),
        (["evaluate", "nothing"], "There is no policy"),
    ],
)
def test_a_mistake_exits_with_2_and_leaves_nothing(words, message, capsys):
    assert main(words) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_only_the_environments_own_exception_has_a_traceback():
    mistake = python("-m", "jaxrl_masked", "train", f"env={TASKS}:Cards85", "mask=obs.hand")
    assert mistake.returncode == 2 and "Traceback" not in mistake.stderr
    raised = python("-m", "jaxrl_masked", "train", f"env={TASKS}:Cards85", "mask=none")
    assert raised.returncode == 1 and "Traceback" in raised.stderr and "illegal card" in raised.stderr


def test_help_lists_every_key_with_a_default_that_can_be_typed(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    listed = [line.split()[0] for line in capsys.readouterr().out.partition("defaults:\n")[2].splitlines()]
    assert {"ppo.clip=0.2", "network.memory=gru", "eval.max_steps=10000"} < set(listed)
    assert resolve(parse_overrides(listed)) == jm.Config()


def test_the_public_names_exist():
    assert all(callable(getattr(jm, name)) for name in set(jm.__all__) - {"job_shop", "pure"})
    assert all(callable(getattr(home, name)) for home in (jm.job_shop, jm.pure) for name in home.__all__)


def test_train_suggests_out_for_a_run_directory(tmp_path, capsys):
    (tmp_path / "runs/shop").mkdir(parents=True)
    assert main(["train", "runs/shop", "resume=true"]) == 2
    assert "train out=runs/shop resume=true" in capsys.readouterr().err
