"""Elementary functions, comparisons and casts of each element."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from containers.graph.errors import ShapeError
from containers.graph.graph import Graph, Op
from containers.graph.values import Value
from containers.modules.activations import OfFloats
from containers.modules.axes import broadcast, named
from containers.modules.basic import as_floats
from containers.modules.merges import Arithmetic, common_dtype, labelled
from containers.modules.module import Module
from containers.modules.tracing import Tracer, one_array
from containers.ops import curves
from containers.ops.aliasing import unchanged
from containers.ops.broadcast import filled_like
from containers.ops.copy import cast
from containers.ops.elementwise import Divide, Multiply
from containers.ops.interpreted import COMPARISONS, CONNECTIVES, Choose, Function


class Exp(OfFloats):
    """e to the power of x."""

    operation = curves.Exp()


class Log(OfFloats):
    """The natural logarithm."""

    operation = Function("log")


class Sqrt(OfFloats):
    """The square root."""

    operation = curves.Sqrt()


class Erf(OfFloats):
    """The error function."""

    operation = curves.Erf()


class Sin(OfFloats):
    """The sine."""

    operation = Function("sin")


class Cos(OfFloats):
    """The cosine."""

    operation = Function("cos")


class Abs(Module):
    """The absolute value."""

    operation: ClassVar[Op] = curves.Abs()

    def lower(self, tracer: Tracer, x: Any) -> Value:
        return tracer.graph.add(self.operation, one_array(x))


class Sign(Abs):
    """-1, 0 or 1."""

    operation = Function("sign")


class Round(Module):
    """To a whole number: the "nearest", with halves to the even one, or "down", or "up"."""

    _FUNCTIONS: ClassVar = {"nearest": "rint", "down": "floor", "up": "ceil"}

    def __init__(self, mode: str = "nearest") -> None:
        self.mode = _one_of("mode", mode, list(self._FUNCTIONS))

    def lower(self, tracer: Tracer, x: Any) -> Value:
        if not one_array(x).is_float:
            return unchanged(tracer.graph, x)
        return tracer.graph.add(Function(self._FUNCTIONS[self.mode]), x)


class Cast(Module):
    """The same numbers in another dtype, as by `astype`."""

    def __init__(self, dtype: DTypeLike) -> None:
        if np.dtype(dtype).kind not in "biuf":
            raise TypeError(f"dtype must be one of real numbers, not {np.dtype(dtype)}")
        self.dtype = np.dtype(dtype).name

    def lower(self, tracer: Tracer, x: Any) -> Value:
        return unchanged(tracer.graph, cast(tracer.graph, one_array(x), np.dtype(self.dtype)))


class Pow(Module):
    """x to a fixed `exponent`. Without one it takes a pair: the base and the exponent."""

    def __init__(self, exponent: float | None = None) -> None:
        self.exponent = None if exponent is None else float(exponent)

    def lower(self, tracer: Tracer, x: Any) -> Value:
        if self.exponent is None:
            return _Power().lower(tracer, x)
        stays_whole = self.exponent >= 0 and self.exponent.is_integer()
        return powered(tracer.graph, one_array(x) if stays_whole else as_floats(tracer, x), self.exponent)


def powered(graph: Graph, x: Value, exponent: float) -> Value:
    """The usual exponents are made of products and roots, which have kernels."""
    if abs(exponent) not in (0.5, 0.75, 1, 2, 3):
        return graph.add(Function("power"), x, filled_like(graph, x, exponent))
    if exponent < 0:
        return graph.add(Divide(), filled_like(graph, x, 1), powered(graph, x, -exponent))
    if exponent > 1:
        return graph.add(Multiply(), x, powered(graph, x, exponent - 1))
    if exponent == 1:
        return unchanged(graph, x)
    root = graph.add(curves.Sqrt(), x)
    return root if exponent == 0.5 else graph.add(Multiply(), root, graph.add(curves.Sqrt(), root))


class _Pair(Arithmetic):
    takes_two = True
    function: str

    def _combine(self, graph: Graph, parts: Sequence[Value], labels: Sequence[str]) -> Value:
        return named(graph.add(Function(self.function), *parts), parts[0].axes)


class _Power(_Pair):
    function = "power"


class Compare(_Pair):
    """Booleans from two arrays, by NumPy's `function`, such as "less", "not_equal" or "logical_and"."""

    def __init__(self, function: str) -> None:
        self.function = _one_of("function", function, (*COMPARISONS, *CONNECTIVES))


class DivideWhole(_Pair):
    """The whole "quotient" of two arrays and its remainder "fmod", or rounding down, "floor_divide" and "mod"."""

    def __init__(self, function: str = "quotient") -> None:
        self.function = _one_of("function", function, ("quotient", "fmod", "floor_divide", "mod"))


class Where(Module):
    """Of (condition, a, b): a where the condition holds, and b elsewhere. They broadcast as in the merges."""

    def lower(self, tracer: Tracer, x: Any) -> Value:
        if len(parts := labelled(x)) != 3:
            raise ShapeError(f"takes a condition and two arrays, but got {len(parts)} inputs")
        graph, (condition, *choices) = tracer.graph, parts.values()
        dtype = common_dtype(tracer, choices, needs_floats=False)
        operands = [cast(graph, condition, np.dtype(bool)), *(cast(graph, choice, dtype) for choice in choices)]
        return graph.add(Choose(), *broadcast(graph, operands, list(parts)))


def _one_of(name: str, value: str, choices: Sequence[str]) -> str:
    if value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}")
    return value
