"""`jm.record`, which writes the episodes of a policy or a scripted player to a recording."""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

from jaxrl_masked.config.sections import EvalConfig
from jaxrl_masked.errors import Terminated
from jaxrl_masked.evaluation.evaluator import FEW_EPISODES, NUM_ENVS, Evaluator
from jaxrl_masked.evaluation.opening import open_env_for, resolve_env_kwargs
from jaxrl_masked.evaluation.players import as_player
from jaxrl_masked.recordings.recording import Recording, open_written
from jaxrl_masked.recordings.shards import ShardWriter
from jaxrl_masked.runtime.seeds import Stream
from jaxrl_masked.self_play.loading import load_opponent
from jaxrl_masked.system import imports, signals
from jaxrl_masked.system.files import user_path


def record(
    player: Any,
    env: Any,
    episodes: int = 100,
    *,
    out: str | os.PathLike[str],
    env_kwargs: Mapping[str, Any] | None = None,
    mask: str | None = None,
    greedy: bool | None = None,
    seed: int = 0,
    num_envs: int = NUM_ENVS,
    max_steps: int = 10_000,
    max_rows: int | None = None,
    opponent: Any = None,
    mask_form: str | None = None,
    old_gym: bool | None = None,
    ignore: Sequence[str] | None = None,
    teams: Sequence[Sequence[int]] | None = None,
    max_edges: int | None = None,
) -> Recording:
    """Play whole episodes, and add them to the recording in `out`. The rest is as for `jm.evaluate`.

    Args:
      player: as for `jm.evaluate`. A script plays one episode at a time, and its `reset()`, if it has one, is
        called before each. For a `jm.Env`, its `env` is the environment's state.
      seed: of streams that no evaluation uses; episodes are numbered on from those already in `out`
      ignore: for a scripted player, which still sees them, the parts of the observation to leave out
    """
    imports.refuse_during_import("jm.record")
    made = as_player(player, greedy=greedy)
    env_kwargs = resolve_env_kwargs([player], env, env_kwargs)
    settings = EvalConfig(episodes=episodes, max_steps=max_steps, opponent=opponent)
    reading: Any = {
        "mask": mask,
        "mask_form": mask_form,
        "old_gym": old_gym,
        "ignore": ignore,
        "max_edges": max_edges,
        "teams": teams,
    }
    config, opened = open_env_for(made.data, env, env_kwargs, seed, num_envs, max_rows=max_rows, **reading)
    opponent, count = load_opponent("opponent", settings.opponent, opened), settings.episodes or FEW_EPISODES
    evaluator, capped = Evaluator(opened, opponent, settings.max_steps, config.num_envs), 0
    writer = ShardWriter(user_path(out), opened.interface, opened.observation_space)
    numbers = range(writer.existing_episodes, writer.existing_episodes + count)
    plays = evaluator.seeds(config.seed, numbers, stream=Stream.RECORDING)
    with _saying_what_is_kept(writer, count), signals.raising_sigterm(), closing(writer):
        for episode in evaluator.play(made, plays, keep_rows=True):
            writer.add(episode.words)  # type: ignore[arg-type]
            capped += episode.capped
    if capped:
        warnings.warn(
            f"{capped:,} of {count:,} episodes were cut at {settings.max_steps:,} steps, "
            "and are recorded as truncated.\nFor whole ones, raise max_steps (--max-steps).",
            stacklevel=2,
        )
    return open_written(writer)


@contextmanager
def _saying_what_is_kept(writer: ShardWriter, wanted: int) -> Iterator[None]:
    """A block that, when a signal ends it, says on standard error what the `writer` has written."""
    try:
        yield
    except (KeyboardInterrupt, Terminated):
        print(
            f"Stopped early. {writer.written:,} new episodes are in {writer.folder}.\n"
            f"To add the rest, record again with --episodes {wanted - writer.written}.",
            file=sys.stderr,
        )
        raise
