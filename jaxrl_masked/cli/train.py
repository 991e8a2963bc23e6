"""The command `jaxrl-masked train [CONFIG.yaml] [key=value ...]`."""

import argparse
import gc
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxrl_masked.cli import hosts
from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.config.parsers import as_typed
from jaxrl_masked.config.reading import parse_overrides, read_keys, resolve, starting_config
from jaxrl_masked.config.schema import Config
from jaxrl_masked.config.section import Section, settings
from jaxrl_masked.errors import UsageError
from jaxrl_masked.system import spare_processes
from jaxrl_masked.system.files import user_path
from jaxrl_masked.system.machine import MAX_CPU_DEVICES, core_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `train`."""
    parser.usage = "%(prog)s [CONFIG.yaml] [key=value ...] [--coordinator ADDRESS:PORT --host N]"
    parser.description = "Train an agent. With no arguments it learns the built-in card game."
    parser.epilog = keys_help()
    parser.add_argument("words", nargs="*", metavar="key=value", help="settings, which override the file's")
    parser.add_argument("--coordinator", metavar="ADDRESS:PORT", help="with hosts=N: where host 0 listens")
    parser.add_argument("--host", metavar="N", type=int, help="with hosts=N: which one this is, from 0")


def keys_help(defaults: Section | None = None, title: str = "config keys") -> str:
    """The table of keys for `--help`, with their defaults and meanings: a run's, or those of `defaults`."""
    keys = settings(defaults or Config())
    lines = [f"  {f'{key}={as_typed(value)}':32} {metadata['meaning']}" for key, value, metadata in keys]
    return "\n".join([f"{title}, with their defaults:", *lines])


def file_and_overrides(words: list[str]) -> tuple[str | None, list[str]]:
    """Split the words into the config file, if the first names one, and the `key=value` words.

    A first word with `=` in it is still the file if it is an existing YAML file.
    """
    if words and ("=" not in words[0] or (words[0].endswith((".yaml", ".yml")) and Path(words[0]).is_file())):
        return words[0], words[1:]
    return None, words


def run(arguments: argparse.Namespace) -> None:
    """Check the config and the hosts' flags, and then train with `jm.fit`."""
    file, words = file_and_overrides(arguments.words)
    if file is not None and user_path(file).is_dir():
        raise UsageError(
            f"{file} is a directory; expected a YAML config file.\n"
            f"To resume that run, use: jaxrl-masked train {shlex.quote(f'out={file}')} resume=true"
        )
    overrides, keys = parse_overrides(words), read_keys(file)
    start = starting_config(keys, overrides)
    if start.init_from is None and not start.resume:  # otherwise a run has the rest of the keys
        start = resolve(keys, overrides)
    hosts.check(arguments.coordinator, arguments.host, start.hosts)

    with spare_processes.started("jaxrl_masked.rollouts.collector_process", _spare_count(start)):
        # Imported only now, so that a mistake above is answered at once.
        with _no_garbage_collection():
            from jaxrl_masked.runs.fit import fit
            from jaxrl_masked.runtime.compiling import configure_own_process

        configure_own_process()
        with hosts.joined(arguments.coordinator, arguments.host, start.hosts):
            fit(keys, **overrides)


def _spare_count(config: Config) -> int:
    """The most processes, beside this one, that could share the environments, as far as is known yet."""
    name = str(config.env).lower()
    is_local = ":" in name or (name.startswith("builtin/") and not (config.resume or config.init_from))
    # If JAX is there already, this process is someone else's, and so may the environments' state be.
    if "jax" in sys.modules or is_local or config.devices or config.workers or config.hosts > 1:
        return 0
    return min(core_count(), MAX_CPU_DEVICES) - 1 if AGENTS[config.agent].acts_in_processes else 0


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A block for the import of JAX, whose objects Python then never searches for garbage."""
    if "jax" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
