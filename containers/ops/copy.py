"""The same numbers in other memory: another layout, another dtype, or a piece of state."""

from dataclasses import dataclass

from containers.graph.graph import Emitter, Gradients, Graph, Node, Op
from containers.graph.values import Array, DType, Spec, Value
from containers.graph.views import Layout, View, coalesce
from containers.kernels.copy import BAND, copy_matrices
from containers.kernels.grid import ceil_div
from containers.kernels.pointers import Matrix, Strided

_RUN = 1024  # a contiguous array is copied as rows of this length, so that threads can share it


def emit_copy(code: Emitter, x: View, y: View) -> None:
    by_stride = sorted(zip(y.strides, x.strides, y.shape, strict=True), reverse=True)
    axes = coalesce([(size, (read, written)) for written, read, size in by_stride])
    columns, (column_step, _) = axes.pop() if axes and axes[-1][1][1] == 1 else (1, (1, 1))
    if not axes and columns % _RUN == 0:
        axes, columns = [(columns // _RUN, (_RUN * column_step, _RUN))], _RUN
    if len(axes) > 3:
        code.interpret()
        return
    axes.sort(key=lambda axis: axis[1][0] == 1)  # a transpose wants the source's contiguous axis as its rows
    (outer, outer_steps), (inner, inner_steps), (rows, pitches) = [(1, (0, 0))] * (3 - len(axes)) + axes
    source, to = Strided(x.pointer, pitches[0], column_step), Matrix(y.pointer, pitches[1])
    binding = copy_matrices(source, to, rows, columns, inner, outer_steps, inner_steps)
    code.call(binding, outer * inner * ceil_div(rows, BAND))


@dataclass(frozen=True)
class Copy(Op):
    writes = (Layout.ALIKE,)

    def infer(self, x: Value) -> list[Spec]:
        return [x.spec]

    def compute(self, x: Array) -> list[Array]:
        return [x.copy()]

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [dy]

    def emit(self, code: Emitter, x: View, y: View) -> None:
        emit_copy(code, x, y)


@dataclass(frozen=True)
class Cast(Op):
    dtype: DType

    writes = (Layout.ALIKE,)

    def infer(self, x: Value) -> list[Spec]:
        return [Spec(x.shape, self.dtype)]

    def compute(self, x: Array) -> list[Array]:
        return [x.astype(self.dtype)]

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        (x,) = node.operands
        return [cast(graph, dy, x.dtype) if x.is_float else None]


def cast(graph: Graph, x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else graph.add(Cast(dtype), x)


@dataclass(frozen=True)
class Assign(Op):
    mutates = (0,)

    def infer(self, state: Value, new: Value, token: Value) -> list[Spec]:
        return []

    def compute(self, state: Array, new: Array, token: Array) -> list[Array]:
        state[...] = new
        return []
