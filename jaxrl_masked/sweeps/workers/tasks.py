"""The functions that a sweep calls in its workers: `check` for settings, and `train` for trials."""

import sys
import sysconfig
import time
from pathlib import Path
from typing import Any

import jax

from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.config.schema import Config, agent_settings
from jaxrl_masked.config.trust import trust_config
from jaxrl_masked.errors import CannotResume, StepError, UsageError
from jaxrl_masked.runs.display import gpu_notice
from jaxrl_masked.runs.fit import fit_alone, fit_group
from jaxrl_masked.runs.opening import OpenedRun, open_run
from jaxrl_masked.sweeps.plan import NO_ENV
from jaxrl_masked.sweeps.pruning import make_pruner
from jaxrl_masked.sweeps.workers.job import CheckResult, Failure, Job, JobResult
from jaxrl_masked.system import locks
from jaxrl_masked.system.run_files import CONFIG
from jaxrl_masked.training import memory_check
from jaxrl_masked.training.inactive_keys import find_inactive_setup_keys
from jaxrl_masked.training.inheritance import resolve_with_parent
from jaxrl_masked.training.setup import Setup, prepare

_MAX_SHARERS = 4  # of one GPU, on which each process also keeps a context outside its share
_HEADROOM = 4  # a worker's share of memory, over the lower bound on what its trial needs


def check(configs: list[dict[str, Any]]) -> CheckResult:
    """Check configs that differ only in traced keys, and try the environment and the agent of the first.

    An error in the environment's step is raised, since it is unlikely to be a mistake in the config.
    """
    try:
        setup = prepare(*resolve_with_parent(configs[0], {}), 1)
        others = [resolve_with_parent(keys, {})[0] for keys in configs[1:]]
        if setup.opened is None:
            raise UsageError(NO_ENV)
    except StepError:
        raise
    except UsageError as error:
        return CheckResult(mistake=str(error), platform=jax.default_backend())
    trust_config(setup.config)  # on the user's machine, since the trials may train on a cluster
    vmappable = setup.on_device and setup.agent.shards.count == 1 and setup.role is None
    setups = [setup, *(setup._replace(config=config) for config in others)]
    inactive_keys = tuple(map(find_inactive_setup_keys, setups))
    platform = jax.default_backend()
    return CheckResult(None, vmappable, platform, _user_code(), _sharers(setup), gpu_notice(), inactive_keys)


def _sharers(setup: Setup) -> int:
    """The workers that should share a GPU for such trials: several if each keeps it waiting for the host."""
    if jax.default_backend() != "gpu" or setup.on_device:
        return 1
    update = AGENTS[setup.config.agent].update_size(agent_settings(setup.config))
    needed = memory_check.update_bytes(setup.interface, setup.config.network, update)
    needed += memory_check.state_bytes(setup.agent)
    return max(min(memory_check.device_bytes(1) // (_HEADROOM * needed), _MAX_SHARERS), 1)


def train(job: Job, folder: str) -> JobResult:
    """Train a job's trials, each in its own run folder under `folder`. One that is there is resumed."""
    began, alone, like = time.perf_counter(), len(job.trials) == 1, None
    cohorts: dict[int, list[OpenedRun]] = {}  # trials that stand at the same iteration can share a program
    for name, keys in job.trials.items():
        run = _open_trial(keys, Path(folder, name), job.cores if alone else 1, like)
        cohorts.setdefault(run.iteration, []).append(run._replace(writes_checkpoints=job.checkpoints))
        like = run.setup
        if not alone:  # read again when its turn comes, since the replays may not all fit in memory
            run.saved.pop("trainer", None)
    errors: dict[Path, UsageError] = {}
    for runs in cohorts.values():
        stops = [make_pruner(job.finished, x.setup.config.total_steps, x.saved.get("metrics")) for x in runs]
        if alone:
            fit_alone(runs[0], stops[0], began, in_sweep=True)
        else:  # even a cohort of one: its agent is another trial's, and only a group sets its traced keys
            errors |= fit_group(runs, stops, job.cores)
    return JobResult({path.name: Failure.of(error) for path, error in errors.items()})


def _open_trial(keys: dict[str, Any], out: Path, cores: int, like: Setup | None) -> OpenedRun:
    """Open a trial's run, and resume it if `out` holds one."""
    if not (out / CONFIG).exists():
        # An accelerator's default would follow the swept keys, and so spoil the comparison.
        keys = {"num_envs": Config().num_envs} | keys
        return open_run(keys, {"out": out, "resume": False}, cores, like)
    locks.acquire(out).release()  # a trial that someone else is training must not be moved aside
    try:
        return open_run(keys, {"out": out, "resume": True}, cores, like)
    except UsageError as error:
        raise CannotResume(str(error)) from None


def _user_code() -> tuple[str, ...]:
    """The paths of the imported files that belong neither to Python nor to an installed package."""
    foreign = [Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[2]]
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    paths = {Path(file).absolute() for file in files if isinstance(file, str) and file.endswith(".py")}
    paths = {path for path in paths if not {"site-packages", "dist-packages"} & set(path.parts)}
    return tuple(str(x) for x in paths if x.is_file() and not any(map(x.resolve().is_relative_to, foreign)))
