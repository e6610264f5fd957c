"""Convolution layers."""

from typing import Any, ClassVar

from containers.graph.errors import ShapeError
from containers.graph.sizes import differ
from containers.graph.values import Shape, Value
from containers.modules.linear import Weighted
from containers.modules.margins import Padding, margins
from containers.modules.merges import common_dtype, labelled
from containers.modules.module import Module
from containers.modules.settings import Sizes, per_axis, whole
from containers.modules.tracing import Tracer
from containers.ops.convolution import Convolve, Geometry
from containers.ops.copy import cast


class _Convolution(Weighted):
    axes: ClassVar[int]
    takes_channels_first = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        self.in_channels, self.out_channels = whole("in_channels", in_channels), whole("out_channels", out_channels, 0)
        self.kernel_size = per_axis("kernel_size", kernel_size, self.axes)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.groups = dividing(groups, in_channels, out_channels)
        super().__init__((self.out_channels, self.in_channels // self.groups, *self.kernel_size), bias)
        geometry_of(self, self.kernel_size, self.kernel_size)

    def lower(self, tracer: Tracer, x: Any) -> Value:
        return _convolved(tracer, self, *self._operands(tracer, x))


def dividing(groups: int, in_channels: int, out_channels: int) -> int:
    if in_channels % whole("groups", groups) or out_channels % groups:
        raise ValueError(f"groups={groups} must divide both in_channels={in_channels} and out_channels={out_channels}")
    return int(groups)


def geometry_of(layer: Any, kernel: Shape, size: Shape) -> Geometry:
    """From a layer's stride, padding, dilation and groups, for an input of that size after the channels."""
    stride, dilation = per_axis("stride", layer.stride, len(kernel)), per_axis("dilation", layer.dilation, len(kernel))
    if layer.padding == "same" and max(stride) > 1:
        raise ValueError(f"padding='same' needs a stride of 1, not {layer.stride}; 'same_upper' takes any")
    padding = 0 if layer.padding == "valid" else "same_upper" if layer.padding == "same" else layer.padding
    extents = tuple(step * (length - 1) + 1 for length, step in zip(kernel, dilation, strict=True))
    return Geometry(kernel, stride, margins(padding, size, extents, stride), dilation, layer.groups)


def _convolved(tracer: Tracer, layer: Any, x: Value, weight: Value, bias: Value | None) -> Value:
    size = (x if x.rank == weight.rank else weight).shape[2:]  # the operation says what is wrong with another rank
    return tracer.graph.add(Convolve(geometry_of(layer, weight.shape[2:], size)), x, None, weight, bias, None, None)


class Conv2d(_Convolution):
    """A convolution of (N, C, H, W). `padding` is in zeros, and may be "same" or "valid".

    Beyond PyTorch, it may be a (before, after) pair for each axis, or for any stride "same_upper" or "same_lower".
    """

    axes = 2


class Conv1d(_Convolution):
    """A convolution of (N, C, L). `padding` is as in `Conv2d`."""

    axes = 1


class Convolution(Module):
    """A convolution over one or two axes by filters that are computed. It takes (x, weight) or (x, weight, bias)."""

    def __init__(self, stride: Sizes = 1, padding: Padding = 0, dilation: Sizes = 1, groups: int = 1) -> None:
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, whole("groups", groups)

    def lower(self, tracer: Tracer, x: Any) -> Value:
        parts = list(labelled(x).values())
        if len(parts) not in (2, 3) or parts[1].rank not in (3, 4) or parts[1].shape[0] % self.groups:
            raise ShapeError(f"expects x, filters for {self.groups} groups and perhaps a bias, but got {parts}")
        dtype = common_dtype(tracer, parts, needs_floats=True)
        x, weight, *bias = (cast(tracer.graph, part, dtype) for part in parts)
        return self._applied(tracer, x, weight, bias[0] if bias else None)

    def _applied(self, tracer: Tracer, x: Value, weight: Value, bias: Value | None) -> Value:
        if bias and differ(bias.shape, weight.shape[:1]):
            raise ShapeError(f"a bias of shape {bias.shape} does not fit a weight of shape {weight.shape}")
        return _convolved(tracer, self, x, weight, bias)
