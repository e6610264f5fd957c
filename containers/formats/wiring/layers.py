"""Convolutions, pools and norms, channels first. Each is our layer if its weights are the model's own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from containers.formats.wiring.arithmetic import add, multiply, pointwise
from containers.formats.wiring.builder import Wiring
from containers.formats.wiring.operands import Operand, Unsupported, rank_of
from containers.formats.wiring.shapes import channels_last, inverse, made_by, permute, reshape
from containers.graph.sizes import Size
from containers.modules.convolution import Conv1d, Conv2d, Convolution
from containers.modules.elementary import Pow
from containers.modules.margins import Padding
from containers.modules.merges import Subtract
from containers.modules.normalization import BatchNorm1d, BatchNorm2d, GroupNorm, LayerNorm
from containers.modules.pooling import AvgPool1d, AvgPool2d, MaxPool1d, MaxPool2d
from containers.modules.selecting import Pad
from containers.modules.shaping import Permute
from containers.modules.transposed import ConvTranspose1d, ConvTranspose2d, TransposedConvolution


def with_channels_last(w: Wiring, x: Operand, apply: Callable[[Any], Any]) -> Any:
    """Apply a function of channels-first images to a channels-last one."""
    order = channels_last(rank_of(x))
    return permute(w, apply(permute(w, x, inverse(order))), order)


def _spatial_axes(x: Operand) -> int:
    if rank_of(x) not in (3, 4):
        raise Unsupported(f"only one or two spatial axes are supported, but the shape is {x.shape}")
    return rank_of(x) - 2


def _plain(padding: Padding, x: Operand, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]) -> Any:
    """In PyTorch's form, where it has one."""
    if isinstance(padding, str):
        if max(stride) > 1 or any(step * (size - 1) % 2 for size, step in zip(kernel, dilation, strict=True)):
            return padding
        padding = [step * (size - 1) // 2 for size, step in zip(kernel, dilation, strict=True)]
    pairs = _pairs(padding, _spatial_axes(x))
    return tuple(pair[0] for pair in pairs) if all(before == after for before, after in pairs) else pairs


def _pairs(padding: Any, axes: int) -> tuple[tuple[int, ...], ...]:
    each = [padding] * axes if isinstance(padding, int) else padding
    return tuple(tuple(own) if isinstance(own, Sequence) else (own, own) for own in each)


def _kernel_of(weight: Operand, x: Operand) -> Sequence[int]:
    if rank_of(weight) != rank_of(x) or any(isinstance(size, Size) for size in weight.shape):
        raise Unsupported(f"filters of shape {weight.shape} do not fit an input of shape {x.shape}")
    return weight.shape[2:]


def _without_zeros(w: Wiring, x: Any) -> tuple[Any, list[Any]] | None:
    """If `x` was padded with zeros along its spatial axes alone: what it was before, and the widths."""
    turn, rank = made_by(x, Permute), rank_of(x)
    if not (made := made_by(turn[1] if turn else x, Pad)) or (made[0].mode, made[0].value) != ("constant", 0):
        return None
    order = turn[0].dims if turn else range(rank)
    widths = [(((0, 0),) * rank + made[0].widths)[axis - rank] for axis in order]
    is_spatial = not any(map(any, widths[:2])) and min(map(min, widths)) >= 0
    return (permute(w, made[1], order), widths[2:]) if is_spatial else None


def convolution(
    w: Wiring,
    x: Operand,
    weight: Operand,
    bias: Operand | None,
    stride: Sequence[int],
    padding: Padding,
    dilation: Sequence[int],
    groups: int = 1,
    name: str | None = None,
) -> Any:
    """`weight` is in PyTorch's order. `padding` has a number or a pair per axis, or is "same_upper" or "same_lower"."""
    axes, kernel = _spatial_axes(x), _kernel_of(weight, x)
    if not isinstance(padding, str) and (unpadded := _without_zeros(w, x)):
        pairs = zip(unpadded[1], _pairs(padding, axes), strict=True)
        x, padding = unpadded[0], [(a[0] + b[0], a[1] + b[1]) for a, b in pairs]
    settings: Any = tuple(stride), _plain(padding, x, kernel, stride, dilation), tuple(dilation), groups
    kind: Any = (Conv1d, Conv2d)[axes - 1]
    layer = kind(weight.shape[1] * groups, weight.shape[0], kernel, *settings, bias is not None)
    return w.layer(layer, x, name, weight=weight, bias=bias) or w.call(
        Convolution(*settings), x, weight, *([] if bias is None else [bias])
    )


def transposed_convolution(
    w: Wiring,
    x: Operand,
    weight: Operand,
    bias: Operand | None,
    stride: Sequence[int],
    padding: Padding,
    dilation: Sequence[int],
    output_padding: Sequence[int],
    groups: int = 1,
    name: str | None = None,
) -> Any:
    """`weight` is in PyTorch's order, with the input's channels first."""
    kind, kernel = (ConvTranspose1d, ConvTranspose2d)[_spatial_axes(x) - 1], _kernel_of(weight, x)
    stride, dilation, extra = tuple(stride), tuple(dilation), tuple(output_padding)
    padding = _plain(padding, x, kernel, stride, dilation)
    layer = kind(
        weight.shape[0], weight.shape[1] * groups, kernel, stride, padding, extra, groups, bias is not None, dilation
    )
    return w.layer(layer, x, name, weight=weight, bias=bias) or w.call(
        TransposedConvolution(stride, padding, dilation, groups, extra), x, weight, *([] if bias is None else [bias])
    )


def max_pool(
    w: Wiring,
    x: Operand,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Padding,
    dilation: Sequence[int],
    ceil_mode: bool = False,
) -> Any:
    kind = (MaxPool1d, MaxPool2d)[_spatial_axes(x) - 1]
    padding = _for_pool(_plain(padding, x, kernel, stride, dilation), kernel)
    return w.call(kind(tuple(kernel), tuple(stride), padding, tuple(dilation), ceil_mode=ceil_mode), x)


def average_pool(
    w: Wiring,
    x: Operand,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Padding,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Any:
    kind = (AvgPool1d, AvgPool2d)[_spatial_axes(x) - 1]
    padding = _for_pool(_plain(padding, x, kernel, stride, [1] * len(kernel)), kernel)
    return w.call(kind(tuple(kernel), tuple(stride), padding, ceil_mode, count_include_pad), x)


def _for_pool(padding: Any, kernel: Sequence[int]) -> Any:
    """Only as pairs may it be more than half of a window."""
    is_wide = any(isinstance(side, int) and 2 * side > size for side, size in zip(padding, kernel, strict=False))
    return _pairs(padding, len(kernel)) if is_wide else padding


def _scaled_and_shifted(w: Wiring, x: Operand, weight: Operand | None, bias: Operand | None) -> Any:
    y = x if weight is None else multiply(w, x, weight)
    return y if bias is None else add(w, y, bias)


def _per_channel(w: Wiring, x: Operand, *vectors: Operand | None) -> list[Any]:
    return [None if own is None else reshape(w, own, (-1, *[1] * (rank_of(x) - 2))) for own in vectors]


def batch_norm(
    w: Wiring,
    x: Operand,
    weight: Operand,
    bias: Operand,
    mean: Operand,
    variance: Operand,
    eps: float,
    momentum: float = 0.1,
    name: str | None = None,
) -> Any:
    """By the given statistics in inference. As our layer it trains by the batch's, and `momentum` is PyTorch's."""
    rank = rank_of(x)
    if rank >= 2 and rank_of(weight) == 1 and not isinstance(weight.shape[0], Size):
        layer = (BatchNorm2d if rank == 4 else BatchNorm1d)(weight.shape[0], eps, momentum)
        flat = reshape(w, x, (*x.shape[:2], -1)) if rank > 4 else x
        if len({own.dtype for own in (x, weight, bias, mean, variance)}) == 1 and (
            y := w.layer(layer, flat, name, weight=weight, bias=bias, running_mean=mean, running_var=variance)
        ):
            return reshape(w, y, x.shape)
    weight, bias, mean, variance = _per_channel(w, x, weight, bias, mean, variance)
    scale = multiply(w, weight, pointwise(w, Pow(-0.5), add(w, variance, eps)))
    return _scaled_and_shifted(w, pointwise(w, Subtract(), x, mean), scale, bias)


def _unless_all(x: Operand | None, value: int) -> Operand | None:
    """A norm without weights is exported with constants that do nothing, and those must not be trained."""
    return None if isinstance(x, np.ndarray) and (x == value).all() else x


def layer_norm(w: Wiring, x: Operand, axes: int, weight: Operand | None, bias: Operand | None, eps: float) -> Any:
    """Over that many last axes."""
    shape = x.shape[-axes:]
    if any(isinstance(size, Size) for size in shape):
        raise Unsupported(f"the normalised sizes must be known, but are {shape}")
    weight, bias = _unless_all(weight, 1), _unless_all(bias, 0)
    is_whole = weight is not None and all(own is None or own.shape == shape for own in (weight, bias))
    if is_whole and (y := w.layer(LayerNorm(shape, eps, bias=bias is not None), x, weight=weight, bias=bias)):
        return y
    return _scaled_and_shifted(w, w.call(LayerNorm(shape, eps, elementwise_affine=False), x), weight, bias)


def group_norm(w: Wiring, x: Operand, groups: int, weight: Operand, bias: Operand, eps: float) -> Any:
    channels = weight.shape[0]
    if _unless_all(weight, 1) is None and _unless_all(bias, 0) is None:
        return w.call(GroupNorm(groups, channels, eps, affine=False), x)
    return w.layer(GroupNorm(groups, channels, eps), x, weight=weight, bias=bias) or _scaled_and_shifted(
        w, w.call(GroupNorm(groups, channels, eps, affine=False), x), *_per_channel(w, x, weight, bias)
    )
