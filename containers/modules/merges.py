"""Modules that make one array of several."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.values import Value
from containers.modules.module import Module
from containers.modules.tracing import Tracer, axis_within
from containers.ops.aliasing import Join
from containers.ops.copy import cast


class Merge(Module):
    """It takes a tuple, list or dict of arrays, which it brings to one dtype by NumPy's rules."""

    def lower(self, tracer: Tracer, x: Any) -> Value:
        if isinstance(x, Value):
            raise ShapeError(f"expects a tuple of arrays, but got one of shape {x.shape}")
        items = x.items() if isinstance(x, Mapping) else enumerate(x)
        return self.merge(tracer, {f"input {key}": part for key, part in items})

    def merge(self, tracer: Tracer, parts: Mapping[str, Any]) -> Value:
        """`parts` has the inputs under the names by which an error should call them."""
        if not parts:
            raise ShapeError("has no inputs")
        for label, part in parts.items():
            if not isinstance(part, Value):
                raise ShapeError(f"{label} gives a {type(part).__name__}, not one array")
        dtype = np.result_type(*{part.dtype for part in parts.values()})
        return self._combine(tracer, [cast(tracer.graph, part, dtype) for part in parts.values()], list(parts))

    def _combine(self, tracer: Tracer, parts: Sequence[Value], labels: Sequence[str]) -> Value:
        raise NotImplementedError


def chosen_axis(axis: int, dim: int | None) -> int:
    if not isinstance(chosen := axis if dim is None else dim, int | np.integer):
        raise TypeError(f"axis must be a whole number, not {chosen!r}")
    return int(chosen)


class Concatenate(Merge):
    """Join along `axis`. Each input is computed straight into its slice of the result."""

    def __init__(self, axis: int = 1, *, dim: int | None = None) -> None:
        self.axis = chosen_axis(axis, dim)

    def _combine(self, tracer: Tracer, parts: Sequence[Value], labels: Sequence[str]) -> Value:
        return tracer.graph.add(Join(axis_within(self.axis, parts[0]), labels), *parts)
