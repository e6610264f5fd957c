"""Max and average pooling over the axes after the channels."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from containers.graph.cuts import Cut, RowAxes, first_axis
from containers.graph.graph import Emitter, Gradients, Graph, Node, Op
from containers.graph.values import Array, DType, Shape, Spec, Value
from containers.graph.views import Layout, View, matrix_of
from containers.kernels import pooling as kernels
from containers.kernels.finish import Finish
from containers.kernels.pooling import Spans
from containers.ops.convolution_plans import images_of
from containers.ops.finishing import UNFINISHED, Finishing, finish_of
from containers.ops.windows import Adaptive, Windows


def _pooled(axes: tuple[Windows, ...], x: Value | Array) -> Shape:
    return (*x.shape[:2], *(axis.outputs for axis in axes))


def _each_window(axes: tuple[Windows, ...]) -> Iterator[tuple[Any, Any, Array, Array]]:
    """For each output position: its index, the inputs' index, and their places in the window and weights."""
    for position in itertools.product(*(range(len(axis.ranges)) for axis in axes)):
        ranges = [axis.ranges[index] for axis, index in zip(axes, position, strict=True)]
        offsets = np.meshgrid(*(np.array(window) - window.start for window in ranges), indexing="ij")
        places = np.asarray(np.ravel_multi_index(offsets, [axis.reach for axis in axes]))
        weights = math.prod(
            axis.weights[index][offset] for axis, index, offset in zip(axes, position, offsets, strict=True)
        )
        yield (..., *position), (..., *(slice(w.start, w.stop, w.step) for w in ranges)), places, np.asarray(weights)


def _winner_dtype(axes: tuple[Windows, ...]) -> DType:
    return np.dtype(np.uint8 if math.prod(axis.reach for axis in axes) <= 256 else np.uint32)


def _tables(axis: Windows) -> tuple[Array, ...]:
    first_reader, stop_reader = np.zeros((2, axis.inputs), np.int64)
    for index, window in enumerate(axis.ranges):
        stop_reader[window.start : window.stop] = index + 1
    for index, window in reversed(list(enumerate(axis.ranges))):
        first_reader[window.start : window.stop] = index
    start, stop = (np.array([getattr(window, end) for window in axis.ranges]) for end in ("start", "stop"))
    return start, stop, first_reader, stop_reader, axis.weights


def _emit(
    code: Emitter,
    visit: kernels.Visit,
    axes: tuple[Windows, ...],
    source: View,
    winners: View | None,
    y: View,
    finish: Finish,
) -> None:
    def describe(axis: Windows) -> Spans:
        start, stop, *rest = (code.constant(table).pointer for table in _tables(axis))
        return Spans(axis.inputs, len(axis.ranges), start, stop, axis.ranges[0].step, axis.reach, *rest)

    down, across = describe(axes[0] if len(axes) == 2 else Adaptive(1, 1)), describe(axes[-1])
    places, result = matrix_of(winners, np.dtype(np.uint8)), images_of(y)
    binding = kernels.pool(visit, source.matrix, places, down, across, result, y.shape[1], finish)
    code.call(binding, y.shape[0] * result.height)


def _visits(axes: tuple[Windows, ...], x: Value) -> int:
    return math.prod(x.shape[:2]) * math.prod(sum(map(len, axis.ranges)) for axis in axes)


@dataclass(frozen=True)
class _Pool(Op):
    axes: tuple[Windows, ...]

    reads = writes = (Layout.CHANNELS,)

    def cut(self, node: Node, axes: RowAxes) -> Cut | None:
        return Cut(axes, [axis] * len(node.outputs)) if (axis := first_axis(axes)) < 2 else None


class MaxPool(_Pool):
    """The maxima, and for the gradient the place of each in its window: the first, or the last NaN."""

    def infer(self, x: Value) -> list[Spec]:
        return [Spec(_pooled(self.axes, x), x.dtype), Spec(_pooled(self.axes, x), _winner_dtype(self.axes))]

    def compute(self, x: Array) -> list[Array]:
        y, winners = (np.empty(_pooled(self.axes, x), dtype) for dtype in (x.dtype, _winner_dtype(self.axes)))
        for output, inputs, places, _ in _each_window(self.axes):
            window = x[inputs].reshape(*x.shape[:2], places.size)
            y[output], winners[output] = window.max(-1), places.ravel()[window.argmax(-1)]
        return [y, winners]

    def gradient(self, graph: Graph, node: Node, dy: Value, _: None) -> Gradients:
        return [graph.add(PoolGradient(self.axes), dy, node.outputs[1], *UNFINISHED)]

    def flops(self, node: Node) -> int:
        return 8 * _visits(self.axes, node.outputs[0])

    def emit(self, code: Emitter, x: View, y: View, winners: View) -> None:
        _emit(code, kernels.maximum, self.axes, x, winners, y, finish_of(y.dtype))


class AveragePool(_Pool):
    """A weighted average, which an interpolation is too."""

    def infer(self, x: Value) -> list[Spec]:
        return [Spec(_pooled(self.axes, x), x.dtype)]

    def compute(self, x: Array) -> list[Array]:
        y = np.empty(_pooled(self.axes, x), x.dtype)
        for output, inputs, _, weights in _each_window(self.axes):
            y[output] = (x[inputs] * weights).sum(tuple(range(2, x.ndim)))
        return [y]

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [graph.add(PoolGradient(self.axes), dy, None, *UNFINISHED)]

    def flops(self, node: Node) -> int:
        return 4 * _visits(self.axes, node.outputs[0])

    def emit(self, code: Emitter, x: View, y: View) -> None:
        _emit(code, kernels.average, self.axes, x, None, y, finish_of(y.dtype))


@dataclass(frozen=True)
class PoolGradient(Finishing):
    """Of a max pool, or with no winners of an average."""

    axes: tuple[Windows, ...]

    reads = writes = (Layout.CHANNELS,)

    def _unpooled(self, dy: Value | Array) -> Shape:
        return (*dy.shape[:2], *(axis.inputs for axis in self.axes))

    def infer(self, dy: Value, *others: Value | None) -> list[Spec]:
        return [Spec(self._unpooled(dy), dy.dtype)]

    def compute(self, dy: Array, winners: Array | None, *finish: Any) -> list[Array]:
        dx, spread = np.zeros(self._unpooled(dy), dy.dtype), (..., *[None] * len(self.axes))
        for output, inputs, places, weights in _each_window(self.axes):
            slope = dy[output][spread]
            dx[inputs] += slope * weights if winners is None else np.where(winners[output][spread] == places, slope, 0)
        return self.finished(dx, *finish)

    def flops(self, node: Node) -> int:
        return 8 * _visits(self.axes, node.outputs[0])

    def emit(self, code: Emitter, dy: View, winners: View | None, *rest: View) -> None:
        *finish, dx = rest
        _emit(code, kernels.gradient, self.axes, dy, winners, dx, self.finish(dx.dtype, *finish))
