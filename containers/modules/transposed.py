"""Transposed convolutions, which are the gradient of a convolution with respect to its input."""

import math
from typing import Any, ClassVar

from containers.graph.errors import ShapeError
from containers.graph.sizes import differ
from containers.graph.stored import Parameter
from containers.graph.values import Shape, Spec, Value
from containers.modules.convolution import Convolution, dividing, geometry_of
from containers.modules.linear import FLOAT32
from containers.modules.margins import Padding
from containers.modules.module import Module
from containers.modules.randomness import uniform_fill
from containers.modules.settings import Sizes, per_axis, whole
from containers.modules.tracing import Tracer, one_array
from containers.ops.aliasing import reshaped
from containers.ops.broadcast import expanded
from containers.ops.convolution import ImageGradient
from containers.ops.copy import cast
from containers.ops.elementwise import Add
from containers.ops.finishing import UNFINISHED


class TransposedConvolution(Convolution):
    """By filters that are computed. It takes (x, weight) or (x, weight, bias)."""

    def __init__(
        self, stride: Sizes = 1, padding: Padding = 0, dilation: Sizes = 1, groups: int = 1, output_padding: Sizes = 0
    ) -> None:
        super().__init__(stride, padding, dilation, groups)
        self.output_padding = output_padding

    def _applied(self, tracer: Tracer, x: Value, weight: Value, bias: Value | None) -> Value:
        return _spread(tracer, self, x, weight, bias)


def _extra(layer: Any, kernel: Shape) -> Shape:
    extra = per_axis("output_padding", layer.output_padding, len(kernel), 0)
    strides = geometry_of(layer, kernel, kernel).stride
    if isinstance(layer.padding, str) or any(own >= stride for own, stride in zip(extra, strides, strict=True)):
        raise ValueError(f"padding must be numbers, and output_padding={layer.output_padding} less than the stride")
    return extra


def _spread(tracer: Tracer, layer: Any, x: Value, weight: Value, bias: Value | None) -> Value:
    if x.rank != weight.rank or differ(x.shape[1], weight.shape[0]):
        raise ShapeError(f"expects (N, {weight.shape[0]}, {'H, W' if weight.rank == 4 else 'L'}), but got {x.shape}")
    graph, kernel = tracer.graph, weight.shape[2:]
    geometry = geometry_of(layer, kernel, kernel)
    settings = zip(x.shape[2:], *geometry[:4], _extra(layer, kernel), strict=True)
    size = tuple(
        (n - 1) * stride - sum(pad) + step * (k - 1) + extra + 1 for n, k, stride, pad, step, extra in settings
    )
    if any(length < 1 for length in (*size, *x.shape[2:])):
        raise ShapeError(f"the input {x.shape} is too small for a padding of {layer.padding}")
    y = graph.add(ImageGradient(geometry, size), x, weight, *UNFINISHED)
    if bias is None:
        return y
    return graph.add(Add(), y, expanded(graph, reshaped(graph, bias, (1, y.shape[1], *[1] * len(size))), y.shape))


class ConvTranspose2d(Module):
    """A transposed convolution of (N, C, H, W). `padding` may also be a (before, after) pair for each axis."""

    axes: ClassVar[int] = 2
    takes_channels_first = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Padding = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
    ) -> None:
        self.in_channels, self.out_channels = whole("in_channels", in_channels), whole("out_channels", out_channels)
        self.kernel_size = per_axis("kernel_size", kernel_size, self.axes)
        self.stride, self.padding, self.output_padding, self.dilation = stride, padding, output_padding, dilation
        self.groups = dividing(groups, in_channels, out_channels)
        _extra(self, self.kernel_size)
        shape = self.in_channels, self.out_channels // groups, *self.kernel_size
        bound = 1 / math.sqrt(math.prod(shape[1:]))
        self.weight = Parameter.planned(Spec(shape, FLOAT32), uniform_fill(bound))
        self.bias = Parameter.planned(Spec((self.out_channels,), FLOAT32), uniform_fill(bound)) if bias else None

    def lower(self, tracer: Tracer, x: Any) -> Value:
        graph, weight, bias = tracer.graph, tracer.read(self.weight), tracer.read_optional(self.bias)
        return _spread(
            tracer, self, cast(graph, one_array(x), weight.dtype), weight, bias and cast(graph, bias, weight.dtype)
        )


class ConvTranspose1d(ConvTranspose2d):
    """A transposed convolution of (N, C, L)."""

    axes = 1
