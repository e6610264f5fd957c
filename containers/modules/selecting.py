"""Layers that pick elements, cut an array apart, or pad it."""

from collections.abc import Sequence
from typing import Any, ClassVar

from containers.graph.errors import ShapeError
from containers.graph.graph import Graph
from containers.graph.sizes import differ
from containers.graph.values import INT64, Shape, Value, resized
from containers.modules.axes import Axis, axis_within, chosen_axis, named
from containers.modules.merges import labelled
from containers.modules.module import Module
from containers.modules.settings import whole
from containers.modules.shaping import Reduction
from containers.modules.tracing import Tracer, one_array
from containers.ops import aliasing, slices
from containers.ops.broadcast import expanded, filled
from containers.ops.copy import cast
from containers.ops.picking import Extreme, PlaceOfExtreme, Take
from containers.ops.slices import Box, Flip, narrowed


class ReduceMax(Reduction):
    """The maximum over an axis, a tuple of them, or by default all. Those that tie share the gradient evenly."""

    is_largest: ClassVar[bool] = True

    def _reduced(self, tracer: Tracer, x: Value, axes: Shape) -> Value:
        return tracer.graph.add(Extreme(axes, self.is_largest), x)


class ReduceMin(ReduceMax):
    """The minimum over an axis, a tuple of them, or by default all. Those that tie share the gradient evenly."""

    is_largest = False


class ArgMax(ReduceMax):
    """The place of the first maximum along one axis."""

    def _reduced(self, tracer: Tracer, x: Value, axes: Shape) -> Value:
        if len(axes) != 1:
            raise ShapeError(f"needs exactly one axis of {x.shape}")
        return tracer.graph.add(PlaceOfExtreme(axes, self.is_largest), x)


class ArgMin(ArgMax):
    """The place of the first minimum along one axis."""

    is_largest = False


class Gather(Module):
    """Of (x, indices): `np.take(x, indices, axis)`."""

    keeps_axes = False

    def __init__(self, axis: Axis = 0, *, dim: Axis | None = None) -> None:
        self.axis = chosen_axis(axis, dim)

    def lower(self, tracer: Tracer, x: Any) -> Value:
        data, indices = labelled(x, takes_two=True).values()
        if indices.dtype.kind not in "iu":
            raise TypeError(f"the indices must be integers, but have dtype {indices.dtype}")
        return tracer.graph.add(Take(axis_within(self.axis, data)), data, cast(tracer.graph, indices, INT64))


class Split(Module):
    """A tuple of parts along `axis`: of the given `sizes`, or that many equal ones, of which the last may be short."""

    def __init__(self, sizes: int | Sequence[int], axis: Axis = 1, *, dim: Axis | None = None) -> None:
        self.sizes = (
            tuple(whole("a size", n, 0) for n in sizes) if isinstance(sizes, Sequence) else whole("sizes", sizes)
        )
        self.axis = chosen_axis(axis, dim)

    def lower(self, tracer: Tracer, x: Any) -> tuple[Value, ...]:
        size = one_array(x).shape[axis := axis_within(self.axis, x)]
        if isinstance(sizes := self.sizes, int):
            each = (size + sizes - 1) // sizes
            sizes = *[each] * (sizes - 1), size - each * (sizes - 1)
        if differ(sum(sizes), size) or sizes[-1] < 0:
            raise ShapeError(f"cannot split axis {axis} of {x.shape} into {self.sizes}")
        return tuple(named(part, x.axes) for part in tracer.graph.apply(aliasing.Split(axis, sizes), x))


class Pad(Module):
    """`widths` has a pair for each of the last axes: how much to add before and after, or if negative to cut off.

    `mode` is "constant", which adds `value`, or "reflect", "symmetric", "edge" or "wrap", as in `np.pad`.
    """

    def __init__(self, widths: Sequence[Sequence[int]], mode: str = "constant", value: float = 0) -> None:
        if mode not in ("constant", "reflect", "symmetric", "edge", "wrap"):
            raise ValueError(f"mode must be 'constant', 'reflect', 'symmetric', 'edge' or 'wrap', not {mode!r}")
        if not all(isinstance(pair, Sequence) and len(pair) == 2 for pair in widths):
            raise ValueError(f"widths must be pairs, such as ((1, 1), (0, 2)), not {widths!r}")
        self.widths = tuple(tuple(whole("a width", n, -(2**62)) for n in pair) for pair in widths)
        self.mode, self.value = mode, value

    def lower(self, tracer: Tracer, x: Any) -> Value:
        graph, spare = tracer.graph, one_array(x).rank - len(self.widths)
        if spare < 0:
            raise ShapeError(f"has widths for {len(self.widths)} axes, but got {x.shape}")
        y, added = x, [(0, 0)] * spare
        for axis, (before, after) in enumerate(self.widths, spare):
            if (left := x.shape[axis] + min(before, 0) + min(after, 0)) < 0:
                raise ShapeError(f"cannot cut {self.widths} off {x.shape}")
            y = narrowed(graph, y, axis, max(-before, 0), left)
            added.append((max(before, 0), max(after, 0)))
        if self.mode == "constant" and self.value == 0:
            return zero_padded(graph, y, added)
        for axis, widths in enumerate(added):
            parts = [self._margin(graph, y, axis, n, side == 1) if n else None for side, n in enumerate(widths)]
            y = graph.add(aliasing.Join(axis), *filter(None, (parts[0], y, parts[1]))) if any(parts) else y
        return aliasing.unchanged(graph, y)

    def _margin(self, graph: Graph, x: Value, axis: int, width: int, is_after: bool) -> Value:
        size, shape = x.shape[axis], resized(x.shape, axis, width)
        if self.mode == "constant":
            return filled(graph, x.spec._replace(shape=shape), self.value)
        length, skipped = 1 if self.mode == "edge" else width, int(self.mode == "reflect")
        if length + skipped > size:
            raise ShapeError(f"axis {axis} of {x.shape} is too short to pad by {width} in mode '{self.mode}'")
        part = narrowed(
            graph, x, axis, size - length - skipped if is_after != (self.mode == "wrap") else skipped, length
        )
        return expanded(graph, part, shape) if self.mode in ("edge", "wrap") else graph.add(Flip((axis,)), part)


def zero_padded(graph: Graph, x: Value, widths: Sequence[tuple[int, int]]) -> Value:
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
    if shape == x.shape:
        return aliasing.unchanged(graph, x)
    return graph.add(slices.Pad(Box(tuple(before for before, _ in widths), x.shape, (1,) * x.rank), shape), x)
