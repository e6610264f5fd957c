"""TensorFlow's element-wise operations, products and reductions. Many are ONNX's under another name."""

import functools
from typing import Any, Literal

from containers.formats.onnx_import.table import OPERATIONS as ONNX
from containers.formats.onnx_import.table import widened
from containers.formats.tensorflow_import.table import OPERATIONS
from containers.formats.wiring import arithmetic, shapes
from containers.formats.wiring.arithmetic import add, cast, pointwise
from containers.formats.wiring.builder import Wiring
from containers.formats.wiring.operands import Operand, number, rank_of
from containers.graph.values import INT64, DType
from containers.modules.activations import LogSoftmax, Softmax
from containers.modules.basic import Detach
from containers.modules.elementary import Compare, DivideWhole, Erf, Pow
from containers.modules.merges import Subtract
from containers.modules.selecting import ArgMax, ArgMin

_ALIKE = (
    "Abs Add Ceil Cos Div Einsum Elu Erf Exp Floor Greater Identity Less Log Mul Neg Pow Reciprocal Relu Round Selu"
    " Sigmoid Sign Sin Softplus Softsign Sqrt Sub Tanh"
)
_RENAMED = {
    "AddN": "Sum",
    "GreaterEqual": "GreaterOrEqual",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalNot": "Not",
    "LogicalOr": "Or",
    "Maximum": "Max",
    "Minimum": "Min",
    "RealDiv": "Div",
    "SelectV2": "Where",
}
OPERATIONS.update({name: ONNX[name] for name in _ALIKE.split()} | {ours: ONNX[own] for ours, own in _RENAMED.items()})
OPERATIONS.update(
    Equal=lambda w, a, b, *, incompatible_shape_error=True: pointwise(w, Compare("equal"), a, b),
    Erfc=lambda w, x: pointwise(w, Subtract(), 1, pointwise(w, Erf(), x)),
    FloorDiv=lambda w, a, b: pointwise(w, DivideWhole("floor_divide"), a, b),
    FloorMod=lambda w, a, b: pointwise(w, DivideWhole("mod"), a, b),
    IdentityN=lambda w, *inputs: list(inputs),
    LeakyRelu=lambda w, x, *, alpha=0.2: ONNX["LeakyRelu"](w, x, alpha=alpha),
    LogSoftmax=widened(lambda w, x: w.call(LogSoftmax(-1), x)),
    NotEqual=lambda w, a, b, *, incompatible_shape_error=True: pointwise(w, Compare("not_equal"), a, b),
    Relu6=lambda w, x: arithmetic.clip(w, x, 0, 6),
    Rsqrt=lambda w, x: pointwise(w, Pow(-0.5), x),
    Softmax=widened(lambda w, x: w.call(Softmax(-1), x)),
    Square=lambda w, x: pointwise(w, Pow(2), x),
    SquaredDifference=lambda w, a, b: pointwise(w, Pow(2), pointwise(w, Subtract(), a, b)),
    StopGradient=lambda w, x: pointwise(w, Detach(), x),
)


@OPERATIONS.of("Cast")
def _cast(w: Wiring, x: Operand, *, DstT: DType, Truncate: Literal[False] = False) -> Any:
    return cast(w, x, DstT)


@OPERATIONS.of("BiasAdd")
def _bias_add(w: Wiring, x: Operand, bias: Operand, *, data_format: Literal["NHWC", "NCHW"] = "NHWC") -> Any:
    return add(w, x, bias if data_format == "NHWC" else shapes.reshape(w, bias, (-1, *[1] * (rank_of(x) - 2))))


@OPERATIONS.of("MatMul")
def _matmul(w: Wiring, a: Operand, b: Operand, *, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    pairs = (a, transpose_a), (b, transpose_b)
    return arithmetic.matmul(
        w, *(shapes.permute(w, x, (*range(rank_of(x) - 2), -1, -2)) if turns else x for x, turns in pairs)
    )


@OPERATIONS.of("BatchMatMul", "BatchMatMulV2")
def _batch_matmul(w: Wiring, a: Operand, b: Operand, *, adj_x: bool = False, adj_y: bool = False) -> Any:
    return _matmul(w, a, b, transpose_a=adj_x, transpose_b=adj_y)


def _reduction(name: str, w: Wiring, x: Operand, axes: Operand, *, keep_dims: bool = False) -> Any:
    return ONNX[f"Reduce{name}"](w, x, axes, keepdims=keep_dims, noop_with_empty_axes=1)


def _place(kind: Any, w: Wiring, x: Operand, axis: Operand, *, output_type: DType = INT64) -> Any:
    return cast(w, shapes.reduce(w, kind, x, [number(axis, "the axis")], keepdims=False), output_type)


OPERATIONS.update({name: functools.partial(_reduction, name) for name in ("Max", "Mean", "Min", "Prod", "Sum")})
OPERATIONS.update(ArgMax=functools.partial(_place, ArgMax), ArgMin=functools.partial(_place, ArgMin))
