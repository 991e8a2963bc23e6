"""`jm.save_episodes`, which turns a user's own logs into a recording."""

import os
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

from jaxrl_masked.codec.building import InterfaceSettings
from jaxrl_masked.config import parsers
from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.config.reading import resolve
from jaxrl_masked.config.section import parse_value
from jaxrl_masked.envs.opening import open_env
from jaxrl_masked.recordings.arrays import copy_episode
from jaxrl_masked.recordings.dataset import Dataset
from jaxrl_masked.recordings.recording import Recording, open_written
from jaxrl_masked.recordings.shard_index import get_shared_index
from jaxrl_masked.recordings.shards import ShardWriter
from jaxrl_masked.system.files import user_path
from jaxrl_masked.system.imports import refuse_during_import


def save_episodes(episodes: Any, out: str | os.PathLike[str], env: Any = None, **overrides: Any) -> Recording:
    """Add episodes to the recording in `out`. All are checked before any is written.

    Args:
      episodes: mappings of plain arrays, in a list or from a generator, or whatever `imitation.data` takes
      env: gives the spaces; without it they are guessed from the arrays
      overrides: config keys, such as `env_kwargs`, `mask_form` or `imitation={"illegal": "skip"}`
    """
    refuse_during_import("jm.save_episodes")
    episodes = list(map(copy_episode, episodes)) if isinstance(episodes, Iterator) else episodes
    episodes = parse_value({"parse": parsers.episodes}, "episodes", episodes)
    offline = next(name for name, spec in AGENTS.items() if spec.offline)  # which needs no env
    config = resolve({"agent": offline, "env": env, "imitation.data": episodes}, overrides)
    settings = InterfaceSettings.of(config)._replace(info_keys=())
    opened = None if env is None else open_env(config.env, config.env_kwargs, settings, config.seed)
    index = get_shared_index(user_path(out))
    index.refresh()
    if index.first:  # the new episodes follow the recording's column order and action count
        settings = settings._replace(stored=replace(index.first.interface, columns=index.columns))
    dataset = Dataset(config.imitation, settings, opened and opened.interface, False, name="episodes")
    space = opened.observation_space if opened else dataset.space
    with closing(ShardWriter(user_path(out), dataset.interface, space, rewarded=dataset.rewarded)) as writer:
        for episode in range(len(dataset)):
            writer.add(dataset.words(episode))
    if dataset.skipped:
        total = len(dataset) + dataset.skipped + dataset.left_out
        warnings.warn(f"Skipped {dataset.skipped:,} of {total:,} episodes for an illegal move.", stacklevel=2)
    return open_written(writer)
