"""`fit`, which trains one run, and its counterpart for a sweep's vmapped group."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from jaxrl_masked.config.reading import ConfigSource
from jaxrl_masked.config.schema import Config
from jaxrl_masked.errors import CannotResume, UsageError
from jaxrl_masked.evaluation.evaluator import FEW_EPISODES
from jaxrl_masked.policy.file import PolicyData
from jaxrl_masked.policy.policy import Policy
from jaxrl_masked.recordings.assembler import EpisodeAssembler
from jaxrl_masked.recordings.shards import ShardWriter
from jaxrl_masked.rollouts.looped_runner import LoopedRunner
from jaxrl_masked.rollouts.runner import Runner
from jaxrl_masked.runs.callback import Report, as_stop
from jaxrl_masked.runs.driver import drive
from jaxrl_masked.runs.evaluating import make_evaluate
from jaxrl_masked.runs.manager import RunManager, Stop
from jaxrl_masked.runs.opening import OpenedRun, open_run
from jaxrl_masked.runtime.named_arrays import TreeMismatch
from jaxrl_masked.runtime.seeds import Stream, generator
from jaxrl_masked.system import spare_processes
from jaxrl_masked.system.files import user_path
from jaxrl_masked.system.imports import check_call, refuse_during_import
from jaxrl_masked.system.run_files import ROLES
from jaxrl_masked.training.cloning import CloningTrainer
from jaxrl_masked.training.loop import Trainer
from jaxrl_masked.training.looped import LoopedTrainer, iterations_per_call
from jaxrl_masked.training.processes import count_processes
from jaxrl_masked.training.roles import RolesTrainer, introduce
from jaxrl_masked.training.setup import Setup
from jaxrl_masked.training.single import SingleTrainer
from jaxrl_masked.training.vmapped import VmappedTrainer, compile_group


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run:
    """A finished run.

    Attributes:
      policy: the last one
      summary: the final figures, as in `summary.json`
      config: with the mask's source and the `auto` keys resolved
      path: the run folder
    """

    policy: Policy
    summary: dict[str, Any]
    config: Config
    path: Path


def fit(
    config: ConfigSource = None, /, *, callback: Callable[[Report], Any] | None = None, **overrides: Any
) -> Run:
    """Train an agent, and write its run folder.

    Args:
      config: a YAML file's path, a mapping or a `jm.Config`
      callback: is given each `jm.Report`, and ends the run there by returning True
      overrides: any config key; a section is a mapping, such as `network={"memory": "lstm"}`

    Raises:
      UsageError: for a mistake in the config or in what the environment gives
    """
    began = time.perf_counter()
    refuse_during_import("jm.fit")
    if callback is not None:
        check_call(callback, "callback", "(report)", None)
    run = open_run(config, overrides, check_keys=True)
    return fit_alone(run, None if callback is None else as_stop(callback, run.setup), began)


def fit_alone(run: OpenedRun, stop: Stop | None, began: float, *, in_sweep: bool = False) -> Run:
    """Train one run, which `began` at that `time.perf_counter`, to its end."""
    if (setup := run.setup).role is not None:
        return _fit_roles(run, stop, began, in_sweep)
    children = spare_processes.take(count_processes(setup, 1 + len(spare_processes.available())) - 1)
    with closing(RunManager(run, make_evaluate(setup), stop, began, in_sweep)) as manager:
        # The environments are closed before the final evaluation, which may need their ports or licences.
        with ExitStack() as stack:
            runner = None if setup.split else _open_runner(run, stack, children, may_stop=stop is not None)
            manager.display.begin()
            compiling = time.perf_counter()
            with manager.display.doing("compiling"), _snapshots([run]) as saved:
                trainer = make_trainer(setup, runner, *saved, may_stop=stop is not None)
            seconds = time.perf_counter() - compiling
            figures: dict[str, Any] = {"compile_seconds": seconds, "devices": setup.agent.shards.count}
            figures["processes"] = runner.processes if runner else 1
            manager.display.shared_among(figures["processes"])
            drive(trainer, [manager], figures, group=False)
        summary = manager.finish()
    return _as_run(setup, manager, summary, {})


def _fit_roles(first: OpenedRun, stop: Stop | None, began: float, in_sweep: bool) -> Run:
    """Train every role of a game. The `first` has the run's folder, and each other a run folder in there."""
    setup, runs = first.setup, [first]
    assert setup.opened and setup.opened.game

    def stop_all(report: Any) -> bool:
        trainer.stopped = bool(stop and stop(report))
        return trainer.stopped

    with ExitStack() as claims:
        managers = [
            claims.enter_context(closing(RunManager(first, make_evaluate(setup), stop_all, began, in_sweep)))
        ]
        for role in list(setup.opened.game.roles)[1:]:
            own = {"out": managers[0].path / ROLES / role, "quiet": True, "devices": setup.agent.shards.count}
            run = open_run(setup.config, own, role=role)._replace(writes_checkpoints=first.writes_checkpoints)
            managers.append(
                claims.enter_context(
                    closing(RunManager(run, make_evaluate(run.setup), None, began, in_sweep))
                )
            )
            runs.append(run)
        policies = introduce(setups := [run.setup for run in runs])
        with ExitStack() as stack:
            runners = [_open_runner(run, stack, may_stop=True) for run in runs]
            managers[0].display.begin()
            compiling = time.perf_counter()
            with managers[0].display.doing("compiling"), _snapshots(runs) as saved:
                trainer = RolesTrainer(setups, runners, saved, policies)
            figures = {
                "compile_seconds": time.perf_counter() - compiling,
                "devices": setup.agent.shards.count,
            }
            drive(trainer, managers, figures | {"processes": 1}, group=False)
        # The first role's summary comes last, since it marks the whole run as finished.
        others = {str(x.role): manager.finish() for x, manager in zip(setups[1:], managers[1:], strict=True)}
        summary = managers[0].finish(others)
    final = {str(x.role): x.policy_data(trainer.weights(i)) for i, x in enumerate(setups) if i}
    return _as_run(setup, managers[0], summary, final)


def _as_run(
    setup: Setup, manager: RunManager, summary: dict[str, Any], other_roles: dict[str, PolicyData]
) -> Run:
    assert manager.report
    policy = Policy(dataclasses.replace(setup.policy_data(manager.report.weights), other_roles=other_roles))
    episodes = setup.config.eval.episodes or summary["eval_episodes"] or FEW_EPISODES
    settled = dataclasses.replace(
        setup.config, eval=dataclasses.replace(setup.config.eval, episodes=episodes)
    )
    return Run(policy=policy, summary=summary, config=settled, path=manager.path)


def fit_group(runs: list[OpenedRun], stops: list[Stop | None], cores: int) -> dict[Path, UsageError]:
    """Train runs that differ only in seeds and traced settings, as a vmapped group.

    All are new, or all resume at the same iteration. As many as fit in memory train at once, and the rest
    follow. The result has the error of each run that failed, by its folder.
    """
    began, evaluate, errors = time.perf_counter(), make_evaluate(runs[0].setup), dict[Path, UsageError]()
    runner = compile_group(runs[0].setup, len(runs), cores)
    figures = {"compile_seconds": (compiled := time.perf_counter() - began), "devices": runner.shards.count}
    figures["group_size"] = min(runner.size, len(runs))
    for first in range(0, len(runs), runner.size):
        turn, own = runs[first : first + runner.size], stops[first : first + runner.size]
        began = time.perf_counter() - compiled
        with ExitStack() as stack:
            claims = (RunManager(x, evaluate, stop, began, True) for x, stop in zip(turn, own, strict=True))
            managers = [stack.enter_context(closing(manager)) for manager in claims]
            with _snapshots(turn) as saved:
                trainer = VmappedTrainer([run.setup for run in turn], runner, saved)
            errors |= drive(trainer, managers, figures, group=True)
    return errors


def make_trainer(setup: Setup, runner: Runner | None, saved: dict[str, Any], *, may_stop: bool) -> Trainer:
    """The trainer that goes with the `runner`, of which cloning has none."""
    if isinstance(runner, LoopedRunner):
        return LoopedTrainer(setup, runner, saved, may_stop=may_stop)
    return SingleTrainer(setup, runner, saved) if runner else CloningTrainer(setup, saved)


def _open_runner(run: OpenedRun, stack: ExitStack, children: Sequence[Any] = (), *, may_stop: bool) -> Runner:
    """The training environments, and any recording of them. `stack` closes both, and the `children`."""
    config, opened, watch = run.setup.config, run.setup.opened, None
    assert opened
    if config.record is not None:
        writer = ShardWriter(user_path(config.record), opened.interface, opened.observation_space)
        stack.callback(writer.close)
        watch = EpisodeAssembler(writer.add, config.num_envs).add
    # A resumed run's Gymnasium environments must not play its first episodes again.
    rng = generator(config.seed, Stream.TRAINING, *([run.saved["env_steps"]] if run.saved else []))
    options: dict[str, Any] = {"workers": config.workers, "timeout": config.worker_timeout, "watch": watch}
    options["iterations_per_call"] = iterations_per_call(run.setup, may_stop=may_stop)
    options["children"] = children
    runner = run.setup.make_runner(**options)
    stack.enter_context(runner.playing(rng))
    return runner


@contextmanager
def _snapshots(runs: list[OpenedRun]) -> Iterator[list[dict[str, Any]]]:
    """Each run's snapshot, for a trainer to restore. They are then dropped, since each may hold a replay."""
    try:
        yield (saved := [run.take_snapshot() for run in runs])
        saved.clear()
    except TreeMismatch as where:
        raise CannotResume(
            f"In the checkpoint of {runs[0].setup.config.out}, {where}.\n"
            "Give the run the same env, env_kwargs and network.encoder."
        ) from None
