"""An observation's spec: dicts and tuples of `Leaf`s, nested as the observation is.

A spec is plain data, so a saved policy needs no environment, and a worker needs no JAX.
"""

import dataclasses
from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from operator import getitem
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxrl_masked.core.actions import Actions
from jaxrl_masked.errors import UsageError, suggest

Path = tuple[str | int, ...]
EDGE_LIST_KEYS = ("edge_index", "edge_links", "edge_list", "edges")  # which `network.edges=auto` looks for
NODE_KEYS = ("nodes", "node_features", "node_feats", "x")  # and beside one of those
Spec = Any  # Leaf | dict[str | int, Spec] | tuple[Spec, ...] | None, for a part that was taken out


@dataclasses.dataclass(frozen=True, kw_only=True)
class Leaf:
    """The spec of one array in an observation.

    It holds quantities (a Box), flags (a MultiBinary or a bool Box) or categories (a Discrete or a
    MultiDiscrete). A Sequence is the dict `{"rows": ..., "present": ...}`: its padded items, and flags of the
    kind "presence" for those that are real. A Graph is a dict of Sequences: `nodes`; `edge_links`, whose
    items are of the kind "link"; and `edges` if those have features.
    """

    kind: Literal["quantity", "flag", "category", "presence", "link"]
    shape: tuple[int, ...]
    dtype: str  # as stored, which is at most 32 bits wide
    counts: tuple[int, ...] = ()  # for categories: how many values each element has, in C order
    starts: tuple[int, ...] = ()  # and its lowest value
    span: tuple[int, ...] = dataclasses.field(default=(), compare=False)  # an integer Box's two bounds
    # Whether it is a Dict's own `present` flags, one for each row of the arrays beside it.
    marks_rows: bool = dataclasses.field(default=False, compare=False)

    @property
    def is_presence(self) -> bool:
        """Whether it tells which rows are real, in a Sequence or in a Dict that pads its own."""
        return self.kind == "presence" or self.marks_rows

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest value of every category, flag or link, [*shape] each."""
        if self.kind == "link":
            return np.zeros(self.shape, np.int32), np.full(self.shape, self.span[1], np.int32)
        if self.kind != "category":
            return np.zeros(self.shape, np.int8), np.ones(self.shape, np.int8)
        low = np.array(self.starts, np.int32).reshape(self.shape)
        return low, np.asarray(low + np.array(self.counts, np.int32).reshape(self.shape) - 1)


def leaves(spec: Spec, path: Path = ()) -> Iterator[tuple[Path, Leaf]]:
    """Each leaf with its path, in JAX's order, which sorts a dict's keys."""
    if isinstance(spec, Leaf):
        yield path, spec
    elif spec is not None:
        for key in sorted(spec) if isinstance(spec, dict) else range(len(spec)):
            yield from leaves(spec[key], (*path, key))


def tuple_lengths(spec: Spec, path: Path = ()) -> Iterator[tuple[Path, int]]:
    """The path and the length of each Tuple."""
    if isinstance(spec, tuple):
        yield path, len(spec)
    if isinstance(spec, dict | tuple):
        for key in spec if isinstance(spec, dict) else range(len(spec)):
            yield from tuple_lengths(spec[key], (*path, key))


def is_sequence(spec: Spec) -> bool:
    """Whether `spec` stands for a Gymnasium Sequence."""
    return isinstance(spec, dict) and getattr(spec.get("present"), "kind", None) == "presence"


def holds_padded_rows(spec: Spec) -> bool:
    """Whether `spec` is a dict of just `rows` and `present`, as a padded Sequence is."""
    return isinstance(spec, dict) and spec.keys() == {"rows", "present"}


def is_graph(spec: Spec) -> bool:
    """Whether `spec` stands for a Gymnasium Graph."""
    links = spec.get("edge_links") if isinstance(spec, dict) else None
    return is_sequence(links) and getattr(links["rows"], "kind", None) == "link"  # type: ignore[index]


def is_edges_key(path: Path) -> bool:
    """Whether the part at `path` is named as one that has an item for each edge."""
    return bool(path) and str(path[-1]).startswith("edge")


def padded_rows(spec: Spec) -> list[Path]:
    """The path of each Sequence, and of each Dict that has the form of a padded one."""
    places = (path[:-1] for path, leaf in leaves(spec) if leaf.is_presence)
    return [path for path in places if holds_padded_rows(get_part(spec, path))]


def sequence_limits(spec: Spec) -> dict[Path, int]:
    """The path of each Sequence, and the most items that it may have."""
    return {path[:-1]: leaf.shape[0] for path, leaf in leaves(spec) if leaf.kind == "presence"}


def graph_limits(spec: Spec) -> dict[Path, tuple[int, int]]:
    """The path of each Graph, and the most nodes and edges that it may have."""
    links = ((path, leaf) for path, leaf in leaves(spec) if leaf.kind == "link")
    return {path[:-2]: (leaf.span[1] + 1, leaf.shape[0]) for path, leaf in links}


def is_within(path: Path, parent: Path) -> bool:
    """Whether `path` is `parent`, or leads to a part of it."""
    return path[: len(parent)] == parent


def get_part(tree: Any, path: Path) -> Any:
    """The part of a spec or an observation that `path` leads to."""
    return reduce(getitem, path, tree)


def locate(spec: Spec, text: str, key: str) -> tuple[Path, Spec]:
    """The path and the spec of the part that `text` names, such as obs.hand.0.

    A slice after the name is ignored. `key` is the config key that holds `text`, for error messages.
    """
    path: Path = ()
    for name in text.partition("[")[0].split(".")[1:]:
        if is_sequence(spec) and name not in spec:  # a field of its items
            path, spec = (*path, "rows"), spec["rows"]
        if not isinstance(spec, dict | tuple):
            hint = "Name a slice of it, as in mask=obs[41:51]." if key == "mask" else "Name all of it."
            raise UsageError(
                f"{key} is {text}, but {describe(path)} is one array, with no part named {name}.\n{hint}"
            )
        known = {str(part): part for part in (spec if isinstance(spec, dict) else range(len(spec)))}
        if name not in known:
            raise UsageError(f"{key} is {text}, but {describe(path)} has no {name}.\n{suggest(name, known)}")
        path, spec = (*path, known[name]), spec[known[name]]
    return path, spec


def without_part(spec: Spec, path: Path) -> Spec:
    """`spec` without the part at `path`, which is left out of a dict, and becomes None in a tuple."""
    if not path:
        return None
    key, part = path[0], without_part(spec[path[0]], path[1:])
    if isinstance(spec, tuple):
        return tuple(part if i == key else x for i, x in enumerate(spec))
    return {name: part if name == key else x for name, x in spec.items() if name != key or path[1:]}


def map_leaves(function: Callable[[Path, Leaf], Any], spec: Spec, path: Path = ()) -> Any:
    """The spec's nesting, with `function(path, leaf)` in each leaf's place."""
    if isinstance(spec, dict):
        return {key: map_leaves(function, spec[key], (*path, key)) for key in sorted(spec)}
    if isinstance(spec, tuple):
        return tuple(map_leaves(function, part, (*path, i)) for i, part in enumerate(spec))
    return None if spec is None else function(path, spec)


def describe(path: Path, root: str = "obs") -> str:
    """A path as it would be typed in Python: `obs["hand"][0]`."""
    return root + "".join(f'["{key}"]' if isinstance(key, str) else f"[{key}]" for key in path)


def dotted(path: Path) -> str:
    """A path as a config names it: `obs.hand.0`."""
    return ".".join(map(str, ("obs", *path)))


def to_json(spec: Spec) -> dict[str, Any] | None:
    """The spec in the form that files keep. A dict is a list of pairs, since its keys may be integers."""
    if isinstance(spec, dict):
        return {"dict": [[key, to_json(part)] for key, part in sorted(spec.items())]}
    if isinstance(spec, tuple):
        return {"tuple": [to_json(part) for part in spec]}
    return spec and dataclasses.asdict(spec)


def from_json(data: dict[str, Any] | None) -> Spec:
    """The spec that `to_json` stored as `data`."""
    if data is None:
        return None
    if "dict" in data:
        return {key: from_json(part) for key, part in data["dict"]}
    if "tuple" in data:
        return tuple(from_json(part) for part in data["tuple"])
    lists: Any = {name: tuple(data[name]) for name in ("shape", "counts", "starts")}
    added: Any = {"span": tuple(data.get("span", ())), "marks_rows": data.get("marks_rows", False)}
    return Leaf(kind=data["kind"], dtype=data["dtype"], **lists, **added)


class TrainedSizes(NamedTuple):
    """The sizes that weights were trained with, and what was inferred from those, where a task has others."""

    rows: tuple[tuple[Path, int], ...] = ()  # the most in each set
    actions: int | None = None  # the combinations, when the weights were first made
    candidates: tuple[str, int, int] | None = None  # their arrangement, and the actions before and after them
    edge_axes: tuple[tuple[Path, int], ...] = ()  # of each edge list
    resized: bool = False  # whether they act at the task's sizes without having been trained there

    def most_rows(self, root: Path, own: int) -> int:
        """The most rows that the weights know at `root`, where the task has its `own` number."""
        return dict(self.rows).get(root, own)

    @classmethod
    def from_json(cls, data: list[Any]) -> "TrainedSizes":
        """The sizes from the nested lists that JSON makes of them."""
        rows, edge_axes = (tuple((tuple(path), x) for path, x in pairs) for pairs in (data[0], data[3]))
        return cls(rows, data[1], data[2] and tuple(data[2]), edge_axes, data[4])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """All that an agent knows of its environment."""

    obs: Spec  # with the mask taken out
    actions: Actions
    masked: bool
    in_parts: bool = False  # whether joint actions stand for parts that have a mask each
    trained: TrainedSizes = dataclasses.field(default=TrainedSizes(), compare=False)
