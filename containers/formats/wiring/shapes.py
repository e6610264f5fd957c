"""Rearranging, joining, cutting and reducing operands, by NumPy's rules.

A channels-last graph would turn its images before and after each convolution. So a transpose is undone where it meets
its inverse, and what lies between two is applied to the image as it was before the first.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from containers.formats.wiring.builder import Wiring
from containers.formats.wiring.operands import Held, Operand, Unsupported, dtype_of, has_sizes, rank_of, within
from containers.graph.sizes import Size, differ
from containers.graph.values import Shape
from containers.modules.embedding import Embedding
from containers.modules.measuring import Expand, Narrow, ReshapeTo
from containers.modules.merges import Concatenate
from containers.modules.module import Module
from containers.modules.pooling import AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveMaxPool1d, AdaptiveMaxPool2d
from containers.modules.selecting import Gather, Pad, ReduceMax, Split
from containers.modules.shaping import Index, Permute, ReduceMean, Reduction, Reshape
from containers.modules.symbols import Symbol

_GLOBAL_POOLS: dict[tuple[type, int], Any] = {
    (ReduceMean, 3): AdaptiveAvgPool1d,
    (ReduceMean, 4): AdaptiveAvgPool2d,
    (ReduceMax, 3): AdaptiveMaxPool1d,
    (ReduceMax, 4): AdaptiveMaxPool2d,
}
_ENDLESS = 2**31 - 1  # as the bound of a slice


def made_by(x: Any, kind: type[Module]) -> tuple[Any, Symbol] | None:
    """The module and its first input, if a module of that kind gave `x`."""
    if isinstance(x, Symbol) and x.step and isinstance(x.step.module, kind):
        return x.step.module, x.step.inputs[0]
    return None


def channels_last(rank: int) -> Shape:
    return (0, *range(2, rank), 1)


def inverse(order: Sequence[int]) -> Shape:
    return tuple(map(list(order).index, range(len(order))))


def permute(w: Wiring, x: Operand, order: Sequence[int]) -> Any:
    order = tuple(within(axis, rank_of(x)) for axis in order)
    if sorted(order) != list(range(rank_of(x))):
        raise Unsupported(f"{order} does not name each axis of {x.shape} once")
    if made := made_by(x, Permute):
        x, order = made[1], tuple(made[0].dims[axis] for axis in order)
    if list(order) == sorted(order):
        return x
    return (isinstance(x, Held) and x.permuted(order)) or w.call(Permute(order), x)


def turn_of(*operands: Operand | float) -> Shape:
    """The order by which any of the largest was turned channels-last, or else the order that changes nothing."""
    rank = max(map(rank_of, operands))
    is_turned = any((made := made_by(x, Permute)) and made[0].dims == channels_last(rank) for x in operands)
    return channels_last(rank) if is_turned else tuple(range(rank))


def reshape(w: Wiring, x: Operand, shape: Sequence[Any]) -> Any:
    """One size may be -1, and any may be unknown. 0 is a size like any other."""
    sizes: list[Any] = [size if isinstance(size, Size) else int(size) for size in shape]
    if sizes.count(-1) > 1 or any(size < -1 for size in sizes) or (-1 in sizes and 0 in sizes):
        raise Unsupported(f"{tuple(sizes)} is not a shape")
    total, rest = math.prod(x.shape), math.prod(size for size in sizes if size != -1)
    full = tuple(total // rest if size == -1 else size for size in sizes)
    if differ(math.prod(full), total):
        raise Unsupported(f"cannot reshape {x.shape} to {tuple(sizes)}")
    if full == x.shape:
        return x
    if isinstance(x, Held) and not any(isinstance(size, Size) for size in full):
        return replace(x, shape=full)
    if (made := made_by(x, Permute)) and _without_ones(made[0].dims, x.shape) == sorted(
        _without_ones(made[0].dims, x.shape)
    ):
        x = made[1]  # it only moved axes of size 1
    plain = [
        size if not isinstance(size, Size) else 0 if x.shape[axis : axis + 1] == (size,) else -1
        for axis, size in enumerate(full)
    ]
    if isinstance(x, Symbol) and plain.count(-1) <= 1 and 0 not in full:
        return w.call(Reshape(plain), x)
    return w.measured(ReshapeTo, x, full)


def _without_ones(order: Shape, shape: Shape) -> list[int]:
    return [axis for axis, size in zip(order, shape, strict=True) if size != 1]


def regroup(w: Wiring, x: Operand, parts: Sequence[Any], order: Sequence[int], shape: Sequence[Any]) -> Any:
    """Take the axes apart, reorder the parts, and merge them to `shape`."""
    return reshape(w, permute(w, reshape(w, x, parts), order), shape)


def at_rank(w: Wiring, x: Operand, rank: int) -> Any:
    return reshape(w, x, (1,) * (rank - rank_of(x)) + tuple(x.shape))


def unsqueeze(w: Wiring, x: Operand, axes: Sequence[int]) -> Any:
    shape = list(x.shape)
    for axis in sorted(within(axis, len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return reshape(w, x, shape)


def squeeze(w: Wiring, x: Operand, axes: Sequence[int] | None = None) -> Any:
    if axes is None and any(isinstance(size, Size) for size in x.shape):
        raise Unsupported(f"without axes, the rank of the result depends on the sizes in {x.shape}")
    gone = [a for a, size in enumerate(x.shape) if size == 1] if axes is None else [within(a, rank_of(x)) for a in axes]
    if any(differ(x.shape[axis], 1) for axis in gone):
        raise Unsupported(f"cannot remove axes {gone} of {x.shape}")
    return reshape(w, x, [size for axis, size in enumerate(x.shape) if axis not in gone])


def expand(w: Wiring, x: Operand, shape: Sequence[Any]) -> Any:
    """Broadcast `x` and `shape` against each other."""
    x = at_rank(w, x, len(shape))
    wanted = (1,) * (rank_of(x) - len(shape)) + tuple(shape)
    if any(size < 0 for size in wanted):
        raise Unsupported(f"{tuple(shape)} is not a shape")
    sizes = [-1 if size in (1, own) else size for own, size in zip(x.shape, wanted, strict=True)]
    return w.measured(Expand, x, sizes) if set(sizes) - {-1} else x


def concatenate(w: Wiring, parts: Sequence[Operand], axis: int) -> Any:
    axis, order = within(axis, rank_of(parts[0])), turn_of(*parts)
    if len(parts) == 1:
        return parts[0]
    if any(rank_of(part) != len(order) for part in parts):
        raise Unsupported(f"cannot join arrays of different ranks: {[part.shape for part in parts]}")
    return permute(w, w.call(Concatenate(order[axis]), *(permute(w, x, inverse(order)) for x in parts)), order)


def stack(w: Wiring, parts: Sequence[Operand], axis: int) -> Any:
    return concatenate(w, [unsqueeze(w, part, [axis]) for part in parts], axis)


def split(w: Wiring, x: Operand, sizes: int | Sequence[int], axis: int) -> list[Any]:
    """Into parts of those sizes, or that many equal ones."""
    order = turn_of(x)
    parts = w.call(Split(sizes, order[within(axis, len(order))]), permute(w, x, inverse(order)))
    return [permute(w, part, order) for part in parts]


def sliced(w: Wiring, x: Operand, slices: dict[int, slice]) -> Any:
    """Python's slices, by axis. With a step of 1, their bounds may be unknown sizes."""
    order = turn_of(x)
    x, index = permute(w, x, inverse(order)), [slice(None)] * len(order)
    for given, own in slices.items():
        size = x.shape[axis := order[within(given, len(order))]]
        start, stop, step = own.start, own.stop, 1 if own.step is None else own.step
        stop = None if step == 1 and stop == size else stop
        if isinstance(step, Size) or step == 0 or (step != 1 and any(isinstance(n, Size) for n in (start, stop))):
            raise Unsupported(f"cannot slice from {start} to {stop} by {step}")
        if isinstance(start, Size) or isinstance(stop, Size):
            start, stop = _from_front(start or 0, size), size if _is_endless(stop, 1) else _from_front(stop, size)
            x = w.measured(Narrow, x, (axis, start, stop - start))
        else:
            start = None if _is_endless(start, -step) or (start == 0 < step) else start
            index[axis] = slice(start, None if _is_endless(stop, step) else stop, None if step == 1 else step)
    if index.count(slice(None)) == len(index):
        return permute(w, x, order)
    y, reaches = w.call(Index(tuple(index)), x), [max(abs(own.start or 0), abs(own.stop or 0)) for own in index]
    if unsure := [axis for axis, size in enumerate(x.shape) if isinstance(size, Size) and reaches[axis] > 1]:
        w.forget_sizes(y, unsure)  # the axis may turn out shorter than the slice
    return permute(w, y, order)


def _is_endless(bound: Any, direction: int) -> bool:
    return bound is None or bool(bound >= _ENDLESS if direction > 0 else bound <= -_ENDLESS)


def _from_front(bound: Any, size: Any) -> Any:
    is_negative = max(bound.terms.values()) < 0 if isinstance(bound, Size) else bound < 0
    return bound + size if is_negative else bound


def gather(w: Wiring, x: Operand, indices: Operand, axis: int = 0) -> Any:
    """As `np.take`. A table that is looked up by the input becomes an `Embedding`, which refuses negative ids."""
    axis = within(axis, rank_of(x))
    is_table = isinstance(x, Held) and isinstance(indices, Symbol) and (rank_of(x), axis) == (2, 0)
    if is_table and (y := w.layer(Embedding(*x.shape[:2]), indices, weight=x)):
        return y
    if isinstance(indices, np.ndarray) and not indices.ndim and not has_sizes(indices):
        return w.call(Index((*[slice(None)] * axis, indices.item())), x)
    return w.call(Gather(axis), x, indices)


def pad(w: Wiring, x: Operand, widths: Sequence[Sequence[int]], mode: str = "constant", value: float = 0) -> Any:
    """`widths` has a (before, after) pair for every axis. A convolution that follows takes zeros into its own."""
    if len(widths) != len(order := turn_of(x)):
        raise Unsupported(f"has padding for {len(widths)} axes, but the shape is {x.shape}")
    if not any(map(any, widths)):
        return x
    back = inverse(order)
    return permute(w, w.call(Pad([widths[axis] for axis in back], mode, value), permute(w, x, back)), order)


def reduce(w: Wiring, kind: type[Reduction], x: Operand, axes: Sequence[int] | None, keepdims: bool) -> Any:
    """Over those axes, or all. Over an image's, a mean or maximum is a global pool, which the passes know."""
    rank, order = rank_of(x), turn_of(x)
    axes = sorted({within(axis, rank) for axis in (range(rank) if axes is None else axes)})
    own, x = sorted(order[axis] for axis in axes), permute(w, x, inverse(order))
    is_image = isinstance(x, Symbol) and dtype_of(x).kind == "f" and own == list(range(2, rank))
    is_image = is_image and (rank == 4 or order != (0, 1, 2))
    pool = _GLOBAL_POOLS.get((kind, rank)) if is_image and 0 not in x.shape else None
    y = permute(w, w.call(pool(1) if pool else kind(own, keepdims=True), x), order)
    return y if keepdims else squeeze(w, y, axes)
