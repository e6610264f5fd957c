"""Taking part of an array, putting one among zeros, and reversing axes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from containers.graph.cuts import Cut, RowAxes, Shard, first_axis
from containers.graph.graph import Emitter, Gradients, Graph, Node, Op
from containers.graph.values import Array, Shape, Spec, Value, resized
from containers.graph.views import Layout, View
from containers.kernels.sums import zero
from containers.ops.aliasing import Window
from containers.ops.copy import emit_copy


class Box(NamedTuple):
    """For each axis: where it starts, how many elements it has, and its step, which is positive."""

    starts: Shape
    sizes: Shape
    steps: Shape

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(start, start + size * step, step) for start, size, step in zip(*self, strict=True))

    def spans(self, shape: Shape, axes: RowAxes) -> Cut | None:
        """The cut along an axis that it takes whole."""
        return Cut(axes, [axis]) if self.sizes[axis := first_axis(axes)] == shape[axis] else None

    def narrowed(self, cut: Cut, shard: Shard) -> Box:
        return self._replace(sizes=shard.shape(self.sizes, cut.outputs[0]))

    def within(self, whole: View) -> View:
        offset = whole.offset + sum(start * stride for start, stride in zip(self.starts, whole.strides, strict=True))
        strides = tuple(step * stride for step, stride in zip(self.steps, whole.strides, strict=True))
        return whole._replace(shape=self.sizes, strides=strides, offset=offset)


@dataclass(frozen=True)
class Slice(Window):
    box: Box

    def infer(self, x: Value) -> list[Spec]:
        return [Spec(self.box.sizes, x.dtype)]

    def compute(self, x: Array) -> list[Array]:
        return [x[self.box.slices]]

    def look(self, x: View) -> list[View]:
        return [self.box.within(x)]

    def cut(self, node: Node, axes: RowAxes) -> Cut | None:
        return self.box.spans(node.operands[0].shape, axes)

    def piece(self, node: Node, cut: Cut, shard: Shard) -> Op:
        return Slice(self.box.narrowed(cut, shard))

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [graph.add(Pad(self.box, node.operands[0].shape), dy)]


def narrowed(graph: Graph, x: Value, axis: int, start: int, length: int) -> Value:
    if length == x.shape[axis]:
        return x
    return graph.add(Slice(Box(resized((0,) * x.rank, axis, start), resized(x.shape, axis, length), (1,) * x.rank)), x)


@dataclass(frozen=True)
class Pad(Op):
    """Zeros of that shape, with the input in the box."""

    box: Box
    shape: Shape

    writes = (Layout.PACKED,)

    def infer(self, x: Value) -> list[Spec]:
        return [Spec(self.shape, x.dtype)]

    def compute(self, x: Array) -> list[Array]:
        y = np.zeros(self.shape, x.dtype)
        y[self.box.slices] = x
        return [y]

    def cut(self, node: Node, axes: RowAxes) -> Cut | None:
        return self.box.spans(self.shape, axes)

    def piece(self, node: Node, cut: Cut, shard: Shard) -> Op:
        return Pad(self.box.narrowed(cut, shard), shard.shape(self.shape, cut.outputs[0]))

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [graph.add(Slice(self.box), dy)]

    def emit(self, code: Emitter, x: View, y: View) -> None:
        code.call(zero(y.pointer), y.size)
        emit_copy(code, x, self.box.within(y))


@dataclass(frozen=True)
class Flip(Op):
    axes: Shape

    writes = (Layout.ALIKE,)

    def infer(self, x: Value) -> list[Spec]:
        return [x.spec]

    def compute(self, x: Array) -> list[Array]:
        return [np.flip(x, self.axes)]

    def cut(self, node: Node, axes: RowAxes) -> Cut | None:
        return None if (axis := first_axis(axes)) in self.axes else Cut(axes, [axis])

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [graph.add(self, dy)]

    def emit(self, code: Emitter, x: View, y: View) -> None:
        starts = tuple((size - 1) * (axis in self.axes) for axis, size in enumerate(x.shape))
        steps = tuple(-1 if axis in self.axes else 1 for axis in range(len(x.shape)))
        emit_copy(code, Box(starts, x.shape, steps).within(x), y)
