"""Convolution layers."""

from typing import Any, ClassVar

from containers.graph.values import Value
from containers.modules.linear import Weighted
from containers.modules.settings import Sizes, per_axis, whole
from containers.modules.tracing import Tracer
from containers.ops.convolution import Convolve, Geometry


class _Convolution(Weighted):
    axes: ClassVar[int]
    takes_channels_first = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        self.in_channels, self.out_channels = whole("in_channels", in_channels), whole("out_channels", out_channels, 0)
        self.kernel_size = per_axis("kernel_size", kernel_size, self.axes)
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, whole("groups", groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"groups={groups} must divide both in_channels={in_channels} and out_channels={out_channels}"
            )
        super().__init__((self.out_channels, self.in_channels // self.groups, *self.kernel_size), bias)
        self._geometry()

    def _geometry(self) -> Geometry:
        kernel = self.weight.shape[2:]
        stride, dilation = per_axis("stride", self.stride, self.axes), per_axis("dilation", self.dilation, self.axes)
        if self.padding == "same":
            if max(stride) > 1:
                raise ValueError(f"padding='same' needs a stride of 1, not {self.stride}")
            totals = [step * (size - 1) for size, step in zip(kernel, dilation, strict=True)]
        else:
            totals = [
                2 * side for side in per_axis("padding", 0 if self.padding == "valid" else self.padding, self.axes, 0)
            ]
        return Geometry(
            kernel, stride, tuple((total // 2, total - total // 2) for total in totals), dilation, self.groups
        )

    def lower(self, tracer: Tracer, x: Any) -> Value:
        x, weight, bias = self._operands(tracer, x)
        return tracer.graph.add(Convolve(self._geometry()), x, None, weight, bias, None, None)


class Conv2d(_Convolution):
    """A convolution of (N, C, H, W). `padding` is in zeros, and may be "same" or "valid"."""

    axes = 2


class Conv1d(_Convolution):
    """A convolution of (N, C, L). `padding` is in zeros, and may be "same" or "valid"."""

    axes = 1
