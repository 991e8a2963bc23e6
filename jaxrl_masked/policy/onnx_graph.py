"""Translating a JAX function of one environment's row into an ONNX graph for a batch of any size.

The function is traced, and what depends on no input is computed here and now. Every other value gets a
leading batch axis, which no operation touches. Integers are int64 inside, the type that ONNX serves best.
"""

import string
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal
from onnx import GraphProto, helper, numpy_helper

from jaxrl_masked.errors import UsageError

OPSET = 18

# The name of a tensor [batch, *shape], or a constant [*shape].
Value = str | np.ndarray

# ONNX's operator for each of JAX's primitives.
_ELEMENTWISE = {
    **{name: name.title() for name in ("add", "sub", "mul", "div", "max", "min", "neg", "abs", "sign")},
    **{name: name.title() for name in ("exp", "log", "sqrt", "tanh", "and", "or", "not")},
    **{"logistic": "Sigmoid", "eq": "Equal", "lt": "Less", "le": "LessOrEqual"},
    **{"gt": "Greater", "ge": "GreaterOrEqual", "stop_gradient": "Identity", "copy": "Identity"},
}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_or": "ReduceMax"}
# The param in which each primitive that calls a jaxpr keeps it.
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


def build_graph(
    function: Callable[[dict[str, Any]], dict[str, Any]], inputs: dict[str, jax.ShapeDtypeStruct]
) -> GraphProto:
    """The ONNX graph of `function`, which takes named arrays shaped as `inputs`, and returns named arrays.

    Each array becomes an input or an output of the same name, with the shape `[batch, *shape]`.
    """
    traced, outputs = jax.make_jaxpr(function, return_shape=True)(inputs)
    builder = _GraphBuilder(next(iter(inputs)))
    results = builder.translate(traced, [builder.cast(name, inputs[name].dtype) for name in sorted(inputs)])
    for name, result in zip(sorted(outputs), results, strict=True):
        builder.nodes.append(helper.make_node("Identity", [builder.batched(result)], [name]))

    def declare(name: str, shape: tuple[int, ...], dtype: Any) -> Any:
        return helper.make_tensor_value_info(name, _onnx_type(dtype), ["batch", *shape])

    graph_inputs = [declare(name, x.shape, x.dtype) for name, x in inputs.items()]
    graph_outputs = [declare(name, x.shape, _inner_dtype(x.dtype)) for name, x in outputs.items()]
    return helper.make_graph(builder.nodes, "policy", graph_inputs, graph_outputs, builder.constants)


class _GraphBuilder:
    """An interpreter of jaxprs that collects ONNX nodes and constants, in place of computing.

    Args:
      any_input: the name of one of the graph's inputs, from which the size of the batch is read
    """

    def __init__(self, any_input: str) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._batch = self.node("Shape", any_input, end=1)

    def node(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """Add a node, and return the name of its result. An operand that is no name becomes a constant."""
        names = [x if isinstance(x, str) else self._add_constant(x) for x in operands]
        result = f"value {len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], result, **attributes))
        return result

    def cast(self, x: str, dtype: Any) -> str:
        """`x` in the type that stands for `dtype` inside the graph."""
        return self.node("Cast", x, to=_onnx_type(_inner_dtype(dtype)))

    def batched(self, x: Value) -> str:
        """`x` as a tensor with the batch axis, along which a constant is repeated."""
        if isinstance(x, str):
            return x
        return self.node("Expand", x[None], self.node("Concat", self._batch, np.array(x.shape, int), axis=0))

    def translate(self, closed_jaxpr: Any, operands: Sequence[Value]) -> list[Value]:
        """Add the nodes that apply a jaxpr to `operands`, and return its results."""
        jaxpr, constants = closed_jaxpr.jaxpr, map(np.asarray, closed_jaxpr.consts)
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *operands], strict=True))

        def read(atom: Any) -> Value:
            array = atom.aval
            if isinstance(atom, Literal):
                return np.asarray(atom.val, array.dtype)
            return values[atom] if array.size else np.zeros(array.shape, array.dtype)

        for equation in _live_equations(jaxpr):
            results = self._equation(equation, list(map(read, equation.invars)))
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _equation(self, equation: Any, operands: list[Value]) -> list[Value]:
        """The results of any equation. Calls are inlined, and operations on constants are computed now."""
        primitive, params = equation.primitive, equation.params
        if primitive.name in _CALLS:
            return self.translate(params[_CALLS[primitive.name]], operands)
        if primitive.name == "cond" and params.get("branches_platforms"):  # take the one for any platform
            return self.translate(params["branches"][params["branches_platforms"].index(None)], operands[1:])
        if not any(isinstance(x, str) for x in operands):
            return list(map(np.asarray, jax.tree.leaves(primitive.bind(*operands, **params))))
        if primitive.name == "split":
            bounds = pairwise(np.cumsum([0, *params["sizes"]]))
            return [self.node("Slice", operands[0], [a], [b], [params["axis"] + 1]) for a, b in bounds]
        return [self._operation(equation, operands)]

    def _operation(self, equation: Any, operands: list[Any]) -> str:
        """The result of an equation that has only one, and that depends on the graph's inputs.

        Constants lack the batch axis, which ONNX's broadcasting adds in front.
        """
        node, name, params, x = self.node, equation.primitive.name, equation.params, operands[0]
        before, after = equation.invars[0].aval, equation.outvars[0].aval
        if name in (*_ELEMENTWISE, "ne", "rem", "select_n"):  # JAX lets a scalar stand beside any shape
            pairs = zip(operands, equation.invars, strict=True)
            operands = [v if atom.aval.ndim else self._reshape(v, (1,) * after.ndim) for v, atom in pairs]
        match name:
            case _ if name in _ELEMENTWISE:
                return node(_ELEMENTWISE[name], *operands)
            case _ if name in _REDUCTIONS and not params["axes"]:  # which to ONNX would mean all of them
                return x
            case _ if name in _REDUCTIONS:
                numbers = self.cast(x, np.int32) if before.dtype == bool else x
                reduced = node(_REDUCTIONS[name], numbers, np.int64(params["axes"]) + 1, keepdims=0)
                return self.cast(reduced, after.dtype)
            case "argmax":
                return node("ArgMax", x, axis=params["axes"][0] + 1, keepdims=0)
            case "convert_element_type":
                return self.cast(x, after.dtype)
            case "ne":
                return node("Not", node("Equal", *operands))
            case "rem":
                return node("Mod", *operands, fmod=1)
            case "rsqrt":
                return node("Reciprocal", node("Sqrt", x))
            case "expm1":
                return node("Sub", node("Exp", x), np.float32(1))
            case "log1p":
                return node("Log", node("Add", x, np.float32(1)))
            case "integer_pow" | "square":
                return node("Pow", x, np.float32(params.get("y", 2)))
            case "select_n" if after.dtype == bool:  # for which runtimes have no Where
                flag, if_false, if_true = operands[:3]
                return node("Or", node("And", flag, if_true), node("And", node("Not", flag), if_false))
            case "select_n":
                return node("Where", operands[0], operands[2], operands[1])
            case "reshape" | "squeeze" if not params.get("dimensions") or name == "squeeze":
                return self._reshape(x, after.shape)
            case "broadcast_in_dim":
                sizes = dict(zip(params["broadcast_dimensions"], before.shape, strict=True))
                aligned = self._reshape(x, [sizes.get(i, 1) for i in range(after.ndim)])
                return node("Expand", aligned, [1, *after.shape])
            case "transpose":
                return node("Transpose", x, perm=[0, *(axis + 1 for axis in params["permutation"])])
            case "slice":
                axes, strides = np.arange(after.ndim) + 1, params["strides"] or [1] * after.ndim
                return node("Slice", x, params["start_indices"], params["limit_indices"], axes, strides)
            case "concatenate" | "stack":
                parts = [self.batched(v) for v in operands if isinstance(v, str) or v.size]
                axis = params.get("dimension", params.get("axis")) + 1
                parts = [node("Unsqueeze", v, [axis]) for v in parts] if name == "stack" else parts
                return node("Concat", *parts, axis=axis)
            case "gather" if not isinstance(operands[1], str):
                # Where each result comes from is found by gathering the flat indices themselves.
                indices = np.arange(before.size, dtype=np.int32).reshape(before.shape)
                indices = equation.primitive.bind(indices, operands[1], **params | {"fill_value": 0})
                return node("Gather", self._reshape(x, [before.size]), indices, axis=1)
            case "gather" if not isinstance(x, str) and params["slice_sizes"] == (1, *before.shape[1:]):
                return self._reshape(node("Gather", x, operands[1], axis=0), after.shape)
            case "gather" if params["slice_sizes"] == (1, *before.shape[1:]):
                return self._reshape(node("GatherND", x, operands[1], batch_dims=1), after.shape)
            case "scatter-add" if before.ndim == 2 and params["dimension_numbers"].update_window_dims == (1,):
                places = node("Expand", self.batched(operands[1]), [1, *equation.invars[2].aval.shape])
                totals, rows = self.batched(x), self.batched(operands[2])
                return node("ScatterElements", totals, places, rows, axis=1, reduction="add")
            case "dot_general":
                return self._dot_general(equation, operands)
            case "conv_general_dilated":
                return self._convolution(equation, *operands)
        fix = "Use it through jm.load."
        raise UsageError(f"This network uses {name}, which export has no ONNX form for.\n{fix}")

    def _dot_general(self, equation: Any, operands: list[Value]) -> str:
        """A MatMul for a dense layer's product, and otherwise an Einsum in which z is the batch axis."""
        summed, paired = equation.params["dimension_numbers"]
        left_rank, right_rank = (atom.aval.ndim for atom in equation.invars)
        by_constant_matrix = not isinstance(operands[1], str) and right_rank <= 2
        if by_constant_matrix and summed == ((left_rank - 1,), (0,)) and not paired[0]:
            return self.node("MatMul", *operands)
        left, right = list(string.ascii_lowercase[:left_rank]), list(string.ascii_uppercase[:right_rank])
        for i, j in zip((*summed[0], *paired[0]), (*summed[1], *paired[1]), strict=True):
            right[j] = left[i]
        result = [left[i] for i in paired[0]] + [x for x in left + right if (left + right).count(x) == 1]
        formula = "z{},z{}->z{}".format(*map("".join, (left, right, result)))
        return self.node("Einsum", *map(self.batched, operands), equation=formula)

    def _convolution(self, equation: Any, image: str, kernel: np.ndarray) -> str:
        """The convolution of an `image` [1, H, W, C] by a `kernel` [3, 3, C, O]. ONNX has channels first."""
        params, before, after = equation.params, equation.invars[0].aval, equation.outvars[0].aval
        x = self.node("Transpose", self._reshape(image, before.shape[1:]), perm=[0, 3, 1, 2])
        pads = np.transpose(params["padding"]).ravel().tolist()
        x = self.node("Conv", x, kernel.transpose(3, 2, 0, 1), pads=pads, strides=params["window_strides"])
        return self._reshape(self.node("Transpose", x, perm=[0, 2, 3, 1]), after.shape)

    def _reshape(self, x: Any, shape: Sequence[int]) -> Any:
        """A tensor as [batch, *shape], or a constant as [*shape]. To ONNX, a size of 0 keeps that axis."""
        return self.node("Reshape", x, [0, *shape]) if isinstance(x, str) else x.reshape(shape)

    def _add_constant(self, value: Any) -> str:
        """Store `value` in the graph, and return its name."""
        array, name = np.asarray(value), f"constant {len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array.astype(_inner_dtype(array.dtype)), name))
        return name


def _live_equations(jaxpr: Any) -> list[Any]:
    """The equations that a jaxpr's results depend on, in their order."""
    needed, live = {x for x in jaxpr.outvars if not isinstance(x, Literal)}, []
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(equation.outvars):
            needed.update(x for x in equation.invars if not isinstance(x, Literal))
            live.append(equation)
    return live[::-1]


def _inner_dtype(dtype: Any) -> Any:
    """The type that stands for `dtype` inside the graph: bool, float32 or int64."""
    return {"b": np.bool_, "f": np.float32}.get(np.dtype(dtype).kind, np.int64)


def _onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
