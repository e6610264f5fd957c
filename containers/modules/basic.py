"""Layers without state."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.structures import flatten
from containers.graph.values import Value
from containers.modules.module import Module
from containers.modules.settings import real
from containers.modules.tracing import Tracer, axis_within, one_array
from containers.ops import aliasing, elementwise
from containers.ops.aliasing import Reshape, unchanged
from containers.ops.copy import cast


def as_floats(tracer: Tracer, x: Any) -> Value:
    """Integers become the narrowest kernel dtype that holds them."""
    value = one_array(x)
    return value if value.is_float else cast(tracer.graph, value, np.result_type(value.dtype, np.float32))


class Identity(Module):
    """The input, unchanged."""

    def lower(self, tracer: Tracer, x: Any) -> Any:
        leaves, structure = flatten(x)
        return structure.build([unchanged(tracer.graph, leaf) for leaf in leaves])


class Flatten(Module):
    """Merge the axes from `start_dim` to `end_dim` into one."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def lower(self, tracer: Tracer, x: Any) -> Value:
        shape = one_array(x).shape
        start, stop = axis_within(self.start_dim, x), axis_within(self.end_dim, x) + 1
        if start >= stop:
            raise ShapeError(f"start_dim {self.start_dim} comes after end_dim {self.end_dim} for shape {shape}")
        return tracer.graph.add(Reshape((*shape[:start], math.prod(shape[start:stop]), *shape[stop:])), x)


class Permute(Module):
    """Reorder the axes: `Permute(0, 2, 1)` puts the channels of (N, L, C) first. It moves no data by itself."""

    def __init__(self, *dims: int | Sequence[int]) -> None:
        self.dims = tuple(int(axis) for axis in np.ravel(np.asarray(dims)))

    def lower(self, tracer: Tracer, x: Any) -> Value:
        axes = tuple(axis_within(axis, one_array(x)) for axis in self.dims)
        if sorted(axes) != list(range(one_array(x).rank)):
            raise ShapeError(f"{self.dims} does not name each axis of {x.shape} once")
        return tracer.graph.add(aliasing.Permute(axes), x)


class ReLU(Module):
    """max(x, 0). `inplace` is accepted as in PyTorch, but memory is reused wherever that is safe in any case."""

    def __init__(self, inplace: bool = False) -> None:
        pass

    def lower(self, tracer: Tracer, x: Any) -> Value:
        return tracer.graph.add(elementwise.Relu(), one_array(x))


class Tanh(Module):
    """The hyperbolic tangent."""

    def lower(self, tracer: Tracer, x: Any) -> Value:
        return tracer.graph.add(elementwise.Tanh(), as_floats(tracer, x))


class Dropout(Module):
    """In training, zero each element with probability `p`, and scale the others up by 1 / (1 - p)."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p = real("p", p, 1)

    def lower(self, tracer: Tracer, x: Any) -> Value:
        if not tracer.training or self.p == 0:
            return unchanged(tracer.graph, one_array(x))
        return tracer.graph.add(elementwise.Dropout(self.p, tracer.salt), as_floats(tracer, x), tracer.random_key)
