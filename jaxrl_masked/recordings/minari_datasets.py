"""Reading and writing local Minari datasets. Nothing is ever downloaded."""

import re
import shutil
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_masked.codec.action_spaces import action_space
from jaxrl_masked.codec.building import InterfaceSettings
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.codec.mask_sources import OBS_KEYS, MaskSource
from jaxrl_masked.core.spec import describe, leaves
from jaxrl_masked.errors import UsageError
from jaxrl_masked.recordings import arrays
from jaxrl_masked.recordings.guessing import interface_of
from jaxrl_masked.recordings.records import EpisodeSource
from jaxrl_masked.system import imports

_ID = re.compile(r"(?:[-\w]{2,}/)*[-\w]+-v\d+")
_METADATA = "metadata.json"


def _import_minari() -> Any:
    return imports.import_extra("minari", "h5py", "PIL", needed_by="A Minari dataset")


def find(path: Path) -> Path | None:
    """The data folder of the Minari dataset that has this path, or else this id. None if there is none."""
    if not path.exists() and _ID.fullmatch(path.as_posix()):
        path = _import_minari().storage.get_dataset_path(path.as_posix())
    return next((folder for folder in (path / "data", path) if (folder / _METADATA).is_file()), None)


class _PlainEpisodes(Sequence[Any]):
    """A Minari dataset as a sequence of episodes in the plain form that `arrays.py` reads."""

    def __init__(self, dataset: Any, mask: str) -> None:
        self._dataset, self._mask = dataset, mask if mask.startswith("info") else arrays.INFO_MASK

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        try:
            episode = self._dataset[index]
        except (KeyError, OSError) as error:
            raise _unreadable_error(self._dataset.storage.data_path, error) from None
        plain = arrays.from_minari(episode, self._mask)
        for masks in (plain["mask"], *(MaskSource("obs", (key,)).find_in(plain["obs"]) for key in OBS_KEYS)):
            if isinstance(masks, np.ndarray) and not masks.any():
                raise UsageError(
                    f"Every mask in episode {index} of the Minari dataset is empty. Its DataCollector "
                    "does not copy, so an environment that reuses its arrays leaves only their last values.\n"
                    "Collect again with new arrays on each step, or use `jaxrl-masked record`."
                )
        return plain


def _unreadable_error(folder: Path, error: Exception) -> UsageError:
    return UsageError(f"Minari cannot read {folder}: {error}\nCopy it again, or upgrade Minari.")


def is_dataset(data: Any) -> bool:
    """Whether `data` is a `MinariDataset`. Asking does not import Minari."""
    return hasattr(data, "episode_indices") and hasattr(data, "storage")


def open_dataset(folder: Path) -> Any:
    """The `MinariDataset` in a data `folder`, opened without running any code that it names."""
    minari = _import_minari()
    try:
        metadata = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder)
        if not {"observation_space", "action_space"} <= metadata.keys():
            # Minari would find them by making the environment, which runs whatever code the file names.
            raise ValueError("it does not state its spaces")
        return minari.MinariDataset(folder)
    except (AssertionError, AttributeError, ImportError, KeyError, OSError, ValueError) as error:
        raise _unreadable_error(folder, error) from None


def read(dataset: Any, name: str, settings: InterfaceSettings, expected: Interface | None) -> EpisodeSource:
    """The episodes of a `dataset`, which may be a filtered one, and which errors call `name`.

    Args:
      expected: the environment's interface, if there is an environment
    """
    episodes, spaces = (
        _PlainEpisodes(dataset, settings.mask),
        (dataset.observation_space, dataset.action_space),
    )
    info_masks = episodes[0]["mask"] if len(episodes) else None
    if expected is not None:  # first without masks, whose place the other spaces may not have
        fix = "Give a dataset of this environment, with the same env_kwargs."
        unmasked = replace(expected, actions=replace(expected.actions, joint=False), mask="none", also=())
        theirs = interface_of(*spaces, settings._replace(mask="none"), None)
        if not expected.reads_mask_apart:
            unmasked.require_same_task(theirs, "env has", f"{name} has", fix)
    interface = interface_of(*spaces, settings, info_masks)
    return arrays.episode_source(name, episodes, interface, dataset.observation_space, rewarded=True)


def write(dataset_id: str, episodes: Iterable[dict[str, Any]], interface: Interface, obs_space: Any) -> Path:
    """Store plain `episodes` as a new dataset under Minari's own root, and return its folder.

    A mask that is not in the observation goes in the infos.
    """
    minari = _import_minari()
    for obs_path in interface.padded:
        fix = "Use the recording itself."
        raise UsageError(f"{describe(obs_path)} is a Sequence or a Graph, which Minari cannot store.\n{fix}")
    for obs_path, _ in leaves(interface.obs):
        if any("/" in str(key) for key in obs_path):
            fix = "Rename the key."
            raise UsageError(f"{describe(obs_path)} has a / in a key, which Minari cannot store.\n{fix}")
    if not _ID.fullmatch(dataset_id):
        raise UsageError(f"{dataset_id} is not a Minari id.\nGive one such as cards/expert-v0.")
    path = minari.storage.get_dataset_path(dataset_id)
    if path.exists():
        raise UsageError(f"The Minari dataset {dataset_id} exists, in {path}.\nChoose another id or version.")

    def to_buffer(episode: dict[str, Any]) -> Any:
        final = np.arange(len(episode["reward"])) == len(episode["reward"]) - 1
        mask_in_info = interface.source.root not in ("obs", "none") or interface.reads_mask_apart
        flag = bool if interface.actions.mask_form == "indices" else np.int8  # which tells them from a list
        return minari.data_collector.EpisodeBuffer(
            observations=episode["obs"],
            actions=episode["action"],
            rewards=episode["reward"],
            terminations=final & episode["terminated"],
            truncations=final & episode["truncated"],
            infos={"action_mask": episode["mask"].astype(flag)} if mask_in_info else {},
        )

    spaces = {"observation_space": obs_space, "action_space": action_space(interface.actions)}
    try:
        with warnings.catch_warnings(action="ignore"):  # one for each credit that is left blank
            dataset = minari.create_dataset_from_buffers(dataset_id, [], **spaces, jpeg_encoding=False)
        dataset.storage.update_episodes(map(to_buffer, episodes))
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)
        raise
    return Path(path)
