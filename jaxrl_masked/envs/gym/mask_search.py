"""Looking for a mask that mask=auto does not know, in order to tell the user which setting would use it.

Each method, info key, observation key and slice that reads as a mask is a candidate. Random play, legal or
not, then drops those that the environment contradicts.
"""

import re
import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxrl_masked.codec import mask_forms
from jaxrl_masked.codec.action_spaces import action_values
from jaxrl_masked.codec.mask_sources import MaskSource
from jaxrl_masked.codec.numbers import as_numbers
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.spec import Path
from jaxrl_masked.envs.gym import calls as gym_calls
from jaxrl_masked.envs.gym.adapter import attribute_names, make_action_space_getter
from jaxrl_masked.envs.gym.space_guard import ActionSpaceGuard
from jaxrl_masked.errors import UsageError
from jaxrl_masked.runtime.seeds import env_seeds

# Play stops at whichever comes first, or when no candidate is left.
STEPS, SECONDS = 300, 2.0
_MIN_STEPS = 8  # that are played even so, since a mask may be only in their infos
_MAX_SLICES = 500
_MIN_EVIDENCE = 5  # steps of a kind, from which they count for or against a candidate

# A name stands for a mask if it has one of the first words, or one of the second with none but the third.
_LEGAL = {"legal", "valid", "allowed", "permitted", "admissible", "feasible", "playable"}
_VAGUE = {"mask", "masks", "available", "avail", "possible"}
_FILLERS = {"action", "actions", "move", "moves", "get", "current", "compute", "list", "indices", "fn"}
_OTHER_MEANING = {"illegal", "invalid", "not", "non", "is"}
_ENGINES = ("game", "engine", "board", "state", "sim", "simulator")  # attributes whose methods are tried too


class SearchResult(NamedTuple):
    """What the search found."""

    hints: list[str]  # each names a likely mask, and then the setting that would use it
    refusal: Exception | None  # the first that `step` raised
    is_conclusive: bool = False  # whether a hint names more than an observation that could be a feature


@dataclass
class _Candidate:
    """One reading of one place that might hold the mask, and how well it has foreseen each step so far."""

    source: MaskSource
    actions: Actions  # with the form of that reading
    method: Callable[[], Any] | None = None
    mask: np.ndarray = field(init=False)  # [A] bool, on the latest step
    seen: set[bytes] = field(default_factory=set)  # its different masks that forbid something
    allowed_rewards: list[float] = field(default_factory=list)
    forbidden_rewards: list[float] = field(default_factory=list)  # of actions that were accepted all the same

    @property
    def well_named(self) -> bool:
        """Whether its name says that it is a mask."""
        words = set() if self.source.span else set(_words(self.source.path[-1]))
        says_so = words & _LEGAL or (words & _VAGUE and words <= _VAGUE | _FILLERS)
        return bool(says_so) and not words & _OTHER_MEANING

    @property
    def could_be_feature(self) -> bool:
        """Whether it is a part of the observation with a name such as `available`, and no penalty."""
        if self.source.root != "obs" or self.source.span:
            return False
        is_penalised = np.mean(self.forbidden_rewards or [np.inf]) < min(
            self.allowed_rewards, default=-np.inf
        )
        return set(_words(self.source.path[-1])) <= _VAGUE - {"mask", "masks"} and not is_penalised

    def read(self, obs: Any, info: Any) -> bool:
        """Take in this step's mask, and tell whether it is one, with a legal action."""
        try:
            given = gym_calls.read_mask(self.source, self.method, obs, info)
            if getattr(given, "size", 0) > self.actions.width * self.actions.parts:  # such as an image
                return False
            if not hasattr(self, "mask"):
                self.actions = mask_forms.match_actions(self.actions, given, self.actions.mask_form)
            flags = mask_forms.flatten_mask(given, self.actions, self.source, as_numbers)
        except Exception:  # the user's method may raise anything
            return False
        self.mask = flags == 1
        if not self.mask.all():
            self.seen.add(self.mask.tobytes())
        return bool((self.mask == flags).all() and self.actions.has_legal_action(self.mask))

    def allows(self, action: Any) -> bool:
        """Whether the latest mask allows an `action`, as `step` takes it."""
        code, _ = self.actions.encode(action_values(self.actions, action)[None])
        return bool(self.actions.allows(self.mask[None], code)[0])

    def hint(self) -> str:
        place = ".".join(map(str, (self.source.root, *self.source.path)))
        keys = shlex.quote(f"mask={place}")
        if self.source.span:
            keys += "[{}:{}]".format(*self.source.span)
        listed = self.actions.mask_form == "indices"
        kind, keys = ("a list of legal actions", f"{keys} mask_form=indices") if listed else ("a mask", keys)
        return f"{self.source} looks like {kind}, but no mask is in use.\nIf it is one, set {keys}."


def search_for_mask(env: Any, actions: Actions, rng: np.random.Generator) -> SearchResult:
    """Play without a mask, and name what looks like one.

    Raises:
      UsageError: if the usual mask is in `step`'s info, but not in `reset`'s
    """
    obs, info = gym_calls.reset(env, *env_seeds(rng, 1))
    candidates, at_reset = list(_candidates(env, obs, info, actions)), set(info)
    deadline = time.monotonic() + SECONDS
    space_guard = ActionSpaceGuard(actions)
    get_action_space = make_action_space_getter(env)
    refusals, rewards, late = list[Exception](), list[float](), dict[Any, str]()
    for _ in range(STEPS):
        candidates = [x for x in candidates if x.read(obs, info)]
        if (len(rewards) >= _MIN_STEPS and not candidates) or time.monotonic() > deadline:
            break
        if space_guard.has_changed(space := get_action_space()):  # before `step` raises on an invalid action
            raise UsageError(space_guard.describe_change(space))
        action = _choose(candidates, actions, rng)
        allowed = [x.allows(action) for x in candidates]
        try:
            obs, reward, terminated, truncated, info = gym_calls.step(env, action)
        except UsageError:
            raise
        except Exception as refusal:
            refusals.append(refusal)
            candidates, terminated = [x for x, ok in zip(candidates, allowed, strict=True) if not ok], True
        else:
            late |= _late_masks(info, at_reset, actions) if len(rewards) < _MIN_STEPS else {}
            rewards.append(float(reward))
            for x, ok in zip(candidates, allowed, strict=True):
                (x.allowed_rewards if ok else x.forbidden_rewards).append(rewards[-1])
            candidates = [x for x in candidates if x.well_named or not x.forbidden_rewards]
        if terminated or truncated:
            obs, info = gym_calls.reset(env, None)
    hints: dict[MaskSource, str] = {}
    candidates = [x for x in candidates if _is_borne_out(x, len(refusals))]
    for candidate in candidates:  # a place that reads both ways is taken for flags
        hints.setdefault(candidate.source, candidate.hint())
    is_conclusive = bool(late) or not all(x.could_be_feature for x in candidates)
    first_refusal = refusals[0] if refusals else None
    return SearchResult([*hints.values(), *sorted(late.values())], first_refusal, is_conclusive)


def _is_borne_out(candidate: _Candidate, refused: int) -> bool:
    """Whether play leaves a `candidate` standing, which has foreseen each of the `refused` actions.

    An environment that never refuses may still punish or ignore an illegal action. There the name decides,
    unless forbidden actions earn more than allowed ones, or win the same prize.
    """
    allowed, forbidden = candidate.allowed_rewards, np.array(candidate.forbidden_rewards)
    if refused:
        return not len(forbidden) and (candidate.well_named or min(refused, len(allowed)) >= _MIN_EVIDENCE)
    best = max(allowed, default=np.inf)
    is_prize = best > 0 and len({*allowed, *forbidden}) > 1
    rewarded = np.count_nonzero(forbidden >= best if is_prize else forbidden > best) >= _MIN_EVIDENCE
    # Any small numbers read as a list of actions, so such a list must also change.
    masks_needed = 2 if candidate.actions.mask_form == "indices" else 1
    return candidate.well_named and len(candidate.seen) >= masks_needed and not rewarded


def _choose(candidates: list[_Candidate], actions: Actions, rng: np.random.Generator) -> Any:
    """A random action. Most follow one of the candidates, so that episodes get past their first steps."""
    mask = np.ones(actions.width, bool)
    if candidates and rng.random() < 0.7:
        guide = candidates[rng.integers(len(candidates))]
        actions, mask = guide.actions, guide.mask
    return actions.decode_to_list(np.array([actions.draw(rng, mask)], actions.code.base))[0]


def _candidates(env: Any, obs: Any, info: Any, actions: Actions) -> Iterator[_Candidate]:
    """Every place that might hold a mask: first read as flags, and then as a list of legal actions."""
    paths: list[Path] = [(name,) for name in attribute_names(env)]
    for engine in filter(env.has_wrapper_attr, _ENGINES):
        paths += [(engine, name) for name in dir(type(env.get_wrapper_attr(engine))) if name[0] != "_"]
    sources = [MaskSource("method", path) for path in paths if _only_reads_a_mask(path[-1])]
    for root, tree in {"info": info, "obs": obs}.items():
        sources += [MaskSource(root, path) for path, _ in _parts(tree) if path]
    for form in ("auto", "indices"):
        reading = replace(actions, mask_form=form)
        yield from (_Candidate(x, reading, gym_calls.mask_method(env, x.method)) for x in sources)
    for path, array in _parts(obs):
        if isinstance(array, np.ndarray) and array.ndim == 1 and len(array) >= actions.width + bool(path):
            starts = np.flatnonzero(sliding_window_view(np.isin(array, (0, 1)), actions.width).all(1))
            # Of very many, the first and the last are kept: a mask is usually at one end.
            for start in np.delete(starts, slice(_MAX_SLICES // 2, -_MAX_SLICES // 2)).tolist():
                yield _Candidate(MaskSource("obs", path, (start, start + actions.width)), actions)


def _late_masks(info: Any, at_reset: set[Any], actions: Actions) -> dict[Any, str]:
    """A hint for each key of `step`'s `info` that looks like a mask, but is not among those `at_reset`."""
    fix = "Return it from reset too: the first action needs a mask as well."
    if info.get("action_mask") is not None:
        raise UsageError(f"""info["action_mask"] is in step's info, but missing from reset's info.\n{fix}""")
    hints = {}
    for key in info.keys() - at_reset:
        for form in ("indices", "auto"):
            x = _Candidate(MaskSource("info", (key,)), replace(actions, mask_form=form))
            if x.well_named and x.read(None, info):
                hints[key] = f"{x.hint()} {fix}"
    return hints


def _parts(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """`tree` and each part within it that a config could name, down to a few levels."""
    yield path, tree
    if isinstance(tree, Mapping | tuple) and len(path) < 3 and len(tree) <= 100:
        for key, part in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            if re.fullmatch(r"[^.\[\]]+", str(key)):
                yield from _parts(part, (*path, key))


def _only_reads_a_mask(name: object) -> bool:
    """Whether a method's name is about what is legal, and starts with no verb that might change something."""
    words = _words(name)
    return bool({*words} & (_LEGAL | _VAGUE)) and words[0] in _LEGAL | _VAGUE | _FILLERS - {"move"}


def _words(name: object) -> list[str]:
    """The words of a name in snake_case or camelCase, in lower case."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))]
