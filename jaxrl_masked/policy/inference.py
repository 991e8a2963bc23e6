"""The compiled step of a policy's network, from checked records to NumPy results."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrl_masked.agents.contract import ActorOutput
from jaxrl_masked.codec.unpacking import unpack_rows
from jaxrl_masked.core.types import Tree, as_key
from jaxrl_masked.policy.file import PolicyData
from jaxrl_masked.policy.flat_carry import flat_size, flatten_carry, unflatten_carry
from jaxrl_masked.runtime.bundling import Bundler
from jaxrl_masked.runtime.compiling import compile_acting
from jaxrl_masked.runtime.devices import cpu_beside_accelerator
from jaxrl_masked.runtime.packing import pack, to_words
from jaxrl_masked.system.forks import check_not_forked


class Inference:
    """A policy's network as a function of records, compiled for each size of batch as it first comes.

    Args:
      own_keys: whether each record samples with its own key, and not all with the first's
      device: where it runs; by default one record is for the CPU, and more are for JAX's default device

    Attributes:
      weights: on the device. Self-play replaces an opponent's between calls.
      memory_size: M, the number of floats in one environment's carry
      layout: the dtype of the records that it takes
      owner: a digest of the weights that it was made with, by which a `State` knows its policy
    """

    def __init__(self, policy: PolicyData, *, own_keys: bool = False, device: Any = None) -> None:
        check_not_forked()
        self._own_keys, self.device = own_keys, device
        self._interface, self._actor = policy.interface, policy.actor
        self._bundler, self.weights = Bundler(policy.weights), jax.device_put(policy.weights, device)
        self._bundled: dict[Any, tuple[Tree, Tree]] = {}  # by device: the weights last used, and as arguments
        self._carry_shapes = jax.eval_shape(lambda: self._actor.empty_carry(1))
        self.memory_size = flat_size(self._carry_shapes)
        self.layout = policy.interface.layout(self.memory_size)
        weight_bytes = b"".join(x.tobytes() for x in jax.tree.leaves(policy.weights))
        self.owner = hashlib.sha256(weight_bytes).hexdigest()[:16]
        result_fields = [
            ("action", policy.interface.actions.code),
            ("value", np.float32),
            ("probabilities", np.float32, (policy.interface.actions.mask_size,)),
            ("memory", np.float32, (self.memory_size,)),
        ]
        self._result_layout = np.dtype(result_fields)
        self._programs: dict[tuple[int, bool], Callable[..., Array]] = {}  # by batch size and `greedy`
        self._returns = jax.jit(lambda weights, words: self._apply(weights, words)[0].returns)

    def __call__(self, records: np.ndarray, *, greedy: bool) -> np.ndarray:
        """One step: [B] records of action, value, probabilities and memory, from [B] records of `layout`.

        The probabilities are laid out as the records' masks are.
        """
        check_not_forked()
        words, batch = to_words(records), len(records)
        # Padded to a power of two, so that few batch sizes are ever compiled.
        if padding := 2 ** (batch - 1).bit_length() - batch:
            words = np.pad(words, [(0, padding), (0, 0)])
        device = self.device or (cpu_beside_accelerator() if batch == 1 else None)
        used, parts = self._bundled.get(device, (None, None))
        if used is not self.weights:  # the first call, or an opponent has been given new weights
            weights = jax.device_get(self.weights)
            parts = jax.device_put((self._bundler.bundle(weights), self._bundler.rest(weights)), device)
            self._bundled[device] = (self.weights, parts)
        arguments, variant = (*parts, words), (len(words), greedy)
        step = partial(self._step, greedy=greedy)
        if variant not in self._programs:
            self._programs[variant] = compile_acting(step, *arguments, device=device)
        program = step if jax.config.jax_disable_jit else self._programs[variant]  # type: ignore[attr-defined]
        return np.frombuffer(np.asarray(program(*arguments)), self._result_layout, batch)

    def returns(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """The atoms [K] and their probabilities [B, A or slots, K] for [B] records, if the agent has them."""
        check_not_forked()
        return jax.tree.map(np.array, self._returns(self.weights, to_words(records)))

    def _apply(self, weights: Tree, words: Array) -> tuple[ActorOutput, Tree, dict[str, Array]]:
        """The actor's output, the next carry and the records' unpacked fields, for `words` [B, W]."""
        inputs, fields = unpack_rows(self._interface, self.layout, words)
        carry = unflatten_carry(fields["memory"], self._carry_shapes)
        carry, output = self._actor.apply(weights, carry, inputs)
        return output, carry, fields

    def _step(self, bundle: Array, rest: list[Array], words: Array, greedy: bool) -> Array:
        """The function that is compiled: from bundled weights and `words` [B, W] to the packed results."""
        (distribution, value, _), carry, fields = self._apply(self._bundler.unbundle(bundle, rest), words)
        key = jax.vmap(as_key)(fields["key"]) if self._own_keys else as_key(fields["key"][0])
        results = {
            "action": distribution.mode() if greedy else distribution.sample(key),
            "value": value,
            "probabilities": distribution.probabilities(),
            "memory": flatten_carry(carry, len(words)),
        }
        return pack(results, len(words))
