"""Finding the parts of an observation that are read in a special way, as the `network` keys ask."""

import math
from typing import NamedTuple

from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.spec import Leaf, Path, Task, describe, leaves, locate, padded_rows
from jaxrl_masked.errors import UsageError
from jaxrl_masked.networks.encoders.graphs import Graph, find_graphs
from jaxrl_masked.networks.encoders.sets import Candidates, RowSet, find_candidates

MAX_CATEGORIES = 100_000
MAX_ATTENDING = 4096  # rows, whose cost is their square
_MAX_IDS = 256  # values between a Box's bounds, for `network.ids_input`
_ACTION_COUNTS = range(3, 129)  # for `network.action_features`: fewer gain nothing, and more cost too much
_MAX_ACTION_FEATURES = 32  # in one array's row


class ObservationParts(NamedTuple):
    """The paths of an observation's parts that the encoder does more with than flatten."""

    candidates: Candidates | None
    sets: tuple[RowSet, ...]  # the candidates, the graphs' nodes, each Sequence and each Dict of padded rows
    graphs: tuple[Graph, ...]
    embedded: tuple[Path, ...]  # the integer Boxes that are read as categories
    convolved: tuple[Path, ...]  # the arrays that are convolved
    with_ids: tuple[Path, ...] = ()  # the integer Boxes that are read as a set of ids, as well as numbers
    per_action: tuple[Path, ...] = ()  # the arrays that are also read as a row for each action

    @property
    def candidate_sets(self) -> list[RowSet]:
        return [axis.rows for axis in self.candidates.axes] if self.candidates else []

    @property
    def sets_and_graphs(self) -> list[RowSet | Graph]:
        return [*self.sets, *self.graphs]

    @property
    def pair_features(self) -> tuple[Path, ...]:
        return self.candidates.pair_features if self.candidates else ()

    def standardizes(self, path: Path, leaf: Leaf, config: NetworkConfig) -> bool:
        """Whether the normaliser standardises the `leaf` at `path`.

        A user's encoder may look integers up, so they reach it as they are, unless they are candidates.
        """
        in_candidates = any(x.holds(path) for x in self.candidate_sets) or path in self.pair_features
        read_by_us = isinstance(config.encoder, str) or in_candidates
        as_they_are = (*self.embedded, *(x for graph in self.graphs for x in (graph.links, *graph.flags)))
        quantity = leaf.kind == "quantity" and path not in as_they_are
        quantity &= not any(path in rows.flags for rows in self.sets)
        return config.normalize_obs and quantity and (read_by_us or leaf.dtype.startswith("float"))

    def item_axes(self, path: Path) -> int:
        """How many axes of the array at `path` count items: 1 for rows or edges, 2 for pairs, or 0."""
        if path in self.pair_features:
            return 2
        return int(any(x.holds(path) for x in self.sets_and_graphs))


def find_parts(task: Task, config: NetworkConfig) -> ObservationParts:
    """The parts of the task's observation that `config` names. A name that does not fit is a UsageError."""
    candidates = find_candidates(task, config)
    sets = [axis.rows for axis in candidates.axes] if candidates else []
    graphs = find_graphs(task, config, sets)
    sets += [graph.nodes for graph in graphs]
    for path in padded_rows(task.obs):
        flags = (*path, "present")
        if not any(x.holds(flags) for x in sets) and not any(x.holds(flags) for x in graphs):
            sets.append(RowSet.of(task.obs, path))
    sets = sorted(set(sets), key=lambda rows: str(rows.roots[0]))
    _check_attention(sets, config)
    embedded = tuple(path for name in config.categories for path in _find_integer_boxes(task, name))
    found = ObservationParts(candidates, tuple(sets), graphs, embedded, ())
    if not isinstance(config.encoder, str):
        return found
    outside_sets = {path: leaf for path, leaf in leaves(task.obs) if not found.item_axes(path)}
    images = tuple(
        path for path, x in outside_sets.items() if config.encoder == "conv" and len(x.shape) in (2, 3)
    )
    if config.encoder == "conv" and not images:
        raise UsageError(
            "network.encoder is conv, but the observation has no array of two or three axes, "
            "outside rows, which are never convolved.\n"
            "Give the board or the image its shape, or use network.encoder=mlp."
        )
    flat = {path: leaf for path, leaf in outside_sets.items() if path not in embedded + images}
    with_ids = tuple(path for path, leaf in flat.items() if config.ids_input and _may_hold_ids(leaf))
    scored = config.action_features and candidates is None
    per_action = tuple(path for path, leaf in flat.items() if scored and _has_action_rows(task.actions, leaf))
    return found._replace(convolved=images, with_ids=with_ids, per_action=per_action)


def _check_attention(sets: list[RowSet], config: NetworkConfig) -> None:
    """Refuse attention if there are no rows for it, or too many."""
    count = sum(rows.size for rows in sets)
    if config.row_encoder == "attention" and not count:
        raise UsageError(
            "network.row_encoder is attention, but the observation has no rows.\n"
            "Name them in network.candidates, or give them as a Sequence."
        )
    if config.row_encoder == "attention" and count > MAX_ATTENDING:
        raise UsageError(
            f"There are {count:_} rows, but the limit for attention is {MAX_ATTENDING:_}, since its cost is "
            "their square.\nTrain with network.row_encoder=pool, and give the rows edges if they need them."
        )


def _may_hold_ids(leaf: Leaf) -> bool:
    """Whether the `leaf` is one integer or a list of them, with few values between its bounds."""
    return len(leaf.shape) <= 1 and bool(leaf.span) and leaf.span[1] - leaf.span[0] < _MAX_IDS


def _has_action_rows(actions: Actions, leaf: Leaf) -> bool:
    """Whether the `leaf` has a few numbers or flags for each of a Discrete space's actions."""
    if actions.space != "Discrete" or actions.max_legal or actions.width not in _ACTION_COUNTS:
        return False
    is_narrow = len(leaf.shape) <= 2 and 0 < math.prod(leaf.shape[1:]) <= _MAX_ACTION_FEATURES
    return leaf.kind != "category" and leaf.shape[:1] == (actions.width,) and is_narrow


def _find_integer_boxes(task: Task, name: str) -> list[Path]:
    """The paths of the integer Boxes within a part that `network.categories` names."""
    root, spec = locate(task.obs, name, "network.categories")
    found: list[tuple[Path, Leaf]] = [(path, leaf) for path, leaf in leaves(spec, root) if leaf.span]
    if not found:
        raise UsageError(
            f"network.categories names {name}, which holds no Box of integers.\n"
            "Name one. Discrete and MultiDiscrete are categories already."
        )
    for path, leaf in found:
        if leaf.span[1] - leaf.span[0] >= MAX_CATEGORIES:
            raise UsageError(
                f"network.categories names {name}, but {describe(path)} runs from {leaf.span[0]} to "
                f"{leaf.span[1]}; the limit is {MAX_CATEGORIES:_} values.\n"
                "Give its Box tighter bounds, in the space of env. Values outside them share one category."
            )
    return [path for path, _ in found]
