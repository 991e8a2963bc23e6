import pytest

import jaxrl_masked as jm
from jaxrl_masked import pure
from tests.helpers import TINY

CONFIG = {key: value for key, value in TINY.items() if key != "total_steps"}


@pytest.mark.parametrize("keys, expected", [({}, False), ({"total_steps": 100_000}, True)])
def test_make_agent_anneals_only_with_total_steps(keys, expected, monkeypatch):
    monkeypatch.setattr(pure.registry, "make_agent", lambda name, task, settings: settings)
    assert pure.make_agent(CONFIG, **keys).own.anneal_lr == expected


def test_make_agent_rejects_explicit_annealing_without_total_steps():
    with pytest.raises(jm.UsageError, match=r"ppo\.anneal_clip is set, but total_steps is not"):
        pure.make_agent(CONFIG, ppo={"anneal_clip": True})
