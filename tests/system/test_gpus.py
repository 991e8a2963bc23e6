import sys
from pathlib import Path

import jax
import pytest

from jaxrl_masked.runs.display import Display, gpu_notice
from jaxrl_masked.runs.opening import open_run
from jaxrl_masked.system import gpus
from tests.helpers import TINY, Counter


@pytest.fixture
def unused_gpu(monkeypatch, tmp_path):
    """A file that stands for the driver's, on a machine whose user has chosen no device."""
    (tmp_path / "nvidiactl").touch()
    monkeypatch.setattr(gpus, "NVIDIA_FILES", [tmp_path / "nvidiactl"])
    monkeypatch.setattr(gpus, "_PLUGINS", ["a_cuda_plugin"])
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.setattr(type(jax.config), "values", {"jax_platforms": None})
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return tmp_path / "nvidiactl"


def test_a_runs_header_names_the_extra(unused_gpu, capsys):
    Display(open_run(TINY, {"env": Counter}), Path("run"), quiet=False).begin()
    assert (
        'NVIDIA GPU that JAX cannot use. Install the cuda extra: pip install ".[cuda]"'
        in capsys.readouterr().out
    )


def test_with_the_plugin_installed_the_fix_is_another(unused_gpu, monkeypatch):
    Path("a_cuda_plugin.py").write_text("raise AssertionError('imported')")
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    assert "JAX_PLATFORMS=cuda" in gpu_notice() and "pip" not in gpu_notice()


@pytest.mark.parametrize("why", ["no GPU", "in use", "JAX_PLATFORMS", "", "-1"])
def test_no_notice_without_a_gpu_or_if_the_cpu_was_chosen(why, unused_gpu, monkeypatch):
    assert gpu_notice()
    if why == "no GPU":
        unused_gpu.unlink()
    elif why == "in use":
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    elif why == "JAX_PLATFORMS":
        jax.config.values["jax_platforms"] = "cpu"
    else:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", why)
    assert gpu_notice() is None


def test_jax_reads_the_share_and_the_users_own_is_kept(monkeypatch):
    from jaxlib.xla_client import generate_pjrt_gpu_plugin_options

    for name in gpus._FRACTIONS:
        monkeypatch.delenv(name, raising=False)
    assert gpus.memory_share(1) == {}
    with monkeypatch.context() as patch:
        patch.setenv(*gpus.memory_share(3).popitem())
        assert generate_pjrt_gpu_plugin_options()["memory_fraction"] == 0.25
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.1")
    assert gpus.memory_share(3) == {}
