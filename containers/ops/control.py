"""Operations that order a program."""

from dataclasses import dataclass

import numpy as np

from containers.graph.graph import Free, Node, Op
from containers.graph.values import TOKEN, Array, Spec, Value


@dataclass(frozen=True)
class After(Free):
    """A token that exists once all inputs do."""

    def infer(self, *inputs: Value) -> list[Spec]:
        return [TOKEN]

    def compute(self, *inputs: Array) -> list[Array]:
        return [np.empty(*TOKEN)]


@dataclass(frozen=True)
class Pause(Op):
    """Where a program returns to its caller, between the forward pass and the backward."""

    ready: int  # how many of the graph's outputs belong before it

    is_barrier = True

    def infer(self) -> list[Spec]:
        return []

    def compute(self) -> list[Array]:
        return []

    def has_kernel(self, node: Node) -> bool:
        return False
