"""The part of a network that every agent shares: an encoder, and then stacked memory cells."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name

import chex
import flax.linen as nn
from jax import Array

from jaxrl_masked.config.cells import CELLS
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.spec import Task
from jaxrl_masked.core.types import Inputs, Tree
from jaxrl_masked.networks.encoders.observation import Features, ObservationEncoder
from jaxrl_masked.networks.layers import MLP
from jaxrl_masked.networks.matmul import operands_in
from jaxrl_masked.networks.memory.cell import Cell

Carry = tuple[Tree, ...]  # one for each cell, so `()` without memory


def make_cells(config: NetworkConfig, parent: nn.Module | None = None) -> list[Cell]:
    """The stack of memory cells, from the encoder up."""
    if not (path := CELLS.get(config.memory)):
        return []
    cell, widths = resolve_name(path), config.memory_sizes
    return [cell(width, config, parent=parent, name=f"memory_{i}") for i, width in enumerate(widths)]


def initial_carry(config: NetworkConfig, batch: int) -> Carry:
    """The torso's carry [B] at the start of an episode."""
    return tuple(cell.initial_carry(batch) for cell in make_cells(config))


def _bind_encoder(parent: nn.Module, encoder: Tree) -> Callable[[Tree], Array] | None:
    """Return a user's `encoder` as a function whose params belong to `parent`, or None for a built-in one."""
    if isinstance(encoder, str):
        return None
    if isinstance(encoder, nn.Module):
        # Deep, or two torsos would share the layers that the encoder holds as attributes.
        return encoder.clone(parent=parent, name="user", _deep_clone=True)
    from jaxrl_masked.networks.encoders.nnx_encoder import apply_nnx_encoder  # only its users import NNX

    return partial(apply_nnx_encoder, parent, encoder)


class Torso(nn.Module):
    """The encoder and the memory: `(carry [B], inputs [T, B]) -> carry [B], features [T, B]`.

    With `matmul=bfloat16`, our layers' matmuls round their operands. Their sums, and all else, stay float32.
    """

    task: Task
    config: NetworkConfig

    @nn.compact
    def __call__(self, carry: Carry, inputs: Inputs) -> tuple[Carry, Features]:
        config = self.config
        new_carry = []
        chex.assert_tree_shape_prefix(carry, inputs.first.shape[1:])
        users_encoder = _bind_encoder(self, config.encoder)
        with operands_in(config.matmul):
            x, candidates = ObservationEncoder(self.task, config, name="reader")(inputs, users_encoder)
            x = MLP(config.encoder_sizes, config.activation, config.layer_norm, name="encoder")(x)
            for cell, cell_carry in zip(make_cells(config, self), carry, strict=True):
                if inputs.seat is None:
                    cell_carry, outputs = cell(cell_carry, x, inputs.first)
                else:
                    cell_carry, outputs = cell.across_seats(cell_carry, x, inputs.first, inputs.seat)
                chex.assert_shape(outputs, (*inputs.first.shape, cell.width))
                x = x + outputs if config.residual and x.shape == outputs.shape else outputs
                new_carry.append(cell_carry)
        return tuple(new_carry), Features(x, candidates)
