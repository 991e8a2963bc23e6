"""One run in two real processes, on loopback."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxrl_masked as jm
from jaxrl_masked.cli.main import main
from tests.helpers import (
    ROOT,
    TINY,
    assert_close_weights,
    checkpoints_of,
    listening,
    same_weights,
    train,
    until,
)

COUNTER = f"{ROOT}/tests/helpers.py:Counter"
RESUMABLE = {"resume": True, "devices": 1, "checkpoint.seconds": 0, "checkpoint.keep": 4}
# A host that has joined the other, and calls `jm.fit` for each line that it reads.
HOST = """
import contextlib, json, os, sys
import jaxrl_masked as jm
from jaxrl_masked.cli.hosts import joined
from jaxrl_masked.runtime.compiling import configure_own_process

configure_own_process()
with joined(sys.argv[1], int(sys.argv[2]), 2):
    for folder, keys in map(json.loads, sys.stdin):
        os.chdir(folder)
        with open(f"{folder}.part", "w") as log, contextlib.redirect_stdout(log):
            try:
                jm.fit(keys, hosts=2, out="run")
            except jm.UsageError as error:
                print("error:", error)
        os.rename(f"{folder}.part", f"{folder}.log")
"""


def free_address():
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("on a CPU, JAX's collectives listen at the address of this machine's name")
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


def two_commands(keys, *second_hosts_words):
    """Each has a folder of its own, as if on its own disk. The result has their exit codes and output."""
    Path("config.yaml").write_text(json.dumps(TINY | keys))
    address, commands = free_address(), []
    for host in (0, 1):
        Path(f"host{host}").mkdir()
        words = ["../config.yaml", "hosts=2", "out=run", "--coordinator", address, "--host", str(host)]
        command = [sys.executable, "-m", "jaxrl_masked.train", *words, *second_hosts_words * host]
        with Path(f"{host}.log").open("w") as log:
            commands.append(subprocess.Popen(command, cwd=f"host{host}", stdout=log, stderr=log))
    assert listening(commands) == {"127.0.0.1"}
    return [x.wait() for x in commands], [Path(f"{host}.log").read_text() for host in (0, 1)]


@pytest.fixture(scope="module")
def two_fits(tmp_path_factory):
    """Like `two_commands`, in two hosts that start only once. The result has their output and any error."""
    address, options = free_address(), {"stdin": subprocess.PIPE, "cwd": tmp_path_factory.mktemp("hosts")}
    hosts = [subprocess.Popen([sys.executable, "-c", HOST, address, number], **options) for number in "01"]

    def fit(keys, second_hosts_keys=None):
        logs = [Path(f"host{number}.log").resolve() for number in (0, 1)]
        for host, log, own in zip(hosts, logs, ({}, second_hosts_keys or {}), strict=True):
            log.unlink(missing_ok=True)
            log.with_suffix("").mkdir(exist_ok=True)
            host.stdin.write(json.dumps([str(log.with_suffix("")), TINY | keys | own]).encode() + b"\n")
            host.stdin.flush()
        until(lambda: all(map(Path.exists, logs)) or any(host.poll() is not None for host in hosts))
        return [log.read_text() for log in logs]

    yield fit
    for host in hosts:
        host.kill()
        host.communicate()


def refused(said):
    return ["error:" in text for text in said]


def assert_learned_what_one_host_does(keys, devices, said):
    assert "Trained for" in said[0] and "Trained for" not in said[1] and not list(Path("host1").iterdir())
    alone, shared = train(**keys, devices=2), json.loads(Path("host0/run/summary.json").read_text())
    assert (shared["devices"], shared["env_steps"]) == (devices, alone.columns["env_steps"][-1])
    assert_close_weights(jm.load("host0/run"), alone.policy)


@pytest.mark.slow
def test_two_commands_with_two_devices_each_learn_what_one_does_and_only_the_first_writes():
    keys = {"env": "builtin/Pairs", "num_envs": 8, "total_steps": 128}
    codes, said = two_commands(keys | {"devices": 2})
    assert codes == [0, 0], said
    assert_learned_what_one_host_does(keys, 4, said)


@pytest.mark.slow
def test_two_hosts_learn_by_self_play_what_one_does(two_fits):
    keys = {"env": f"{ROOT}/tests/helpers.py:jax_duel", "total_steps": 128}
    said = two_fits(keys | {"devices": 1})
    assert not any(refused(said)), said
    assert_learned_what_one_host_does(keys, 2, said)


def assert_resumed_only_from_a_shared_folder(keys, two_fits):
    run = Path("host0/run")
    kept = checkpoints_of(run)
    for path in kept[:3]:
        shutil.rmtree(path)
    said = two_fits(keys)
    assert all(refused(said)) and "a disk that they share" in said[0]
    Path("host1/run").symlink_to(run.resolve())
    said = two_fits(keys)
    assert not any(refused(said)) and f"resume from step {kept[3].name}" in said[0], said


@pytest.mark.slow
def test_two_hosts_learn_with_c51_what_one_does_and_resume_exactly_from_a_folder_that_they_share(two_fits):
    keys = {"env": "builtin/CartPole", "agent": "c51", "c51.epsilon_spread": 3, "total_steps": 128}
    said = two_fits(keys | RESUMABLE)
    assert not any(refused(said)), said
    assert_learned_what_one_host_does(keys, 2, said)
    whole = jm.load("host0/run")
    assert_resumed_only_from_a_shared_folder(keys | RESUMABLE, two_fits)
    assert same_weights(jm.load("host0/run"), whole)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "c51"])
def test_each_host_steps_its_own_gymnasium_environments_and_ppo_resumes(agent, two_fits):
    """The second host's pay 3 where the first's pay 1, so the mean tells that both were counted."""
    keys = {"env": COUNTER, "env_kwargs": {"reward": 1}, "agent": agent}
    keys |= RESUMABLE if agent == "ppo" else {}
    said = two_fits(keys, {"env_kwargs": {"reward": 3}})
    assert not any(refused(said)), said
    table = np.genfromtxt("host0/run/metrics.csv", delimiter=",", names=True)
    assert set(table["return_mean"]) == {6} and 224 < table["env_steps"][-1] <= 256
    if agent == "ppo":
        assert_resumed_only_from_a_shared_folder(keys, two_fits)


@pytest.mark.slow
def test_hosts_that_differ_are_refused():
    codes, said = two_commands({}, "ppo.lr=0.5")
    assert codes == [2, 2] and all("The hosts differ in ppo.lr." in text for text in said)


@pytest.mark.slow
def test_a_host_that_fails_ends_the_other():
    keys = {"env": COUNTER, "total_steps": 100_000, "env_kwargs.length": 10**6}
    codes, said = two_commands(keys, "env_kwargs.reward=.nan", "env_kwargs.at=200")
    assert codes[0] != 0 and codes[1] == 2 and "the reward is NaN" in said[1]
    assert jm.load("host0/run").act([0.0], None, mask=[0, 0, 1])[0] == 2


@pytest.mark.parametrize(
    "words, message",
    [
        ("hosts=2", "needs --coordinator"),
        ("--coordinator 127.0.0.1:1 --host 0", "Add hosts=N"),
        ("hosts=2 --coordinator 127.0.0.1 --host 0", "no port"),
        ("hosts=2 --coordinator 127.0.0.1:1 --host 2", "from 0 to 1"),
        ("hosts=2 record=played", "spread over the hosts"),
    ],
)
def test_flags_that_do_not_fit_are_refused(words, message, capsys):
    assert main(["train", *words.split()]) == 2
    assert message in capsys.readouterr().err


def test_python_must_have_joined_the_hosts():
    with pytest.raises(jm.UsageError, match=r"jax\.distributed\.initialize"):
        jm.fit(hosts=2)
