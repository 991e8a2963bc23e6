"""Opening whatever `imitation.data` names as an `EpisodeSource`, which is read as the config says."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from jaxrl_masked.codec import legal_lists
from jaxrl_masked.codec.building import InterfaceSettings
from jaxrl_masked.codec.columns import merge_columns
from jaxrl_masked.codec.interface import Columns, Interface
from jaxrl_masked.codec.limits import ItemLimits
from jaxrl_masked.codec.mask_sources import default_source
from jaxrl_masked.codec.presence import mark_rows, marked_like
from jaxrl_masked.codec.spaces import subspaces
from jaxrl_masked.core.spec import locate, without_part
from jaxrl_masked.errors import IllegalMove, RowError, UsageError
from jaxrl_masked.recordings import arrays, minari_datasets
from jaxrl_masked.recordings.guessing import guess_spaces
from jaxrl_masked.recordings.records import EpisodeSource, checked, episode_error, with_masks
from jaxrl_masked.recordings.shard_index import shard_paths
from jaxrl_masked.recordings.shards import ShardReader
from jaxrl_masked.system.files import user_path


def open_source(
    data: Any, settings: InterfaceSettings, expected: Interface | None, rewarded: bool, name: str
) -> EpisodeSource:
    """The episodes in `data`: a sequence of plain arrays, a recording's folder, or a Minari dataset.

    Args:
      expected: the environment's interface, if there is an environment, which the episodes must suit
      rewarded: whether to refuse episodes that have no rewards
      name: the parameter that holds `data`, for error messages
    """
    # Episodes are read with flags, as recordings hold them, and get any lists last.
    max_legal, settings = settings.max_legal, settings._replace(max_legal=None)
    columns = merge_columns(
        expected.columns if expected else None, settings.stored.columns if settings.stored else None
    )
    ignore_masks = settings.mask == "none"
    if expected:
        expected = expected.with_max_legal(None)
        settings = settings._replace(mask=expected.mask, stored=expected)
    if minari_datasets.is_dataset(data):
        episodes = minari_datasets.read(data, name, settings, expected)
    elif not isinstance(data, str):
        interface, space = (expected, None) if expected else guess_spaces(name, data, settings)
        interface = replace(interface, columns=columns or {})
        episodes = arrays.episode_source(
            name, data, interface, space, rewarded=rewarded, ignore_masks=ignore_masks
        )
    elif shard_paths(user_path(data)):
        episodes = _open_recording(data, settings, expected, rewarded, columns)
    elif folder := minari_datasets.find(user_path(data)):
        episodes = minari_datasets.read(minari_datasets.open_dataset(folder), data, settings, expected)
    else:
        raise UsageError(
            f"{name} is {data}, where there is neither a recording nor a Minari dataset.\n"
            "Give a folder that `jaxrl-masked record` wrote, or a local Minari dataset's folder or id."
        )
    episodes = _with_presence_mask(episodes, settings.limits, expected)
    if expected:
        fix = "Give episodes of this environment, with the same env_kwargs and with their masks."
        expected.require_same_task(episodes.interface, "env has", f"{episodes.name} has", fix)
    return _with_lists(episodes, max_legal) if max_legal else episodes


def _open_recording(
    name: str,
    settings: InterfaceSettings,
    expected: Interface | None,
    rewarded: bool,
    columns: Columns | None,
) -> EpisodeSource:
    """The episodes in the folder `name`, without any parts to ignore that were recorded."""
    reader = ShardReader(user_path(name), columns=columns)
    recorded = interface = reader.interface
    if expected is None and settings.mask not in ("auto", recorded.mask):
        fix = "Leave it at auto, or record again."
        raise UsageError(
            f"mask is {settings.mask}, but {name} was recorded with mask={recorded.mask}.\n{fix}"
        )
    if rewarded and not reader.rewarded:
        problem = f"{name} was saved without rewards, which C51 and imitation.min_return need."
        raise UsageError(f"{problem}\nSave its episodes again, with a reward for each step.")
    for part in sorted({*settings.ignore} - {*recorded.ignore, recorded.mask}, reverse=True):
        if expected is None or part in dict(subspaces(reader.space)):
            obs = without_part(interface.obs, locate(interface.obs, part, "ignore")[0])
            interface = replace(interface, obs=obs, ignore=(*interface.ignore, part))
    # The recorder may have known nothing of the network, and so have taken `present` for only a mask.
    obs = marked_like(
        interface.obs, expected.obs if expected else mark_rows(interface.obs, settings.limits.network)
    )
    if repr(obs) != repr(interface.obs):
        interface = replace(interface, obs=obs)
    if interface is recorded:
        return reader.episodes()
    layout, fields = interface.layout(), {part.path: part.field for part in recorded.parts}
    renamed = {part.field: fields.get(part.path, "mask") for part in interface.parts}

    def without_parts(index: int, rows: np.ndarray) -> np.ndarray:
        kept = np.zeros(len(rows), layout)
        for field in layout.names or ():
            kept[field] = rows[renamed.get(field, field)]
        return kept

    return _converted(reader.episodes(), interface, without_parts)


def _with_presence_mask(
    episodes: EpisodeSource, limits: ItemLimits, expected: Interface | None
) -> EpisodeSource:
    """`episodes`, masked by which candidates are present if they were recorded with no mask.

    That is the mask that an environment with a Sequence of candidates gets. Other episodes are unchanged.
    """
    if episodes.interface.task.masked:
        return episodes
    mask = default_source(episodes.interface.obs, episodes.interface.actions, limits)
    if mask == "none" or mask != (expected.mask if expected else mask):
        return episodes
    interface = replace(episodes.interface, mask=mask)
    (field,) = (part.field for part in interface.parts if part.path == interface.source.path)

    def add_mask(index: int, rows: np.ndarray) -> Any:
        rows["mask"] = rows[field]
        if not rows["mask"][-1].any() or rows["terminated"][-1]:
            rows["mask"][-1] = rows["mask"][-2]
        return checked(interface, rows, episodes.name, index)

    return _converted(episodes, interface, add_mask)


def _with_lists(episodes: EpisodeSource, max_legal: int) -> EpisodeSource:
    """`episodes`, with lists of up to `max_legal` actions in place of their flags."""
    interface = episodes.interface.with_max_legal(max_legal)

    def list_legal(index: int, rows: np.ndarray) -> np.ndarray:
        try:
            lists = legal_lists.from_flags(rows["mask"], interface.actions, "The mask")
        except RowError as problem:
            raise episode_error(problem, episodes.name, index) from None
        return with_masks(rows, interface, lists)

    return _converted(episodes, interface, list_legal)


def _converted(
    episodes: EpisodeSource, interface: Interface, convert: Callable[[int, np.ndarray], Any]
) -> EpisodeSource:
    """`episodes` with another `interface`, and with `convert(index, rows)` in place of each."""

    def scan() -> Iterator[np.ndarray | IllegalMove]:
        return (x if isinstance(x, IllegalMove) else convert(i, x) for i, x in enumerate(episodes.scan()))

    return episodes._replace(interface=interface, scan=scan, read=lambda i: convert(i, episodes.read(i)))
