"""Element-wise operations and products, which broadcast as in NumPy."""

import copy
import math
from typing import Any

import numpy as np

from containers.formats.wiring.builder import Wiring, layer_name
from containers.formats.wiring.operands import (
    Held,
    Operand,
    dtype_of,
    has_sizes,
    known,
    number,
    rank_of,
    require_sane,
    settled,
)
from containers.formats.wiring.shapes import at_rank, inverse, made_by, permute, reshape, turn_of
from containers.graph.sizes import Size
from containers.graph.values import Array
from containers.modules.activations import Sigmoid, SiLU
from containers.modules.elementary import Cast, Compare, DivideWhole, Sqrt, Where
from containers.modules.linear import Linear, Weighted
from containers.modules.measuring import Arange
from containers.modules.merges import Add, Divide, Multiply
from containers.modules.module import Module
from containers.modules.products import MatMul
from containers.modules.rectifiers import Clip, ReLU6
from containers.modules.symbols import Symbol


def pointwise(w: Wiring, module: Module, *operands: Operand | float) -> Any:
    """An activation, or an arithmetic merge of operands of any ranks."""
    order = turn_of(*operands)
    given = [permute(w, at_rank(w, x, len(order)), inverse(order)) if rank_of(x) else x for x in operands]  # type: ignore[arg-type]
    return permute(w, w.call(module, *given), order)


def cast(w: Wiring, x: Operand, dtype: Any) -> Any:
    return x if dtype_of(x) == dtype else pointwise(w, Cast(dtype), x)


def add(w: Wiring, a: Operand | float, b: Operand | float) -> Any:
    """A weight that is added to each channel of a layer without a bias becomes its bias."""
    return _with_bias(w, a, b) or _with_bias(w, b, a) or pointwise(w, Add(), a, b)


def _with_bias(w: Wiring, y: Any, bias: Any) -> Any:
    if not isinstance(y, Symbol) or not isinstance(bias, Held) or rank_of(bias) > rank_of(y):
        return None
    order = turn_of(y)
    unturned = permute(w, y, inverse(order))
    if not (made := made_by(unturned, Weighted)) or made[0].bias is not None or bias.dtype != y.dtype:
        return None
    layer, x = copy.copy(made[0]), made[1]
    channels, axis = layer.weight.shape[0], len(order) - 1 if isinstance(layer, Linear) else 1
    if at_rank(w, bias, len(order)).shape != tuple(channels if own == axis else 1 for own in order):
        return None
    layer.bias = type(layer.weight)(np.zeros(channels))
    name = layer_name(bias.source.name) if bias.source.name.endswith(".bias") else unturned.step.name
    result = w.layer(layer, x, name, weight=layer.weight, bias=reshape(w, bias, (channels,)))
    return result and permute(w, result, order)


def multiply(w: Wiring, a: Operand | float, b: Operand | float) -> Any:
    """x * sigmoid(x) is a `SiLU`, and x * 1 is x."""
    for x, gate in ((a, b), (b, a)):
        if (
            isinstance(x, Symbol)
            and isinstance(gate, np.ndarray)
            and (gate.shape, gate.dtype) == ((), x.dtype)
            and gate == 1
        ):
            return x
        if isinstance(x, Symbol) and isinstance(gate, Symbol) and (order := turn_of(x)) == turn_of(gate):
            made = made_by(permute(w, gate, inverse(order)), Sigmoid)
            if made and made[1] is permute(w, x, inverse(order)):
                return pointwise(w, SiLU(), x)
    return pointwise(w, Multiply(), a, b)


def divide(w: Wiring, a: Operand, b: Operand) -> Any:
    """Integers give an integer, rounded toward zero."""
    return pointwise(w, Divide() if "f" in (dtype_of(a).kind, dtype_of(b).kind) else DivideWhole(), a, b)


def clip(w: Wiring, x: Operand, low: float | None, high: float | None) -> Any:
    return pointwise(w, ReLU6() if (low, high) == (0, 6) else Clip(low, high), x)


def root(w: Wiring, squares: Operand) -> Any:
    """Of a sum of squares. As for PyTorch's norms, 0 has no gradient, where the plain root's would be infinite."""
    is_zero = pointwise(w, Compare("equal"), squares, 0)
    safe = pointwise(w, Where(), is_zero, np.ones((), dtype_of(squares)), squares)
    return pointwise(w, Where(), is_zero, np.zeros((), dtype_of(squares)), pointwise(w, Sqrt(), safe))


def linear(w: Wiring, x: Operand, weight: Operand, bias: Operand | None = None, name: str | None = None) -> Any:
    """x @ weight.T + bias."""
    own = bias if bias is not None and bias.shape == weight.shape[:1] and not isinstance(bias, Symbol) else None
    y = None
    if isinstance(x, Symbol) and not isinstance(weight, Symbol) and rank_of(weight) == 2 and x.dtype == weight.dtype:
        y = w.layer(Linear(weight.shape[1], weight.shape[0], own is not None), x, name, weight=weight, bias=own)
    if y is None:
        y, own = w.call(MatMul(), x, permute(w, weight, (1, 0))), None
    return y if bias is own else add(w, y, bias)  # type: ignore[arg-type]


def matmul(w: Wiring, a: Operand, b: Operand) -> Any:
    """As `np.matmul`. By a matrix of weights, it is a `Linear`."""
    if isinstance(b, Held) and rank_of(b) == 2 and rank_of(a) and (weight := b.permuted((1, 0))):
        return linear(w, a, weight)
    return w.call(MatMul(), a, b)


def arange(w: Wiring, start: Operand, stop: Operand, step: Operand) -> Any:
    """As `np.arange`. Of whole numbers, the bounds may be unknown sizes."""
    first, last, stride = known(start, "the start").item(), known(stop, "the limit").item(), number(step, "the step")
    if not isinstance(first, Size) and not isinstance(last, Size):
        require_sane([count := max(math.ceil((last - first) / stride), 0)], dtype_of(step))
        return np.asarray(first + np.arange(count) * stride, dtype_of(step))
    y = w.measured(Arange, None, [(last - first + stride - (1 if stride > 0 else -1)) // stride])
    y = y if stride == 1 else multiply(w, y, stride)
    return cast(w, y if first == 0 else add(w, y, start), dtype_of(step))


def product_of(array: Array, axes: tuple[int, ...] | None, keepdims: bool) -> Array:
    """Of a constant, or a shape."""
    kept = np.asarray(array.prod(axes, array.dtype, keepdims=True), array.dtype)
    product = kept if keepdims else kept.squeeze(axes)
    return settled(product) if has_sizes(product) else product
