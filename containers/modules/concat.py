"""The container at the heart of Branchwise."""

import itertools
from collections.abc import Mapping
from typing import Any, ClassVar

from containers.modules.axes import Axis, chosen_axis
from containers.modules.branches import fan_out
from containers.modules.container import Container
from containers.modules.merges import Concatenate, DepthConcatenate
from containers.modules.module import Module
from containers.modules.tracing import Route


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

    merge_kind: ClassVar[type[Concatenate]] = Concatenate

    def __init__(self, *children: Module | Mapping[str, Module], axis: Axis = 1, dim: Axis | None = None) -> None:
        super().__init__(*children)
        self.axis = chosen_axis(axis, dim)

    def route(self, x: Any) -> Route:
        return (yield from fan_out(self._paired(itertools.repeat(x)), self.merge_kind(self.axis)))


class DepthConcat(Concat):
    """A `Concat` whose children may differ in their other axes too.

    Those are padded with zeros to the largest, on both sides, and with the odd one last.
    """

    merge_kind = DepthConcatenate
