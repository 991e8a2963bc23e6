import nbclient
import nbformat
import pytest

from tests.helpers import TINY

SETTINGS = """
import asyncio, logging, os, signal, warnings
import jax, matplotlib, numpy, jaxrl_masked as jm
import tensorboardX  # whose import sets a variable for its own checksums
jm.fit, jax.devices()

def settings():
    return {
        "jax": dict(jax.config.values),
        "environment": dict(os.environ),
        "signals": [signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM)],
        "logging": (list(logging.root.handlers), logging.root.level),
        "warnings": warnings.formatwarning,
        "asyncio": (type(asyncio.get_running_loop()), asyncio.run),
        "matplotlib": dict(dict.items(matplotlib.rcParams)),
        "numpy": (numpy.geterr(), numpy.random.get_state()[1].tolist()),
    }

before = settings()
"""


@pytest.mark.slow
def test_fit_shows_progress_in_a_real_kernel_twice_and_changes_no_setting(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    changed = "[name for name, x in settings().items() if x != before[name]]"
    plot = "jm.compare({'a': 'random', 'b': 'random'}, 'CartPole-v1', 4).plot()"
    sources = [SETTINGS, f"jm.fit({TINY}).path.name", f"jm.fit({TINY}).path.name", changed, plot]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    _, *fits, last, picture = nbclient.execute(notebook).cells
    assert "image/png" in picture.outputs[-1].data
    for number, cell in enumerate(fits, 1):
        *printed, result = cell.outputs
        text = "".join(x.text for x in printed)
        assert {x.name for x in printed} == {"stdout"} and "\x1b" not in text
        assert text.count("steps/s") > 3 and result.data["text/plain"] == f"'Pairs-{number}'"
    assert last.outputs[0].data["text/plain"] == "[]"
