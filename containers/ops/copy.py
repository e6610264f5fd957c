"""The same numbers in other memory: another layout, another dtype, or a piece of state."""

from dataclasses import dataclass

from containers.graph.cuts import Cut, RowAxes, first_axis
from containers.graph.graph import Emitter, Gradients, Graph, Node, Op
from containers.graph.values import KERNEL_DTYPES, Array, DType, Spec, Value
from containers.graph.views import Layout, View, coalesce
from containers.kernels.copy import copy_matrices
from containers.kernels.grid import blocks_of
from containers.kernels.pointers import Matrix, Strided

_FLOATS = {dtype.itemsize: dtype for dtype in KERNEL_DTYPES}  # integers are copied as floats of their width
_ITEM, _BAND = 8192, 64  # elements, and rows


def emit_copy(code: Emitter, x: View, y: View) -> None:
    by_stride = sorted(zip(y.strides, x.strides, y.shape, strict=True), reverse=True)
    axes = coalesce([(size, (read, written)) for written, read, size in by_stride])
    columns, (column_step, _) = axes.pop() if axes and axes[-1][1][1] == 1 else (1, (1, 1))
    if len(axes) > 3:
        code.interpret()
        return
    axes.sort(key=lambda axis: axis[1][0] == 1)  # a transpose wants the source's contiguous axis as its rows
    (outer, outer_steps), (inner, inner_steps), (rows, pitches) = [(1, (0, 0))] * (3 - len(axes)) + axes
    source, to = Strided(x.pointer, pitches[0], column_step), Matrix(y.pointer, pitches[1])
    # A transpose takes few enough rows at a time that the lines which it reads stay in the first cache.
    down = blocks_of(rows, _ITEM // min(columns, _ITEM) if column_step == 1 else _BAND)
    across = blocks_of(columns, _ITEM if column_step == 1 else _ITEM // min(rows, _BAND) & -_BAND)
    binding = copy_matrices(source, to, down, across, inner, outer_steps, inner_steps)
    code.call(binding, outer * inner * down.blocks * across.blocks)


def _is_copyable(value: Value) -> bool:
    return value.size > 0 and value.dtype.itemsize in _FLOATS


class Pointwise(Op):
    """Each element of its output depends on that element of its inputs alone."""

    def cut(self, node: Node, axes: RowAxes) -> Cut:
        return Cut([axis := first_axis(axes)] * len(axes), [axis])


@dataclass(frozen=True)
class Copy(Pointwise):
    writes = (Layout.ALIKE,)

    def infer(self, x: Value) -> list[Spec]:
        return [x.spec]

    def compute(self, x: Array) -> list[Array]:
        return [x.copy()]

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [dy]

    def has_kernel(self, node: Node) -> bool:
        return _is_copyable(node.outputs[0])

    def emit(self, code: Emitter, x: View, y: View) -> None:
        emit_copy(code, *(view._replace(dtype=_FLOATS[y.dtype.itemsize]) for view in (x, y)))


@dataclass(frozen=True)
class Cast(Pointwise):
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

    def has_kernel(self, node: Node) -> bool:
        state, new = node.operands[:2]
        return state.spec == new.spec and _is_copyable(state)

    def emit(self, code: Emitter, state: View, new: View, token: View) -> None:
        Copy().emit(code, new, state)
