"""Pooling layers."""

from collections.abc import Sequence
from typing import Any, ClassVar

from containers.graph.errors import ShapeError
from containers.graph.values import Shape, Value
from containers.modules.basic import as_floats
from containers.modules.module import Module
from containers.modules.settings import Sizes, per_axis, whole
from containers.modules.tracing import Tracer, one_array
from containers.ops.pooling import AveragePool, MaxPool, Windows, adaptive_windows, sliding_windows


class _Pool(Module):
    axes: ClassVar[int] = 2
    takes_maximum: ClassVar[bool] = False

    def _windows(self, size: Shape) -> tuple[Windows, ...]:
        raise NotImplementedError

    def lower(self, tracer: Tracer, x: Any) -> Value:
        if one_array(x).rank != self.axes + 2:
            raise ShapeError(f"expects (N, C, {'H, W' if self.axes == 2 else 'L'}), but got {x.shape}")
        if self.takes_maximum:
            return tracer.graph.add(MaxPool(self._windows(x.shape[2:])), x)
        return tracer.graph.add(AveragePool(self._windows(x.shape[2:])), as_floats(tracer, x))


class _SlidingPool(_Pool):
    dilation: Sizes = 1
    count_include_pad = False

    def __init__(self, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, ceil_mode: bool) -> None:
        self.kernel_size, self.padding, self.ceil_mode = kernel_size, padding, ceil_mode
        self.stride = kernel_size if stride is None else stride
        if any(2 * padding > size for size, _, padding, _ in self._settings()):
            raise ValueError(f"padding={padding} must be at most half of kernel_size={kernel_size}")

    def _settings(self) -> list[tuple[int, int, int, int]]:
        size = per_axis("kernel_size", self.kernel_size, self.axes)
        stride = per_axis("stride", self.stride, self.axes)
        padding, dilation = (
            per_axis("padding", self.padding, self.axes, 0),
            per_axis("dilation", self.dilation, self.axes),
        )
        return list(zip(size, stride, padding, dilation, strict=True))

    def _windows(self, size: Shape) -> tuple[Windows, ...]:
        axes = zip(size, self._settings(), strict=True)
        return tuple(sliding_windows(n, *settings, self.ceil_mode, self.count_include_pad) for n, settings in axes)


class MaxPool2d(_SlidingPool):
    """The maximum of each window of (N, C, H, W)."""

    takes_maximum = True

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        self.dilation = dilation
        super().__init__(kernel_size, stride, padding, ceil_mode)


class AvgPool2d(_SlidingPool):
    """The mean of each window of (N, C, H, W)."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        self.count_include_pad = count_include_pad
        super().__init__(kernel_size, stride, padding, ceil_mode)


class _AdaptivePool(_Pool):
    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        self.output_size = tuple(output_size) if isinstance(output_size, Sequence) else (output_size,) * self.axes
        if len(self.output_size) != self.axes:
            raise ValueError(f"output_size must be one number or {self.axes}, not {output_size!r}")
        self._windows((1,) * self.axes)

    def _windows(self, size: Shape) -> tuple[Windows, ...]:
        axes = zip(size, self.output_size, strict=True)
        return tuple(adaptive_windows(n, n if wanted is None else whole("output_size", wanted)) for n, wanted in axes)


class AdaptiveAvgPool2d(_AdaptivePool):
    """Average (N, C, H, W) down to `output_size`, in which None keeps an axis as it is."""


class AdaptiveMaxPool1d(_AdaptivePool):
    """The maxima of (N, C, L) over `output_size` even windows."""

    axes, takes_maximum = 1, True


class AdaptiveMaxPool2d(_AdaptivePool):
    """The maxima of (N, C, H, W) over `output_size` even windows, in which None keeps an axis as it is."""

    takes_maximum = True
