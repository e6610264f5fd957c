"""TensorFlow's convolutions, pools, norms and resizing, in either data format."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from containers.formats.tensorflow_import.table import OPERATIONS
from containers.formats.wiring import layers, shapes
from containers.formats.wiring.arithmetic import cast
from containers.formats.wiring.builder import Wiring
from containers.formats.wiring.operands import Operand, Unsupported, dtype_of, known, rank_of, require_sane
from containers.formats.wiring.resizing import Stretch, resize
from containers.graph.sizes import Size
from containers.modules.normalization import LocalResponseNorm

Format = Literal["NHWC", "NCHW"]
Padding = Literal["SAME", "VALID", "EXPLICIT"]
Ints = Sequence[int]
_ONES = (1, 1, 1, 1)


def _on_images(w: Wiring, x: Operand, data_format: str, apply: Callable[[Any], Any]) -> Any:
    if rank_of(x) != 4:
        raise Unsupported(f"it takes images with four axes, but the shape is {x.shape}")
    return apply(x) if data_format == "NCHW" else layers.with_channels_last(w, x, apply)


def _spatial(name: str, values: Sequence[Any], data_format: str, idle: Any = 1) -> list[Any]:
    """Those for the height and the width."""
    by_axis = dict(zip(data_format, values, strict=False))
    if len(values) != 4 or by_axis["N"] != idle or by_axis["C"] != idle:
        raise Unsupported(f"{name}={list(values)} must have four entries, and leave the batch and channels alone")
    return [by_axis["H"], by_axis["W"]]


def _padding(padding: str, explicit: Ints, data_format: str) -> Any:
    if padding != "EXPLICIT":
        return "same_upper" if padding == "SAME" else (0, 0)
    return _spatial("explicit_paddings", list(zip(explicit[::2], explicit[1::2], strict=True)), data_format, (0, 0))


def _convolution(arranged: Callable[[Wiring, Operand], Any]) -> Any:
    def translate(
        w: Wiring,
        x: Operand,
        filters: Operand,
        *,
        strides: Ints,
        padding: Padding,
        explicit_paddings: Ints = (),
        data_format: Format = "NHWC",
        dilations: Ints = _ONES,
    ) -> Any:
        stride, dilation = _spatial("strides", strides, data_format), _spatial("dilations", dilations, data_format)
        weight, sides = arranged(w, filters), _padding(padding, explicit_paddings, data_format)

        def convolve(images: Any) -> Any:
            groups = 1 if isinstance(images.shape[1], Size) else max(images.shape[1] // weight.shape[1], 1)
            return layers.convolution(w, images, weight, None, stride, sides, dilation, groups)

        return _on_images(w, x, data_format, convolve)

    return translate


OPERATIONS.update(
    Conv2D=_convolution(lambda w, filters: shapes.permute(w, filters, (3, 2, 0, 1))),
    DepthwiseConv2dNative=_convolution(
        lambda w, filters: shapes.reshape(w, shapes.permute(w, filters, (2, 3, 0, 1)), (-1, 1, *filters.shape[:2]))
    ),
)


@OPERATIONS.of("Conv2DBackpropInput")
def _transposed_convolution(
    w: Wiring,
    shape: Operand,
    filters: Operand,
    x: Operand,
    *,
    strides: Ints,
    padding: Literal["SAME", "VALID"],
    explicit_paddings: Ints = (),
    data_format: Format = "NHWC",
    dilations: Ints = _ONES,
) -> Any:
    stride, dilation = _spatial("strides", strides, data_format), _spatial("dilations", dilations, data_format)
    weight = shapes.permute(w, filters, (3, 2, 0, 1))
    wanted = dict(zip(data_format, known(shape, "the output's shape").tolist(), strict=True))

    def spread(images: Any) -> Any:
        axes = zip(images.shape[2:], stride, dilation, weight.shape[2:], (wanted["H"], wanted["W"]), strict=True)
        spare = [(n - 1) * step + gap * (kernel - 1) + 1 - size for n, step, gap, kernel, size in axes]
        if any(isinstance(n, Size) or (n > 0 and padding == "VALID") for n in spare) or wanted["C"] != weight.shape[1]:
            raise Unsupported(f"the output's shape, {list(wanted.values())}, does not follow from the input's")
        sides = [(max(n, 0) // 2, max(n + 1, 0) // 2) for n in spare]
        return layers.transposed_convolution(
            w, images, weight, None, stride, sides, dilation, [max(-n, 0) for n in spare]
        )

    return _on_images(w, x, data_format, spread)


def _pool(apply: Callable[..., Any], *settings: Any) -> Any:
    def translate(
        w: Wiring,
        x: Operand,
        *,
        ksize: Ints,
        strides: Ints,
        padding: Padding,
        explicit_paddings: Ints = (),
        data_format: Format = "NHWC",
    ) -> Any:
        kernel, stride = _spatial("ksize", ksize, data_format), _spatial("strides", strides, data_format)
        sides = _padding(padding, explicit_paddings, data_format)
        return _on_images(w, x, data_format, lambda images: apply(w, images, kernel, stride, sides, *settings))

    return translate


OPERATIONS.update(MaxPool=_pool(layers.max_pool, (1, 1)), AvgPool=_pool(layers.average_pool))


@OPERATIONS.of("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _batch_norm(
    w: Wiring,
    x: Operand,
    scale: Operand,
    offset: Operand,
    mean: Operand,
    variance: Operand,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: Format = "NHWC",
    is_training: bool = True,
) -> Any:
    """A frozen graph does not keep its momentum, so that is our default."""
    if is_training:
        raise Unsupported("is_training=true is not supported; freeze the graph for inference")
    y = _on_images(
        w, x, data_format, lambda images: layers.batch_norm(w, images, scale, offset, mean, variance, epsilon)
    )
    return cast(w, y, dtype_of(x))


@OPERATIONS.of("LRN")
def _lrn(w: Wiring, x: Operand, *, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5) -> Any:
    size = 2 * depth_radius + 1
    return _on_images(w, x, "NHWC", lambda images: w.call(LocalResponseNorm(size, alpha * size, beta, bias), images))


def _resizing(is_linear: bool) -> Any:
    def translate(
        w: Wiring, x: Operand, size: Operand, *, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> Any:
        coordinates = "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
        rounding = None if is_linear else "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
        require_sane(sizes := known(size, "the size").tolist(), dtype_of(x))
        stretches = {axis + 1: Stretch(x.shape[axis], n, None) for axis, n in zip((1, 2), sizes, strict=True)}
        x = cast(w, x, np.float32) if is_linear else x
        return _on_images(w, x, "NHWC", lambda images: resize(w, images, stretches, coordinates, rounding))

    return translate


OPERATIONS.update(ResizeBilinear=_resizing(is_linear=True), ResizeNearestNeighbor=_resizing(is_linear=False))
