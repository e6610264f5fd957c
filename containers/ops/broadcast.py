"""Broadcasting, and its gradient: sums over any axes."""

import math
from dataclasses import dataclass

import numpy as np

from containers.graph.cuts import SUMMED, Cut, RowAxes, Shard, first_axis
from containers.graph.graph import Emitter, Gradients, Graph, Node, Op, traffic_cost
from containers.graph.values import Array, Shape, Spec, Value
from containers.graph.views import Layout, View, coalesce
from containers.kernels.grid import blocks_of
from containers.kernels.pointers import Matrix
from containers.kernels.rowwise import row_sums
from containers.kernels.sums import column_sums
from containers.ops.aliasing import Window, reshaped
from containers.ops.constant import Constant
from containers.ops.sums import COLUMNS_PER_ITEM, sum_rows


@dataclass(frozen=True)
class Expand(Window):
    """Repeat the axes of size 1, or a scalar, by a stride of 0."""

    shape: Shape

    def infer(self, x: Value) -> list[Spec]:
        return [Spec(self.shape, x.dtype)]

    def compute(self, x: Array) -> list[Array]:
        return [np.broadcast_to(x, self.shape)]

    def look(self, x: View) -> list[View]:
        strides = [stride * (size > 1) for size, stride in zip(x.shape, x.strides, strict=True)]
        return [x._replace(shape=self.shape, strides=tuple(strides or [0] * len(self.shape)))]

    def cut(self, node: Node, axes: RowAxes) -> Cut:
        return Cut(axes, [first_axis(axes)])

    def piece(self, node: Node, cut: Cut, shard: Shard) -> Op:
        return Expand(shard.shape(self.shape, cut.outputs[0]))

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        (x,) = node.operands
        total = graph.add(Sum(tuple(a for a, size in enumerate(self.shape) if not x.rank or x.shape[a] != size)), dy)
        return [reshaped(graph, total, x.shape)]


def expanded(graph: Graph, x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else graph.add(Expand(shape), x)


def filled(graph: Graph, spec: Spec, number: float) -> Value:
    return expanded(graph, graph.add(Constant(np.array(number, spec.dtype))), spec.shape)


def filled_like(graph: Graph, like: Value, number: float) -> Value:
    return filled(graph, like.spec, number)


@dataclass(frozen=True)
class Sum(Op):
    """The axes stay, with size 1."""

    axes: Shape

    reads = writes = (Layout.PACKED,)

    def infer(self, x: Value) -> list[Spec]:
        return [Spec(tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape)), x.dtype)]

    def compute(self, x: Array) -> list[Array]:
        return [x.sum(self.axes, keepdims=True)]

    def cut(self, node: Node, axes: RowAxes) -> Cut:
        return Cut(axes, [SUMMED if (axis := first_axis(axes)) in self.axes else axis])

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [expanded(graph, dy, node.operands[0].shape)]

    def emit(self, code: Emitter, x: View, y: View) -> None:
        """Neighbours in memory are summed as one axis, and such runs one after the other, the longest first."""
        in_memory = sorted(zip(x.strides, x.shape, y.shape, y.strides, strict=True), reverse=True)
        runs = coalesce([(size, (step, kept_step * (kept == size))) for step, size, kept, kept_step in in_memory])
        sizes, summed = [size for size, _ in runs], [index for index, (_, steps) in enumerate(runs) if not steps[1]]
        if not summed:
            sizes, summed = [*sizes, 1], [len(sizes)]
        summed.sort(key=lambda index: -sizes[index])
        for index in summed:
            outer, length, inner = math.prod(sizes[:index]), sizes[index], math.prod(sizes[index + 1 :])
            total = y if index == summed[-1] else code.temporary((outer * inner,), x.dtype)
            _sum_middle(code, x, total, outer, length, inner)
            x, sizes[index] = total, 1


def _sum_middle(code: Emitter, x: View, total: View, outer: int, length: int, inner: int) -> None:
    cost = traffic_cost(outer * length * inner * x.dtype.itemsize)
    if inner == 1 and outer == 1 and length % COLUMNS_PER_ITEM == 0:  # in two steps, so that threads can share it
        parts = code.temporary((length // COLUMNS_PER_ITEM,), x.dtype)
        code.call(row_sums(x.pointer, COLUMNS_PER_ITEM, parts.pointer), parts.size, cost=cost)
        code.call(row_sums(parts.pointer, parts.size, total.pointer), cost=0)
    elif inner == 1:
        code.call(row_sums(x.pointer, length, total.pointer), outer, cost=cost)
    elif outer == 1:
        sum_rows(code, Matrix(x.pointer, inner), length, inner, total, cost)
    else:
        rows, columns = blocks_of(outer * length, length), blocks_of(inner, COLUMNS_PER_ITEM)
        code.call(
            column_sums(Matrix(x.pointer, inner), Matrix(total.pointer, inner), rows, columns),
            outer * columns.blocks,
            cost=cost,
        )
