"""TensorFlow's constants, and its operations on shapes and positions."""

import math
from typing import Any, Literal

import numpy as np

from containers.formats.onnx_import.table import OPERATIONS as ONNX
from containers.formats.tensorflow_import.table import OPERATIONS
from containers.formats.wiring import arithmetic, shapes
from containers.formats.wiring.builder import Wiring
from containers.formats.wiring.operands import (
    Operand,
    Unsupported,
    has_sizes,
    known,
    number,
    numbers,
    rank_of,
    sizes_array,
    within,
)
from containers.graph.values import Array, DType

INT32 = np.dtype(np.int32)


def _sizes(sizes: Any, dtype: DType) -> Array:
    return array if has_sizes(array := sizes_array(sizes)) else array.astype(dtype)


def _reshape(w: Wiring, x: Operand, shape: Operand) -> Any:
    return shapes.reshape(w, x, w.with_free_batch(known(shape, "the shape").ravel().tolist(), x))


def _pad(w: Wiring, x: Operand, widths: Operand, value: Any = 0, mode: str = "constant") -> Any:
    sides = numbers(widths, "the paddings")
    return shapes.pad(w, x, list(zip(sides[::2], sides[1::2], strict=True)), mode, number(value, "the value"))


OPERATIONS.update(
    BroadcastTo=ONNX["Expand"],
    Concat=lambda w, axis, first, *others: shapes.concatenate(w, (first, *others), number(axis, "the axis")),
    ConcatV2=lambda w, first, *rest: shapes.concatenate(w, (first, *rest[:-1]), number(rest[-1], "the axis")),
    ExpandDims=lambda w, x, axis: shapes.unsqueeze(w, x, [number(axis, "the axis")]),
    Fill=lambda w, shape, value: ONNX["Expand"](w, value, shape),
    Gather=lambda w, x, indices: shapes.gather(w, x, indices),
    Pack=lambda w, *parts, axis=0: shapes.stack(w, parts, axis),
    Pad=lambda w, x, widths: _pad(w, x, widths),
    PadV2=lambda w, x, widths, value: _pad(w, x, widths, value),
    PlaceholderWithDefault=lambda w, x, *, dtype=None, shape=None: x,
    Range=arithmetic.arange,
    Rank=lambda w, x: np.array(rank_of(x), INT32),
    Reshape=_reshape,
    Shape=lambda w, x, *, out_type=INT32: _sizes(x.shape, out_type),
    Size=lambda w, x, *, out_type=INT32: _sizes([math.prod(x.shape)], out_type).reshape(()),
    Split=lambda w, axis, x, *, num_split: shapes.split(w, x, num_split, number(axis, "the axis")),
    Squeeze=lambda w, x, *, squeeze_dims=(): shapes.squeeze(w, x, squeeze_dims or None),
    Tile=ONNX["Tile"],
    Transpose=lambda w, x, order: shapes.permute(w, x, numbers(order, "the order")),
)


@OPERATIONS.of("Const")
def _const(w: Wiring, *, value: Any, dtype: DType | None = None) -> Array:
    if not isinstance(value, np.ndarray) or (dtype is not None and dtype != value.dtype):
        raise Unsupported("its value must be a tensor of its dtype")
    return value


@OPERATIONS.of("MirrorPad")
def _mirror_pad(w: Wiring, x: Operand, widths: Operand, *, mode: Literal["REFLECT", "SYMMETRIC"]) -> Any:
    return _pad(w, x, widths, mode=mode.lower())


@OPERATIONS.of("GatherV2")
def _gather(w: Wiring, x: Operand, indices: Operand, axis: Operand, *, batch_dims: Literal[0] = 0) -> Any:
    return shapes.gather(w, x, indices, number(axis, "the axis"))


@OPERATIONS.of("SplitV")
def _split_unevenly(w: Wiring, x: Operand, sizes: Operand, axis: Operand, *, num_split: int) -> list[Any]:
    along, given = within(number(axis, "the axis"), rank_of(x)), numbers(sizes, "the sizes")
    return shapes.split(w, x, [x.shape[along] - sum(given) - 1 if size == -1 else size for size in given], along)


@OPERATIONS.of("Unpack")
def _unpack(w: Wiring, x: Operand, *, num: int, axis: int = 0) -> list[Any]:
    return [shapes.squeeze(w, part, [axis]) for part in shapes.split(w, x, num, axis)]


@OPERATIONS.of("Slice")
def _slice(w: Wiring, x: Operand, begin: Operand, size: Operand) -> Any:
    spans = zip(known(begin, "begin").tolist(), known(size, "size").tolist(), strict=True)
    return shapes.sliced(w, x, {a: slice(start, None if n == -1 else start + n) for a, (start, n) in enumerate(spans)})


@OPERATIONS.of("StridedSlice")
def _strided_slice(
    w: Wiring,
    x: Operand,
    begin: Operand,
    end: Operand,
    strides: Operand,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Any:
    """Entry i stands for item i of an index in Python, and bit i of the masks says of which kind that is."""
    items = list(
        zip(known(begin, "begin").tolist(), known(end, "end").tolist(), numbers(strides, "strides"), strict=True)
    )
    if ellipsis_mask.bit_count() > 1:
        raise Unsupported("it has more than one ellipsis")
    spare = rank_of(x) - sum(not (ellipsis_mask | new_axis_mask) >> index & 1 for index in range(len(items)))
    slices, removed, added, axis = dict[int, slice](), list[int](), list[int](), 0
    for index, (start, stop, step) in enumerate(items):
        if ellipsis_mask >> index & 1:
            axis += spare
        elif new_axis_mask >> index & 1:
            added.append(axis - len(removed) + len(added))
        else:
            slices[axis] = slice(
                None if begin_mask >> index & 1 else start, None if end_mask >> index & 1 else stop, step
            )
            if shrink_axis_mask >> index & 1:
                slices[axis] = slice(start, None if start == -1 else start + 1)
                removed.append(axis)
            axis += 1
    return shapes.unsqueeze(w, shapes.squeeze(w, shapes.sliced(w, x, slices), removed), added)


def _among_spatial_axes(x: Operand, widths: Operand, sign: int) -> list[tuple[int, int]]:
    sides = [sign * n for n in numbers(widths, "the paddings")]
    pairs = [(0, 0), *zip(sides[::2], sides[1::2], strict=True)]
    return pairs + [(0, 0)] * (rank_of(x) - len(pairs))


def _blocks_first(axes: int, rank: int) -> list[int]:
    """The order that takes (N, H, block, W, block, C) to (block, block, N, H, W, C)."""
    return [*range(2, 2 * axes + 1, 2), 0, *range(1, 2 * axes, 2), *range(2 * axes + 1, rank + axes)]


@OPERATIONS.of("SpaceToBatchND")
def _space_to_batch(w: Wiring, x: Operand, block_shape: Operand, paddings: Operand) -> Any:
    """With its inverse, it is how TensorFlow often dilates a convolution."""
    x, blocks = shapes.pad(w, x, _among_spatial_axes(x, paddings, 1)), numbers(block_shape, "the blocks")
    sizes, rest = [n // block for n, block in zip(x.shape[1:], blocks, strict=False)], x.shape[len(blocks) + 1 :]
    parts = x.shape[0], *(n for pair in zip(sizes, blocks, strict=True) for n in pair), *rest
    order = _blocks_first(len(blocks), rank_of(x))
    return shapes.regroup(w, x, parts, order, (x.shape[0] * math.prod(blocks), *sizes, *rest))


@OPERATIONS.of("BatchToSpaceND")
def _batch_to_space(w: Wiring, x: Operand, block_shape: Operand, crops: Operand) -> Any:
    blocks = numbers(block_shape, "the blocks")
    rows, order = x.shape[0] // math.prod(blocks), shapes.inverse(_blocks_first(len(blocks), rank_of(x)))
    sizes = [n * block for n, block in zip(x.shape[1:], blocks + [1] * rank_of(x), strict=False)]
    y = shapes.regroup(w, x, (*blocks, rows, *x.shape[1:]), order, (rows, *sizes))
    return shapes.pad(w, y, _among_spatial_axes(x, crops, -1))


@OPERATIONS.of("MatrixBandPart")
def _band(w: Wiring, x: Operand, below: Operand, above: Operand) -> Any:
    """A negative count keeps that whole triangle."""
    if (count := number(below, "num_lower")) >= 0:
        x = ONNX["Trilu"](w, x, np.array(-count), upper=1)
    if (count := number(above, "num_upper")) >= 0:
        x = ONNX["Trilu"](w, x, np.array(count), upper=0)
    return x
