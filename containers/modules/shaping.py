"""Layers that change an array's shape: by views where they can, and by sums."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.sizes import Size, differ
from containers.graph.values import INT64, Shape, Value
from containers.modules.axes import Axis, axis_within, chosen_axis, named, permuted
from containers.modules.basic import as_floats
from containers.modules.module import Module
from containers.modules.settings import whole
from containers.modules.tracing import Tracer, one_array
from containers.ops import aliasing
from containers.ops.broadcast import Sum, filled_like
from containers.ops.copy import cast
from containers.ops.elementwise import Divide
from containers.ops.slices import Box, Flip, Slice


def unpacked(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Several arguments, or one sequence in their place."""
    return tuple(arguments[0]) if len(arguments) == 1 and isinstance(arguments[0], tuple | list) else arguments


class _Shaping(Module):
    keeps_axes = False


class Flatten(_Shaping):
    """Merge the axes from `start_dim` to `end_dim` into one."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def lower(self, tracer: Tracer, x: Any) -> Value:
        shape, axes = one_array(x).shape, x.axes
        start, stop = axis_within(self.start_dim, x), axis_within(self.end_dim, x) + 1
        if start >= stop:
            raise ShapeError(f"start_dim {self.start_dim} comes after end_dim {self.end_dim} for shape {shape}")
        y = tracer.graph.add(aliasing.Reshape((*shape[:start], math.prod(shape[start:stop]), *shape[stop:])), x)
        return named(y, axes and (*axes[:start], axes[start], *axes[stop:]))


class Reshape(_Shaping):
    """The same elements in another shape, which includes the batch. -1 is inferred, and 0 keeps the input's size."""

    def __init__(self, *shape: int | Sequence[int]) -> None:
        self.shape = tuple(whole("a size", size, -1) for size in unpacked(shape))
        if self.shape.count(-1) > 1:
            raise ValueError(f"only one size can be inferred, but the shape is {self.shape}")

    def lower(self, tracer: Tracer, x: Any) -> Value:
        if 0 in self.shape[one_array(x).rank :]:
            raise ShapeError(f"{self.shape} keeps an axis that {x.shape} does not have")
        shape = [size or x.shape[axis] for axis, size in enumerate(self.shape)]
        if -1 in shape:
            free = [size for axis, size in enumerate(x.shape) if self.shape[axis : axis + 1] != (0,)]
            shape[shape.index(-1)] = math.prod(free) // math.prod(size for size in self.shape if size > 0)
        if differ(math.prod(shape), x.size):
            raise ShapeError(f"cannot reshape {x.shape} to {self.shape}, which must include the batch")
        return tracer.graph.add(aliasing.Reshape(tuple(shape)), x)


class Permute(_Shaping):
    """Reorder the axes: `Permute(0, 2, 1)` puts the channels of (N, L, C) first. It moves no data by itself."""

    def __init__(self, *dims: Axis | Sequence[Axis]) -> None:
        self.dims = tuple(map(chosen_axis, unpacked(dims)))

    def lower(self, tracer: Tracer, x: Any) -> Value:
        axes = [axis_within(axis, one_array(x)) for axis in self.dims]
        if sorted(axes) != list(range(one_array(x).rank)):
            raise ShapeError(f"{self.dims} does not name each axis of {x.shape} once")
        y = permuted(tracer.graph, x, axes)
        return named(aliasing.unchanged(tracer.graph, x), x.axes) if y is x else y


class Index(_Shaping):
    """Basic indexing as in NumPy: `Index(np.s_[:, 0, ::2])`. Lists and arrays as indices are not offered."""

    def __init__(self, index: Any) -> None:
        self.index = index if isinstance(index, tuple) else (index,)
        numbers = [
            n
            for item in self.index
            for n in ((item.start, item.stop, item.step) if isinstance(item, slice) else (item,))
        ]
        if wrong := [
            n for n in numbers if isinstance(n, bool) or not (isinstance(n, int | np.integer | None) or n is ...)
        ]:
            raise TypeError(f"an index is made of whole numbers, slices of those, None and ..., but has {wrong[0]!r}")
        if self.index.count(...) > 1 or any(isinstance(item, slice) and item.step == 0 for item in self.index):
            raise ValueError(f"the index {self.index} has more than one ..., or a step of 0")

    def lower(self, tracer: Tracer, x: Any) -> Value:
        items = [*self.index, *([] if ... in self.index else [...])]
        if (spare := one_array(x).rank - sum(item is not None and item is not ... for item in items)) < 0:
            raise ShapeError(f"the index {self.index} has too many axes for shape {x.shape}")
        items[items.index(...) : items.index(...) + 1] = [slice(None)] * spare
        spans: list[tuple[Any, Any, int]] = []
        shape, names = [], []
        for item in items:
            axis = len(spans)
            if item is not None:
                spans.append(_span(item, x.shape[axis], axis))
            if item is None or isinstance(item, slice):
                shape.append(1 if item is None else spans[-1][1])
                names.append(x.axes[axis] if item is not None and x.axes else None)
        starts, sizes, steps = zip(*spans, strict=True) if spans else ((), (), ())
        y = tracer.graph.add(Slice(Box(starts, sizes, tuple(map(abs, steps)))), x)
        if backwards := tuple(axis for axis, step in enumerate(steps) if step < 0):
            y = tracer.graph.add(Flip(backwards), y)
        return named(aliasing.reshaped(tracer.graph, y, tuple(shape)), names)


def _span(item: Any, size: Any, axis: int) -> tuple[Any, Any, int]:
    """The lowest position that `item` takes, how many, and its step. An unknown size is taken to be large."""
    if not isinstance(item, slice):
        if item >= size or item < -size:
            raise ShapeError(f"index {item} is out of range for axis {axis} of size {size}")
        return item + size if item < 0 else int(item), 1, 1
    if not isinstance(size, Size):
        taken = range(size)[item]
        return min(taken[0], taken[-1]) if taken else 0, len(taken), taken.step
    step = item.step or 1
    defaults: tuple[Any, Any] = (0, size) if step > 0 else (size - 1, -1)
    ends: tuple[Any, Any] = item.start, item.stop
    start, stop = (own if end is None else end + size * (end < 0) for end, own in zip(ends, defaults, strict=True))
    return 0, ((stop - start) * (1 if step > 0 else -1) + abs(step) - 1) // abs(step), step


class Reduction(_Shaping):
    def __init__(
        self,
        axis: Axis | Sequence[Axis] | None = None,
        keepdims: bool = False,
        *,
        dim: Axis | Sequence[Axis] | None = None,
    ) -> None:
        axis = axis if dim is None else dim
        self.axis, self.keepdims = None if axis is None else tuple(map(chosen_axis, unpacked((axis,)))), keepdims

    def lower(self, tracer: Tracer, x: Any) -> Value:
        graph, rank = tracer.graph, one_array(x).rank
        chosen = list(range(rank)) if self.axis is None else sorted(axis_within(axis, x) for axis in self.axis)
        if len(set(chosen)) < len(chosen):
            raise ShapeError(f"{self.axis} names an axis twice")
        y, kept = self._reduced(tracer, x, tuple(chosen)), [a for a in range(rank) if self.keepdims or a not in chosen]
        return named(aliasing.reshaped(graph, y, tuple(y.shape[a] for a in kept)), x.axes and [x.axes[a] for a in kept])

    def _reduced(self, tracer: Tracer, x: Value, axes: Shape) -> Value:
        """With size 1 along `axes`."""
        raise NotImplementedError


class ReduceSum(Reduction):
    """The sum over an axis, over a tuple of them, or by default over all."""

    def _reduced(self, tracer: Tracer, x: Value, axes: Shape) -> Value:
        return tracer.graph.add(Sum(axes), x if x.is_float else cast(tracer.graph, x, INT64))


class ReduceMean(Reduction):
    """The mean over an axis, over a tuple of them, or by default over all."""

    def _reduced(self, tracer: Tracer, x: Value, axes: Shape) -> Value:
        y, count = tracer.graph.add(Sum(axes), as_floats(tracer, x)), math.prod(x.shape[axis] for axis in axes)
        if isinstance(count, Size):  # only the shape is wanted
            return y
        return tracer.graph.add(Divide(), y, filled_like(tracer.graph, y, count))
