"""Element-wise operations that are rare in a hot loop, and so run in NumPy. Their operands have one shape."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from containers.graph.graph import Gradients, Graph, Node, Op
from containers.graph.sizes import most_known
from containers.graph.values import Array, Spec, Value
from containers.graph.views import Layout
from containers.ops.broadcast import filled_like
from containers.ops.copy import Pointwise
from containers.ops.elementwise import Multiply


class Interpreted(Op):
    def has_kernel(self, node: Node) -> bool:
        return False


def _quotient(a: Array, b: Array) -> Any:
    whole = a - np.fmod(a, b)
    return np.rint(whole / b) if whole.dtype.kind == "f" else whole // b


# For each function, its derivative by each operand. One that is not listed is flat, or has no floats.
_SLOPES: dict[str, tuple[Callable[..., Any], ...]] = {
    "log": (lambda x: 1 / x,),
    "sin": (np.cos,),
    "cos": (lambda x: -np.sin(x),),
    "power": (
        lambda x, p: np.where(p == 0, 0, p * x ** (p - 1)),
        lambda x, p: np.where((x == 0) & (p >= 0), 0, x**p * np.log(x)),
    ),
    "mod": (lambda a, b: np.ones_like(a), lambda a, b: -(a // b)),
    "fmod": (lambda a, b: np.ones_like(a), lambda a, b: -_quotient(a, b)),
}
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
CONNECTIVES = ("logical_and", "logical_or", "logical_xor")
_TESTS = (*COMPARISONS, *CONNECTIVES)


@dataclass(frozen=True)
class Function(Interpreted, Pointwise):
    """NumPy's function of that name, or "quotient", which rounds toward zero. With `slope`, a derivative of it."""

    name: str
    slope: int | None = None

    writes = (Layout.ALIKE,)

    def infer(self, *inputs: Value) -> list[Spec]:
        shape = tuple(map(most_known, *(x.shape for x in inputs), strict=True))
        return [Spec(shape, np.dtype(bool) if self.name in _TESTS else inputs[0].dtype)]

    def compute(self, *inputs: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            if self.slope is not None:
                return [_SLOPES[self.name][self.slope](*inputs)]
            return [(_quotient if self.name == "quotient" else getattr(np, self.name))(*inputs)]

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        if self.name not in _SLOPES:
            return [filled_like(graph, x, 0) for x in node.operands]
        slopes = [graph.add(Function(self.name, index), *node.inputs) for index in range(len(node.inputs))]
        return [graph.add(Multiply(), dy, slope) for slope in slopes]


@dataclass(frozen=True)
class Choose(Interpreted, Pointwise):
    """The second input where the first is true, and the third elsewhere."""

    writes = (Layout.ALIKE,)

    def infer(self, condition: Value, chosen: Value, otherwise: Value) -> list[Spec]:
        return [chosen.spec]

    def compute(self, condition: Array, chosen: Array, otherwise: Array) -> list[Array]:
        return [np.where(condition, chosen, otherwise)]

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        condition, zeros = node.operands[0], filled_like(graph, dy, 0)
        return [None, graph.add(self, condition, dy, zeros), graph.add(self, condition, zeros, dy)]
