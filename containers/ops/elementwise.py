"""Operations on each element by itself."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from containers.graph.graph import Emitter, Gradients, Graph, Node, Op
from containers.graph.values import Array, Shape, Spec, Value
from containers.graph.views import Layout, View, coalesce, dense_strides
from containers.kernels import elementwise as kernels
from containers.kernels.elementwise import Planes, random_bits
from containers.kernels.grid import Grid, blocks_of

_ITEM = 2048  # elements


@dataclass
class _Walk:
    """Arrays of one shape as planes of contiguous rows."""

    planes: int
    rows: Grid
    columns: Grid
    steps: list[Shape]  # for each array: between planes, rows and columns

    @classmethod
    def over(cls, views: list[View], *more_strides: Shape) -> "_Walk | None":
        strides = zip(*(view.strides for view in views), *more_strides, strict=True)
        axes = coalesce(sorted(zip(views[0].shape, strides, strict=True), key=lambda axis: -axis[1][0]))
        single = (1, (1,) * (len(views) + len(more_strides)))
        if not axes or set(axes[-1][1][: len(views)]) != {1}:
            axes.append(single)
        if len(axes) > 3:
            return None
        (planes, rows, columns), steps = zip(*[single] * (3 - len(axes)), *axes, strict=True)
        return cls(planes, blocks_of(rows, _ITEM // columns), blocks_of(columns, _ITEM), list(zip(*steps, strict=True)))

    @property
    def items(self) -> int:
        return self.planes * self.rows.blocks * self.columns.blocks

    def operands(self, views: list[View]) -> list[Planes]:
        return [Planes(view.pointer, steps[0], steps[1]) for view, steps in zip(views, self.steps, strict=False)]


class Elementwise(Op):
    """One or two inputs of one spec, and a kernel formula."""

    reads = writes = (Layout.ALIKE,)
    reuses = (0,)
    formula: ClassVar[Any]

    def infer(self, x: Value, *others: Value) -> list[Spec]:
        return [x.spec]

    def emit(self, code: Emitter, *views: View) -> None:
        operands = [views[-1], views[0], views[-2]]
        if walk := _Walk.over(operands):
            y, a, b = walk.operands(operands)
            code.call(kernels.elementwise(type(self).formula, y, a, b, walk.rows, walk.columns), walk.items)
        else:
            code.interpret()


@dataclass(frozen=True)
class Add(Elementwise):
    formula = kernels.add
    reuses = (0, 1)  # type: ignore[assignment]

    def compute(self, a: Array, b: Array) -> list[Array]:
        return [a + b]

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [dy, dy]


@dataclass(frozen=True)
class Relu(Elementwise):
    formula = kernels.rectify

    def compute(self, x: Array) -> list[Array]:
        return [np.maximum(x, x.dtype.type(0))]

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [graph.add(ReluGradient(), dy, *node.outputs)]


@dataclass(frozen=True)
class ReluGradient(Elementwise):
    formula = kernels.rectify_gradient

    def compute(self, dy: Array, y: Array) -> list[Array]:
        return [np.where(y <= 0, 0, dy)]


@dataclass(frozen=True)
class Tanh(Elementwise):
    formula = kernels.tanh

    def compute(self, x: Array) -> list[Array]:
        return [np.tanh(x)]

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [graph.add(TanhGradient(), dy, *node.outputs)]

    def flops(self, node: Node) -> int:
        return 60 * node.outputs[0].size


@dataclass(frozen=True)
class TanhGradient(Elementwise):
    formula = kernels.tanh_gradient

    def compute(self, dy: Array, y: Array) -> list[Array]:
        return [dy * (1 - y * y)]


def uniform(key: Array, salt: int, shape: Shape) -> Array:
    """Numbers in [0, 1) that depend only on the pass's key, the module's salt and their position in the batch."""
    positions = np.arange(np.prod(shape, dtype=int), dtype=np.uint64)
    bits: Array = random_bits((key.reshape(1) ^ salt).astype(np.uint64), positions)
    return bits.reshape(shape) / 2.0**53


@dataclass(frozen=True)
class Dropout(Op):
    """The mask is never stored: the gradient is the same operation, which draws it again."""

    probability: float
    salt: int

    reads = (Layout.ALIKE, Layout.ANY)
    writes = (Layout.ALIKE,)

    @property
    def scale(self) -> float:
        return 1 / (1 - self.probability) if self.probability < 1 else 0.0

    def infer(self, x: Value, key: Value) -> list[Spec]:
        return [x.spec]

    def compute(self, x: Array, key: Array) -> list[Array]:
        return [(x * np.where(uniform(key, self.salt, x.shape) >= self.probability, self.scale, 0)).astype(x.dtype)]

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [graph.add(self, dy, node.inputs[1])]

    def flops(self, node: Node) -> int:
        return 100 * node.outputs[0].size

    def emit(self, code: Emitter, x: View, key: View, y: View) -> None:
        walk = _Walk.over([y, x], dense_strides(x.shape))
        if walk is None:
            return code.interpret()
        (to, source), (planes, rows, columns) = walk.operands([y, x]), walk.steps[-1]
        threshold = int(np.ceil(self.probability * 2**53))
        call = kernels.dropout(
            to, source, walk.rows, walk.columns, (planes, rows, columns), key.pointer, self.salt, threshold, self.scale
        )
        return code.call(call, walk.items)
