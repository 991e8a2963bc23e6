"""The `Interface`: how one environment's observations, mask and actions map onto rows."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxrl_masked.codec import mask_forms
from jaxrl_masked.codec.mask_sources import MaskSource
from jaxrl_masked.core import spec as specs
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.spec import Leaf, Path, Spec, Task, TrainedSizes
from jaxrl_masked.errors import UsageError

Columns = Mapping[str, tuple[str, ...]]  # column names by array; see `codec/columns.py`


class ObsPart(NamedTuple):
    """One array of the observation that the network sees."""

    field: str  # its name in a record
    path: Path
    given: tuple[int, ...]  # its shape as the environment gives it
    keep: np.ndarray | None  # the indices that remain, if the mask is a slice of it
    leaf: Leaf  # as the network sees it


class CriticInput(NamedTuple):
    """The array that `network.critic_input` names, which rows hold as float32."""

    source: MaskSource
    leaf: Leaf


@dataclasses.dataclass(frozen=True, kw_only=True)
class Interface:
    """How one environment's observations, mask and actions map onto rows.

    It is plain data, found once by probing the environment. A policy's file and a recording each store one.
    """

    obs: Spec  # as the environment gives it, with the mask still in it if its space is that of flags
    actions: Actions
    mask: str  # where the mask is, as the config's `mask` spells it; never auto
    also: tuple[str, ...] = ()  # other masks that mask=auto found, which must agree with `mask`
    ignore: tuple[str, ...] = ()  # as in the config; `obs` lacks these parts
    old_gym: bool = False  # as in the config
    info_keys: tuple[str, ...] = dataclasses.field(default=(), compare=False)  # as in the config; not stored
    doubt: str | None = dataclasses.field(default=None, compare=False)  # about the mask's form, to tell users
    trained: TrainedSizes = dataclasses.field(default=TrainedSizes(), compare=False)  # of a policy's weights
    # None for a file from before column names were stored, whose policy reads labelled inputs by position.
    columns: Columns | None = dataclasses.field(default_factory=dict, compare=False)
    # Only rows that are trained on have these, and neither is stored.
    seats: int = dataclasses.field(default=1, compare=False)  # of a game in which the agent holds several
    critic: CriticInput | None = dataclasses.field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.actions.continuous and self.mask != "none":
            raise UsageError(
                f"There is a mask in {self.source}, but the action space is {self.actions}, which takes "
                "none.\nSet mask=none, or make the actions a Discrete or a MultiDiscrete."
            )
        for source in (self.source, *self.other_sources):
            # The space tells the mask's shape, so a wrong one is refused here.
            if source.root == "obs" and (zeros := source.zeros(self.obs)) is not None:
                mask_forms.flatten_mask(zeros, self.actions, source, lambda x, _: np.asarray(x))

    def with_max_legal(self, max_legal: int | None) -> "Interface":
        """The same interface, with rows that list up to so many legal actions, or that hold flags if None."""
        actions = self.actions
        if max_legal and (actions.continuous or actions.factored):
            joint = "For a list of legal combinations set mask_form=indices, and for a table mask_form=joint."
            fix = "Leave it out." if actions.continuous else joint if actions.parts > 1 else "Use Discrete."
            raise UsageError(
                f"max_legal is set, but the action space is {actions}, "
                f"{'which takes no mask' if actions.continuous else 'whose parts are chosen one by one'}.\n"
                f"It is for Discrete actions, and for a mask over joint actions. {fix}"
            )
        if max_legal and self.mask == "none":
            fix = "Name its place with mask=..., or leave max_legal out: a check then looks for it."
            raise UsageError(f"max_legal is {max_legal}, but no mask was found.\n{fix}")
        if (size := max_legal and min(max_legal, actions.width)) == actions.max_legal:
            return self
        return dataclasses.replace(self, actions=dataclasses.replace(actions, max_legal=size))

    def for_acting(self) -> "Interface":
        """The interface without what only training needs."""
        return dataclasses.replace(self, seats=1, critic=None) if self.seats > 1 or self.critic else self

    def holds_mask(self, path: Path) -> bool:
        """Whether the observation's array at `path` is the mask, is a part of it, or has it as a slice."""
        return self.source.root == "obs" and specs.is_within(path, self.source.path)

    @cached_property
    def source(self) -> MaskSource:
        """Where the mask is read from."""
        return MaskSource.parse(self.mask, self.obs)

    @cached_property
    def other_sources(self) -> tuple[MaskSource, ...]:
        """Where the masks that must agree with it are read from."""
        return tuple(MaskSource.parse(text, self.obs) for text in self.also)

    @property
    def reads_mask_apart(self) -> bool:
        """Whether the mask is in the observation, but in a part of which `obs` has no spec."""
        return self.source.root == "obs" and specs.get_part(self.obs, self.source.path) is None

    @cached_property
    def method(self) -> str | None:
        """The name of the environment's method that gives a mask, if any source is one."""
        return next((x.method for x in (self.source, *self.other_sources) if x.method), None)

    @cached_property
    def parts(self) -> tuple[ObsPart, ...]:
        """The arrays that the network sees, which are the observation's with the mask taken out."""
        parts: list[ObsPart] = []
        for path, leaf in specs.leaves(self.obs):
            field, span = f"obs{len(parts)}", self.source.span
            if not self.holds_mask(path) or leaf.is_presence:
                parts.append(ObsPart(field, path, leaf.shape, None, leaf))
            elif span and leaf.shape != (self.actions.width,):
                keep = np.delete(np.arange(leaf.shape[0]), slice(*span))
                counts, starts = (x and tuple(x[i] for i in keep) for x in (leaf.counts, leaf.starts))
                rest = dataclasses.replace(leaf, shape=keep.shape, counts=counts, starts=starts)
                parts.append(ObsPart(field, path, leaf.shape, keep, rest))
        return tuple(parts)

    @cached_property
    def tuples(self) -> tuple[tuple[Path, int], ...]:
        """The path and the length of each Tuple in the observation."""
        return tuple(specs.tuple_lengths(self.obs))

    @cached_property
    def sequences(self) -> dict[Path, int]:
        """The path of each Sequence in the observation, and the number of items that it is padded to."""
        return specs.sequence_limits(self.obs)

    @cached_property
    def padded(self) -> list[Path]:
        """The path of each Graph, and of each Sequence that is part of none."""
        in_graph = {
            path: bool(path) and specs.is_graph(specs.get_part(self.obs, path[:-1]))
            for path in self.sequences
        }
        return list(dict.fromkeys(path[:-1] if inside else path for path, inside in in_graph.items()))

    @cached_property
    def task(self) -> Task:
        """What an agent knows of this environment."""
        obs = self.nest({part.field: part.leaf for part in self.parts})
        return Task(obs=obs, actions=self.actions, masked=self.mask != "none", trained=self.trained)

    def nest(self, fields: Any) -> Any:
        """The observation in its own nesting, from each part's value in `fields`. The mask becomes None."""
        names = {part.path: part.field for part in self.parts}
        return specs.map_leaves(lambda path, _: fields[names[path]] if path in names else None, self.obs)

    def layout(self, memory: int = 0) -> np.dtype[Any]:
        """The structured dtype of one row's record, with each field on a 32-bit boundary.

        Args:
          memory: how many floats to reserve for a policy's carry
        """
        fields = {part.field: np.dtype((part.leaf.dtype, part.leaf.shape)) for part in self.parts} | {
            "mask": np.dtype((self.actions.mask_dtype, (self.actions.mask_size,))),
            "reward": np.dtype(np.float32),
            "terminated": np.dtype(bool),
            "truncated": np.dtype(bool),
            "first": np.dtype(bool),
            "prev_action": self.actions.code,
            "standing": np.dtype((np.int16, (2,))),  # in a game: from `compute_standing`
            "key": np.dtype((np.uint32, (2,))),
            "infos": np.dtype((np.float32, (len(self.info_keys),))),  # on a last row
            "memory": np.dtype((np.float32, (memory,))),
        }
        if self.seats > 1:  # the fields of a `Turn`
            fields["seat"] = np.dtype(np.int32)
            fields |= {"rewards": np.dtype((np.float32, self.seats)), "out": np.dtype((bool, self.seats))}
        if self.critic:
            fields["critic_input"] = np.dtype((np.float32, self.critic.leaf.shape))
        *offsets, size = np.cumsum([0] + [-(-field.itemsize // 4) * 4 for field in fields.values()]).tolist()
        names, formats = list(fields), list(fields.values())
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})

    def describe(self) -> str:
        """The observation's arrays and the actions, in one line for users."""
        arrays = [
            f"{specs.describe(path)} {leaf.dtype}{list(leaf.shape)}"
            + (f" in {max(leaf.counts)} categories from {min(leaf.starts)}" if leaf.counts else "")
            for path, leaf in specs.leaves(self.obs)
        ]
        actions = self.actions
        if actions.space != "Discrete":
            return f"{', '.join(arrays)}; {'joint ' * actions.joint}actions {actions}"
        start = f" from {actions.low[0]}" if actions.low[0] else ""
        return f"{', '.join(arrays)}; {actions.width} actions{start}"

    def describe_mask(self, *, sought: bool) -> str:
        """Where the mask comes from, in one line for users. `sought` tells that mask=auto looked for it."""
        if not self.task.masked:
            return f"none{' found' if sought else ''}, so every action is legal"
        form = ", over the joint actions" * self.actions.joint + ", for each part" * self.actions.factored
        form = ", a list of the legal actions" if self.actions.mask_form == "indices" else form
        checks = "".join(f", checked against {x}" for x in self.other_sources)
        limit = f", at most {self.actions.max_legal:,} legal at once" if self.actions.max_legal else ""
        return f"{self.source} (mask={self.mask}){form}{limit}{checks}"

    def has_same_task(self, other: "Interface") -> bool:
        """Whether the `other` gives an agent the same task. Their `max_legal` may differ."""
        return self.with_max_legal(None).task == other.with_max_legal(None).task

    def require_same_task(self, other: "Interface", ours: str, theirs: str, fix: str) -> None:
        """Raise a UsageError that describes both interfaces, unless `other` gives an agent the same task.

        Args:
          ours, theirs: the words that introduce each description, such as "env has"
          fix: the message's last line
        """
        if not self.has_same_task(other):
            this, that = (f"{interface.describe()}; mask={interface.mask}" for interface in (self, other))
            raise UsageError(f"{ours} {this}.\n{theirs} {that}.\n{fix}")

    def to_json(self) -> dict[str, Any]:
        """The interface as it is stored, which leaves out the masks that are only checked against."""
        keys = {"mask": self.mask, "ignore": list(self.ignore), "old_gym": self.old_gym}
        keys |= {"columns": self.columns}
        keys |= {"trained": self.trained} if any(self.trained) else {}
        return {"obs": specs.to_json(self.obs), "actions": self.actions.to_json(), **keys}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Interface":
        """The interface that `to_json` stored, in this release or an earlier one."""
        if "action_start" in data:  # policies before version 3, and recordings before version 2
            actions = Actions.discrete(data["actions"], data["action_start"])
        else:
            actions = Actions.from_json(data["actions"])
        columns = data.get("columns")
        keys = {
            "columns": columns and {key: tuple(names) for key, names in dict(columns).items()},
            "mask": data["mask"],
            "ignore": tuple(data.get("ignore", ())),
            "old_gym": data.get("old_gym", False),
            "trained": TrainedSizes.from_json(data.get("trained", TrainedSizes())),
        }
        return cls(obs=specs.from_json(data["obs"]), actions=actions, **keys)
