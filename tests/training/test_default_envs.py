"""How many environments a run takes if its user does not say."""

import pytest

import jaxrl_masked as jm
from jaxrl_masked.config.reading import resolve
from jaxrl_masked.runs.opening import open_run
from jaxrl_masked.sweeps.workers import tasks
from jaxrl_masked.training import memory_check
from jaxrl_masked.training.default_envs import with_default_envs
from tests.helpers import Counter, jax_counter, opened

LONG = {
    "env": "tests.helpers:jax_counter",
    "total_steps": 10**7,
    "network": {"memory": "none", "encoder_sizes": [8], "head_sizes": []},
}


def default_envs(**keys):
    return with_default_envs(
        resolve(keys), opened(jax_counter()).interface, on_device=True, self_play=False
    ).num_envs


def opened_envs(source=LONG, **overrides):
    setup = open_run(source, overrides).setup
    assert setup.agent.num_envs == setup.config.num_envs
    return setup.config.num_envs


@pytest.mark.parametrize(
    "keys, envs",
    [
        ({"total_steps": 512}, 16),
        ({"total_steps": 511_999}, 16),
        ({"total_steps": 512_000}, 32),
        ({"total_steps": 1e7}, 512),
        ({"total_steps": 1e7, "ppo.rollout_length": 128}, 128),
        ({"total_steps": 1e9}, 2048),
        ({"total_steps": 1e9, "devices": 2}, 4096),
        ({"total_steps": 1e9, "agent": "c51"}, 128),
        ({"total_steps": 1e9, "agent": "c51", "c51.buffer_size": 1e6}, 1024),
        ({"total_steps": 1e9, "agent": "c51", "c51.burn_in": 700}, 128),
        ({"total_steps": 1e9, "agent": "c51", "c51.burn_in": 1000}, 64),  # more would not fit in the replay
        ({"total_steps": 6e5, "devices": 2, "ppo.rollout_length": 33, "ppo.minibatches": 24}, 16),
    ],
)
def test_the_rule(keys, envs, as_accelerator, monkeypatch):
    monkeypatch.setattr(memory_check, "device_bytes", lambda cores: 2**34)
    assert default_envs(**keys) == envs


def test_a_small_device_gets_fewer(as_accelerator, monkeypatch):
    monkeypatch.setattr(memory_check, "device_bytes", lambda cores: 2**27)
    assert default_envs(total_steps=1e9) == 256


def test_a_cpu_keeps_the_usual_number():
    assert default_envs(total_steps=1e9) == 16


@pytest.mark.slow
def test_only_a_new_run_on_a_jax_environment_whose_user_set_none_takes_more(as_accelerator, tmp_path):
    assert opened_envs() == 512
    assert opened_envs(num_envs=16) == opened_envs(env=Counter) == 16
    assert opened_envs(jm.Config(**LONG)) == opened_envs(LONG | {"version": 2}) == 16
    assert tasks._open_trial(LONG, tmp_path / "trial", 1, None).setup.config.num_envs == 16


@pytest.mark.slow
def test_the_runs_config_pins_the_number(as_accelerator, no_evaluation):
    run = jm.fit(LONG, out="run", quiet=True, callback=lambda report: True)
    assert run.config.num_envs == opened_envs("run/config.yaml", total_steps=10**9) == 512
    assert opened_envs(out="run", resume=True, total_steps=10**9) == 512
