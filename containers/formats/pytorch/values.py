"""ATen's arithmetic, activations, reductions and products. Each rule takes the wiring, then the arguments."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from containers.formats.pytorch.naming import TorchWiring
from containers.formats.wiring import arithmetic, shapes
from containers.formats.wiring.arithmetic import pointwise
from containers.formats.wiring.operands import Unsupported, rank_of
from containers.graph.sizes import Size
from containers.graph.values import DType
from containers.modules import activations, elementary, rectifiers
from containers.modules.basic import Detach
from containers.modules.merges import Add, Divide, Maximum, Minimum, Multiply, Subtract
from containers.modules.module import Module
from containers.modules.products import Einsum, MatMul
from containers.modules.selecting import ArgMax, ArgMin, ReduceMax, ReduceMin
from containers.modules.shaping import ReduceMean, ReduceSum, Reduction

Rule = Callable[..., Any]
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def dtype_of_tensor(tensor: Any) -> DType:
    """Those that NumPy lacks stand as float32, until the operation that makes them is refused."""
    return np.dtype(name if hasattr(np, name := str(tensor.dtype).removeprefix("torch.")) else "float32")


def operand(x: Any) -> Any:
    return np.array(x, object) if isinstance(x, Size) else x


def promoted(w: TorchWiring, *operands: Any) -> list[Any]:
    """In the result's dtype, since NumPy would widen where PyTorch does not. Python numbers stay as they are."""
    dtype = dtype_of_tensor(w.result)
    return [x if isinstance(x, int | float) else arithmetic.cast(w, operand(x), dtype) for x in operands]


def scaled(w: TorchWiring, x: Any, factor: Any) -> Any:
    if factor == 1:
        return x
    return x * factor if isinstance(x, int | float) else pointwise(w, Multiply(), x, factor)


def _each(make: Callable[..., Module]) -> Rule:
    """The module is made from the arguments after the first."""
    return lambda w, x, *settings, **options: pointwise(w, make(*settings, **options), *promoted(w, x))


def _merge(make: Callable[[], Module]) -> Rule:
    return lambda w, a, b: pointwise(w, make(), *promoted(w, a, b))


def _compare(function: str) -> Rule:
    return lambda w, a, b: pointwise(w, elementary.Compare(function), operand(a), operand(b))


def _of_booleans(rule: Rule) -> Rule:
    def checked(w: TorchWiring, *operands: Any) -> Any:
        if w.result.dtype != torch.bool:
            raise Unsupported("only booleans are supported")
        return rule(w, *operands)

    return checked


def _not(w: TorchWiring, x: Any) -> Any:
    return pointwise(w, elementary.Compare("equal"), x, False)


def _sum_of(kind: type[Module]) -> Rule:
    def rule(w: TorchWiring, a: Any, b: Any, alpha: float = 1) -> Any:
        a, b = promoted(w, a, b)
        return pointwise(w, kind(), a, scaled(w, b, alpha))

    return rule


def _divide(w: TorchWiring, a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    whole = {"floor": "floor_divide", "trunc": "quotient"}.get(rounding_mode or "")
    return pointwise(w, elementary.DivideWhole(whole) if whole else Divide(), *promoted(w, a, b))


def _power(w: TorchWiring, x: Any, exponent: Any) -> Any:
    if isinstance(exponent, int | float):
        return pointwise(w, elementary.Pow(exponent), *promoted(w, x))
    return pointwise(w, elementary.Pow(), *promoted(w, x, exponent))


def clamp(w: TorchWiring, x: Any, low: Any = None, high: Any = None) -> Any:
    if all(isinstance(bound, int | float | None) for bound in (low, high)):
        return pointwise(w, rectifiers.Clip(low, high), *promoted(w, x))
    for kind, bound in (Maximum, low), (Minimum, high):
        x = x if bound is None else pointwise(w, kind(), *promoted(w, x, bound))
    return x


def _elu(w: TorchWiring, x: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    if input_scale != 1:
        raise Unsupported("input_scale must be 1")
    return scaled(w, pointwise(w, rectifiers.ELU(alpha), x), scale)


def _softplus(w: TorchWiring, x: Any, beta: float = 1, threshold: float = 20) -> Any:
    if threshold < 20:
        raise Unsupported(f"threshold={threshold} is below the default")
    return pointwise(w, rectifiers.Softplus(beta), x)


def where(w: TorchWiring, condition: Any, a: Any, b: Any) -> Any:
    return pointwise(w, elementary.Where(), condition, *promoted(w, a, b))


def _convert(w: TorchWiring, x: Any, *_: Any, **__: Any) -> Any:
    if not hasattr(np, str(w.result.dtype).removeprefix("torch.")) or w.result.is_complex():
        raise Unsupported(f"a model cannot hold {w.result.dtype}")
    return x


def reduced(w: TorchWiring, kind: type[Reduction], x: Any, axes: Any = None, keepdim: bool = False) -> Any:
    return shapes.reduce(w, kind, x, [axes] if isinstance(axes, int) else axes or None, keepdim)


def _reduction(kind: type[Reduction]) -> Rule:
    return lambda w, x, axes=None, keepdim=False: reduced(w, kind, promoted(w, x)[0], axes, keepdim)


def _place(kind: type[Reduction]) -> Rule:
    def rule(w: TorchWiring, x: Any, axis: int | None = None, keepdim: bool = False) -> Any:
        return reduced(w, kind, shapes.reshape(w, x, [-1]) if axis is None else x, axis or 0, keepdim)

    return rule


def _extreme(kind: type[Reduction], place: type[Reduction], merge: type[Module]) -> Rule:
    def rule(w: TorchWiring, x: Any, other: Any = None, keepdim: bool = False) -> Any:
        if isinstance(other, int):
            return [reduced(w, own, x, other, keepdim) for own in (kind, place)]
        return reduced(w, kind, x) if other is None else _merge(merge)(w, x, other)

    return rule


def _variance(w: TorchWiring, x: Any, *settings: Any, correction: float | None = None, keepdim: bool = False) -> Any:
    """Its overloads take (unbiased), (axes) or (axes, unbiased, keepdim)."""
    axes, *rest = (None, *settings) if isinstance(settings[0], bool) else settings
    lost, keepdim = int(any(rest[:1])) if rest else 1 if correction is None else correction, keepdim or any(rest[1:])
    deviations = pointwise(w, Subtract(), x, reduced(w, ReduceMean, x, axes, True))
    count = math.prod(x.shape[axis] for axis in axes or range(rank_of(x)))
    total = reduced(w, ReduceSum, pointwise(w, elementary.Pow(2), deviations), axes, keepdim)
    return _divide(w, total, pointwise(w, Subtract(), *promoted(w, count, lost)))


def norm(w: TorchWiring, x: Any, order: float | None = 2, axes: Any = None, keepdim: bool = False) -> Any:
    if order == 1:
        return reduced(w, ReduceSum, pointwise(w, elementary.Abs(), x), axes, keepdim)
    if order not in (2, None):
        raise Unsupported(f"only the norms 1 and 2 are supported, not {order}")
    return arithmetic.root(w, reduced(w, ReduceSum, pointwise(w, elementary.Pow(2), x), axes, keepdim))


def _cosine(w: TorchWiring, a: Any, b: Any, axis: int, eps: float) -> Any:
    rank = max(rank_of(a), rank_of(b))
    units = [w.call(activations.Normalize(axis=axis, eps=eps), shapes.at_rank(w, x, rank)) for x in (a, b)]
    return reduced(w, ReduceSum, pointwise(w, Multiply(), *units), axis)


def _product_plus(w: TorchWiring, addend: Any, a: Any, b: Any, beta: float, alpha: float) -> Any:
    product = scaled(w, w.call(MatMul(), a, b), alpha)
    return pointwise(w, Add(), product, scaled(w, addend, beta)) if beta else product


def _glu(w: TorchWiring, x: Any, axis: int) -> Any:
    value, gate = shapes.split(w, x, 2, axis)
    return pointwise(w, Multiply(), value, pointwise(w, activations.Sigmoid(), gate))


def _mish(w: TorchWiring, x: Any) -> Any:
    return pointwise(w, Multiply(), x, pointwise(w, activations.Tanh(), _softplus(w, x)))


def _einsum(w: TorchWiring, equation: str, operands: Sequence[Any], path: Any = None) -> Any:
    return w.call(Einsum(equation), *operands)


_FUNCTIONS: dict[str, Callable[..., Module]] = {
    "abs": elementary.Abs,
    "ceil": lambda: elementary.Round("up"),
    "cos": elementary.Cos,
    "erf": elementary.Erf,
    "exp": elementary.Exp,
    "floor": lambda: elementary.Round("down"),
    "gelu": activations.GELU,
    "hardsigmoid": rectifiers.Hardsigmoid,
    "hardswish": rectifiers.Hardswish,
    "leaky_relu": activations.LeakyReLU,
    "log": elementary.Log,
    "reciprocal": lambda: elementary.Pow(-1),
    "relu": activations.ReLU,
    "relu6": rectifiers.ReLU6,
    "round": elementary.Round,
    "rsqrt": lambda: elementary.Pow(-0.5),
    "sigmoid": activations.Sigmoid,
    "sign": elementary.Sign,
    "silu": activations.SiLU,
    "sin": elementary.Sin,
    "sqrt": elementary.Sqrt,
    "square": lambda: elementary.Pow(2),
    "tanh": activations.Tanh,
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_CONNECTIVES = "and", "or", "xor"

RULES: dict[str, Rule] = {
    **{name: _each(make) for name, make in _FUNCTIONS.items()},
    **{name: _compare(function) for name, function in _COMPARISONS.items()},
    **{f"logical_{name}": _compare(f"logical_{name}") for name in _CONNECTIVES},
    **{own: _of_booleans(_compare(f"logical_{name}")) for name in _CONNECTIVES for own in (name, f"bitwise_{name}")},
    **dict.fromkeys(("to", "_to_copy", "type_as", "clone", "contiguous", "alias", "lift_fresh_copy"), _convert),
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot"), lambda w, a, b: w.call(MatMul(), a, b)),
    **dict.fromkeys(("addmm", "baddbmm"), _product_plus),
    **dict.fromkeys(("clamp", "clip", "clamp_min"), clamp),
    **dict.fromkeys(("norm", "linalg_vector_norm"), norm),
    "add": _sum_of(Add),
    "amax": _reduction(ReduceMax),
    "amin": _reduction(ReduceMin),
    "argmax": _place(ArgMax),
    "argmin": _place(ArgMin),
    "bitwise_not": _of_booleans(_not),
    "clamp_max": lambda w, x, high: clamp(w, x, None, high),
    "cosine_similarity": _cosine,
    "detach": lambda w, x: w.call(Detach(), x),
    "div": _divide,
    "einsum": _einsum,
    "elu": _elu,
    "floor_divide": lambda w, a, b: _divide(w, a, b, "floor"),
    "fmod": _merge(lambda: elementary.DivideWhole("fmod")),
    "glu": _glu,
    "hardtanh": arithmetic.clip,
    "log_sigmoid": lambda w, x: scaled(w, _softplus(w, scaled(w, x, -1)), -1),
    "log_softmax": lambda w, x, axis, *_: w.call(activations.LogSoftmax(axis), *promoted(w, x)),
    "logical_not": _not,
    "masked_fill": lambda w, x, mask, value: where(w, mask, value, x),
    "max": _extreme(ReduceMax, ArgMax, Maximum),
    "maximum": _merge(Maximum),
    "mean": _reduction(ReduceMean),
    "min": _extreme(ReduceMin, ArgMin, Minimum),
    "minimum": _merge(Minimum),
    "mish": _mish,
    "mul": lambda w, a, b: arithmetic.multiply(w, *promoted(w, a, b)),
    "neg": lambda w, x: scaled(w, x, -1),
    "pow": _power,
    "remainder": _merge(lambda: elementary.DivideWhole("mod")),
    "rsub": lambda w, a, b, alpha=1: _sum_of(Subtract)(w, b, a, alpha),
    "selu": lambda w, x: _elu(w, x, _SELU_ALPHA, _SELU_SCALE),
    "softmax": lambda w, x, axis, *_: w.call(activations.Softmax(axis), *promoted(w, x)),
    "softplus": _softplus,
    "std": lambda w, *given, **options: arithmetic.root(w, _variance(w, *given, **options)),
    "sub": _sum_of(Subtract),
    "sum": _reduction(ReduceSum),
    "var": _variance,
    "where": where,
}
