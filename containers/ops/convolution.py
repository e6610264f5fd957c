"""Convolution over one or two axes, and its two gradients."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.graph import Emitter, Gradients, Graph, Node, Op
from containers.graph.sizes import differ
from containers.graph.values import Array, Shape, Spec, Value
from containers.graph.views import Layout, View
from containers.kernels.windows import Images, Sweep
from containers.ops.convolution_plans import Problem, filters_of, images_of
from containers.ops.depthwise_plans import Depthwise
from containers.ops.finishing import UNFINISHED, Finishing
from containers.ops.normalize import normalized
from containers.ops.sums import ChannelSum


class Geometry(NamedTuple):
    """A convolution's settings, with one entry per spatial axis."""

    kernel: Shape
    stride: Shape
    padding: tuple[tuple[int, int], ...]  # before and after
    dilation: Shape
    groups: int

    def output_size(self, size: Shape) -> Shape:
        settings = zip(size, self.kernel, self.stride, self.padding, self.dilation, strict=True)
        return tuple((n + sum(pad) - dilation * (k - 1) - 1) // stride + 1 for n, k, stride, pad, dilation in settings)

    def sweeps(self, size: Shape) -> tuple[Sweep, Sweep]:
        before = (pad[0] for pad in self.padding)
        sweeps = [
            Sweep(1, 1, 0, 1, 1),
            *map(Sweep, self.kernel, self.stride, before, self.dilation, self.output_size(size), strict=True),
        ]
        return sweeps[-2], sweeps[-1]

    def padded(self, x: Array) -> Array:
        return self.grouped(np.pad(x, [(0, 0), (0, 0), *self.padding]))

    def grouped(self, x: Array, axis: int = 1) -> Array:
        return x.reshape(*x.shape[:axis], self.groups, x.shape[axis] // self.groups, *x.shape[axis + 1 :])

    def taps(self, size: Shape) -> Iterator[tuple[Any, Any]]:
        """For each tap: its index in the weights, and the index of what it reads in the padded input."""
        for tap in itertools.product(*map(range, self.kernel)):
            settings = zip(tap, self.dilation, self.stride, self.output_size(size), strict=True)
            yield (..., *tap), (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in settings))


def _problem(
    code: Emitter, source: Images, x: View, y: View, down: Sweep, across: Sweep, groups: int
) -> Problem | Depthwise:
    is_depthwise = 1 < groups == x.shape[1] == y.shape[1]
    return (Depthwise if is_depthwise else Problem)(code, source, x, y, down, across, groups)


def _flops(y: Value, weight: Value) -> int:
    return 2 * y.size * math.prod(weight.shape[1:])


@dataclass(frozen=True)
class Convolve(Finishing):
    """The input may come with a table, to be normalised, and perhaps rectified, as it is read."""

    geometry: Geometry
    rectified: bool = False

    reads = (Layout.CHANNELS, Layout.CHANNELS, Layout.DENSE, Layout.CHANNELS)
    writes = (Layout.CHANNELS,)
    row_input = 0

    def infer(self, x: Value, table: Value | None, weight: Value, *finish: Value | None) -> list[Spec]:
        channels = weight.shape[1] * self.geometry.groups
        if x.rank != weight.rank or differ(x.shape[1], channels):
            raise ShapeError(f"expects (N, {channels}, {'H, W' if weight.rank == 4 else 'L'}), but got {x.shape}")
        size = self.geometry.output_size(x.shape[2:])
        if any(length < 1 for length in size):
            raise ShapeError(f"the input {x.shape} is too small for a kernel of {self.geometry.kernel}")
        return [Spec((x.shape[0], weight.shape[0], *size), x.dtype)]

    def compute(self, x: Array, table: Array | None, weight: Array, *finish: Any) -> list[Array]:
        geometry, size = self.geometry, x.shape[2:]
        padded, filters = geometry.padded(normalized(x, table, self.rectified)), geometry.grouped(weight, 0)
        y = np.zeros((len(x), len(weight), *geometry.output_size(size)), x.dtype)
        for tap, read in geometry.taps(size):
            geometry.grouped(y)[...] += np.einsum("ngi...,goi->ngo...", padded[read], filters[tap])
        return self.finished(y, *finish)

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        x, _, weight, bias = node.inputs[:4]
        assert x is not None
        d_bias = bias and graph.add(ChannelSum(), dy)
        d_weight = graph.add(FilterGradient(self.geometry), x, None, dy)
        return [graph.add(ImageGradient(self.geometry, x.shape[2:]), dy, weight, *UNFINISHED), None, d_weight, d_bias]

    def flops(self, node: Node) -> int:
        weight = node.inputs[2]
        assert weight is not None
        return _flops(node.outputs[0], weight)

    def emit(self, code: Emitter, x: View, table: View | None, weight: View, *rest: View) -> None:
        (*finish, y), groups = rest, self.geometry.groups
        problem = _problem(code, images_of(x, table, self.rectified), x, y, *self.geometry.sweeps(x.shape[2:]), groups)
        problem.convolve(filters_of(weight, groups), self.finish(y.dtype, *finish))


@dataclass(frozen=True)
class ImageGradient(Finishing):
    geometry: Geometry
    size: Shape  # of the input's spatial axes

    reads = (Layout.CHANNELS, Layout.DENSE, Layout.CHANNELS)
    writes = (Layout.CHANNELS,)
    row_input = 0

    @property
    def only_adds(self) -> bool:
        return max(self.geometry.stride) > 1

    def infer(self, dy: Value, weight: Value, *finish: Value | None) -> list[Spec]:
        return [Spec((dy.shape[0], weight.shape[1] * self.geometry.groups, *self.size), dy.dtype)]

    def compute(self, dy: Array, weight: Array, *finish: Any) -> list[Array]:
        geometry, shape = self.geometry, (len(dy), weight.shape[1] * self.geometry.groups, *self.size)
        padded, filters = geometry.padded(np.zeros(shape, dy.dtype)), geometry.grouped(weight, 0)
        for tap, read in geometry.taps(self.size):
            padded[read] += np.einsum("ngo...,goi->ngi...", geometry.grouped(dy), filters[tap])
        inside = (slice(before, before + size) for (before, _), size in zip(geometry.padding, self.size, strict=True))
        return self.finished(padded[(*[slice(None)] * 3, *inside)].reshape(shape), *finish)

    def gradient(self, graph: Graph, node: Node, upstream: Value) -> Gradients:
        """For where it runs forward, as a transposed convolution."""
        x, weight = node.operands
        d_weight = graph.add(FilterGradient(self.geometry), upstream, None, x)
        return [graph.add(Convolve(self.geometry), upstream, None, weight, *UNFINISHED), d_weight]

    def flops(self, node: Node) -> int:
        return _flops(*node.operands[:2])

    def emit(self, code: Emitter, dy: View, weight: View, *rest: View) -> None:
        (*finish, dx), groups, sweeps = rest, self.geometry.groups, self.geometry.sweeps(self.size)
        ending, filters = self.finish(dx.dtype, *finish), filters_of(weight, groups, exchanged=True)
        if self.only_adds:
            return _problem(code, images_of(dy), dy, dx, *sweeps, groups).spread(filters, ending.addend)
        # With stride 1 this is itself a convolution, by the filters turned around.
        down, across = (
            sweep._replace(padding=sweep.dilation * (sweep.size - 1) - sweep.padding, positions=size)
            for sweep, size in zip(sweeps, (1, *self.size)[-2:], strict=True)
        )
        last_tap = filters.first._replace(data=filters.first.data + (filters.taps - 1))
        turned = filters._replace(first=last_tap, tap_step=-1)
        return _problem(code, images_of(dy), dy, dx, down, across, groups).convolve(turned, ending)


@dataclass(frozen=True)
class FilterGradient(Op):
    geometry: Geometry
    rectified: bool = False

    reads = (Layout.CHANNELS,)
    writes = (Layout.DENSE,)

    def infer(self, x: Value, table: Value | None, dy: Value) -> list[Spec]:
        return [Spec((dy.shape[1], x.shape[1] // self.geometry.groups, *self.geometry.kernel), x.dtype)]

    def compute(self, x: Array, table: Array | None, dy: Array) -> list[Array]:
        geometry, axes = self.geometry, "hw"[: x.ndim - 2]
        padded = geometry.padded(normalized(x, table, self.rectified))
        gradient = np.empty((dy.shape[1], x.shape[1] // geometry.groups, *geometry.kernel), x.dtype)
        for tap, read in geometry.taps(x.shape[2:]):
            geometry.grouped(gradient, 0)[tap] = np.einsum(
                f"ngi{axes},ngo{axes}->goi", padded[read], geometry.grouped(dy)
            )
        return [gradient]

    def flops(self, node: Node) -> int:
        return _flops(node.operands[-1], node.outputs[0])

    def emit(self, code: Emitter, x: View, table: View | None, dy: View, gradient: View) -> None:
        sweeps = self.geometry.sweeps(x.shape[2:])
        _problem(code, images_of(x, table, self.rectified), x, dy, *sweeps, self.geometry.groups).differentiate(
            gradient
        )
