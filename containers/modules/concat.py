"""The container at the heart of Branchwise."""

import itertools
from collections.abc import Mapping
from typing import Any

from containers.modules.container import Container
from containers.modules.merges import Concatenate, chosen_axis
from containers.modules.module import Module
from containers.modules.tracing import Lowering, Tracer


class Concat(Container):
    """Give one input to every child, and join their outputs along `axis`.

    The children run side by side: on threads, on processes, or as Ray tasks. The result is allocated once, and each
    child writes into its own narrowed slice of it. Backward hands each child its slice of the gradient, and sums the
    gradients that they return, in their order.

    >>> import numpy as np
    >>> from containers import Identity, ReLU
    >>> Concat(ReLU(), Identity())(np.array([[-1.0, 2.0]]))
    array([[ 0.,  2., -1.,  2.]])
    """

    def __init__(self, *children: Module | Mapping[str, Module], axis: int = 1, dim: int | None = None) -> None:
        super().__init__(*children)
        self.axis = chosen_axis(axis, dim)

    def lower(self, tracer: Tracer, x: Any) -> Lowering:
        outputs = yield from self._fan_out(itertools.repeat(x))
        return Concatenate(self.axis).merge(tracer, outputs)
