import sys
from pathlib import Path

import pytest

import jaxrl_masked as jm


def test_a_users_own_module_may_have_a_standard_name(monkeypatch):
    Path("wave.py").write_text("from tests.helpers import Counter")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setitem(sys.modules, "wave", None)  # so that ours is forgotten afterwards
    del sys.modules["wave"]
    assert jm.check("wave:Counter").ok


@pytest.mark.parametrize("key", ["policy", "opponent"])
def test_a_scripts_class_in_place_of_an_instance_is_refused_with_the_fix(key):
    class Skipper:
        def __call__(self, obs, *, mask, env):
            return 0

    with pytest.raises(jm.UsageError, match=r"is the class Skipper.\n.*`skipper = Skipper\(\)`"):
        jm.evaluate(**{"policy": "random", key: Skipper}, env="open_spiel/kuhn_poker")
