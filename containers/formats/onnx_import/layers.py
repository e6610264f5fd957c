"""ONNX's convolutions, pools, norms and resizing."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from containers.formats.onnx_import.table import OPERATIONS, OnnxWiring, widened
from containers.formats.wiring import layers, shapes
from containers.formats.wiring.arithmetic import add, cast, multiply, pointwise
from containers.formats.wiring.builder import Wiring
from containers.formats.wiring.operands import (
    Operand,
    Unsupported,
    dtype_of,
    known,
    number,
    numbers,
    rank_of,
    require_sane,
    within,
)
from containers.formats.wiring.resizing import Stretch, resize
from containers.graph.sizes import Size, unknown
from containers.modules.activations import LogSoftmax, Normalize, Softmax
from containers.modules.basic import Dropout
from containers.modules.elementary import Pow
from containers.modules.merges import Subtract
from containers.modules.normalization import LocalResponseNorm
from containers.modules.selecting import ReduceMax
from containers.modules.shaping import ReduceMean

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]
Ints = Sequence[int]
Coordinates = Literal["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


def _sweep(x: Operand, strides: Ints, auto_pad: str, pads: Ints, dilations: Ints) -> tuple[Ints, Any, Ints]:
    """The stride, padding and dilation, with their defaults."""
    axes = rank_of(x) - 2
    if auto_pad != "NOTSET" and any(pads):
        raise Unsupported(f"it has both pads and auto_pad={auto_pad}")
    if len(pads) not in (0, 2 * axes):
        raise Unsupported(f"pads={pads} does not fit an input of shape {x.shape}")
    pairs = list(zip(pads[:axes], pads[axes:], strict=True)) or [(0, 0)] * axes
    return strides or [1] * axes, auto_pad.lower() if "SAME" in auto_pad else pairs, dilations or [1] * axes


def _require_kernel(kernel_shape: Ints, weight: Operand) -> None:
    if kernel_shape and tuple(kernel_shape) != weight.shape[2:]:
        raise Unsupported(f"kernel_shape={kernel_shape} is not that of the filters, {weight.shape}")


@OPERATIONS.of("Conv")
def _conv(
    w: Wiring,
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Any:
    _require_kernel(kernel_shape, weight)
    return layers.convolution(w, x, weight, bias, *_sweep(x, strides, auto_pad, pads, dilations), group)


@OPERATIONS.of("ConvTranspose")
def _conv_transpose(
    w: Wiring,
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    auto_pad: Literal["NOTSET", "VALID"] = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Any:
    _require_kernel(kernel_shape, weight)
    sweep, extra = _sweep(x, strides, auto_pad, pads, dilations), output_padding or [0] * (rank_of(x) - 2)
    return layers.transposed_convolution(w, x, weight, bias, *sweep, extra, group)


@OPERATIONS.of("MaxPool")
def _max_pool(
    w: Wiring,
    x: Operand,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> Any:
    """`storage_order` concerns the second output, which is refused."""
    sweep = _sweep(x, strides, auto_pad, pads, dilations)
    return layers.max_pool(w, x, kernel_shape, *sweep, _rounds_up(ceil_mode, auto_pad))


def _rounds_up(ceil_mode: int, auto_pad: str) -> bool:
    if ceil_mode and auto_pad == "VALID":
        raise Unsupported("ceil_mode with auto_pad=VALID is not supported, since runtimes differ on its size")
    return bool(ceil_mode) and auto_pad == "NOTSET"


@OPERATIONS.of("AveragePool")
def _average_pool(
    w: Wiring,
    x: Operand,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Any:
    if set(dilations) - {1}:
        raise Unsupported(f"dilations={dilations} is not supported")
    if "SAME" in auto_pad and any(stride > size + 1 for stride, size in zip(strides, kernel_shape, strict=False)):
        raise Unsupported(f"{auto_pad} is not supported with such gaps between windows, since runtimes differ on it")
    sweep = _sweep(x, strides, auto_pad, pads, dilations)[:2]
    return layers.average_pool(w, x, kernel_shape, *sweep, _rounds_up(ceil_mode, auto_pad), bool(count_include_pad))


OPERATIONS.update(
    GlobalAveragePool=widened(lambda w, x: _mean_from(w, x, 2)),
    GlobalMaxPool=lambda w, x: shapes.reduce(w, ReduceMax, x, range(2, rank_of(x)), keepdims=True),
)


@OPERATIONS.of("BatchNormalization")
def _batch_norm(
    w: Wiring,
    x: Operand,
    scale: Operand,
    bias: Operand,
    mean: Operand,
    variance: Operand,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: Literal[0] = 0,
) -> Any:
    y = layers.batch_norm(w, x, scale, bias, mean, variance, epsilon, round(1 - momentum, 7))
    return cast(w, y, dtype_of(x))


@OPERATIONS.of("InstanceNormalization")
@widened
def _instance_norm(w: Wiring, x: Operand, scale: Operand, bias: Operand, *, epsilon: float = 1e-5) -> Any:
    return layers.group_norm(w, x, scale.shape[0], scale, bias, epsilon)


@OPERATIONS.of("GroupNormalization")
@widened
def _group_norm(
    w: OnnxWiring,
    x: Operand,
    scale: Operand,
    bias: Operand,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    if w.opset < 21:  # it has one scale and bias for each group
        groups = np.arange(x.shape[1]) // (x.shape[1] // num_groups)
        scale, bias = (shapes.gather(w, own, groups) for own in (scale, bias))
    return layers.group_norm(w, x, num_groups, scale, bias, epsilon)


@OPERATIONS.of("LayerNormalization")
@widened
def _layer_norm(
    w: Wiring,
    x: Operand,
    scale: Operand,
    bias: Operand | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
    num_outputs: int,
) -> Any:
    y = layers.layer_norm(w, x, rank_of(x) - within(axis, rank_of(x)), scale, bias, epsilon)
    if num_outputs == 1:
        return y
    mean = _mean_from(w, x, axis)
    statistics = mean, _over_root_mean_square(w, pointwise(w, Subtract(), x, mean), axis, epsilon)
    return [y, *(cast(w, own, np.float32) for own in statistics)]


@OPERATIONS.of("RMSNormalization")
@widened
def _rms_norm(
    w: Wiring, x: Operand, scale: Operand, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    return multiply(w, multiply(w, x, _over_root_mean_square(w, x, axis, epsilon)), scale)


def _mean_from(w: Wiring, x: Operand, axis: int) -> Any:
    return shapes.reduce(w, ReduceMean, x, range(within(axis, rank_of(x)), rank_of(x)), keepdims=True)


def _over_root_mean_square(w: Wiring, x: Operand, axis: int, epsilon: float) -> Any:
    return pointwise(w, Pow(-0.5), add(w, _mean_from(w, pointwise(w, Pow(2), x), axis), epsilon))


@OPERATIONS.of("LpNormalization")
@widened
def _lp_norm(w: Wiring, x: Operand, *, axis: int = -1, p: Literal[2] = 2) -> Any:
    return w.call(Normalize(axis=axis, eps=float(np.finfo(dtype_of(x)).tiny) ** 0.5), x)


@OPERATIONS.of("LRN")
@widened
def _lrn(w: Wiring, x: Operand, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Any:
    return w.call(LocalResponseNorm(size, alpha, beta, bias, ahead=size % 2 == 0), x)


def _softmax(kind: type[Softmax]) -> Any:
    def translate(w: OnnxWiring, x: Operand, *, axis: int | None = None) -> Any:
        """Before opset 13, it spans all axes from `axis` on."""
        axis = within((1 if w.opset < 13 else -1) if axis is None else axis, rank_of(x))
        if w.opset >= 13 or set(x.shape[axis + 1 :]) <= {1}:
            return w.call(kind(axis), x)
        return shapes.reshape(w, w.call(kind(-1), shapes.reshape(w, x, (*x.shape[:axis], -1))), x.shape)

    return widened(translate)


OPERATIONS.update(Softmax=_softmax(Softmax), LogSoftmax=_softmax(LogSoftmax))


@OPERATIONS.of("Dropout")
def _dropout(w: Wiring, x: Operand, ratio: Any = None, training_mode: Operand | None = None, *, seed: int = 0) -> Any:
    """It drops in our training passes, whose seed is the Trainer's."""
    probability = 0.5 if ratio is None else number(ratio, "ratio")
    if probability and training_mode is not None and number(training_mode, "training_mode"):
        raise Unsupported("training_mode=true is not supported, since it would drop in inference too")
    return pointwise(w, Dropout(probability), x)


@OPERATIONS.of("Resize", "Upsample")
def _resize(
    w: OnnxWiring,
    x: Operand,
    roi: Operand | None = None,
    scales: Operand | None = None,
    sizes: Operand | None = None,
    *,
    mode: Literal["nearest", "linear"] = "nearest",
    coordinate_transformation_mode: Coordinates = "half_pixel",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
    axes: Ints = (),
    antialias: Literal[0] = 0,
    keep_aspect_ratio_policy: Literal["stretch"] = "stretch",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Any:
    """The last three, and `roi`, matter only in modes that are refused."""
    axes = [within(axis, rank_of(x)) for axis in axes or range(rank_of(x))]
    if w.opset < 11:
        scales, coordinate_transformation_mode, nearest_mode = roi, "asymmetric", "floor"
    if sizes is not None and sizes.shape != (0,):
        wanted = [(size, None) for size in w.with_free_batch(known(sizes, "sizes").tolist(), x)]
    else:
        factors = [] if scales is None else numbers(scales, "scales")
        if w.opset < 11 and mode == "nearest" and min(factors) < 1:
            raise Unsupported("shrinking in mode 'nearest' needs opset 11, before which its rounding was not defined")
        wanted = [(_scaled(x.shape[axis], factor), factor) for axis, factor in zip(axes, factors, strict=False)]
    if len(wanted) != len(axes):
        raise Unsupported(f"it has {len(wanted)} scales or sizes for {len(axes)} axes")
    require_sane([size for size, _ in wanted], dtype_of(x))
    stretches = {axis: Stretch(x.shape[axis], *own) for axis, own in zip(axes, wanted, strict=True)}
    return resize(w, x, stretches, coordinate_transformation_mode, nearest_mode if mode == "nearest" else None)


def _scaled(size: Any, factor: float) -> Any:
    if isinstance(size, Size):
        return size * int(factor) if factor.is_integer() else unknown()
    return math.floor(np.float32(size) * np.float32(factor))
