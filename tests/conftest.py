import gc
import os
import signal
import sys
import tempfile

import pytest

import jaxrl_masked as jm
import tests.toys  # noqa: F401  (before anything defines Config)

# Tests spend their time compiling, not computing. Processes that they start inherit these settings.
if "PYTEST_XDIST_WORKER" not in os.environ:  # a worker inherits them too
    flags = [
        "backend_optimization_level=0",
        "llvm_disable_expensive_passes=true",
        "cpu_parallel_codegen_split_count=1",
    ]
    # The older code generator takes a third of the time. XLA ignores these names where it has none.
    disabled = ("new_fusion_emitters", "tiled_emitter", "loop_unrolling")
    flags.append("backend_extra_options=" + ",".join(f"xla_cpu_disable_{name}" for name in disabled))
    os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + "".join(f" --xla_{flag}" for flag in flags)
    # Every process of a session shares the compiled programs. The folder is deleted when this one exits.
    programs = tempfile.TemporaryDirectory(prefix="programs-", ignore_cleanup_errors=True)
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", programs.name)
    data_home = tempfile.TemporaryDirectory(prefix="data-", ignore_cleanup_errors=True)
    os.environ["XDG_DATA_HOME"] = data_home.name
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the others would only spin
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts without
gc.set_threshold(50_000)  # tracing makes millions of small objects

# The modules of the test extra that have no build for this Python. pyproject.toml leaves them out.
UNAVAILABLE_MODULES = (
    {"gymnax", "jaxmarl", "jumanji", "minari", "onnxruntime", "open_spiel", "pettingzoo", "pyspiel"}
    if sys.version_info >= (3, 15)
    else set()
)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test that fails because it, or the code under test, imports one of `UNAVAILABLE_MODULES`."""
    try:
        return (yield)
    except Exception as error:
        cause = error
        while cause is not None:
            if isinstance(cause, ModuleNotFoundError) and cause.name in UNAVAILABLE_MODULES:
                pytest.skip(f"{cause.name} has no build for this Python")
            cause = cause.__context__
        raise


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


def evaluate_by(monkeypatch, score):
    from jaxrl_masked.runs.evaluating import Baselines  # only now, since it imports JAX

    def evaluate(weights, seed, **_):
        if isinstance(mean := score(), Exception):
            raise mean
        return jm.Evaluation(return_mean=mean, return_std=0, length_mean=1, episodes=1, capped=0, returns=())

    evaluate.baselines = lambda *_, **__: Baselines()
    monkeypatch.setattr("jaxrl_masked.runs.fit.make_evaluate", lambda setup: evaluate)


@pytest.fixture
def as_accelerator(monkeypatch):
    """Has the CPU take an accelerator's choices. The result is a function that changes some of them."""
    from jaxrl_masked.runtime import tuning  # only now, since it imports JAX

    def choose(**changes):
        monkeypatch.setattr(tuning, "CPU", tuning.ACCELERATOR._replace(**changes))

    choose()
    return choose


@pytest.fixture
def scores(monkeypatch):
    """A list to fill with what the next evaluations of `fit` return or raise."""
    planned = []
    evaluate_by(monkeypatch, lambda: planned.pop(0))
    return planned


@pytest.fixture
def no_evaluation(monkeypatch):
    """Every evaluation of `fit` returns 0 without playing, which saves a third of a short run's time."""
    evaluate_by(monkeypatch, lambda: 0.0)
