"""Running the training loop to its end: when to save, when to stop, and what a signal does."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from jaxrl_masked.errors import UsageError
from jaxrl_masked.runs.manager import RunManager
from jaxrl_masked.runtime import lapack
from jaxrl_masked.system import signals
from jaxrl_masked.training import hosts, loop

_POLICY_SECONDS = 60  # between saves of the policy, when there are no checkpoints


@lapack.on_one_thread()
def drive(
    trainer: loop.Trainer, managers: list[RunManager], figures: dict[str, Any], *, group: bool
) -> dict[Path, UsageError]:
    """Hand each report to its run's manager. Save every `checkpoint.seconds`, at the end and at a signal.

    Args:
      figures: for each run's summary
      group: whether these are a vmapped group. Each is then finished as soon as it ends, and one that fails
        stops no other: the result has its error, by its folder. Otherwise an error is raised, and the
        caller finishes the run.
    """
    config, running, errors, saved_at = managers[0].config, set(range(len(managers))), {}, time.monotonic()
    interval = _POLICY_SECONDS if config.checkpoint.seconds is None else config.checkpoint.seconds

    @contextmanager
    def attempt(run: int) -> Iterator[RunManager]:
        try:
            yield managers[run]
        except UsageError as error:
            if not group:
                raise
            errors[managers[run].path] = error
            running.discard(run)
            managers[run].keep_policy()

    def save_or_end(due: bool) -> None:
        for run in sorted(running):
            with attempt(run) as manager:
                if (over := manager.stopped or trainer.done(run)) or due:
                    manager.save()
                if over:
                    running.remove(run)
                if over and group:
                    with trainer.stopwatch.paused():
                        manager.finish()

    with signals.deferred(quiet=config.quiet) as received:
        with ExitStack() as stack:
            for run, manager in enumerate(managers):
                stack.enter_context(manager.following(trainer, run, figures))
            save_or_end(due=False)  # a resumed run may have nothing left to train
            for results in loop.train(trainer, running):
                for run, result in results.items():
                    with attempt(run) as manager:
                        manager.consume(result)
                if trainer.ahead:
                    continue
                own = [time.monotonic() - saved_at >= interval, bool(received), managers[0].stopped]
                due, interrupted, managers[0].stopped = map(bool, hosts.highest(config.hosts, own))
                save_or_end(due or interrupted)
                saved_at = time.monotonic() if due else saved_at
                if interrupted:
                    break
        # This also holds the other hosts until the writer has saved.
        if number := hosts.highest(config.hosts, [max(received, default=0)])[0]:
            managers[0].keep_policy()
            raise signals.as_exception(number)
    return errors
