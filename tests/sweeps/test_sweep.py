"""Whole sweeps, in real worker processes wherever those matter."""

import csv
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import psutil
import pytest

import jaxrl_masked as jm
from jaxrl_masked.cli.main import main
from jaxrl_masked.sweeps.workers import tasks
from jaxrl_masked.sweeps.workers.job import Failure
from jaxrl_masked.sweeps.workers.process import Worker
from tests.helpers import TINY, jax_counter, listening, until

SMALL = TINY | {"network": {"memory": "none", "encoder_sizes": [], "head_sizes": []}}
SMALL["ppo"] = {key: x for key, x in TINY["ppo"].items() if key not in ("lr", "value_weight")}
# One arm of two pays. `trouble` comes only in training, after the steps of the first checks.
BANDIT = """
import os, pathlib, time, traceback
import gymnasium as gym, numpy as np
from pay import PAY

class Bandit(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, trouble="none", gate=""):
        self.trouble, self.gate = trouble, gate
        self.bonus = float(pathlib.Path("bonus.txt").read_text())

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if any(frame.name == "iterate" for frame in traceback.extract_stack()):
            if self.trouble == "raise":
                raise RuntimeError("the deck is empty")
            if self.trouble == "exit":
                os._exit(7)
            if self.trouble == "wait" and not os.path.exists(self.gate):
                pathlib.Path(self.gate).write_text(str(os.getpid()))
                time.sleep(600)
        return np.zeros(1, np.float32), PAY * action + self.bonus, True, False, {}
"""


def bandit(**keys):
    Path("envs").mkdir(exist_ok=True)
    Path("envs/bandit.py").write_text(BANDIT)
    Path("envs/pay.py").write_text("PAY = 2")
    Path("bonus.txt").write_text("10")
    config = SMALL | {"env": "envs/bandit.py:Bandit", "out": "s", "ppo.lr": 0.1} | keys
    Path("sweep.yaml").write_text(json.dumps(config))
    return "sweep.yaml"


@pytest.fixture
def in_this_process(monkeypatch):
    """The workers answer here, one at a time, which saves each the import of JAX."""
    turn = threading.Lock()

    def ask(worker, call):
        _, function, arguments = pickle.loads(call)
        try:
            with turn:
                return getattr(tasks, function)(*arguments)
        except Exception as error:
            return Failure.of(error)

    monkeypatch.setattr(Worker, "ask", ask)


def results():
    return list(csv.DictReader(Path("s/results.csv").read_text().splitlines()))


def waiting_process():
    gate = Path("gate")
    return psutil.Process(int(until(lambda: gate.exists() and gate.read_text())))


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_a_sweep_from_python_ranks_a_vmapped_group_and_its_best_trains_again(capsys):
    grid, before = {"ppo.lr": [0, 0.1]}, set(psutil.Process().children())
    done = jm.sweep(SMALL, env="builtin/Pairs", sweep={"seeds": [4, 5], "grid": grid})
    assert "4 trials: 2 settings x 2 seeds" in (said := capsys.readouterr().out) and "4 in 1 vmapped" in said
    assert [(x["ppo.lr"], x["seed"], x["status"]) for x in done.results] == [
        (lr, seed, "finished") for lr in (0, 0.1) for seed in (4, 5)
    ]
    best = [x["eval_return_mean"] for x in done.results if x["ppo.lr"] == done.ranking[0]["ppo.lr"]]
    assert done.ranking[0]["iqm"] == sum(best) / 2 >= done.ranking[1]["iqm"]
    assert jm.fit(done.best).summary["eval_return_mean"] == best[0]
    assert (done.path / "plot.png").exists() and set(psutil.Process().children()) <= before


@pytest.mark.slow
def test_a_trial_that_raises_or_dies_harms_no_other():
    grid = {"env_kwargs.trouble": ["exit", "raise", "none"]}
    assert main(["sweep", bandit(sweep={"grid": grid, "workers": 1})]) == 0
    assert [(x["status"], x["eval_return_mean"], x["error"]) for x in results()] == [
        ("failed", "", "Its process died, with exit code 7."),
        ("failed", "", "RuntimeError: the deck is empty"),
        ("finished", "12.0", ""),
    ]
    assert 'bandit.py", line' in Path("s/trials/001-seed0/error.txt").read_text()


@pytest.mark.slow
def test_a_group_that_crashes_as_a_whole_goes_again_trial_by_trial(in_this_process, no_evaluation):
    def refuse(value):
        if abs(value).max() > 1000:
            raise RuntimeError("too large")

    def extra(outputs, batch):
        jax.debug.callback(refuse, outputs.value)
        return -outputs.value * 1e3

    keys = {"extra_loss.function": extra, "ppo.value_weight": 0, "ppo.normalize_reward": False}
    sweep = {"grid": {"ppo.lr": [0, 1]}, "workers": 1}
    network = SMALL["network"] | {"head_sizes": [256]}
    done = jm.sweep(SMALL | keys | {"network": network}, env=jax_counter(), sweep=sweep)
    assert [x["status"] for x in done.results] == ["finished", "failed"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys, message",
    [
        ({"sweep": {"grid": {"mask": ["none", "info.legal"]}}}, "With mask=info.legal"),
        ({"env_kwargs": {"trouble": "raise"}}, "No trial finished. 000-seed0: RuntimeError"),
    ],
)
def test_a_mistake_that_only_the_environment_shows(keys, message, capsys, in_this_process):
    assert main(["sweep", bandit(**keys)]) == 2
    assert message in capsys.readouterr().err
    assert Path("s").exists() == ("sweep" not in keys)


@pytest.mark.slow
def test_a_killed_sweep_leaves_no_worker_and_repeats_no_finished_trial():
    sweep = {"grid": {"env_kwargs.trouble": ["none", "wait", "last"]}, "workers": 1}
    file = bandit(sweep=sweep, env_kwargs={"gate": "gate"})
    with subprocess.Popen([sys.executable, "-m", "jaxrl_masked", "sweep", file]) as first:
        try:
            worker = waiting_process()
        finally:
            first.kill()
    until(lambda: gone(worker))
    before = {x: x.stat().st_mtime_ns for x in Path("s/trials/000-seed0").iterdir()}
    assert main(["sweep", file]) == 0
    assert [x["eval_return_mean"] for x in results()] == ["12.0"] * 3
    assert before == {x: x.stat().st_mtime_ns for x in Path("s/trials/000-seed0").iterdir()}


@pytest.mark.slow
def test_a_scripts_own_class_and_id_reach_the_workers_and_an_edit_does_not():
    bandit()
    script = f"""{BANDIT}
if __name__ == "__main__":
    import jaxrl_masked as jm
    gym.register("Mine-v0", entry_point=lambda: Bandit())
    grid = {{"env": [Bandit, lambda: Editor(), "envs/bandit.py:Bandit", "Mine-v0"]}}

    class Editor(Bandit):
        def step(self, action):
            if any(frame.name == "iterate" for frame in traceback.extract_stack()):
                pathlib.Path("envs/bandit.py").write_text("not what it was")
            return super().step(action)

    jm.sweep("sweep.yaml", sweep={{"grid": grid, "workers": 1}})
"""
    Path("envs/script.py").write_text(script)
    subprocess.run([sys.executable, "envs/script.py"], check=True)
    assert [x["eval_return_mean"] for x in results()] == ["12.0"] * 4
    assert jm.fit("s/best.yaml", out="again").summary["eval_return_mean"] == 12


@pytest.mark.slow
def test_a_search_prunes_and_can_be_given_more_samples(in_this_process):
    space = {"ppo.lr": {"low": 1e-5, "high": 1, "log": True}}
    keys = SMALL | {"env": "builtin/CartPole", "total_steps": 4096, "out": "s"}
    few = jm.sweep(keys, sweep={"space": space, "samples": 6, "batch": 6, "search": "random"})
    more = jm.sweep(keys, sweep={"space": space, "samples": 12, "batch": 6, "search": "random"})
    assert more.results[:6] == few.results and {x["status"] for x in few.results} == {"finished"}
    pruned = [x["env_steps"] for x in more.results if x["status"] == "pruned"]
    assert len(more.results) == 12 and pruned and max(pruned) < 3800


@pytest.mark.slow
def test_a_cluster_gets_the_files_and_loses_no_trial_with_a_worker(tmp_path_factory, monkeypatch):
    from distributed import Client, LocalCluster

    from jaxrl_masked.sweeps.workers.cluster import ClusterWorkers

    home, gate, train = Path.cwd(), str(Path("gate").resolve()), ClusterWorkers.train
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **addresses) as cluster, Client(cluster) as client:
        monkeypatch.chdir(home)

        def without_the_disk(*arguments):
            for name in ("envs/bandit.py", "envs/pay.py", "bonus.txt"):
                Path(name).write_text("not what was sent")
            return train(*arguments)

        monkeypatch.setattr(ClusterWorkers, "train", without_the_disk)
        pids = set(client.run(os.getpid).values())
        with ThreadPoolExecutor() as threads:

            def kill_a_worker():
                trial = waiting_process()
                assert trial.ppid() in pids
                os.kill(trial.ppid(), signal.SIGKILL)
                return trial

            killed = threads.submit(kill_a_worker)
            sweep = {"grid": {"env_kwargs.trouble": ["wait", "none", "exit"]}, "cluster": client}
            file = bandit(env=f"{home}/envs/bandit.py:Bandit", env_kwargs={"gate": gate})
            Path("bonus.txt").rename("linked.txt")
            Path("bonus.txt").symlink_to("linked.txt")
            done = jm.sweep(file, sweep=sweep | {"files": ["bonus.txt"]})
        assert gone(killed.result()) and client.status == "running"

        # A sweep that is killed takes its jobs with it.
        Path(gate).unlink()
        file = bandit(env_kwargs={"gate": gate, "trouble": "wait"}, out="other")
        words = [file, f"sweep.cluster={cluster.scheduler_address}", "sweep.files=bonus.txt"]
        with subprocess.Popen([sys.executable, "-m", "jaxrl_masked", "sweep", *words]) as command:
            try:
                job = waiting_process()
            finally:
                command.kill()
        until(lambda: gone(job), 60)
    assert [(x["status"], x["eval_return_mean"]) for x in done.results] == [
        ("finished", 12),
        ("finished", 12),
        ("failed", None),
    ]
    assert f"{home}/envs/bandit.py:Bandit" in done.best.read_text().split()
    assert jm.load("s/trials/000-seed0").act([0.0])[0] == 1


@pytest.mark.slow
def test_the_commands_own_cluster_stays_on_loopback():
    words = [
        "sweep",
        bandit(env="builtin/Pairs"),
        "sweep.cluster=local",
        "sweep.seeds=0,1,2,3",
        "sweep.workers=2",
    ]
    with subprocess.Popen([sys.executable, "-m", "jaxrl_masked", *words]) as command:
        assert listening([command]) == {"127.0.0.1"}
    sizes = [json.loads(x.read_text())["group_size"] for x in Path("s/trials").glob("*/summary.json")]
    assert (command.returncode, sizes) == (0, [2] * 4)
