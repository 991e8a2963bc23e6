"""Exporting a policy as an ONNX file, which takes one greedy step for any number of environments."""

import json
import os
from functools import partial
from pathlib import Path
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_masked.codec import jax_rows
from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.core.distributions import joint_mask
from jaxrl_masked.core.masking import masked_values
from jaxrl_masked.core.spec import dotted
from jaxrl_masked.core.types import Inputs, index
from jaxrl_masked.errors import UsageError
from jaxrl_masked.policy.file import NeedsEncoder, PolicyData, load_policy
from jaxrl_masked.policy.flat_carry import flat_size, flatten_carry, unflatten_carry
from jaxrl_masked.policy.resizing import with_max_rows
from jaxrl_masked.runtime.named_arrays import named_arrays
from jaxrl_masked.system import imports
from jaxrl_masked.system.files import write_atomically
from jaxrl_masked.system.forks import check_not_forked
from jaxrl_masked.system.run_files import ROLES

VERSION = 1
_IR_VERSION = 8  # the oldest that has our operators, so that old runtimes open the file
_SAMPLING = (
    "This policy is meant to be sampled. Draw each action from probabilities, and write its index into the "
    "last column of next_state."
)


def export(path: Path, out: Path, max_rows: Any = None, max_edges: Any = None) -> str:
    """Write the policy at `path` to `out` as ONNX, and return a line of text for each input and output.

    `max_rows` and `max_edges` are as for `jm.load`.
    """
    check_not_forked()
    onnx = imports.import_extra("onnx", needed_by="export")
    from jaxrl_masked.policy import onnx_graph

    if os.path.lexists(out):
        raise UsageError(f"{out} exists already.\nChoose another --out, or delete it.")
    policy = with_max_rows(_load_exportable(path), max_rows, max_edges)
    with jax.enable_x64(False):
        graph = onnx_graph.build_graph(partial(_greedy_step, policy), _input_shapes(policy))
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", onnx_graph.OPSET)])
    model.ir_version, model.producer_name = _IR_VERSION, "jaxrl_masked"
    metadata = {"agent": policy.agent, "interface": json.dumps(policy.interface.to_json())}
    metadata["sampled"] = json.dumps(policy.sampled)
    onnx.helper.set_model_props(model, {"format": "jaxrl_masked.onnx", "version": str(VERSION)} | metadata)
    try:
        write_atomically(out, model.SerializeToString())
    except OSError as error:
        raise UsageError(f"Cannot write {out}: {error.strerror}.\nChoose another --out.") from None
    sides, describe = {"in ": graph.input, "out": graph.output}, onnx.helper.printable_value_info
    lines = [f"{side} {describe(tensor)[1:]}" for side in sides for tensor in sides[side]]
    columns = policy.interface.columns or {}
    lines += [f"Columns of {key}: {', '.join(names)}" for key, names in columns.items() if names]
    lines += [f"It plays the role {policy.role}. To export another, give RUN/{ROLES}/NAME."] * bool(
        policy.role
    )
    return "\n".join(lines + [_SAMPLING] * policy.sampled)


def _load_exportable(path: Path) -> PolicyData:
    """The policy at `path`, which is refused if ONNX could not repeat what it computes."""
    try:
        policy = load_policy(path, None)
    except NeedsEncoder:
        raise UsageError(
            f"{path} has your own network.encoder, and export knows only the built-in ones.\n"
            "Use it through jm.load(path, encoder=...)."
        ) from None
    if policy.network.matmul != "float32":
        raise UsageError(
            f"{path} has network.matmul={policy.network.matmul}, whose rounding ONNX would not repeat.\n"
            "Train on briefly with init_from=RUN network.matmul=float32, and export that run."
        )
    return policy


def _input_shapes(policy: PolicyData) -> dict[str, jax.ShapeDtypeStruct]:
    """The shape and dtype of each ONNX input, without the batch axis.

    `state` holds the flat carry, and then the code of the previous action.
    """
    interface, array = policy.interface, jax.ShapeDtypeStruct
    state_size = flat_size(policy.actor.empty_carry(1)) + interface.actions.code.itemsize // 4
    inputs = {dotted(part.path): array(part.given, part.leaf.dtype) for part in interface.parts}
    if len(inputs) < len(interface.parts):
        raise UsageError(
            "Two parts of the observation would get the same name in ONNX, since a key holds a dot.\n"
            "Rename that key, and train again."
        )
    inputs |= {"mask": array(interface.actions.mask_shape, bool)} if interface.task.masked else {}
    return inputs | {"state": array((state_size,), np.float32), "reset": array((), bool)}


def _greedy_step(policy: PolicyData, row: dict[str, Array]) -> dict[str, Any]:
    """The ONNX outputs for one `row` of inputs, as in `_input_shapes`. Neither has a batch axis."""
    chex.assert_rank([row["state"], row["reset"]], [1, 0])
    interface, actions = policy.interface, policy.interface.actions
    template, exports = policy.actor.empty_carry(1), AGENTS[policy.agent].exports
    flat_carry, flat_action = jnp.split(row["state"][None], [flat_size(template)], axis=1)
    mask = row.get("mask", jnp.ones(actions.width, bool)).reshape(1, actions.width)
    obs_parts = {part.field: row[dotted(part.path)][None] for part in interface.parts}
    obs = jax_rows.network_obs(interface, obs_parts)
    prev_action = flat_action.reshape(1, *actions.code.shape).astype(actions.code.base)
    inputs = Inputs(obs=obs, mask=mask, prev_action=prev_action, first=row["reset"][None])
    weights, carry = jax.tree.map(jnp.asarray, policy.weights), unflatten_carry(flat_carry, template)
    carry, (distribution, value, returns) = policy.actor.apply(weights, carry, inputs)
    code = distribution.mode()
    state_parts = [flatten_carry(carry, 1), code.reshape(flat_action.shape)]
    next_state = jnp.concatenate(state_parts, axis=1, dtype=jnp.float32)
    action = named_arrays({"action": actions.nest(actions.decode(code, actions.code.base))}, separator=".")
    outputs = action | {"next_state": next_state}
    if "values" in exports and returns:
        atoms, probabilities = returns
        legal = joint_mask(actions, mask) if actions.factored else mask
        outputs["values"] = masked_values(probabilities @ atoms, legal).reshape(1, *actions.counts)
    if "probabilities" in exports and not actions.continuous:
        outputs["probabilities"] = distribution.probabilities().reshape(1, *actions.mask_shape)
    return index(outputs | ({"value": value} if "value" in exports else {}), 0)
