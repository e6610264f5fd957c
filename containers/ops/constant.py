"""Arrays that are part of the graph."""

from dataclasses import dataclass

from containers.graph.graph import Emitter, Node, Op
from containers.graph.values import Array, Spec
from containers.graph.views import View


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """A program is bound to the array, as it is to its state."""

    array: Array

    def infer(self) -> list[Spec]:
        return [Spec(self.array.shape, self.array.dtype)]

    def compute(self) -> list[Array]:
        return [self.array]

    def emit(self, code: Emitter, y: View) -> None:
        pass

    def has_kernel(self, node: Node) -> bool:
        return True

    def cost(self, node: Node) -> float:
        return 0
