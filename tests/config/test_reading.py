import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import jax
import pytest

import jaxrl_masked as jm
from jaxrl_masked.config.agents import ppo
from jaxrl_masked.config.reading import parse_overrides, resolve
from jaxrl_masked.config.schema import agent_settings
from jaxrl_masked.config.writing import to_yaml
from jaxrl_masked.sweeps.plan import SweepPlan
from tests.helpers import ROOT, Counter

CLEAN = (
    "env: CartPole-v1\ntotal_steps: 1000000\nnetwork:\n  memory: lstm\n  shared: false\nppo:\n  lr: 0.0003\n"
)
MEANT = jm.Config(
    env="CartPole-v1", total_steps=10**6, network={"memory": "lstm", "shared": False}, ppo={"lr": 3e-4}
)


def from_file(content):
    Path("c.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve("c.yaml")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("0.0003", "3e-4"),
        CLEAN.replace("0.0003", '"3E-4"'),
        CLEAN.replace("1000000", "1e6"),
        CLEAN.replace("1000000", "1_000_000"),
        CLEAN.replace("lstm", "LSTM").replace("ppo", "PPO").replace("false", "No"),
        CLEAN.replace("ppo:\n  lr", "ppo.lr"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN + "eval:\n",
    ],
)
def test_a_file_as_users_save_it_gives_the_values_meant(content):
    assert from_file(content) == MEANT


def test_the_command_line_has_the_same_keys():
    words = [
        "env=CartPole-v1",
        "total_steps=1e6",
        "network.memory=LSTM",
        "network.shared=False",
        "ppo.lr=3e-4",
    ]
    assert resolve(None, parse_overrides(words)) == MEANT


@pytest.mark.parametrize(
    "text, sizes", [("[128,128]", (128, 128)), ("(8, 4)", (8, 4)), ("64", (64,)), ("[]", ())]
)
def test_widths(text, sizes):
    assert resolve(None, parse_overrides([f"network.head_sizes={text}"])).network.head_sizes == sizes


def test_overrides_merge_with_a_section_and_keep_the_case_of_users_names():
    base = {"ppo": {"lr": 0.1, "clip": 0.3}, "env_kwargs": {"Size": 1, "form": "a"}, "mask": "OBS.Legal"}
    config = resolve(base, parse_overrides(["ppo.lr=0.5", "env_kwargs.Size=[2, 3e-1]", "out=007"]))
    assert (config.ppo.lr, config.ppo.clip, config.mask, config.out) == (0.5, 0.3, "obs.Legal", "007")
    assert config.env_kwargs == {"Size": [2, 0.3], "form": "a"}


@pytest.mark.parametrize(
    "content, message",
    [
        ("ppo: {gama: 0.9}", "Did you mean ppo.gamma"),
        ("gamma: 0.9", "Did you mean ppo.gamma"),
        ("total_step: 5", "Did you mean total_steps"),
        ("seed: 1\nseed: 2", "line 2.*duplicate key"),
        ("seed: 1\nSEED: 2", "seed is given twice"),
        ("ppo.lr: 0.1\nppo: {lr: 0.2}", "ppo.lr is given twice"),
        ("ppo: {gamma: 1.5}", "ppo.gamma is 1.5, but it must be auto, or a number from 0 to 1"),
        ("ppo: {lr: .nan}", "ppo.lr is nan"),
        ("ppo:\n  lr: 0,003", "ppo.lr is '0,003'"),
        ("num_envs: 2.5", "whole number"),
        ("num_envs: true", "whole number"),
        ("network: lstm", "is a section"),
        ("network: {memory: rnn}", "one of gru, lstm, mingru, lru, transformer, (toy, )?none"),
        ("network: {memory_sizes: []}", "set network.memory=none"),
        ("mask: action_mask", "Did you mean method.action_mask, info.action_mask or obs.action_mask"),
        ("total_steps: 10", "Raise total_steps to at least 512"),
        ("ppo: {sequence_length: 12}", "nearest that work: 8 and 16"),
        ("num_envs: 1\nppo: {minibatches: 33}", "at most 32"),
        ("num_envs: 1e6\ntotal_steps: 1e15\nppo: {rollout_length: 1e6}", "limit"),
        ("workers: 17", "lower workers"),
        ("c51: {v_min: 3, v_max: 3}", "no room for the atoms"),
        ("c51: {atoms: 1}", "whole number from 2"),
        ("agent: c51\nc51: {sequence_length: 10}", "nearest that works: 20"),
        ("agent: c51\nc51: {warmup: 2e5}", "total_steps is 100_000, but learning starts only after"),
        ("agent: c51\nc51: {buffer_size: 100}", "c51.buffer_size is 100, but"),
        ("env_kwargs: {deck: [{open: No}]}", "No would reach the environment as text"),
        ("env_kwargs.mode: None", "Write true, false or null"),
        ("num_envs: 1\nppo: {rollout_length: 127}", "nearest that work: 126 and 128"),
        ("# nothing", "is empty"),
        ("version: 5", "Upgrade"),
        ("- a\n- b", "key: value"),
        ("seed: [1", "not valid YAML"),
        (b"seed: 1 # \xe9", "not valid YAML"),
        ("env: !!python/object/apply:os.getcwd []", "not valid YAML"),
        pytest.param("#" * 300_000, "limit of 256 KiB", id="large"),
        pytest.param("env_kwargs: " + "[" * 500 + "]" * 500, "32 levels", id="deep"),
        ("env_kwargs: &a {x: *a}", "aliases included"),
        pytest.param(
            "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)),
            "aliases",
            id="bomb",
        ),
    ],
)
def test_a_mistake_is_named(content, message):
    with pytest.raises(jm.UsageError, match=f"(?s){message}"):
        from_file(content)


def test_a_file_may_hold_both_agents_but_an_override_must_be_for_the_one_in_use():
    both = {"ppo": {"lr": 0.1}, "c51": {"lr": 0.2}}
    assert resolve(both, {"agent": "C51", "c51.atoms": 5}).c51.lr == 0.2
    with pytest.raises(jm.UsageError, match="Add agent=c51"):
        resolve(both, {"c51.atoms": 5})


def test_a_config_made_in_python_is_checked_too():
    with pytest.raises(jm.UsageError, match=r"Did you mean network\.memory"):
        jm.Config(network={"memroy": "gru"})


@pytest.mark.parametrize(
    "num_envs, memory, length", [(16, "gru", 32), (7, "gru", 32), (1, "gru", 8), (16, "none", 1)]
)
def test_sequences_are_as_long_as_the_minibatches_allow(num_envs, memory, length):
    config = jm.Config(
        num_envs=num_envs, network={"memory": memory}, ppo={"rollout_length": 32, "minibatches": 4}
    )
    assert ppo.sequence_length(agent_settings(config)) == length


def test_a_written_config_reads_back_the_same():
    config = resolve(
        MEANT, {"env_kwargs": {"text": "${x}: 1e3", "on": ["no", "None", 1, {"a": None}]}, "mask": "obs[1:3]"}
    )
    assert from_file(to_yaml(config)) == config


def test_python_objects_are_saved_by_name_or_asked_for_again():
    assert from_file(to_yaml(jm.Config(env=Counter))).env == "tests.helpers:Counter"
    with pytest.raises(jm.UsageError, match="does not hold env"):
        from_file(to_yaml(jm.Config(env=lambda: Counter())))
    assert resolve("c.yaml", {"env": Counter}).env is Counter


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_the_shipped_configs_make_agents(path, monkeypatch):
    monkeypatch.chdir(ROOT)
    plan = SweepPlan(path, {})  # an ordinary config is a sweep of one setting
    keys = plan.trial_keys(plan.example_settings()[0], 0)
    if keys["env"] == "Taxi-v4" and keys["env"] not in gym.registry:
        pytest.skip("this Gymnasium has an older Taxi")
    with jax.numpy_rank_promotion("allow" if "jaxmarl" in keys["env"] else "raise"):
        assert jm.pure.make_agent(keys).num_envs == resolve(keys).num_envs


def test_a_version_may_be_among_the_overrides():
    assert resolve(None, {"version": "4"}) == jm.Config()


def test_help_and_config_errors_do_not_wait_for_jax():
    code = "import sys, jaxrl_masked.cli.main as m; m.main(['train', 'x=1']); print('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def test_env_kwargs_on_the_command_line():
    words = ["env_kwargs.a=None", "env_kwargs.b=(3,2)", "env_kwargs.c='no'", "env_kwargs.d=False"]
    assert resolve(None, parse_overrides(words)).env_kwargs == {"a": None, "b": (3, 2), "c": "no", "d": False}
    assert resolve({"env_kwargs": {"a": 1}}, parse_overrides(["env_kwargs={}"])).env_kwargs == {}
    with pytest.raises(jm.UsageError, match="as text"):
        parse_overrides(["env_kwargs.a=off"])
