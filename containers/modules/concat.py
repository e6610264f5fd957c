"""The container at the heart of Branchwise."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.values import Value
from containers.modules.container import Container
from containers.modules.module import Module
from containers.modules.tracing import Child, Lowering, Tracer, axis_within
from containers.ops.aliasing import Join
from containers.ops.copy import cast


class Concat(Container):
    """Give one input to every child, and join their outputs along `axis`.

    The children run side by side: on threads, on processes, or as Ray tasks. The result is allocated once, and each
    child writes into its own narrowed slice of it. Backward hands each child its slice of the gradient, and sums the
    gradients that they return, in their order.

    >>> from containers import Identity, ReLU
    >>> Concat(ReLU(), Identity())(np.array([[-1.0, 2.0]]))
    array([[ 0.,  2., -1.,  2.]])
    """

    def __init__(self, *children: Module | Mapping[str, Module], axis: int = 1, dim: int | None = None) -> None:
        super().__init__(*children)
        self.axis = axis if dim is None else dim
        if not isinstance(self.axis, int | np.integer):
            raise TypeError(f"axis must be a whole number, not {self.axis!r}")

    def lower(self, tracer: Tracer, x: Any) -> Lowering:
        labels = [f"child {name} ({type(self[name]).__name__})" for name in self._names()]
        parts = []
        for name, label in zip(self.children, labels, strict=True):
            parts.append((yield Child(name, x, is_branch=True)))
            if not isinstance(parts[-1], Value):
                raise ShapeError(f"{label} gives a {type(parts[-1]).__name__}, not one array")
        dtype = np.result_type(*{part.dtype for part in parts})
        join = Join(axis_within(int(self.axis), parts[0]), labels)
        return tracer.graph.add(join, *[cast(tracer.graph, part, dtype) for part in parts])
