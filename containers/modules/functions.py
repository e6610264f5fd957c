"""The merges as functions of a tuple. They take arrays, or symbols while a `Model` is being built."""

import functools
from typing import Any

from containers.graph.structures import flatten
from containers.modules.axes import Axis
from containers.modules.merges import Add, Average, Concatenate, Dot, Maximum, Merge, Minimum, Multiply, Stack, Subtract
from containers.modules.products import Einsum
from containers.modules.tracing import Symbolic


@functools.lru_cache(maxsize=64)
def _kept(kind: type[Merge], *settings: Any) -> Merge:
    return kind(*settings)


def _apply(kind: Any, inputs: Any, *settings: Any) -> Any:
    """Calls on arrays share one module, and so its plans."""
    is_symbolic = any(isinstance(leaf, Symbolic) for leaf in flatten(inputs)[0])
    return (kind(*settings) if is_symbolic else _kept(kind, *settings))(inputs)


def concatenate(inputs: Any, axis: Axis = 1, *, dim: Axis | None = None) -> Any:
    """See `Concatenate`."""
    return _apply(Concatenate, inputs, axis if dim is None else dim)


def stack(inputs: Any, axis: Axis = 1, *, dim: Axis | None = None) -> Any:
    """See `Stack`."""
    return _apply(Stack, inputs, axis if dim is None else dim)


def add(inputs: Any) -> Any:
    """See `Add`."""
    return _apply(Add, inputs)


def subtract(inputs: Any) -> Any:
    """See `Subtract`."""
    return _apply(Subtract, inputs)


def multiply(inputs: Any) -> Any:
    """See `Multiply`."""
    return _apply(Multiply, inputs)


def average(inputs: Any) -> Any:
    """See `Average`."""
    return _apply(Average, inputs)


def maximum(inputs: Any) -> Any:
    """See `Maximum`."""
    return _apply(Maximum, inputs)


def minimum(inputs: Any) -> Any:
    """See `Minimum`."""
    return _apply(Minimum, inputs)


def dot(inputs: Any, axis: Axis = -1, normalize: bool = False, *, dim: Axis | None = None) -> Any:
    """See `Dot`."""
    return _apply(Dot, inputs, axis if dim is None else dim, normalize)


def einsum(equation: str, *operands: Any) -> Any:
    """See `Einsum`. The operands come one by one, or as one tuple."""
    return _apply(Einsum, operands[0] if len(operands) == 1 and isinstance(operands[0], tuple) else operands, equation)
