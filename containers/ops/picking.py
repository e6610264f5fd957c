"""Picking elements along an axis: by index, or the largest or smallest."""

from dataclasses import dataclass

import numpy as np

from containers.graph.cuts import Cut, RowAxes, first_axis
from containers.graph.errors import LabelError, ShapeError
from containers.graph.graph import Gradients, Graph, Node
from containers.graph.values import INT64, Array, Shape, Spec, Value
from containers.ops.broadcast import Sum, expanded, filled_like
from containers.ops.elementwise import CountTie, Divide, IfTied
from containers.ops.interpreted import Interpreted


@dataclass(frozen=True)
class Take(Interpreted):
    """As `np.take`. Negative indices count from the end."""

    axis: int

    can_fail = True

    def infer(self, x: Value, indices: Value) -> list[Spec]:
        return [Spec((*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]), x.dtype)]

    def compute(self, x: Array, indices: Array) -> list[Array]:
        size = x.shape[self.axis]
        for wrong in indices[(indices < -size) | (indices >= size)][:1]:
            raise LabelError(f"index {wrong} is out of range for axis {self.axis} of size {size}")
        return [np.take(x, indices, self.axis)]

    def cut(self, node: Node, axes: RowAxes) -> Cut | None:
        own, of_indices = axes
        if own is not None and own != self.axis:
            return Cut([own, None], [own + (node.operands[1].rank - 1) * (own > self.axis)])
        return None if of_indices is None else Cut([None, of_indices], [self.axis + of_indices])

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        x, indices = node.operands
        return [graph.add(PutBack(self.axis, x.shape), dy, indices)]


@dataclass(frozen=True)
class PutBack(Interpreted):
    """Zeros of that shape, with each element added where `Take` found it."""

    axis: int
    shape: Shape

    def infer(self, dy: Value, indices: Value) -> list[Spec]:
        return [Spec(self.shape, dy.dtype)]

    def compute(self, dy: Array, indices: Array) -> list[Array]:
        np.add.at(dx := np.zeros(self.shape, dy.dtype), (*[slice(None)] * self.axis, indices), dy)  # type: ignore[arg-type]
        return [dx]


@dataclass(frozen=True)
class Extreme(Interpreted):
    """The maximum or minimum over some axes, which stay, with size 1. Those that tie share the gradient evenly."""

    axes: Shape
    is_largest: bool

    def infer(self, x: Value) -> list[Spec]:
        if any(x.shape[axis] == 0 for axis in self.axes):
            raise ShapeError(f"cannot pick from an empty axis of {x.shape}")
        return [Spec(tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape)), x.dtype)]

    def compute(self, x: Array) -> list[Array]:
        return [(x.max if self.is_largest else x.min)(self.axes, keepdims=True)]

    def cut(self, node: Node, axes: RowAxes) -> Cut | None:
        return None if (axis := first_axis(axes)) in self.axes else Cut(axes, [axis])

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        (x,) = node.operands
        y = expanded(graph, node.outputs[0], x.shape)
        ties = graph.add(Sum(self.axes), graph.add(CountTie(), filled_like(graph, x, 0), x, y))
        return [graph.add(IfTied(), expanded(graph, graph.add(Divide(), dy, ties), x.shape), x, y)]


class PlaceOfExtreme(Extreme):
    """Along one axis, and the first of those that tie."""

    def infer(self, x: Value) -> list[Spec]:
        return [super().infer(x)[0]._replace(dtype=INT64)]

    def compute(self, x: Array) -> list[Array]:
        return [(x.argmax if self.is_largest else x.argmin)(self.axes[0], keepdims=True)]
