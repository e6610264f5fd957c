"""Arrays that are part of the graph."""

from dataclasses import dataclass

from containers.graph.graph import Free
from containers.graph.values import Array, Spec


@dataclass(frozen=True, eq=False)
class Constant(Free):
    """A program is bound to the array, as it is to its state."""

    array: Array

    def infer(self) -> list[Spec]:
        return [Spec(self.array.shape, self.array.dtype)]

    def compute(self) -> list[Array]:
        return [self.array]
