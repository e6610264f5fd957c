"""Operations along axis 1, for each position of the other axes."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from containers.graph.graph import Emitter, Gradients, Graph, Node, Op
from containers.graph.values import Array, Spec, Value
from containers.graph.views import Layout, View
from containers.kernels import rowwise as kernels


@dataclass(frozen=True)
class Rowwise(Op):
    setting: float = 0.0

    reads = writes = (Layout.CHANNELS,)
    formula: ClassVar[kernels.RowFormula]
    row_input = 0

    def infer(self, x: Value, *others: Value) -> list[Spec]:
        return [x.spec]

    def flops(self, node: Node) -> int:
        (y,) = node.outputs
        return 40 * y.size + 2000 * y.size // max(y.shape[1], 1)

    def emit(self, code: Emitter, *views: View) -> None:
        a, b, y = views[0], views[-2], views[-1]
        code.call(kernels.rowwise(type(self).formula, y.matrix, a.matrix, b.matrix, y.shape[1], self.setting), y.rows)


def _total(x: Array) -> Array:
    return np.asarray(x.sum(1, keepdims=True))


def _length(x: Array) -> Array:
    return np.asarray(np.sqrt(_total(np.square(x, dtype=np.float64))))


class LogSoftmax(Rowwise):
    formula = kernels.log_softmax

    def compute(self, x: Array) -> list[Array]:
        shifted = x - x.max(1, keepdims=True, initial=-np.inf)
        # Without the peak's own 1, the sum keeps the digits of a class that is all but certain.
        others = _total(np.where(shifted == 0, 0, np.exp(shifted))) + (_total(shifted == 0) - 1).astype(x.dtype)
        return [shifted - np.log1p(others)] if x.size else [x]

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [graph.add(LogSoftmaxGradient(), dy, *node.outputs)]


class LogSoftmaxGradient(Rowwise):
    formula = kernels.log_softmax_gradient

    def compute(self, dy: Array, y: Array) -> list[Array]:
        return [dy - np.exp(y) * _total(dy)]


class Softmax(Rowwise):
    formula, reuses = kernels.softmax, (0,)

    def compute(self, x: Array) -> list[Array]:
        return [np.exp(*LogSoftmax().compute(x))]

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [graph.add(SoftmaxGradient(), dy, *node.outputs)]


class MaskedSoftmax(Softmax):
    """A row that is minus infinity throughout gives zeros."""

    formula = kernels.masked_softmax

    def compute(self, x: Array) -> list[Array]:
        is_masked = np.isneginf(x).all(1, keepdims=True)
        return [super().compute(np.where(is_masked, 0, x))[0] * ~is_masked]


class SoftmaxGradient(Rowwise):
    formula, reuses = kernels.softmax_gradient, (0,)

    def compute(self, dy: Array, y: Array) -> list[Array]:
        return [y * (dy - _total(dy * y))]


class Unit(Rowwise):
    """Divide by the length, or by the setting if that is greater."""

    formula = kernels.unit

    def compute(self, x: Array) -> list[Array]:
        return [x / np.maximum(_length(x), self.setting)]

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [graph.add(UnitGradient(self.setting), dy, *node.inputs)]


class UnitGradient(Rowwise):
    formula = kernels.unit_gradient

    def compute(self, dy: Array, x: Array) -> list[Array]:
        length = _length(x)
        divisor = np.maximum(length, self.setting)
        return [(dy - x * (length >= self.setting) * _total(dy * x) / divisor**2) / divisor]
