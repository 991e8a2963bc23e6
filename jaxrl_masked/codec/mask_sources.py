"""Where an environment keeps its mask, and the messages for a mask with wrong values."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl_masked.codec.limits import ItemLimits
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.spec import (
    Leaf,
    Path,
    Spec,
    describe,
    dotted,
    get_part,
    locate,
    map_leaves,
    padded_rows,
)
from jaxrl_masked.errors import UsageError, format_value

# What mask=auto looks for in an observation. Not avail_actions: in RLlib that holds embeddings.
OBS_KEYS = ("action_mask", "valid_actions")
METHOD = "action_masks"  # and in an environment


@dataclasses.dataclass(frozen=True)
class MaskSource:
    """Where a mask is read from: the parsed value of the config's `mask` key."""

    root: str  # none, method, timestep, info or obs; or data, for episodes that brought their own
    path: Path = ()  # the keys that lead to it in the info or the observation, or a method's name
    span: tuple[int | None, int | None] | None = None  # its start and stop, if it is a slice

    @classmethod
    def parse(cls, text: str, spec: Spec) -> "MaskSource":
        """The source that `text`, such as obs.hand[4:9], names. An observation's must exist in `spec`."""
        place, _, bounds = text.partition("[")
        root, *keys = place.split(".")
        start, _, stop = bounds.rstrip("]").partition(":")
        span = (int(start) if start else None, int(stop) if stop else None) if bounds else None
        return cls(root, _locate_in_obs(text, spec, bool(bounds)) if root == "obs" else tuple(keys), span)

    def __str__(self) -> str:
        """The source as it would be typed in Python."""
        if self.root in ("obs", "info"):
            bounds = ":".join("" if bound is None else str(bound) for bound in self.span or ())
            return describe(self.path, self.root) + (f"[{bounds}]" if bounds else "")
        names = {"method": f"{self.method}()", "timestep": "TimeStep.mask", "data": "the recorded episodes"}
        return names.get(self.root, "the mask")

    @property
    def method(self) -> str | None:
        """The name of the environment's method or attribute that gives the mask, if one does."""
        return (".".join(map(str, self.path)) or METHOD) if self.root == "method" else None

    def find_in(self, container: Any) -> Any:
        """The mask in an observation or an info, or None if it is not there."""
        try:
            for key in self.path:
                container = container[key]
            if self.span is None:
                return container
            array = np.asarray(container) if isinstance(container, list | tuple) else container
            return array[..., slice(*self.span)]
        except (KeyError, IndexError, TypeError, ValueError):
            return None

    def zeros(self, spec: Spec) -> Any:
        """A mask of zeros, in the form that it has at this place in `spec`; None if that leaves it out."""
        return self.find_in(map_leaves(lambda _, leaf: np.broadcast_to(False, leaf.shape), spec))


def default_source(spec: Spec, actions: Actions, limits: ItemLimits) -> str:
    """The source when mask=auto finds no mask: the `present` flags of padded candidates, or none."""
    for path in padded_rows(spec):
        if any(limits.place_among_candidates(x) is not None for x in (path, (*path, "rows"))):
            if actions.space == "Discrete" and get_part(spec, path)["present"].shape == (actions.width,):
                return dotted((*path, "present"))
            raise UsageError(
                f"No mask was found, so the padding of {describe(path)} would be legal to choose.\n"
                'Give one, for example as obs["action_mask"].'
            )
    return "none"


def sources_in_obs(*forms: Any) -> list[str]:
    """The masks that mask=auto finds in an observation, its space or its spec, as a config has them."""
    keys = {key for form in forms if isinstance(form, Mapping) for key in form}
    return [f"obs.{key}" for key in OBS_KEYS if key in keys]


def _locate_in_obs(text: str, spec: Spec, sliced: bool) -> Path:
    """The path in the observation that `text` names, which must be able to hold a mask."""
    path, spec = locate(spec, text, "mask")
    if spec is None and not sliced:
        return path  # which only the observation itself can tell about
    if isinstance(spec, tuple) and not sliced and all(isinstance(part, Leaf) for part in spec):
        return path  # a mask for each part of the action
    if not isinstance(spec, Leaf):
        raise UsageError(f"mask is {text}, but {describe(path)} is a Dict or a Tuple.\nName one array in it.")
    if sliced and len(spec.shape) != 1:
        fix = "Only a flat array can be sliced: flatten it, or give the mask a key of its own."
        raise UsageError(f"mask is {text}, but {describe(path)} has shape {spec.shape}.\n{fix}")
    return path


def not_flags_message(name: object, mask: np.ndarray) -> str:
    """The message for a mask [A] that holds something other than 0 and 1, with a guess at what it holds."""
    fix = "Give one flag for each action: 1 or True where it is legal, and 0 or False where it is not."
    if np.isnan(mask).any():
        form = "holds NaN"
    elif mask.min() < 0 and mask.max() <= 0:
        form = "looks like logits to be added (0 for legal, -inf for illegal)"
    elif mask.min() >= 0 and (mask == np.round(mask)).all():
        form, fix = "looks like a list of legal indices", f"If it is one, set mask_form=indices. {fix}"
    else:
        form = "holds numbers other than 0 and 1"
    return f"{name} {form}: {format_value(mask)}.\n{fix}"


def no_action_message(name: object, what: str = "no action") -> str:
    """The message for a mask that allows nothing in mid-episode."""
    fix = "End the episode there, or add an action that passes. Legal is 1 or True."
    return f"{name} allows {what}, but the episode has not ended.\n{fix}"


def disagreement_message(name: object, mask: Any, other_name: object, other: Any) -> str:
    """The message for two masks that should be equal, and are not."""
    return (
        f"Two masks disagree: {name} is {format_value(mask)}, but {other_name} is {format_value(other)}.\n"
        "Make them agree, or keep to one: the mask key of the config names the one to train with."
    )
