"""Saving and loading `policy.safetensors`: the weights, with all else that acting needs as JSON metadata."""

import dataclasses
import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl_masked.agents.contract import Actor
from jaxrl_masked.agents.registry import make_actor
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.config.versions import OLD_DEFAULTS
from jaxrl_masked.core.game_info import GameInfo
from jaxrl_masked.core.types import Tree
from jaxrl_masked.errors import UsageError, suggest
from jaxrl_masked.runtime.named_arrays import TreeMismatch, as_tree, named_arrays
from jaxrl_masked.system.run_files import POLICY, ROLES, SNAPSHOTS
from jaxrl_masked.system.tensor_file import Format

FORMAT = Format("policy", version=10, checksum_since=5, remedy=f"Copy {POLICY} again from its run.")
_CUSTOM = "custom"  # stands in the file for a user's own encoder
# For the keys that an older file lacks.
_OLD_NETWORK = {key.partition(".")[2]: x for key, x in OLD_DEFAULTS.items() if key.startswith("network.")}


class NeedsEncoder(UsageError):
    """The error for loading a policy that was trained with the user's own encoder, without that encoder."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyData:
    """The contents of a policy file: the weights, and all that is needed to rebuild their network."""

    agent: str  # its name in the registry
    interface: Interface
    network: NetworkConfig
    head: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # keywords for `make_actor`
    weights: Tree  # NumPy arrays
    game: GameInfo | None = None  # that it was trained on
    sampled: bool = False  # whether it is meant to be sampled, since greedy play could be exploited
    # Whether `state` may be omitted although the network reads its previous action, as before version 10.
    state_optional: bool = False
    # The policies of its run's other roles, as far as they were found. Each has a file of its own.
    other_roles: Mapping[str, "PolicyData"] = dataclasses.field(default_factory=dict)

    @property
    def role(self) -> str | None:
        return self.game.role if self.game else None

    def is_greedy(self, asked: bool | None) -> bool:
        """Whether it plays greedily: as the caller `asked`, or else unless it is meant to be sampled."""
        return not self.sampled if asked is None else asked

    def of_role(self, role: str | None) -> "PolicyData":
        """The policy of that `role` in this one's run. In a run without roles, this one has them all."""
        if self.role in (None, role) or role is None:
            return self
        every = {str(self.role): dataclasses.replace(self, other_roles={}), **self.other_roles}
        if role not in every:
            known = self.game.roles if self.game else {}
            fix = f"Give its whole run folder, with {ROLES}/." if role in known else suggest(role, known)
            raise UsageError(f"This policy plays the role {self.role}, and has none for {role}.\n{fix}")
        return dataclasses.replace(every.pop(role), other_roles=every)

    @cached_property
    def actor(self) -> Actor:
        """The functions that act with these weights."""
        return make_actor(self.agent, self.interface.task, self.network, **self.head)

    def with_max_legal(self, max_legal: int) -> "PolicyData":
        """A policy that was trained with `max_legal`, for another. No weight depends on the number."""
        return dataclasses.replace(self, interface=self.interface.with_max_legal(max_legal))

    def weight_shapes(self) -> Tree:
        """The shapes and dtypes that the weights must have, as a tree of `jax.ShapeDtypeStruct`."""
        return jax.eval_shape(lambda: self.actor.init(jax.random.key(0)))


def save_policy(policy: PolicyData, path: Path) -> None:
    """Write a policy file in one step. Of a user's own encoder, only the weights are stored."""
    encoder = policy.network.encoder
    network = vars(policy.network) | {"encoder": encoder if isinstance(encoder, str) else _CUSTOM}
    metadata = {
        "agent": policy.agent,
        "interface": json.dumps(policy.interface.to_json()),
        "network": json.dumps(network),
        "head": json.dumps(dict(policy.head)),
        "game": json.dumps(policy.game and policy.game.to_json()),
        "sampled": json.dumps(policy.sampled),
        "state_optional": json.dumps(policy.state_optional),
    }
    FORMAT.write(path, named_arrays(policy.weights), metadata)


def load_policy(path: Path, encoder: Any, call: str = "jm.load(path, encoder=...)") -> PolicyData:
    """Read a policy file, and check its weights against its network. Nothing that it names is imported.

    Args:
      path: the file, or its run folder
      encoder: the user's own Flax module, if the policy was trained with one, and otherwise None
      call: the call in which the user gives that encoder, for messages
    """
    policy = _read(path := path / POLICY if path.is_dir() else path, encoder, call)
    if not policy.game or not policy.game.roles:
        return policy
    first, *others = policy.game.roles
    depth = len(path.parts) - 1 - (path.parent.name == SNAPSHOTS)  # of the role's own run folder
    own, name = Path(*path.parts[:depth]).resolve(), Path(*path.parts[depth:])
    top = own if policy.role == first else own.parent.parent
    files = {first: top / name} | {role: top / ROLES / role / name for role in others}
    if name.parent.name == SNAPSHOTS and name.stem.isdecimal():  # each role counts its own steps
        files = {role: _nearest_snapshot(x) for role, x in files.items()}
    found = {
        role: _read(x, encoder, call) for role, x in files.items() if role != policy.role and x.is_file()
    }
    return dataclasses.replace(policy, other_roles={role: x for role, x in found.items() if x.role == role})


def _nearest_snapshot(path: Path) -> Path:
    """The snapshot in that folder whose steps are nearest to those in the name of `path`."""
    there = (x for x in path.parent.glob(f"*{path.suffix}") if x.stem.isdecimal())
    return min(there, key=lambda x: abs(int(x.stem) - int(path.stem)), default=path)


def _read(path: Path, encoder: Any, call: str) -> PolicyData:
    """One policy's file, without those of any other roles."""
    if not path.is_file():
        raise UsageError(f"There is no policy at {path}.\nGive a run folder, or its {POLICY}.")
    with FORMAT.open(path) as file:
        metadata, arrays = file.metadata(), FORMAT.read_checked(path, file)
        for name in (name for name, x in arrays.items() if not np.isfinite(x).all()):
            raise UsageError(f"{path} is damaged: its {name} holds NaN or infinity.\n{FORMAT.remedy}")
        network = _OLD_NETWORK | json.loads(metadata["network"])
        _check_encoder(path, network["encoder"] == _CUSTOM, encoder, call)
        policy = PolicyData(
            agent=metadata["agent"],
            interface=Interface.from_json(json.loads(metadata["interface"])),
            network=NetworkConfig(**network | ({} if encoder is None else {"encoder": encoder})),
            head=json.loads(metadata.get("head", "{}")),
            weights=None,
            game=(game := json.loads(metadata.get("game", "null"))) and GameInfo.from_json(game),
            sampled=json.loads(metadata.get("sampled", "false")),
            state_optional=json.loads(metadata.get("state_optional", "true")),
        )
        template = policy.weight_shapes()

    try:
        return dataclasses.replace(policy, weights=as_tree(template, arrays))
    except TreeMismatch as mismatch:
        fix = "The file is damaged." if encoder is None else "Give the encoder that it was trained with."
        raise UsageError(f"In {path}, {mismatch}.\n{fix}") from None


def _check_encoder(path: Path, custom: bool, encoder: Any, call: str) -> None:
    """Require an `encoder` if the file has a `custom` one, and refuse one otherwise."""
    if custom and (encoder is None or isinstance(encoder, str)):
        raise NeedsEncoder(
            f"{path} was trained with your own encoder, and holds only its weights.\n"
            f"Give that encoder again, in Python: {call}."
        )
    if encoder is not None and not custom:
        raise UsageError(f"{path} was trained with the built-in encoder.\nLeave the encoder out of {call}.")
