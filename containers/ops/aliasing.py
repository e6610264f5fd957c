"""Operations that move no data, because the memory plan lets their inputs and outputs share it."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from containers.graph.cuts import Cut, RowAxes, Shard, first_axis
from containers.graph.errors import ShapeError
from containers.graph.graph import Free, Gradients, Graph, Node, Op
from containers.graph.sizes import differ, most_known
from containers.graph.values import Array, Shape, Spec, Value, resized
from containers.graph.views import Layout, View
from containers.ops.constant import Constant


class Window(Free):
    """Its outputs are views of its first input."""

    writes = (Layout.ALIKE,)

    @abstractmethod
    def look(self, x: View) -> Sequence[View] | None:
        """The outputs within `x`, or None if that takes a dense `x`."""

    def look_back(self, y: View, x: Value) -> View | None:
        """Where `x` must lie for the only output to be `y`, if anywhere."""
        return None


def _narrowed(whole: View, axis: int, sizes: Sequence[int]) -> list[View]:
    starts = itertools.accumulate(sizes, initial=0)
    return [whole.narrow(axis, start, size) for start, size in zip(starts, sizes, strict=False)]


@dataclass(frozen=True)
class Join(Free):
    """Concatenation. The result is allocated once, and each input is computed straight into its slice."""

    axis: int
    labels: Sequence[str] = field(default=(), compare=False)  # what to call the inputs in an error

    writes = (Layout.ALIKE,)

    def infer(self, *parts: Value) -> list[Spec]:
        first = parts[0]
        for index, part in enumerate(parts):
            if part.rank != first.rank or differ(resized(part.shape, self.axis, 0), resized(first.shape, self.axis, 0)):
                raise ShapeError(
                    f"{self._label(index)} gives {part.shape} but {self._label(0)} gives {first.shape};"
                    f" only axis {self.axis} may differ"
                )
        shape = tuple(map(most_known, *(part.shape for part in parts), strict=True))
        return [Spec(resized(shape, self.axis, sum(part.shape[self.axis] for part in parts)), first.dtype)]

    def _label(self, index: int) -> str:
        return self.labels[index] if self.labels else f"input {index}"

    def compute(self, *parts: Array) -> list[Array]:
        return [np.concatenate(parts, self.axis)]

    def cut(self, node: Node, axes: RowAxes) -> Cut | None:
        return None if (axis := first_axis(axes)) == self.axis else Cut([axis] * len(axes), [axis])

    def slices(self, result: View, parts: Sequence[Value]) -> list[View]:
        return _narrowed(result, self.axis, [part.shape[self.axis] for part in parts])

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return graph.apply(Split(self.axis, tuple(part.shape[self.axis] for part in node.operands)), dy)


@dataclass(frozen=True)
class Split(Window):
    axis: int
    sizes: Shape

    def infer(self, x: Value) -> list[Spec]:
        return [Spec(resized(x.shape, self.axis, size), x.dtype) for size in self.sizes]

    def compute(self, x: Array) -> list[Array]:
        return np.split(x, np.cumsum(self.sizes[:-1], dtype=int), self.axis)

    def look(self, x: View) -> list[View]:
        return _narrowed(x, self.axis, self.sizes)

    def cut(self, node: Node, axes: RowAxes) -> Cut | None:
        return None if (axis := first_axis(axes)) == self.axis else Cut(axes, [axis] * len(self.sizes))

    def gradient(self, graph: Graph, node: Node, *upstream: Value | None) -> Gradients:
        parts = [dy or graph.add(Constant(np.zeros(*y.spec))) for dy, y in zip(upstream, node.outputs, strict=True)]
        return [graph.add(Join(self.axis), *parts)]


@dataclass(frozen=True)
class Reshape(Window):
    shape: Shape

    def infer(self, x: Value) -> list[Spec]:
        if differ(math.prod(self.shape), x.size):
            raise ShapeError(f"cannot reshape {x.shape} to {self.shape}")
        return [Spec(self.shape, x.dtype)]

    def compute(self, x: Array) -> list[Array]:
        return [x.reshape(self.shape)]

    def look(self, x: View) -> list[View] | None:
        y = x.reshape(self.shape)
        return [y] if y else None

    def look_back(self, y: View, x: Value) -> View | None:
        return y.reshape(x.shape)

    def cut(self, node: Node, axes: RowAxes) -> Cut | None:
        outer = math.prod(node.operands[0].shape[: first_axis(axes)])
        starts = [axis for axis in range(len(self.shape)) if math.prod(self.shape[:axis]) == outer]
        return Cut(axes, starts[-1:]) if starts else None

    def piece(self, node: Node, cut: Cut, shard: Shard) -> Op:
        return Reshape(shard.shape(self.shape, cut.outputs[0]))

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [graph.add(Reshape(node.operands[0].shape), dy)]


@dataclass(frozen=True)
class Permute(Window):
    axes: Shape

    @property
    def inverse(self) -> Shape:
        return tuple(map(self.axes.index, range(len(self.axes))))

    def infer(self, x: Value) -> list[Spec]:
        return [Spec(tuple(x.shape[axis] for axis in self.axes), x.dtype)]

    def compute(self, x: Array) -> list[Array]:
        return [x.transpose(self.axes)]

    def look(self, x: View) -> list[View]:
        return [x.permute(self.axes)]

    def look_back(self, y: View, x: Value) -> View:
        return y.permute(self.inverse)

    def cut(self, node: Node, axes: RowAxes) -> Cut:
        return Cut(axes, [self.axes.index(first_axis(axes))])

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [graph.add(Permute(self.inverse), dy)]


@dataclass(frozen=True)
class Detach(Window):
    """The same array, through which no gradient flows."""

    def infer(self, x: Value) -> list[Spec]:
        return [x.spec]

    def compute(self, x: Array) -> list[Array]:
        return [x]

    def look(self, x: View) -> list[View]:
        return [x]

    def cut(self, node: Node, axes: RowAxes) -> Cut:
        return Cut(axes, [first_axis(axes)])


@dataclass(frozen=True)
class Changed(Window):
    """State as it is once the node that gave a token has changed it."""

    def infer(self, state: Value, token: Value) -> list[Spec]:
        return [state.spec]

    def compute(self, state: Array, token: Array) -> list[Array]:
        return [state]

    def look(self, x: View) -> list[View]:
        return [x]


def reshaped(graph: Graph, x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else graph.add(Reshape(shape), x)


def unchanged(graph: Graph, x: Value) -> Value:
    """`x` through a node of its own, so that even a branch that does nothing has something to run."""
    return graph.add(Reshape(x.shape), x)
