"""Layers that pool, or upsample, the axes after the channels."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.sizes import Size, unknown
from containers.graph.values import Shape, Value
from containers.modules.basic import as_floats
from containers.modules.margins import Padding, is_even, margins
from containers.modules.module import Module
from containers.modules.settings import Sizes, per_axis, whole
from containers.modules.tracing import Tracer, one_array
from containers.ops.pooling import AveragePool, MaxPool
from containers.ops.windows import Adaptive, Interpolating, Sliding, Windows


class _Pool(Module):
    axes: ClassVar[int] = 2
    takes_maximum: ClassVar[bool] = False
    takes_channels_first = True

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

    def __init__(self, kernel_size: Sizes, stride: Sizes | None, padding: Padding, ceil_mode: bool) -> None:
        self.kernel_size, self.padding, self.ceil_mode = kernel_size, padding, ceil_mode
        self.stride = kernel_size if stride is None else stride
        kernel = per_axis("kernel_size", kernel_size, self.axes)
        for size, (extent, _, sides, _) in zip(kernel, self._settings(kernel), strict=True):
            if is_even(padding) and sum(sides) > size:
                raise ValueError(f"padding={padding} must be at most half of kernel_size={kernel_size}")
            if max(sides) >= extent:
                raise ValueError(f"padding={padding} must be less than kernel_size={kernel_size}")

    def _settings(self, size: Shape) -> list[tuple[int, int, tuple[int, int], int]]:
        """For each axis, the window's extent, stride, padding and dilation."""
        stride, dilation = per_axis("stride", self.stride, self.axes), per_axis("dilation", self.dilation, self.axes)
        kernel = per_axis("kernel_size", self.kernel_size, self.axes)
        extents = tuple(step * (length - 1) + 1 for length, step in zip(kernel, dilation, strict=True))
        return list(zip(extents, stride, margins(self.padding, size, extents, stride), dilation, strict=True))

    def _windows(self, size: Shape) -> tuple[Windows, ...]:
        axes = zip(size, self._settings(size), strict=True)
        return tuple(Sliding.over(n, *settings, self.ceil_mode, self.count_include_pad) for n, settings in axes)


class MaxPool2d(_SlidingPool):
    """The maximum of each window of (N, C, H, W)."""

    takes_maximum = True

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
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
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        self.count_include_pad = count_include_pad
        super().__init__(kernel_size, stride, padding, ceil_mode)


class MaxPool1d(MaxPool2d):
    """The maximum of each window of (N, C, L)."""

    axes = 1


class AvgPool1d(AvgPool2d):
    """The mean of each window of (N, C, L)."""

    axes = 1


class _AdaptivePool(_Pool):
    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        self.output_size = tuple(output_size) if isinstance(output_size, Sequence) else (output_size,) * self.axes
        if len(self.output_size) != self.axes:
            raise ValueError(f"output_size must be one number or {self.axes}, not {output_size!r}")
        self._windows((1,) * self.axes)

    def _windows(self, size: Shape) -> tuple[Windows, ...]:
        axes = zip(size, self.output_size, strict=True)
        return tuple(Adaptive(n, n if wanted is None else whole("output_size", wanted)) for n, wanted in axes)


class AdaptiveAvgPool2d(_AdaptivePool):
    """Average (N, C, H, W) down to `output_size`, in which None keeps an axis as it is."""


class AdaptiveAvgPool1d(_AdaptivePool):
    """Average (N, C, L) down to `output_size`."""

    axes = 1


class AdaptiveMaxPool1d(_AdaptivePool):
    """The maxima of (N, C, L) over `output_size` even windows."""

    axes, takes_maximum = 1, True


class AdaptiveMaxPool2d(_AdaptivePool):
    """The maxima of (N, C, H, W) over `output_size` even windows, in which None keeps an axis as it is."""

    takes_maximum = True


class Upsample(Module):
    """Resize (N, C, L) or (N, C, H, W) to `size`, or by `scale_factor`, in mode "nearest", "linear" or "bilinear"."""

    takes_channels_first = True

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        if (size is None) == (scale_factor is None):
            raise ValueError("give exactly one of size and scale_factor")
        if mode not in ("nearest", "linear", "bilinear") or (mode == "nearest" and align_corners is not None):
            raise ValueError(f"mode must be 'linear', 'bilinear', or 'nearest' without align_corners, not {mode!r}")
        if not (np.asarray(size if scale_factor is None else scale_factor) > 0).all():
            raise ValueError(f"size and scale_factor must be positive, not {scale_factor if size is None else size!r}")
        self.size, self.scale_factor, self.mode, self.align_corners = size, scale_factor, mode, align_corners

    def lower(self, tracer: Tracer, x: Any) -> Value:
        sizes, wanted = one_array(x).shape[2:], np.asarray(self.size or self.scale_factor).ravel().tolist()
        if len(sizes) not in {"nearest": (1, 2), "linear": (1,), "bilinear": (2,)}[self.mode] or len(wanted) not in (
            1,
            len(sizes),
        ):
            raise ShapeError(f"cannot resize {x.shape} to or by {self.size or self.scale_factor} in mode '{self.mode}'")
        windows = []
        for size, own in zip(sizes, wanted * len(sizes), strict=False):
            outputs, factor = (int(own), None) if self.size else (_scaled(size, own), float(own))
            if outputs == size or (outputs == 2 * size and self.mode == "nearest"):  # PyTorch's shortcuts
                factor = None
            windows.append(Interpolating(size, outputs, factor, self.mode != "nearest", bool(self.align_corners)))
        return tracer.graph.add(AveragePool(tuple(windows)), as_floats(tracer, x))


def _scaled(size: Any, factor: float) -> Any:
    if isinstance(size, Size):
        return size * int(factor) if factor == int(factor) else unknown()
    return math.floor(size * factor)
