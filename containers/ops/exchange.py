"""Operations that involve another process. The runtime carries them out, so they have no computation."""

from dataclasses import dataclass
from typing import Any

from containers.graph.graph import Graph, Node, Op
from containers.graph.values import Array, Spec, Value


class _Elsewhere(Op):
    can_fail = True

    def compute(self, *inputs: Any) -> list[Array]:
        raise TypeError(f"{type(self).__name__} needs an engine")

    def has_kernel(self, node: Node) -> bool:
        return False


@dataclass(frozen=True)
class Send(_Elsewhere):
    """All that one worker has for another in one round, as one message. It does not wait."""

    peer: int
    round: int

    is_barrier = True

    def infer(self, *inputs: Value) -> list[Spec]:
        return []


@dataclass(frozen=True)
class Receive(_Elsewhere):
    peer: int
    round: int
    specs: tuple[Spec, ...]

    is_barrier = True

    def infer(self) -> tuple[Spec, ...]:
        return self.specs


@dataclass(frozen=True, eq=False)
class Delegate(_Elsewhere):
    """A graph without state, which runs as one task of the engine."""

    graph: Graph

    def infer(self, *inputs: Value) -> list[Spec]:
        return [value.spec for value in self.graph.outputs]
