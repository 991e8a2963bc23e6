"""How many workers a sweep gives an accelerator, and how much of its memory each takes."""

from contextlib import closing

import jax
import pytest

import jaxrl_masked as jm
from jaxrl_masked.sweeps import schedule
from jaxrl_masked.sweeps.plan import SweepPlan
from jaxrl_masked.sweeps.workers import local, tasks
from jaxrl_masked.sweeps.workers.import_context import ImportContext
from jaxrl_masked.sweeps.workers.job import CheckResult
from jaxrl_masked.system import gpus
from jaxrl_masked.training import memory_check
from tests.helpers import TINY, Counter, jax_counter, prepared


@pytest.fixture
def shares(monkeypatch):
    """A function that checks two programs on 8 cores, and gives each remaining worker's share of memory."""
    for name in gpus._FRACTIONS:
        monkeypatch.delenv(name, raising=False)

    def after_checks(platform, sharers, workers=None):
        replies, made = [CheckResult(platform=platform, sharers=n) for n in sharers], []

        class Worker:
            def __init__(self, environ):
                self.share = environ.get("XLA_CLIENT_MEM_FRACTION")
                made.append(self)

            def ask(self, call):
                return replies.pop()

            def terminate(self):
                pass

            def close(self):
                made.remove(self)

        monkeypatch.setattr(local, "Worker", Worker)
        plan = SweepPlan({"sweep": {"grid": {"ppo.epochs": [1, 2]}, "workers": workers}}, {})
        pool = local.LocalWorkers(workers or 8, "cache", ImportContext.of([]), share_gpu=bool(workers))
        with closing(pool):
            schedule.check_settings(plan, pool)
            assert pool.size == len(made)
            return [worker.share for worker in made]

    return after_checks


def test_workers_take_equal_shares_of_a_gpu(shares):
    assert shares("cpu", [1, 1]) == [None] * 8
    assert shares("gpu", [4, 3]) == ["0.25"] * 3
    assert shares("gpu", [1, 4]) == shares("tpu", [1, 1]) == [None]
    assert shares("gpu", [1, 1], workers=5) == ["0.15"] * 5


def test_several_workers_on_a_tpu_are_refused(shares):
    with pytest.raises(jm.UsageError, match="a TPU serves one process"):
        shares("tpu", [1, 1], workers=2)


def test_only_trials_that_wait_for_the_host_and_fit_share_a_gpu(monkeypatch):
    on_host, on_device = (
        prepared(TINY, env=env, network={"memory": "none"}) for env in (Counter, jax_counter())
    )
    assert tasks._sharers(on_host) == 1
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert (tasks._sharers(on_host), tasks._sharers(on_device)) == (4, 1)
    monkeypatch.setattr(memory_check, "device_bytes", lambda cores: 1000)
    assert tasks._sharers(on_host) == 1
