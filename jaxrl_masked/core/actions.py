"""An action space as plain data, and the codes that stand for its actions in rows.

| space | a code | the mask's A flags |
|---|---|---|
| Discrete | an int32 index | one for each action |
| MultiDiscrete or MultiBinary, in P parts | [P] int32 indices | each part's, side by side |
| the same, with a joint mask | an int32 index into the table | the table, in C order |
| Box of P numbers | [P] float32, not yet clipped | P, all set |

A Box of integers counts as a MultiDiscrete. A Dict or a Tuple counts as the MultiDiscrete, or the Box, that
has its members' parts side by side.

With `max_legal`, rows hold a list in place of the flags: the K codes of the legal actions, as int32, rising
and padded with -1. Each place in that list is a slot.
"""

import dataclasses
import math
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

import numpy as np

_MAX_BOUND = 1e6  # a wider bound stands for none, and says nothing of an action's size


@dataclasses.dataclass(frozen=True, kw_only=True)
class Actions:
    """An action space, with the layout of its masks and the conversions between its actions and codes.

    A part is one element of an action: a Discrete has one, and the other spaces have P.
    """

    space: Literal["Discrete", "MultiDiscrete", "MultiBinary", "Box"] = "Discrete"
    shape: tuple[int, ...] = ()
    counts: tuple[int, ...] = ()  # how many values each part has, in C order; empty for a Box
    low: tuple[Any, ...]  # each part's lowest value
    high: tuple[float, ...] = ()  # and, for a Box, its highest
    joint: bool = False  # whether the parts are chosen at once, under a table of their combinations
    dtype: str = dataclasses.field(default="int64", compare=False)
    members: tuple[tuple[Any, "Actions"], ...] = ()  # of a Dict or a Tuple, each with its key or its index
    # The environment's own kind of space, where `space` stands in for it: Box, Dict or Tuple.
    declared: str = dataclasses.field(default="", compare=False)
    mask_form: str = dataclasses.field(default="auto", compare=False)  # as in the config
    max_legal: int | None = None  # K, which is at most A

    @classmethod
    def discrete(cls, count: int, start: int = 0) -> "Actions":
        """The space of Gymnasium's `Discrete(count, start=start)`."""
        return cls(counts=(count,), low=(start,))

    def with_counts(self, counts: tuple[int, ...]) -> "Actions":
        """The same space, with so many values in each part."""
        ends = accumulate(member.parts for _, member in self.members)
        members = tuple(
            (key, x.with_counts(counts[end - x.parts : end]))
            for (key, x), end in zip(self.members, ends, strict=True)
        )
        return dataclasses.replace(self, counts=counts, members=members)

    @cached_property
    def continuous(self) -> bool:
        """Whether the space is a Box."""
        return self.space == "Box"

    @cached_property
    def factored(self) -> bool:
        """Whether each part has its own mask, and is chosen on its own."""
        return self.space.startswith("Multi") and not self.joint

    @cached_property
    def parts(self) -> int:
        """P, the number of parts in an action."""
        return len(self.low)

    @cached_property
    def width(self) -> int:
        """A, the number of flags in a mask."""
        if self.continuous:
            return self.parts
        return sum(self.counts) if self.factored else math.prod(self.counts)

    @cached_property
    def mask_size(self) -> int:
        """The length of a row's mask: A flags, or with `max_legal` a list of K codes."""
        return self.max_legal or self.width

    @cached_property
    def mask_dtype(self) -> np.dtype[Any]:
        """The dtype of a row's mask."""
        return np.dtype(np.int32 if self.max_legal else bool)

    def is_list(self, mask: Any) -> bool:
        """Whether `mask` lists codes. Bools are flags even with `max_legal`."""
        return self.max_legal is not None and mask.dtype != bool

    def spread(self, mask: np.ndarray, values: np.ndarray) -> np.ndarray:
        """`values` [N, K, ...] for the slots of `mask` [N, K] as [N, A, ...], with 0 for illegal actions.

        If the `mask` is flags, the `values` are for all actions already.
        """
        if not self.is_list(mask):
            return values
        whole = np.zeros((len(mask), self.width, *values.shape[2:]), values.dtype)
        row, slot = np.where(mask >= 0)
        whole[row, mask[row, slot]] = values[row, slot]
        return whole

    def flags(self, mask: np.ndarray) -> np.ndarray:
        """The flags [N, A] of the masks of N rows."""
        return self.spread(mask, mask >= 0) if self.is_list(mask) else mask

    def count_legal(self, mask: Any) -> Any:
        """How many actions, or values of parts, a row's `mask` allows: [...], in NumPy or in JAX."""
        return (mask >= 0 if self.is_list(mask) else mask).sum(-1)

    @cached_property
    def mask_shape(self) -> tuple[int, ...]:
        """The shape of a mask as users give and get it: flat, or a table for a joint one."""
        return self.counts if self.joint else (self.width,)

    @cached_property
    def code(self) -> np.dtype[Any]:
        """The dtype of one code. Its `shape` is [] or [P], and its `base` is int32 or float32."""
        shape = (self.parts,) if self.continuous or self.factored else ()
        return np.dtype((np.float32 if self.continuous else np.int32, shape))

    @cached_property
    def offsets(self) -> np.ndarray:
        """Where each part's flags begin, [P], in a mask that has them side by side."""
        return np.cumsum((0, *self.counts[:-1]), dtype=np.int32)

    @cached_property
    def strides(self) -> np.ndarray:
        """How far a step in each part moves the index into the joint table, [P]."""
        return np.cumprod((1, *self.counts[:0:-1]), dtype=np.int32)[::-1]

    @cached_property
    def grid(self) -> np.ndarray:
        """The indices of each part's flags in the mask, [P, K]. A shorter part repeats its last."""
        return self.offsets[:, None] + np.minimum(np.arange(max(self.counts)), np.c_[list(self.counts)] - 1)

    @cached_property
    def scale(self) -> tuple[np.ndarray, np.ndarray]:
        """A Box's centre and half its width, [P] each, which are 0 and 1 to a network."""
        low, high = np.array(self.low), np.array(self.high)
        bounded = (low > -_MAX_BOUND) & (high < _MAX_BOUND) & (low < high)
        lower, upper = np.where(bounded, low, -1), np.where(bounded, high, 1)
        centre = np.clip(np.where(bounded, (lower + upper) / 2, 0), low, high)
        return centre.astype(np.float32), ((upper - lower) / 2).astype(np.float32)

    def decode(self, codes: Any, dtype: Any = None) -> Any:
        """The actions' values [..., *shape] for `codes` [...], in NumPy or in JAX."""
        dtype, leading = dtype or self.dtype, codes.shape[: codes.ndim - self.code.ndim]
        if self.space == "Discrete":
            return codes.astype(dtype) + self.low[0]

        def expand(values: Any, kind: Any = np.int32) -> np.ndarray:
            """A value for each part, [P], as [1, ..., 1, P], which broadcasts against the codes."""
            return np.expand_dims(np.array(values, kind), tuple(range(len(leading))))

        if self.continuous:
            values = codes.astype(dtype).clip(expand(self.low, dtype), expand(self.high, dtype))
        else:
            digits = codes[..., None] // expand(self.strides) % expand(self.counts) if self.joint else codes
            values = (digits + expand(self.low)).astype(dtype)
        return values.reshape(leading + self.shape)

    def nest(self, values: Any) -> Any:
        """The actions `values` [..., *shape] as environments take them: in a dict or a tuple, if they are.

        In NumPy each member gets its own dtype, and a single Discrete is a plain int.
        """
        nested, start = {}, 0
        for key, member in self.members:
            own = values[..., start : start + member.parts].reshape(values.shape[:-1] + member.shape)
            if isinstance(own, np.ndarray):
                own = int(own) if member.space == "Discrete" and not own.ndim else own.astype(member.dtype)
            nested[key], start = member.nest(own), start + member.parts
        return tuple(nested.values()) if self.declared == "Tuple" else nested or values

    def decode_to_list(self, codes: np.ndarray) -> list[Any]:
        """A list of what `env.step` takes for `codes` [N]. For a Discrete, those are plain ints."""
        if self.space == "Discrete":
            return [code + self.low[0] for code in codes.tolist()]
        values = self.decode(codes)
        return [self.nest(values[i, ...]) for i in range(len(values))]

    def encode(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The codes [N] of the actions `values` [N, *shape], and which of those are actions, [N] bool."""
        values, low = values.reshape(len(values), self.parts).astype(float), np.array(self.low)
        if self.continuous:  # what lies outside a Box is played at its edge
            in_space = (np.abs(values) <= np.finfo(np.float32).max).all(1)
            return np.where(in_space[:, None], values, 0).clip(low, self.high).astype(np.float32), in_space
        in_space = ((values >= low) & (values < low + self.counts) & (np.floor(values) == values)).all(1)
        digits = np.where(in_space[:, None], values - low, 0).astype(np.int32)
        return digits if self.factored else digits @ self.strides, in_space

    def allows(self, mask: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Whether each of `codes` [N] is an action that its `mask` [N, A] allows, [N] bool."""
        if self.continuous:
            return np.isfinite(codes).all(1)
        if self.is_list(mask):
            return (codes >= 0) & (mask == codes[:, None]).any(1)
        digits, counts = (codes, self.counts) if self.factored else (codes[:, None], self.width)
        in_space = (digits >= 0) & (digits < counts)
        flags = digits * in_space + (self.offsets if self.factored else 0)
        return np.all(in_space & np.take_along_axis(mask, flags, axis=1), axis=1)

    def has_legal_action(self, mask: Any) -> Any:
        """Whether `mask` [..., A] leaves a legal action, [...] bool, in NumPy or in JAX."""
        if self.is_list(mask):
            return mask[..., 0] >= 0
        return mask[..., self.grid].any(-1).all(-1) if self.factored else mask.any(-1)

    def has_choice(self, mask: Any) -> Any:
        """Whether `mask` [..., A] leaves more than one legal action, [...] bool."""
        return self.count_legal(mask) > (0 if self.continuous else self.parts if self.factored else 1)

    def lowest_only_mask(self) -> np.ndarray:
        """The mask [*mask_shape] that allows only the lowest action, and so leaves no choice."""
        return np.isin(np.arange(self.width), self.offsets if self.factored else 0).reshape(self.mask_shape)

    def draw(self, rng: np.random.Generator, mask: np.ndarray) -> Any:
        """The code of a random action that `mask` [A] allows."""
        if self.continuous:
            return self.scale[0] + self.scale[1] * rng.uniform(-1, 1, self.parts)
        if self.factored:
            return np.array([rng.choice(np.flatnonzero(part)) for part in np.split(mask, self.offsets[1:])])
        return rng.choice(mask[mask >= 0] if self.is_list(mask) else np.flatnonzero(mask))

    @property
    def range(self) -> str:
        """The actions in words, for a message: "from 0 to 5", or "of MultiBinary(3)"."""
        first = self.low[0]
        return f"from {first} to {first + self.width - 1}" if self.space == "Discrete" else f"of {self}"

    def to_json(self) -> dict[str, Any]:
        """The space as files keep it. `max_legal` is there only if it is set, so recordings never have it."""
        return dataclasses.asdict(self, dict_factory=lambda pairs: {k: x for k, x in pairs if x is not None})

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Actions":
        """The space that `to_json` stored."""
        lists: Any = {name: tuple(data[name]) for name in ("shape", "counts", "low", "high")}
        members = tuple((key, cls.from_json(member)) for key, member in data.get("members", ()))
        return cls(**data | lists | {"members": members})

    def __str__(self) -> str:
        if self.members:
            listed = (f"{key}={x}" if self.declared == "Dict" else str(x) for key, x in self.members)
            return f"{self.declared}({', '.join(listed)})"
        if self.declared == "Box":
            high = tuple(low + count - 1 for low, count in zip(self.low, self.counts, strict=True))
            return f"Box({_one_or_all(self.low)}, {_one_or_all(high)}, {self.shape}, {self.dtype})"
        if self.continuous:
            return f"Box({_one_or_all(self.low)}, {_one_or_all(self.high)}, {self.shape})"
        sizes = {"Discrete": self.counts[0], "MultiDiscrete": list(self.counts)}.get(self.space, self.parts)
        return f"{self.space}({sizes}{f', start={_one_or_all(self.low)}' if any(self.low) else ''})"


def _one_or_all(values: tuple[Any, ...]) -> Any:
    """The one value that all the parts share, or else the list of them, for a message."""
    return values[0] if len(set(values)) == 1 else list(values)
