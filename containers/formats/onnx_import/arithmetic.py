"""ONNX's element-wise operations, products and reductions."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from containers.formats.onnx_import.table import OPERATIONS, widened
from containers.formats.wiring import arithmetic, shapes
from containers.formats.wiring.arithmetic import add, cast, multiply, pointwise
from containers.formats.wiring.builder import Wiring
from containers.formats.wiring.operands import Operand, dtype_of, known, number, numbers, rank_of
from containers.graph.values import DType
from containers.modules.activations import GELU, LeakyReLU, ReLU, Sigmoid, SiLU, Tanh
from containers.modules.elementary import (
    Abs,
    Compare,
    Cos,
    DivideWhole,
    Erf,
    Exp,
    Log,
    Pow,
    Round,
    Sign,
    Sin,
    Sqrt,
    Where,
)
from containers.modules.merges import Average, Maximum, Minimum, Subtract
from containers.modules.module import Module
from containers.modules.products import Einsum
from containers.modules.rectifiers import ELU, Hardsigmoid, Hardswish, Softplus
from containers.modules.selecting import ArgMax, ArgMin, ReduceMax, ReduceMin
from containers.modules.shaping import ReduceMean, ReduceSum
from containers.modules.symbols import Symbol


def _plain(make: Callable[..., Module], *settings: Any) -> Callable[..., Any]:
    return lambda w, *operands: pointwise(w, make(*settings), *operands)


def _of_many(kind: type[Module]) -> Callable[..., Any]:
    return lambda w, first, *others: pointwise(w, kind(), first, *others) if others else first


OPERATIONS.update(
    Abs=_plain(Abs),
    Add=add,
    And=_plain(Compare, "logical_and"),
    Ceil=_plain(Round, "up"),
    Cos=_plain(Cos),
    Div=arithmetic.divide,
    Equal=_plain(Compare, "equal"),
    Erf=_plain(Erf),
    Exp=_plain(Exp),
    Floor=_plain(Round, "down"),
    Greater=_plain(Compare, "greater"),
    GreaterOrEqual=_plain(Compare, "greater_equal"),
    HardSwish=_plain(Hardswish),
    Identity=lambda w, x: x,
    IsNaN=lambda w, x: pointwise(w, Compare("not_equal"), x, x),
    Less=_plain(Compare, "less"),
    LessOrEqual=_plain(Compare, "less_equal"),
    Log=_plain(Log),
    MatMul=arithmetic.matmul,
    Max=_of_many(Maximum),
    Mean=_of_many(Average),
    Min=_of_many(Minimum),
    Mish=lambda w, x: multiply(w, x, pointwise(w, Tanh(), pointwise(w, Softplus(), x))),
    Mul=multiply,
    Neg=lambda w, x: multiply(w, x, -1),
    Not=lambda w, x: pointwise(w, Compare("equal"), x, False),
    Or=_plain(Compare, "logical_or"),
    Reciprocal=_plain(Pow, -1),
    Relu=_plain(ReLU),
    Round=_plain(Round),
    Sigmoid=_plain(Sigmoid),
    Sign=_plain(Sign),
    Sin=_plain(Sin),
    Softplus=_plain(Softplus),
    Softsign=lambda w, x: arithmetic.divide(w, x, add(w, pointwise(w, Abs(), x), 1)),
    Sqrt=_plain(Sqrt),
    Sub=_plain(Subtract),
    Sum=lambda w, *terms: functools.reduce(functools.partial(add, w), terms),
    Tanh=_plain(Tanh),
    Where=_plain(Where),
    Xor=_plain(Compare, "logical_xor"),
)


@OPERATIONS.of("Cast")
def _cast(w: Wiring, x: Operand, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Any:
    """The last two concern only floats of 8 bits, which are refused."""
    return cast(w, x, to)


@OPERATIONS.of("CastLike")
def _cast_like(w: Wiring, x: Operand, like: Operand, *, saturate: int = 1, round_mode: str = "up") -> Any:
    return cast(w, x, dtype_of(like))


@OPERATIONS.of("Mod")
def _mod(w: Wiring, a: Operand, b: Operand, *, fmod: Literal[0, 1] = 0) -> Any:
    return pointwise(w, DivideWhole("fmod" if fmod else "mod"), a, b)


@OPERATIONS.of("Pow")
def _pow(w: Wiring, x: Operand, exponent: Operand) -> Any:
    if isinstance(exponent, Symbol) or math.prod(exponent.shape) != 1 or rank_of(exponent) > rank_of(x):
        return cast(w, pointwise(w, Pow(), x, exponent), dtype_of(x))
    return cast(w, pointwise(w, Pow(number(exponent, "the exponent")), x), dtype_of(x))


@OPERATIONS.of("Clip")
def _clip(w: Wiring, x: Operand, min: Any = None, max: Any = None) -> Any:
    if not any(isinstance(bound, Symbol) for bound in (min, max)):
        return arithmetic.clip(w, x, *(None if bound is None else number(bound, "a bound") for bound in (min, max)))
    x = x if min is None else pointwise(w, Maximum(), x, min)
    return x if max is None else pointwise(w, Minimum(), x, max)


@OPERATIONS.of("LeakyRelu")
def _leaky_relu(w: Wiring, x: Operand, *, alpha: float = 0.01) -> Any:
    return pointwise(w, LeakyReLU(alpha), x)


@OPERATIONS.of("PRelu")
def _prelu(w: Wiring, x: Operand, slope: Operand) -> Any:
    above = pointwise(w, ReLU(), x)
    return add(w, above, multiply(w, pointwise(w, Subtract(), x, above), slope))


@OPERATIONS.of("Elu")
def _elu(w: Wiring, x: Operand, *, alpha: float = 1.0) -> Any:
    return pointwise(w, ELU(alpha), x)


@OPERATIONS.of("Selu")
def _selu(w: Wiring, x: Operand, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Any:
    return multiply(w, pointwise(w, ELU(alpha), x), gamma)


@OPERATIONS.of("Gelu")
def _gelu(w: Wiring, x: Operand, *, approximate: Literal["none", "tanh"] = "none") -> Any:
    return pointwise(w, GELU(approximate), x)


@OPERATIONS.of("HardSigmoid")
def _hard_sigmoid(w: Wiring, x: Operand, *, alpha: float = 0.2, beta: float = 0.5) -> Any:
    return pointwise(w, Hardsigmoid(slope=alpha, offset=beta), x)


@OPERATIONS.of("Swish")
def _swish(w: Wiring, x: Operand, *, alpha: float = 1.0) -> Any:
    return pointwise(w, SiLU(), x) if alpha == 1 else multiply(w, x, pointwise(w, Sigmoid(), multiply(w, x, alpha)))


@OPERATIONS.of("Gemm")
def _gemm(
    w: Wiring,
    a: Operand,
    b: Operand,
    c: Operand | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    rank, dtype = rank_of(a), dtype_of(a)
    a = shapes.permute(w, a, (*range(rank - 2), -1, -2)) if transA and rank > 1 else a
    weight, bias = b if transB else shapes.permute(w, b, (1, 0)), c if beta else None
    bias = bias if bias is None or beta == 1 else multiply(w, bias, beta)
    if alpha == 1:
        return cast(w, arithmetic.linear(w, a, weight, bias), dtype)
    y = multiply(w, arithmetic.linear(w, a, weight), alpha)
    return cast(w, y if bias is None else add(w, y, bias), dtype)


@OPERATIONS.of("Einsum")
def _einsum(w: Wiring, *operands: Operand, equation: str) -> Any:
    return w.call(Einsum(equation), *operands)


def _reduction(kind: Any, before: Callable[[], Module] | None = None, after: Callable[..., Any] | None = None) -> Any:
    def translate(w: Wiring, x: Operand, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        chosen = [] if axes is None else numbers(axes, "axes")
        y = pointwise(w, before(), x) if before else x
        y = shapes.reduce(w, kind, y, chosen or None, bool(keepdims)) if chosen or not noop_with_empty_axes else y
        return cast(w, after(w, y) if after else y, dtype_of(x))

    return widened(translate)


OPERATIONS.update(
    ReduceL1=_reduction(ReduceSum, Abs),
    ReduceL2=_reduction(ReduceSum, lambda: Pow(2), arithmetic.root),
    ReduceMax=_reduction(ReduceMax),
    ReduceMean=_reduction(ReduceMean),
    ReduceMin=_reduction(ReduceMin),
    ReduceSum=_reduction(ReduceSum),
    ReduceSumSquare=_reduction(ReduceSum, lambda: Pow(2)),
)


@OPERATIONS.of("ReduceProd")
def _product(w: Wiring, x: Operand, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
    """Exporters use it to count a shape's elements."""
    chosen = () if axes is None else tuple(numbers(axes, "axes"))
    if not chosen and noop_with_empty_axes:
        return x
    return arithmetic.product_of(known(x, "the factors"), chosen or None, bool(keepdims))


def _place(kind: Any) -> Any:
    def translate(w: Wiring, x: Operand, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        if not select_last_index:
            return shapes.reduce(w, kind, x, [axis], bool(keepdims))
        from_end = shapes.reduce(w, kind, shapes.sliced(w, x, {axis: slice(None, None, -1)}), [axis], bool(keepdims))
        return pointwise(w, Subtract(), np.array(x.shape[axis] - 1), from_end)

    return translate


OPERATIONS.update(ArgMax=_place(ArgMax), ArgMin=_place(ArgMin))
