"""Convolutions, pools, norms and bags of embeddings in ONNX. Each rule takes the writer, the node and its inputs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from containers.formats.onnx_export.tracing import is_free
from containers.formats.onnx_export.writer import Operand, Writer
from containers.graph.errors import FormatError
from containers.graph.values import INT64, Value, resized
from containers.kernels import bags
from containers.ops import rowwise
from containers.ops.bags import EvenOffsets, PoolBags
from containers.ops.convolution import Convolve, Geometry, ImageGradient
from containers.ops.normalize import Moments, Normalize, Tabulate
from containers.ops.pooling import AveragePool, MaxPool
from containers.ops.sample_norms import GroupNorm
from containers.ops.windows import Adaptive, Interpolating, Sliding, Windows


def _settings(geometry: Geometry) -> dict[str, Any]:
    kernel, stride, padding, dilation, groups = geometry
    pads = [pair[side] for side in (0, 1) for pair in padding]
    return {"kernel_shape": kernel, "strides": stride, "pads": pads, "dilations": dilation, "group": groups}


def _convolve(w: Writer, node: Any, x: Value, table: None, weight: Value, bias: Value | None, *_: None) -> str:
    return w.add("Conv", x, weight, bias, **_settings(node.op.geometry))


def _spread(w: Writer, node: Any, x: Value, weight: Value, *_: None) -> str:
    axes = zip(node.op.size, x.shape[2:], *node.op.geometry[:4], strict=True)
    extra = [size - ((n - 1) * stride - sum(pad) + step * (k - 1) + 1) for size, n, k, stride, pad, step in axes]
    return w.add("ConvTranspose", x, weight, output_padding=extra, **_settings(node.op.geometry))


def _pool(w: Writer, node: Any, x: Value) -> str:
    axes, is_max = node.op.axes, isinstance(node.op, MaxPool)
    if all(isinstance(own, Adaptive) and own.outputs == 1 for own in axes):
        return w.add("GlobalMaxPool" if is_max else "GlobalAveragePool", x)
    if isinstance(axes[0], Sliding) and (settings := _sliding(axes, is_max)):
        return w.add("MaxPool" if is_max else "AveragePool", x, **settings)
    if isinstance(axes[0], Interpolating) and (resized_image := _resize(w, x, axes)):
        return resized_image
    y = w.names[x]
    for axis, windows in enumerate(axes, 2):
        if not (isinstance(windows, Adaptive) and windows.inputs == windows.outputs):
            y = _by_table(w, y, x, axis, windows, is_max)
    return y


def _sliding(axes: list[Sliding], is_max: bool) -> dict[str, Any] | None:
    """Runtimes differ on `ceil_mode`, so a last window that overhangs gets more padding, where that is the same."""
    afters = []
    for own in axes:
        afters.append(own.padding_after)
        if own.outputs != (own.inputs + (own.padding + own.padding_after - own.extent)) // own.stride + 1:
            if own.counts_padding:
                return None
            # The most that any input needs: the last window still starts inside.
            afters[-1] = min(own.padding_after + own.stride, own.extent) - 1
    kernel = [(own.extent - 1) // own.dilation + 1 for own in axes]
    if any(max(own.padding, after) >= size for own, after, size in zip(axes, afters, kernel, strict=True)):
        return None  # onnxruntime would refuse it
    settings: dict[str, Any] = {"kernel_shape": kernel, "strides": [own.stride for own in axes]}
    settings["pads"] = [*(own.padding for own in axes), *afters]
    return settings | (
        {"dilations": [own.dilation for own in axes]} if is_max else {"count_include_pad": int(axes[0].counts_padding)}
    )


def _resize(w: Writer, x: Value, axes: list[Interpolating]) -> str | None:
    """For enlarging by whole factors, where rounding cannot make ONNX pick other neighbours."""
    factors = [
        int(own.factor or 1 + (own.outputs != own.inputs)) if is_free(own.inputs) else own.outputs // own.inputs
        for own in axes
    ]
    for own, factor in zip(axes, factors, strict=True):
        if own.inputs * factor != own.outputs or own.factor not in (None, factor):
            return None
    places = "align_corners" if axes[0].aligns_corners else "half_pixel" if axes[0].is_linear else "asymmetric"
    mode = {"mode": "linear"} if axes[0].is_linear else {"mode": "nearest", "nearest_mode": "floor"}
    scales = np.array([1, 1, *factors], np.float32)
    return w.add("Resize", x, None, scales, coordinate_transformation_mode=places, **mode)


def _by_table(w: Writer, y: str, x: Value, axis: int, windows: Windows, is_max: bool) -> str:
    """Along one axis: gather each window's inputs, and reduce them. Short ones repeat their last, with no weight."""
    if is_free(windows.inputs, windows.outputs):
        raise FormatError(f"its windows depend on the sizes in {x.shape}, which must be fixed")
    length = max(map(len, windows.ranges))
    places, weights = np.zeros((windows.outputs, length), INT64), np.zeros((windows.outputs, length), x.dtype)
    for output, own in enumerate(windows.ranges):
        places[output], weights[output, : len(own)] = (
            [*own, *[own[-1]] * (length - len(own))],
            windows.window(output)[1],
        )
    y = w.add("Gather", y, places, axis=axis)
    y = y if is_max else w.add("Mul", y, weights.reshape(weights.shape + (1,) * (x.rank - axis - 1)))
    return w.add("ReduceMax" if is_max else "ReduceSum", y, w.sizes([axis + 1]), keepdims=0)


def _moments(w: Writer, node: Any, x: Value) -> list[str]:
    axes = w.sizes([0, *range(2, x.rank)])
    deviations = w.add("Sub", x, w.add("ReduceMean", x, axes))
    return [w.add("ReduceMean", own, axes, keepdims=0) for own in (x, w.add("Mul", deviations, deviations))]


def _batch_norm(w: Writer, node: Any, x: Value, table: Value, *_: Value | None) -> str:
    source: Any = w.producers[table]
    mean, variance, weight, bias = source.inputs
    affine = weight or w.filled(mean.shape, 1, x.dtype), bias or w.filled(mean.shape, 0, x.dtype)
    return w.add("BatchNormalization", x, *affine, mean, variance, epsilon=source.op.epsilon)


def _group_norm(w: Writer, node: Any, x: Value, weight: Value | None, bias: Value | None) -> str:
    groups, epsilon = node.op.groups, node.op.epsilon
    if (x.rank, groups) == (2, 1):
        return w.add("LayerNormalization", x, weight or w.filled(x.shape[1:], 1, x.dtype), bias, epsilon=epsilon)
    grouped = w.reshape(x, (x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    y = w.add("InstanceNormalization", grouped, np.ones(groups, x.dtype), np.zeros(groups, x.dtype), epsilon=epsilon)
    y = w.reshape(y, x.shape)
    for operator, vector in ("Mul", weight), ("Add", bias):
        y = w.add(operator, y, w.reshape(vector, resized((1,) * x.rank, 1, x.shape[1]))) if vector else y
    return y


def _masked_softmax(w: Writer, node: Any, x: Value) -> str:
    is_masked = w.add("Equal", w.add("ReduceMax", x, w.sizes([1])), np.array(-np.inf, x.dtype))
    return w.add("Where", is_masked, np.array(0, x.dtype), w.add("Softmax", x, axis=1))


def _unit(w: Writer, node: Any, x: Value) -> str:
    return w.add("Div", x, w.add("Max", w.add("ReduceL2", x, w.sizes([1])), np.array(node.op.setting, x.dtype)))


def _even_offsets(w: Writer, node: Any) -> str:
    return w.add("Mul", w.add("Range", w.size(0), w.size(node.op.count), w.size(1)), w.size(node.op.length))


def _pool_bags(w: Writer, node: Any, table: Value, ids: Value, offsets: Value) -> str:
    """Each id's row is scattered to its bag. Bags are counted from 1, and bag 0 takes the padding."""

    def scattered(shape: Any, start: float, places: Operand, updates: Operand, dtype: Any, reduction: str) -> str:
        places = w.add("Unsqueeze", places, w.sizes([1]))
        return w.add("ScatterND", w.filled(shape, start, dtype), places, updates, reduction=reduction)

    def part(x: Operand, start: int, stop: int) -> str:
        return w.add("Slice", x, w.sizes([start]), w.sizes([stop]))

    dtype, rows, is_max = table.dtype, offsets.shape[0] + 1, node.op.mode == bags.MAX
    starts = scattered((ids.shape[0] + 1,), 0, offsets, w.filled(offsets.shape, 1, INT64), INT64, "add")
    bag = part(w.add("CumSum", starts, w.size(0)), 0, -1)
    if node.op.lookup.padding is not None:
        bag = w.add("Where", w.add("Equal", ids, w.size(node.op.lookup.padding)), w.size(0), bag)
    start, reduction = (-math.inf, "max") if is_max else (0, "add")
    y = scattered((rows, table.shape[1]), start, bag, w.add("Gather", table, ids), dtype, reduction)
    counts = scattered((rows, 1), 0, bag, w.filled((*ids.shape, 1), 1, dtype), dtype, "add")
    if is_max:
        y = w.add("Where", w.add("Greater", counts, np.array(0, dtype)), y, np.array(0, dtype))
    elif node.op.mode == bags.MEAN:
        y = w.add("Div", y, w.add("Max", counts, np.array(1, dtype)))
    return part(y, 1, 2**63 - 1)


RULES: dict[type, Callable[..., Any]] = {
    Convolve: _convolve,
    ImageGradient: _spread,
    MaxPool: _pool,
    AveragePool: _pool,
    Moments: _moments,
    Tabulate: lambda *_: [],  # ONNX has it and `Normalize` as one
    Normalize: _batch_norm,
    GroupNorm: _group_norm,
    rowwise.Softmax: lambda w, node, x: w.add("Softmax", x, axis=1),
    rowwise.LogSoftmax: lambda w, node, x: w.add("LogSoftmax", x, axis=1),
    rowwise.MaskedSoftmax: _masked_softmax,
    rowwise.Unit: _unit,
    EvenOffsets: _even_offsets,
    PoolBags: _pool_bags,
}
