"""Element-wise operations in ONNX."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from containers.formats.onnx_export.writer import Operand, Writer
from containers.graph.graph import Node
from containers.graph.values import DType, Value
from containers.ops import curves, elementwise
from containers.ops.broadcast import Expand
from containers.ops.constant import Constant
from containers.ops.interpreted import Choose, Function

_SAME: dict[type, str] = {
    elementwise.Add: "Add",
    elementwise.Subtract: "Sub",
    elementwise.Multiply: "Mul",
    elementwise.Divide: "Div",
    elementwise.Maximum: "Max",
    elementwise.Minimum: "Min",
    elementwise.Tanh: "Tanh",
    elementwise.Sigmoid: "Sigmoid",
    curves.Abs: "Abs",
    curves.Clip: "Clip",
    curves.Erf: "Erf",
    curves.Exp: "Exp",
    curves.Hardswish: "HardSwish",
    curves.Softplus: "Softplus",
    curves.Sqrt: "Sqrt",
    Choose: "Where",
}
_FUNCTIONS = {
    "ceil": "Ceil",
    "cos": "Cos",
    "equal": "Equal",
    "floor": "Floor",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "log": "Log",
    "power": "Pow",
    "rint": "Round",
    "sign": "Sign",
    "sin": "Sin",
}


def _unexpanded(w: Writer, x: Value) -> Value:
    while x in w.producers and isinstance(w.producers[x].op, Expand):
        x = w.producers[x].operands[0]
    return x


def _operands(w: Writer, node: Node) -> list[Value]:
    """ONNX broadcasts by itself, so an operand is expanded only if none has the full size along some axis."""
    small, shape = [_unexpanded(w, x) for x in node.operands], node.outputs[0].shape
    is_reached = all(any(x.shape[axis : axis + 1] == (size,) for x in small) for axis, size in enumerate(shape))
    return small if is_reached else [node.operands[0], *small[1:]]


def _number(w: Writer, x: Value) -> float:
    op = w.producers[x].op
    assert isinstance(op, Constant)
    return float(op.array)


def _gelu(w: Writer, dtype: DType, x: Value, curve: str) -> str:
    return w.add("Mul", w.add("Mul", x, w.add("Add", curve, np.array(1, dtype))), np.array(0.5, dtype))


def _tanh_gelu(w: Writer, dtype: DType, x: Value) -> str:
    cubic = w.add("Add", x, w.add("Mul", w.add("Pow", x, np.array(3, dtype)), np.array(0.044715, dtype)))
    return _gelu(w, dtype, x, w.add("Tanh", w.add("Mul", cubic, np.array(math.sqrt(2 / math.pi), dtype))))


# Each takes the writer, the result's dtype and the operands.
_COMPOSED: dict[type, Callable[..., str]] = {
    elementwise.Relu: lambda w, dtype, x: w.add("Relu", x) if x.is_float else w.add("Max", x, np.array(0, dtype)),
    elementwise.Leak: lambda w, dtype, x, _, slope: w.add("LeakyRelu", x, alpha=_number(w, slope)),
    elementwise.Silu: lambda w, dtype, x: w.add("Mul", x, w.add("Sigmoid", x)),
    elementwise.Gelu: lambda w, dtype, x: _gelu(w, dtype, x, w.add("Erf", w.add("Div", x, np.array(2**0.5, dtype)))),
    elementwise.TanhGelu: _tanh_gelu,
    elementwise.IfTied: lambda w, dtype, share, x, y: w.add("Where", w.add("Equal", x, y), share, np.array(0, dtype)),
    curves.ClipPositive: lambda w, dtype, x, high: w.add("Clip", x, np.array(0, dtype), high),
    curves.Elu: lambda w, dtype, x, alpha: w.add("Elu", x, alpha=_number(w, alpha)),
}


def _function(w: Writer, name: str, *operands: Value) -> str:
    if name in _FUNCTIONS:
        return w.add(_FUNCTIONS[name], *operands)
    if name == "not_equal":
        return w.add("Not", w.add("Equal", *operands))
    if name.startswith("logical_"):
        return w.add(name.removeprefix("logical_").title(), *(w.cast(x, np.dtype(bool)) for x in operands))
    a, b = operands
    rest = _remainder(w, a, b, rounds_down=name in ("floor_divide", "mod"))
    if name in ("fmod", "mod"):
        return rest
    quotient = w.add("Div", w.add("Sub", a, rest), b)
    return w.add("Round", quotient) if a.is_float else quotient


def _remainder(w: Writer, a: Value, b: Value, rounds_down: bool) -> str:
    if not a.is_float:
        return w.add("Mod", a, b) if rounds_down else w.add("Sub", a, w.add("Mul", w.add("Div", a, b), b))
    rest = w.add("Mod", a, b, fmod=1)
    if not rounds_down:
        return rest
    has_wrong_sign = w.add("Less", w.add("Mul", rest, w.add("Sign", b)), np.array(0, a.dtype))
    return w.add("Where", has_wrong_sign, w.add("Add", rest, b), rest)


def _write(w: Writer, node: Node, *_: Operand) -> str:
    op, operands = node.op, _operands(w, node)
    if isinstance(op, Function):
        return _function(w, op.name, *operands)
    if type(op) in _SAME:
        return w.add(_SAME[type(op)], *operands)
    return _COMPOSED[type(op)](w, node.outputs[0].dtype, *operands)


RULES: dict[type, Callable[..., Any]] = dict.fromkeys([*_SAME, *_COMPOSED, Function], _write)
