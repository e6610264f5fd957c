"""ONNX's constants, and its operations on shapes and positions."""

import math
from typing import Any, Literal

import numpy as np

from containers.formats.onnx_import.table import OPERATIONS, OnnxWiring
from containers.formats.wiring import arithmetic, shapes
from containers.formats.wiring.arithmetic import add, pointwise
from containers.formats.wiring.builder import Wiring
from containers.formats.wiring.operands import (
    Operand,
    Unsupported,
    dtype_of,
    known,
    number,
    numbers,
    rank_of,
    sizes_array,
    within,
)
from containers.graph.sizes import Size
from containers.graph.values import Array
from containers.modules.elementary import Compare, Where


@OPERATIONS.of("Constant")
def _constant(
    w: Wiring,
    *,
    value: Array | None = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Array:
    floats = [np.array(own, np.float32) for own in (value_float, value_floats) if own is not None]
    given = floats + [np.array(own, np.int64) for own in (value_int, value_ints) if own is not None]
    if len(given := given + ([] if value is None else [value])) != 1:
        raise Unsupported(f"it must have one value, but has {len(given)}")
    return given[0]


@OPERATIONS.of("ConstantOfShape")
def _constant_of_shape(w: Wiring, shape: Operand, *, value: Array | None = None) -> Any:
    filling = np.zeros((), np.float32) if value is None else value.reshape(())
    return shapes.expand(w, filling, known(shape, "the shape").tolist())


OPERATIONS.update(
    Concat=lambda w, *parts, axis: shapes.concatenate(w, parts, axis),
    Expand=lambda w, x, shape: shapes.expand(w, x, known(shape, "the shape").tolist()),
    Gather=lambda w, x, indices, *, axis=0: shapes.gather(w, x, indices, axis),
    Range=lambda w, start, limit, delta, *, stash_type=1: arithmetic.arange(w, start, limit, delta),
    Shape=lambda w, x, *, start=0, end=None: sizes_array(x.shape[start:end]),
    Size=lambda w, x: sizes_array([math.prod(x.shape)]).reshape(()),
    Squeeze=lambda w, x, axes=None: shapes.squeeze(w, x, None if axes is None else numbers(axes, "axes") or None),
    Transpose=lambda w, x, *, perm=(): shapes.permute(w, x, perm or range(rank_of(x))[::-1]),
    Unsqueeze=lambda w, x, axes: shapes.unsqueeze(w, x, numbers(axes, "axes")),
)


@OPERATIONS.of("Reshape")
def _reshape(w: OnnxWiring, x: Operand, shape: Operand, *, allowzero: int = 0) -> Any:
    sizes = w.with_free_batch(known(shape, "the shape").tolist(), x)
    return shapes.reshape(w, x, [x.shape[a] if size == 0 and not allowzero else size for a, size in enumerate(sizes)])


@OPERATIONS.of("Flatten")
def _flatten(w: Wiring, x: Operand, *, axis: int = 1) -> Any:
    axis = axis if axis == rank_of(x) else within(axis, rank_of(x))
    return shapes.reshape(w, x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@OPERATIONS.of("Slice")
def _slice(w: Wiring, x: Operand, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    first, last = known(starts, "starts").tolist(), known(ends, "ends").tolist()
    chosen = range(len(first)) if axes is None else numbers(axes, "axes")
    strides = [1] * len(first) if steps is None else numbers(steps, "steps")
    # Going backwards from before the start, Python takes nothing, but ONNX the first element.
    for n, axis, stride in zip(first, chosen, strides, strict=True):
        if stride < 0 and n < -1 and isinstance(x.shape[axis], Size):
            raise Unsupported(f"cannot slice backwards from {n} along an axis of unknown size")
    first = [0 if n < -x.shape[axis] else n for n, axis in zip(first, chosen, strict=True)]
    return shapes.sliced(w, x, {a: slice(*own) for a, *own in zip(chosen, first, last, strides, strict=True)})


@OPERATIONS.of("Split")
def _split(w: Wiring, x: Operand, split: Any = None, *, axis: int = 0, num_outputs: int) -> list[Any]:
    if split is not None and len(sizes := numbers(split, "split")) != num_outputs:
        raise Unsupported(f"it has {len(sizes)} sizes for {num_outputs} outputs")
    return shapes.split(w, x, num_outputs if split is None else sizes, axis)


@OPERATIONS.of("Pad")
def _pad(
    w: Wiring,
    x: Operand,
    pads: Any,
    value: Any = None,
    axes: Operand | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Any:
    chosen, sides = range(rank_of(x)) if axes is None else numbers(axes, "axes"), numbers(pads, "pads")
    if len(sides) != 2 * len(chosen):
        raise Unsupported(f"it has {len(sides)} pads for {len(chosen)} axes")
    widths = {within(axis, rank_of(x)): sides[index :: len(chosen)] for index, axis in enumerate(chosen)}
    filling = 0 if value is None else number(value, "the value")
    return shapes.pad(w, x, [widths.get(axis, (0, 0)) for axis in range(rank_of(x))], mode, filling)


@OPERATIONS.of("Tile")
def _tile(w: Wiring, x: Operand, repeats: Operand) -> Any:
    if len(counts := known(repeats, "repeats").tolist()) != rank_of(x):
        raise Unsupported(f"it has {len(counts)} repeats for {rank_of(x)} axes")
    for axis, count in enumerate(counts):
        if count != 1:
            before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            copies = shapes.expand(w, shapes.unsqueeze(w, x, [axis]), (*before, count, size, *after))
            x = shapes.reshape(w, copies, (*before, count * size, *after))
    return x


@OPERATIONS.of("Trilu")
def _trilu(w: Wiring, x: Operand, k: Operand | None = None, *, upper: int = 1) -> Any:
    rows, columns = (arithmetic.arange(w, np.array(0), np.array(size), np.array(1)) for size in x.shape[-2:])
    diagonal = shapes.unsqueeze(w, rows if k is None else add(w, rows, k), [1])
    is_kept = pointwise(w, Compare("greater_equal" if upper else "less_equal"), columns, diagonal)
    return pointwise(w, Where(), is_kept, x, np.zeros((), dtype_of(x)))


@OPERATIONS.of("DepthToSpace")
def _depth_to_space(w: Wiring, x: Operand, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Any:
    (rows, channels, height, width), block = x.shape, blocksize
    depth = channels // block**2
    parts, order = (
        ((block, block, depth), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((depth, block, block), (0, 1, 4, 2, 5, 3))
    )
    return shapes.regroup(w, x, (rows, *parts, height, width), order, (rows, depth, height * block, width * block))


@OPERATIONS.of("SpaceToDepth")
def _space_to_depth(w: Wiring, x: Operand, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Any:
    (rows, channels, height, width), block = x.shape, blocksize
    parts = rows, channels, height // block, block, width // block, block
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return shapes.regroup(w, x, parts, order, (rows, channels * block**2, height // block, width // block))
