"""Layers whose settings may be sizes that only the call tells, such as N * L.

Such a setting is a number, or a sum of terms `(coefficient, (input, axis), ...)`, each a product of axes of the
layer's inputs. An input that is there only to be measured is never read, and gets no gradient.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.sizes import Size, differ
from containers.graph.structures import flatten
from containers.graph.values import INT64, Spec, Value
from containers.modules.axes import axis_within
from containers.modules.module import Module
from containers.modules.tracing import Tracer
from containers.ops import aliasing, broadcast
from containers.ops.constant import Constant
from containers.ops.slices import narrowed

Measure = int | tuple[tuple[Any, ...], ...]


class _Measuring(Module):
    keeps_axes = False

    def __init__(self, *sizes: Measure) -> None:
        self.sizes = sizes

    def lower(self, tracer: Tracer, x: Any) -> Value:
        inputs = flatten(x)[0]
        return self._made(tracer, inputs[0], tuple(_measured(size, inputs) for size in self.sizes))

    def _made(self, tracer: Tracer, x: Value, sizes: tuple[int, ...]) -> Value:
        raise NotImplementedError


def _measured(size: Measure, inputs: Sequence[Value]) -> int:
    if not isinstance(size, tuple):
        return int(size)
    total: int = sum(term[0] * math.prod(inputs[index].shape[axis] for index, axis in term[1:]) for term in size)
    return total


class Expand(_Measuring):
    """Repeat the axes of size 1, and add leading ones, as `Tensor.expand` does. -1 keeps a size. It moves no data."""

    def _made(self, tracer: Tracer, x: Value, sizes: tuple[int, ...]) -> Value:
        own = (1,) * (len(sizes) - x.rank) + x.shape
        shape = tuple(n if size == -1 else size for n, size in zip(own, sizes, strict=False))
        pairs = zip(own, shape, strict=False)
        if len(own) > len(sizes) or any(size < 0 or (n != 1 and differ(n, size)) for n, size in pairs):
            raise ShapeError(f"cannot expand {x.shape} to {sizes}")
        return broadcast.expanded(tracer.graph, tracer.graph.add(aliasing.Reshape(own), x), shape)


class ReshapeTo(_Measuring):
    """The first input in exactly that shape."""

    def _made(self, tracer: Tracer, x: Value, sizes: tuple[int, ...]) -> Value:
        return tracer.graph.add(aliasing.Reshape(sizes), x)


class Narrow(_Measuring):
    """Given an axis, a start and a length: that part of the first input."""

    def _made(self, tracer: Tracer, x: Value, sizes: tuple[int, ...]) -> Value:
        axis, start, length = axis_within(sizes[0], x), *sizes[1:]
        if start < 0 or length < 0 or start + length > x.shape[axis]:
            raise ShapeError(f"axis {axis} of {x.shape} has no {length} elements from {start} on")
        return aliasing.unchanged(tracer.graph, narrowed(tracer.graph, x, axis, start, length))


class Arange(_Measuring):
    """Given a length: the integers below it."""

    def _made(self, tracer: Tracer, x: Value, sizes: tuple[int, ...]) -> Value:
        if isinstance(sizes[0], Size):  # only the shape is wanted
            return broadcast.filled(tracer.graph, Spec(sizes, INT64), 0)
        return tracer.graph.add(Constant(np.arange(sizes[0], dtype=INT64)))


class SizesAsData(_Measuring):
    """The sizes themselves, as a vector of integers."""

    def _made(self, tracer: Tracer, x: Value, sizes: tuple[int, ...]) -> Value:
        return tracer.graph.add(Constant(np.array([0 if isinstance(n, Size) else n for n in sizes], INT64)))
