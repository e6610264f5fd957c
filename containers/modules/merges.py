"""Modules that make one array of several."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.graph import Graph
from containers.graph.sizes import differ
from containers.graph.values import Array, Axes, DType, Value, resized
from containers.modules.activations import along
from containers.modules.axes import Axis, aligned, axis_within, broadcast, chosen_axis, named
from containers.modules.basic import as_floats
from containers.modules.module import Module
from containers.modules.tracing import Tracer
from containers.ops import elementwise
from containers.ops.aliasing import Join, Reshape, unchanged
from containers.ops.broadcast import Sum, filled_like
from containers.ops.copy import cast
from containers.ops.rowwise import Unit
from containers.ops.slices import Box, Pad


class Labelled(dict[str, Any]):
    """A merge's inputs, under the names by which an error should call them."""


class Merge(Module):
    """It takes a tuple, list or dict of arrays, and brings them to one dtype by NumPy's rules.

    Named axes are matched by name, and the result has the first input's order.
    """

    keeps_axes = False
    broadcasts: ClassVar[bool] = False
    takes_two: ClassVar[bool] = False
    needs_floats: ClassVar[bool] = False

    def as_arrays(self, leaves: list[Any]) -> list[Array]:
        arrays = super().as_arrays(leaves)
        if numbers := [index for index, leaf in enumerate(leaves) if type(leaf) in (int, float)]:
            dtype = _promoted([a.dtype for i, a in enumerate(arrays) if i not in numbers], [leaves[i] for i in numbers])
            return [array.astype(dtype) if index in numbers else array for index, array in enumerate(arrays)]
        return arrays

    def lower(self, tracer: Tracer, x: Any) -> Value:
        parts, graph = labelled(x, self.takes_two), tracer.graph
        dtype = common_dtype(tracer, list(parts.values()), self.needs_floats)
        in_line, axes = aligned(graph, parts, self.broadcasts)
        in_line = [cast(graph, part, dtype) for part in in_line]
        in_line = broadcast(graph, in_line, list(parts)) if self.broadcasts else in_line
        in_line[0] = (
            named(unchanged(graph, in_line[0]), axes if axes and len(axes) == in_line[0].rank else None)
            if axes
            else in_line[0]
        )
        return self._combine(graph, in_line, list(parts))

    def _combine(self, graph: Graph, parts: Sequence[Value], labels: Sequence[str]) -> Value:
        """The first part has the names of the axes."""
        raise NotImplementedError


def labelled(x: Any, takes_two: bool = False) -> dict[str, Value]:
    if isinstance(x, Value):
        raise ShapeError(f"expects a tuple of arrays, but got one of shape {x.shape}")
    items = x.items() if isinstance(x, Mapping) else enumerate(x)
    parts = x if isinstance(x, Labelled) else {f"input {key}": part for key, part in items}
    if not parts or (takes_two and len(parts) != 2):
        raise ShapeError(f"takes {'exactly two inputs' if takes_two else 'at least one input'}, but got {len(parts)}")
    for label, part in parts.items():
        if not isinstance(part, Value):
            raise ShapeError(f"{label} gives a {type(part).__name__}, not one array")
    return parts


def _promoted(dtypes: Sequence[DType], numbers: Sequence[float]) -> DType:
    """A Python number takes the arrays' dtype, as in NumPy, but widens integers that cannot hold it."""
    dtype = np.result_type(*set(dtypes), *numbers)
    if dtype.kind in "iu" and not all(np.iinfo(dtype).min <= number <= np.iinfo(dtype).max for number in numbers):
        return np.result_type(dtype, *map(np.min_scalar_type, numbers))
    return dtype


def common_dtype(tracer: Tracer, parts: Sequence[Value], needs_floats: bool) -> DType:
    numbers = [tracer.numbers[part] for part in parts if part in tracer.numbers]
    dtype = _promoted([part.dtype for part in parts if part not in tracer.numbers], numbers)
    return np.result_type(dtype, np.float32) if needs_floats and dtype.kind != "f" else dtype


class _AlongAxis(Merge):
    def __init__(self, axis: Axis = 1, *, dim: Axis | None = None) -> None:
        self.axis = chosen_axis(axis, dim)


class Concatenate(_AlongAxis):
    """Join along `axis`. Each input is computed straight into its slice of the result."""

    def _combine(self, graph: Graph, parts: Sequence[Value], labels: Sequence[str]) -> Value:
        return named(graph.add(Join(axis_within(self.axis, parts[0]), labels), *parts), parts[0].axes)


class DepthConcatenate(Concatenate):
    """The merge of `DepthConcat`."""

    def _combine(self, graph: Graph, parts: Sequence[Value], labels: Sequence[str]) -> Value:
        axis, first = axis_within(self.axis, parts[0]), parts[0]
        if all(part.rank == first.rank for part in parts):  # else the join says what is wrong
            largest = tuple(max(sizes) for sizes in zip(*(part.shape for part in parts), strict=True))
            parts = [
                named(_centred(graph, part, resized(largest, axis, part.shape[axis])), part.axes) for part in parts
            ]
        return super()._combine(graph, parts, labels)


def _centred(graph: Graph, x: Value, shape: tuple[int, ...]) -> Value:
    starts = tuple((room - size) // 2 for room, size in zip(shape, x.shape, strict=True))
    return x if x.shape == shape else graph.add(Pad(Box(starts, x.shape, (1,) * x.rank), shape), x)


class Stack(_AlongAxis):
    """Join arrays of one shape along a new axis. A name for it puts it second."""

    def _combine(self, graph: Graph, parts: Sequence[Value], labels: Sequence[str]) -> Value:
        first, name = parts[0], self.axis if isinstance(self.axis, str) else None
        for part, label in zip(parts, labels, strict=True):
            if differ(part.shape, first.shape):
                raise ShapeError(f"{label} gives {part.shape} but {labels[0]} gives {first.shape}; they must be equal")
        if name and name in (first.axes or ()):
            raise ShapeError(f"makes a new axis, but there is one named '{name}' already")
        if not name and not -first.rank - 1 <= int(self.axis) <= first.rank:
            raise ShapeError(f"axis {self.axis} is out of range for stacking arrays of shape {first.shape}")
        axis = min(1, first.rank) if name else int(self.axis) % (first.rank + 1)
        slabs = [graph.add(Reshape((*part.shape[:axis], 1, *part.shape[axis:])), part) for part in parts]
        axes: Axes = first.axes or (None,) * first.rank
        return named(graph.add(Join(axis), *slabs), (*axes[:axis], name, *axes[axis:]))


class Arithmetic(Merge):
    broadcasts = True
    operation: ClassVar[elementwise.Elementwise]

    def _combine(self, graph: Graph, parts: Sequence[Value], labels: Sequence[str]) -> Value:
        total = (
            functools.reduce(functools.partial(graph.add, self.operation), parts)
            if parts[1:]
            else unchanged(graph, parts[0])
        )
        return named(total, parts[0].axes)


class Add(Arithmetic):
    """The sum of any number of arrays. Here and in the other arithmetic merges, axes of size 1 broadcast."""

    operation = elementwise.Add()


class Subtract(Arithmetic):
    """The first of exactly two arrays, less the second."""

    operation, takes_two = elementwise.Subtract(), True


class Multiply(Arithmetic):
    """The element-wise product of any number of arrays."""

    operation = elementwise.Multiply()


class Divide(Arithmetic):
    """The first of exactly two arrays, over the second."""

    operation, takes_two, needs_floats = elementwise.Divide(), True, True


class Average(Add):
    """The element-wise mean of any number of arrays."""

    needs_floats = True

    def _combine(self, graph: Graph, parts: Sequence[Value], labels: Sequence[str]) -> Value:
        total = super()._combine(graph, parts, labels)
        return named(graph.add(elementwise.Multiply(), total, filled_like(graph, total, 1 / len(parts))), total.axes)


class Maximum(Arithmetic):
    """The element-wise maximum of any number of arrays. Those that tie share the gradient evenly."""

    operation: ClassVar[elementwise.Elementwise] = elementwise.Maximum()

    def _combine(self, graph: Graph, parts: Sequence[Value], labels: Sequence[str]) -> Value:
        return named(graph.add(self.operation, *parts), parts[0].axes)


class Minimum(Maximum):
    """The element-wise minimum of any number of arrays. Those that tie share the gradient evenly."""

    operation = elementwise.Minimum()


class Dot(Merge):
    """The dot product of exactly two arrays along `axis`, which stays, with size 1. `normalize` makes it the cosine."""

    broadcasts = takes_two = True

    def __init__(self, axis: Axis = -1, normalize: bool = False, *, dim: Axis | None = None) -> None:
        self.axis, self.normalize = chosen_axis(axis, dim), normalize

    def lower(self, tracer: Tracer, x: Any) -> Value:
        if self.normalize:
            x = Labelled({label: as_floats(tracer, part) for label, part in labelled(x).items()})
        return super().lower(tracer, x)

    def _combine(self, graph: Graph, parts: Sequence[Value], labels: Sequence[str]) -> Value:
        axis, axes = axis_within(self.axis, parts[0]), parts[0].axes
        if self.normalize:
            parts = [along(graph, Unit(1e-12), part, axis) for part in parts]
        return named(graph.add(Sum((axis,)), graph.add(elementwise.Multiply(), *parts)), axes)
