"""Functions of each element, or of each line along one axis."""

from typing import Any, ClassVar

from containers.graph.errors import ShapeError
from containers.graph.graph import Graph, Op
from containers.graph.values import Value
from containers.modules.axes import Axis, axis_within, chosen_axis, permuted
from containers.modules.basic import as_floats
from containers.modules.module import Module
from containers.modules.settings import real
from containers.modules.tracing import Tracer, one_array
from containers.ops import elementwise, rowwise
from containers.ops.aliasing import reshaped
from containers.ops.broadcast import filled_like


class ReLU(Module):
    """max(x, 0). `inplace` is accepted as in PyTorch, but memory is reused wherever that is safe in any case."""

    def __init__(self, inplace: bool = False) -> None:
        pass

    def lower(self, tracer: Tracer, x: Any) -> Value:
        return tracer.graph.add(elementwise.Relu(), one_array(x))


class LeakyReLU(Module):
    """x where it is positive, and `negative_slope` times x elsewhere."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = float(negative_slope)

    def lower(self, tracer: Tracer, x: Any) -> Value:
        x = as_floats(tracer, x)
        return tracer.graph.add(elementwise.Leak(), x, x, filled_like(tracer.graph, x, self.negative_slope))


class OfFloats(Module):
    operation: ClassVar[Op]

    def lower(self, tracer: Tracer, x: Any) -> Value:
        return tracer.graph.add(self.operation, as_floats(tracer, x))


class Tanh(OfFloats):
    """The hyperbolic tangent."""

    operation = elementwise.Tanh()


class Sigmoid(OfFloats):
    """1 / (1 + exp(-x))."""

    operation = elementwise.Sigmoid()


class SiLU(OfFloats):
    """x * sigmoid(x)."""

    operation = elementwise.Silu()

    def __init__(self, inplace: bool = False) -> None:
        pass


class GELU(Module):
    """x times the normal distribution's share below x, or with `approximate="tanh"` the usual formula for that."""

    def __init__(self, approximate: str = "none") -> None:
        if approximate not in ("none", "tanh"):
            raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
        self.approximate = approximate

    def lower(self, tracer: Tracer, x: Any) -> Value:
        operation = elementwise.TanhGelu() if self.approximate == "tanh" else elementwise.Gelu()
        return tracer.graph.add(operation, as_floats(tracer, x))


def along(graph: Graph, operation: rowwise.Rowwise, x: Value, axis: int) -> Value:
    """Apply an operation that works along axis 1 to another axis."""
    if x.rank == 1:
        return reshaped(graph, graph.add(operation, reshaped(graph, x, (1, *x.shape))), x.shape)
    order = [other for other in range(x.rank) if other != axis]
    order.insert(1, axis)
    return permuted(graph, graph.add(operation, permuted(graph, x, order)), [*map(order.index, range(x.rank))])


class Softmax(Module):
    """exp(x) over its sum along `axis`."""

    operation: ClassVar[rowwise.Rowwise] = rowwise.Softmax()

    def __init__(self, axis: Axis | None = None, *, dim: Axis | None = None) -> None:
        self.axis = None if axis is None and dim is None else chosen_axis(axis, dim)

    def lower(self, tracer: Tracer, x: Any) -> Value:
        if self.axis is None and one_array(x).rank > 2:
            raise ShapeError(f"needs an axis for an input of shape {x.shape}, since libraries differ on the default")
        axis = axis_within(-1 if self.axis is None else self.axis, one_array(x))
        return along(tracer.graph, self.operation, as_floats(tracer, x), axis)


class LogSoftmax(Softmax):
    """The logarithm of `Softmax`, without its rounding."""

    operation = rowwise.LogSoftmax()


class Normalize(Module):
    """Scale each line along `axis` to a Euclidean length of 1. One shorter than `eps` is divided by that."""

    def __init__(self, p: float = 2, axis: Axis = 1, eps: float = 1e-12, *, dim: Axis | None = None) -> None:
        if p != 2:
            raise ValueError(f"only the Euclidean length, p=2, is offered, not p={p!r}")
        self.axis, self.eps = chosen_axis(axis, dim), real("eps", eps)

    def lower(self, tracer: Tracer, x: Any) -> Value:
        return along(tracer.graph, rowwise.Unit(float(self.eps)), as_floats(tracer, x), axis_within(self.axis, x))
