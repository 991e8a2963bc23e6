import multiprocessing
from pathlib import Path

import pytest

import jaxrl_masked as jm
from jaxrl_masked.policy.export import export
from tests.helpers import TINY, Counter, untrained

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
ARGUMENTS = ([0], None)
KEYWORDS = {"mask": [1, 1, 1]}
inherited_policies = []


def act_with_inherited_policy():
    return inherited_policies[0].act(*ARGUMENTS, **KEYWORDS)


def load_and_act(path):
    return jm.load(path).act(*ARGUMENTS, **KEYWORDS)


def test_forked_pool_raises_instead_of_deadlocking():
    policy = untrained(Counter, memory="none")
    policy.act(*ARGUMENTS, **KEYWORDS)
    inherited_policies[:] = [policy]
    path = policy.save("policy")
    calls = [
        (act_with_inherited_policy, (), {}),
        (policy.act, ARGUMENTS, KEYWORDS),  # unpickled in the worker
        (load_and_act, (path,), {}),
        (jm.evaluate, (policy, Counter), {}),
        (jm.fit, (TINY,), {"env": Counter}),
        (export, (path, Path("policy.onnx")), {}),
    ]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for call in calls:
            with pytest.raises(jm.UsageError, match="spawn"):
                pool.apply_async(*call).get(timeout=120)
