"""Building an `Interface` from an environment's spaces, and from what a config says of them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gymnasium import spaces

from jaxrl_masked.codec import mask_forms
from jaxrl_masked.codec.action_spaces import actions_of
from jaxrl_masked.codec.interface import CriticInput, Interface
from jaxrl_masked.codec.limits import ItemLimits
from jaxrl_masked.codec.mask_sources import MaskSource, default_source
from jaxrl_masked.codec.numbers import as_numbers
from jaxrl_masked.codec.presence import marked_like
from jaxrl_masked.codec.spaces import observation_spec, subspaces
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.config.schema import Config
from jaxrl_masked.config.sections import SelfPlayConfig
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.spec import Leaf, Spec, graph_limits, leaves
from jaxrl_masked.errors import UsageError, suggest


class InterfaceSettings(NamedTuple):
    """The config's keys that say how an environment, or a recording of one, is to be read."""

    mask: str = "auto"
    mask_form: str = "auto"
    ignore: tuple[str, ...] = ()
    old_gym: bool = False
    limits: ItemLimits = ItemLimits()
    stored: Interface | None = None  # of the policy or the checkpoint that is to play there
    info_keys: tuple[str, ...] = ()
    max_legal: int | None = None
    critic_input: str | None = None  # if it is in the observation, `ignore` has it too
    game: SelfPlayConfig = SelfPlayConfig()  # for its teams, roles and hidden information
    role: str | None = None  # whose interface is wanted; by default the first's

    def with_limits_of(self, interface: Interface, network: NetworkConfig) -> "InterfaceSettings":
        """The settings for an environment where a policy with that `interface` and `network` plays."""
        known = {"known": interface.sequences, "known_actions": interface.actions}
        return self._replace(limits=self.limits._replace(network=network, **known))  # type: ignore[arg-type]

    @classmethod
    def of(cls, config: Config, stored: Interface | None = None) -> "InterfaceSettings":
        limits = ItemLimits(config.max_rows, config.max_edges, config.network)
        limits = limits._replace(graphs=graph_limits(stored.obs)) if stored else limits
        critic_input = config.network.critic_input
        unseen = [critic_input] if critic_input and critic_input.startswith("obs") else []
        return cls(
            config.mask,
            config.mask_form,
            tuple(dict.fromkeys([*config.ignore, *unseen])),
            config.old_gym,
            limits,
            stored,
            config.info_keys,
            config.max_legal,
            critic_input,
            config.self_play,
        )


def build_interface(
    observation_space: Any,
    action_space: Any,
    settings: InterfaceSettings,
    sources: Sequence[str],
    sample: Callable[[MaskSource], Any],
) -> Interface:
    """The interface whose mask is the first of `sources`, and is checked against the others.

    Args:
      sources: the masks that were found or named, as a config spells them; there may be none
      sample: gives one step's mask from a source, or None if it is not there
    """
    actions, parts = actions_of(action_space), dict(subspaces(observation_space))
    critic = _find_critic_input(settings.critic_input, parts, sample) if settings.critic_input else None
    for name in settings.ignore:
        if name not in parts and not (settings.stored and name in settings.stored.ignore):
            fix = suggest(name, parts) if parts else "Only a part of a Dict or a Tuple can be left out."
            raise UsageError(f"ignore has {name}, which is no part of the observation space.\n{fix}")
    unlisted = [x for x in sources if _is_read_apart(x, parts, actions, settings, sample)]
    obs = observation_spec(observation_space, actions, settings.limits, [*settings.ignore, *unlisted])
    if (settings.ignore or unlisted) and not list(leaves(obs)):
        left_out = ", ".join([*settings.ignore, *unlisted])
        raise UsageError(f"Without {left_out}, nothing is left of the observation.\nKeep at least one array.")
    for name in unlisted:
        obs = _with_place(obs, name.split(".")[1:])
    obs = _as_stored(obs, settings.stored)
    chosen, *others = sources or [default_source(obs, actions, settings.limits)]
    keys: Any = {"ignore": settings.ignore, "old_gym": settings.old_gym, "info_keys": settings.info_keys}
    if (source := MaskSource.parse(chosen, obs)).root != "none":
        example = source.zeros(obs) if source.root == "obs" else None
        example = sample(source) if example is None and actions.factored else example
        actions = mask_forms.match_actions(actions, example, settings.mask_form)
        keys["doubt"] = mask_forms.describe_doubt(actions, example, source)
    interface = Interface(obs=obs, actions=actions, mask=chosen, also=tuple(others), critic=critic, **keys)
    return interface.with_max_legal(settings.max_legal)


def _find_critic_input(name: str, parts: dict[str, Any], sample: Any) -> CriticInput:
    """The array that `network.critic_input` names: one of the observation's `parts`, or in a reset's info."""
    root, *path = name.split(".")
    if root == "info":
        if (value := sample(source := MaskSource(root, tuple(path)))) is None:
            raise UsageError(
                f"network.critic_input is {name}, but reset's info lacks it.\n"
                "Check its spelling, and give it on every step."
            )
        return CriticInput(
            source, Leaf(kind="quantity", shape=as_numbers(value, source).shape, dtype="float32")
        )
    if name not in parts:
        fix = suggest(name, parts) if parts else "Make the observation a Dict, with a key for it."
        raise UsageError(f"network.critic_input is {name}, which is no part of the observation space.\n{fix}")
    if not isinstance(
        leaf := observation_spec(parts[name], Actions.discrete(1), ItemLimits(max_rows=1)), Leaf
    ):
        raise UsageError(
            f"network.critic_input is {name}, which is not one array.\nJoin its parts into a Box."
        )
    keys = [int(key) if key.isdecimal() else key for key in path]
    return CriticInput(MaskSource(root, tuple(keys)), leaf)


def _is_read_apart(
    source: str, parts: dict[str, Any], actions: Actions, settings: InterfaceSettings, sample: Any
) -> bool:
    """Whether `source` is a mask in the observation that the spec cannot hold as arrays of flags.

    Its space may be missing, ignored, or of any kind. The spec then has None in its place.
    """
    if not source.startswith("obs.") or "[" in source:
        return False
    if source not in parts or any(f"{source}.".startswith(f"{name}.") for name in settings.ignore):
        return sample(MaskSource("obs", tuple(source.split(".")[1:]))) is not None
    listed = settings.mask_form == "indices" or isinstance(parts[source], spaces.Sequence)
    return listed or bool(actions.members and isinstance(parts[source], spaces.Dict | spaces.Tuple))


def _with_place(spec: Spec, names: list[str]) -> Spec:
    """`spec` with None at the place that `names` lead to, and with any dicts that are missing on the way."""
    if not names:
        return None
    if isinstance(spec, tuple):
        return tuple(_with_place(x, names[1:]) if str(i) == names[0] else x for i, x in enumerate(spec))
    if isinstance(spec, Leaf):  # where `MaskSource.parse` will find no such part
        return spec
    key = next((key for key in spec or {} if str(key) == names[0]), names[0])
    return (spec or {}) | {key: _with_place((spec or {}).get(key), names[1:])}


def _as_stored(obs: Spec, stored: Interface | None) -> Spec:
    """The spec by which `stored` weights read the observation, which is `obs` but for two cases.

    They may have learned a Discrete as a quantity: policies before version 5 did that in gymnax, and so does
    a clone of plain arrays. And before version 9, a Dict's `present` was a feature like any other.
    """
    obs = marked_like(obs, stored.obs) if stored else obs
    if stored and isinstance(obs, Leaf) and isinstance(theirs := stored.obs, Leaf):
        return theirs if (obs.kind, theirs.kind, obs.shape) == ("category", "quantity", theirs.shape) else obs
    return obs
