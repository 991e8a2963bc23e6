"""Sets of rows in an observation, and the actions that `network.candidates` makes of them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.spec import (
    Leaf,
    Path,
    Spec,
    Task,
    describe,
    get_part,
    is_graph,
    is_within,
    leaves,
    locate,
    sequence_limits,
)
from jaxrl_masked.errors import UsageError


@dataclass(frozen=True)
class RowSet:
    """N rows that share params and statistics. Row i is made of item i of each array in the `roots`."""

    roots: tuple[Path, ...]
    size: int  # N
    flags: tuple[Path, ...]  # [N] each; a row is padding unless all of them are set

    @classmethod
    def of(cls, obs: Spec, *roots: Path) -> "RowSet":
        """The set at those `roots` of an observation's spec, with any `present` that stands beside them."""
        size = next(leaves(get_part(obs, roots[0])))[1].shape[:1]
        marks = [x for x, leaf in leaves(obs) if leaf.marks_rows and leaf.shape == size]
        roots += tuple(
            x for x in marks if x not in roots and any(root and root[:-1] == x[:-1] for root in roots)
        )
        arrays = [pair for root in roots for pair in leaves(get_part(obs, root), root)]
        flags = tuple(path for path, leaf in arrays if leaf.is_presence)
        return cls(roots, arrays[0][1].shape[0], flags)

    def holds(self, path: Path) -> bool:
        """Whether the array at `path` is one of this set's."""
        return any(is_within(path, root) for root in self.roots)


class Axis(NamedTuple):
    """The values of an action, or of one part of it: the `rows`, and then `extra` values that are none."""

    rows: RowSet
    extra: int = 0

    @property
    def size(self) -> int:
        return self.rows.size + self.extra


class Candidates(NamedTuple):
    """How the flags of a mask follow from rows: `before` that are no row, the `axes`, and `after` more."""

    axes: tuple[Axis, ...]
    crossed: bool = False  # whether an action is a value on each axis, in C order, and not on one
    pair_features: tuple[Path, ...] = ()  # arrays [N, M, ...] for the pairs of two axes' rows
    before: int = 0
    after: int = 0

    @property
    def arrangement(self) -> str:
        """Whether the sets are paired, follow one another, or are columns of the same rows."""
        return "pairs" if self.crossed else "stacked" if len(self.axes) > 1 else "columns"

    @property
    def width(self) -> int:
        """A, the number of flags."""
        sizes = [axis.size for axis in self.axes]
        return self.before + (math.prod(sizes) if self.crossed else sum(sizes)) + self.after

    def __str__(self) -> str:
        rows = [
            f"the {x.rows.size} rows of {' with '.join(map(describe, x.rows.roots))}"
            + f" and {x.extra} more" * bool(x.extra)
            for x in self.axes
        ]
        runs = [f"each combination of {' and '.join(rows)}"] if self.crossed else rows
        before, after = ([f"{n} without a row"] * bool(n) for n in (self.before, self.after))
        return ", then ".join(before + runs + after)


def find_candidates(task: Task, config: NetworkConfig) -> Candidates | None:
    """The actions as rows of the parts that `network.candidates` names. A misfit is a UsageError."""
    if not (names := config.candidate_keys):
        return None
    actions, subject = task.actions, f"network.candidates is {config.candidates_text}"
    if actions.space not in ("Discrete", "MultiDiscrete"):
        raise UsageError(
            f"{subject}, but the action space is {actions}.\n"
            "A row stands for one value of a Discrete, or of a part of a MultiDiscrete. Leave the key out."
        )
    sets = [_named_set(task.obs, name, subject) for name in names]
    if actions.space == "MultiDiscrete":
        if any(config.rowless_actions):
            fix = "Leave the numbers out: a part's values past its last row are those that are no row."
            raise UsageError(f"{subject}, but the action space is {actions}.\n{fix}")
        return _for_parts(task, sets, subject)
    return _for_discrete(task, sets, config.rowless_actions, subject)


def _named_set(obs: Spec, name: str, subject: str) -> RowSet:
    """The rows of one part that `network.candidates` names. Those of a Graph are its nodes."""
    root, spec = locate(obs, name, "network.candidates")
    if is_graph(spec):
        root, spec = (*root, "nodes"), spec["nodes"]
    if any(x != root and (is_within(root, x) or is_within(x, root)) for x in sequence_limits(obs)):
        raise UsageError(f"{subject}, which overlaps a Sequence.\nName the Sequence itself.")
    if not (arrays := list(leaves(spec, root))):
        raise UsageError(f"{subject}, which holds only the mask.\nName the actions' rows.")
    first, size = describe(arrays[0][0]), arrays[0][1].shape[:1]
    for path, leaf in arrays:
        if not size or not size[0] or leaf.shape[:1] != size:
            beside = f", and {first} has {size[0]} rows" if size and leaf.shape[:1] != size else ""
            raise UsageError(
                f"{subject}, but {describe(path)} has shape {leaf.shape}{beside}.\n"
                "Name a part whose arrays have one row for each action."
            )
        _check_categories(path, leaf, size[0], subject)
    return RowSet.of(obs, root)


def _check_categories(path: Path, leaf: Leaf, rows: int, subject: str) -> None:
    if leaf.counts and np.ptp(np.reshape(leaf.counts, (rows, len(leaf.counts) // rows)), 0).any():
        fix = "Give every row the same ones."
        raise UsageError(f"{subject}, but the rows of {describe(path)} have different categories.\n{fix}")


def _for_parts(task: Task, sets: list[RowSet], subject: str) -> Candidates:
    """The candidates of a MultiDiscrete: a set for each part, and then any features of pairs."""
    actions = task.actions
    if len(sets) < actions.parts or any(x.size > n for x, n in zip(sets, actions.counts, strict=False)):
        raise UsageError(
            f"{subject}, with {_sizes(sets)}, but the action space is {actions}.\n"
            "Name a key for each part of an action, in their order, as in [obs.jobs, obs.machines]."
        )
    axes = tuple(Axis(x, n - x.size) for x, n in zip(sets, actions.counts, strict=False))
    others = sets[actions.parts :]
    if others and not (_are_pair_features(task.obs, sets) and actions.parts == 2):
        raise UsageError(
            f"{subject}, which is more keys than {actions} has parts.\n"
            "After two parts' keys, name only arrays with an item for each pair of their rows."
        )
    if others and (actions.factored or task.in_parts):
        fix = "Give a joint mask, which is a table over the pairs."
        raise UsageError(f"{subject}, with features of pairs, but each part is chosen on its own.\n{fix}")
    return Candidates(axes, actions.joint, _pair_features(task.obs, others, sets, subject))


def _for_discrete(task: Task, sets: list[RowSet], stated: tuple[int, int], subject: str) -> Candidates:
    """The candidates of a Discrete, by the reading of the sets that leaves the fewest actions without a row.

    The sets may be columns of the same rows, follow one another, or be paired.
    """
    actions, axes = task.actions, tuple(map(Axis, sets))
    readings = [Candidates(axes)]
    if len({x.size for x in sets}) == 1:
        readings.insert(0, Candidates((Axis(RowSet.of(task.obs, *(x.roots[0] for x in sets))),)))
    if len(sets) > 1 and _are_pair_features(task.obs, sets):
        readings.append(Candidates(axes[:2], crossed=True))
    elif (
        len(sets) > 2
        and actions.width >= sets[0].size * sets[1].size > 1
        and _are_pair_features(task.obs, [sets[1], sets[0], *sets[2:]])
    ):
        fix = "Name the first two keys in the order of its axes."
        raise UsageError(
            f"{subject}, but {describe(sets[2].roots[0])} has their pairs the other way round.\n{fix}"
        )
    if task.trained.candidates:  # at another size, the others may fit too
        readings = [x for x in readings if x.arrangement == task.trained.candidates[0]]
        stated = task.trained.candidates[1:]
    room = actions.width - sum(stated)
    best = max((x for x in readings if x.width <= room), key=lambda x: x.width, default=None)
    # Left unstated, more actions without a row than with one are likelier a wrong key.
    if best is None or room - best.width > (0 if any(stated) else best.width):
        raise UsageError(
            f"{subject}, with {_sizes(sets)}, and there are {actions.width} actions.\n"
            "Name a part whose arrays have one row for each action. Count any that are no row, as in "
            "[obs.jobs, 2]."
        )
    before = stated[0] if any(stated) else min(max(-actions.low[0], 0), room - best.width)  # those below 0
    pairs = _pair_features(task.obs, sets[2:], sets, subject) if best.crossed else ()
    return best._replace(pair_features=pairs, before=before, after=actions.width - before - best.width)


def _are_pair_features(obs: Spec, sets: list[RowSet]) -> bool:
    """Whether all the arrays of the sets after the first two have an item for each pair of those."""
    wanted = tuple(x.size for x in sets[:2])
    return all(leaf.shape[:2] == wanted for x in sets[2:] for _, leaf in leaves(get_part(obs, x.roots[0])))


def _pair_features(obs: Spec, named: list[RowSet], sets: list[RowSet], subject: str) -> tuple[Path, ...]:
    """The paths of the arrays that are `named` after the first two `sets`."""
    arrays = [pair for x in named for pair in leaves(get_part(obs, x.roots[0]), x.roots[0])]
    for path, leaf in arrays:
        _check_categories(path, leaf, sets[0].size * sets[1].size, subject)
    return tuple(path for path, _ in arrays)


def _sizes(sets: list[RowSet]) -> str:
    return f"{' and '.join(str(x.size) for x in sets)} row" + "s" * (sets[-1].size > 1)
