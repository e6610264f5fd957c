"""Optimizer updates, and the norm of the gradients that they read."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from containers.graph.graph import Emitter, Node, Op, traffic_cost
from containers.graph.values import FLOAT64, INT64, TOKEN, Array, Spec, Value
from containers.graph.views import Layout, View, pointer_of
from containers.kernels import optimizers as kernels
from containers.kernels.grid import ceil_div
from containers.kernels.optimizers import MOMENTUM, RATE, Decay
from containers.kernels.pointers import Matrix, Pointer
from containers.kernels.rows import chain_by_row, chain_duplicates
from containers.ops.rows import NANOSECONDS_PER_ROW, Scatter

SLOTS = 3  # the most arrays of state that an optimizer keeps beside a parameter
GRADIENT, IDS = 1 + SLOTS, 2 + SLOTS  # their places among an update's inputs
_NANOSECONDS_PER_LINK = 4
_ROW = 256  # a dense parameter is updated as rows of this length


def _merged(values: Array, ids: Array) -> tuple[Array, Array]:
    """The rows that a sparse gradient reaches, and the sum for each."""
    rows, positions = np.unique(ids[ids >= 0], return_inverse=True)
    np.add.at(sums := np.zeros((len(rows), *values.shape[1:]), values.dtype), positions, values[ids >= 0])
    return rows, sums


def _squared_norm(x: Any) -> float:
    return float(np.square(x, dtype=np.float64).sum() if isinstance(x, np.ndarray) else x.double().square().sum())


def _as_rows(code: Emitter, values: View, ids: View | None, table_rows: int | None = None) -> kernels.Gradient:
    """A gradient as kernels read it. With `table_rows`, a sparse one is to be read for every row of its table."""
    absent = Pointer(INT64)
    if not ids:
        return kernels.Gradient(Matrix(values.pointer, _ROW), _ROW, absent, absent, absent)
    links, index = (code.temporary((count,), INT64).pointer for count in (ids.size, table_rows or ids.size))
    cost = ids.size * _NANOSECONDS_PER_LINK
    if table_rows:
        code.call(chain_by_row(ids.pointer, ids.size, index, links), table_rows, cost=cost)
        return kernels.Gradient(values.matrix, values.shape[1], links, absent, index)
    table = code.temporary((1 << (bits := ids.size.bit_length() + 2),), INT64).pointer
    code.call(chain_duplicates(ids.pointer, ids.size, table, bits, index, links), cost=cost)
    return kernels.Gradient(values.matrix, values.shape[1], links, index, absent)


def _row_count(values: Value | View | Array, ids: Value | View | Array | None) -> int:
    return ceil_div(math.prod(values.shape), _ROW) if ids is None else ids.size


@dataclass(frozen=True)
class Squares(Op):
    """Numbers whose sum is the squared norm of a gradient, which comes with ids if it is sparse."""

    writes = (Layout.DENSE,)

    def infer(self, values: Value, ids: Value | None) -> list[Spec]:
        return [Spec((_row_count(values, ids),), FLOAT64)]

    def compute(self, values: Array, ids: Array | None) -> list[Array]:
        squares = np.zeros(_row_count(values, ids))
        squares[:1] = _squared_norm(values if ids is None else _merged(values, ids)[1])
        return [squares]

    def layout_for(self, node: Node, position: int) -> Layout:
        return Layout.CHANNELS if node.inputs[1] and position == 0 else Layout.DENSE

    def emit(self, code: Emitter, values: View, ids: View | None, squares: View) -> None:
        code.call(kernels.square_rows(_as_rows(code, values, ids), values.size, squares.pointer), squares.size)


@dataclass(frozen=True)
class Update(Op):
    """Inputs: the weights, their slots, the gradient, the ids of its rows if it is sparse, perhaps a factor for it, the
    clock, a token. The output is a token too.

    The clock holds the learning rate, the momentum, and at `index` this parameter's step, so that none of those is
    part of a program.
    """

    index: int
    decay: Decay
    settings: tuple[float, ...]
    every_row: bool = False  # whether a sparse gradient stands for a dense one, whose other rows are zero

    mutates = tuple(range(1 + SLOTS))
    rule: ClassVar[kernels.Rule]

    @abstractmethod
    def change(self, momentum: float, step: float, slope: Any, *slots: Any) -> Any:
        """What to subtract from the weights at a rate of 1. It updates the slots in place. It keeps to operators,
        so that it works on a GPU's tensors too."""

    def infer(self, *inputs: Value | None) -> list[Spec]:
        return [TOKEN]

    def compute(self, *inputs: Array) -> list[Array]:
        *state, gradient, ids, scale, clock, _ = inputs
        rows: Any = ...
        if self.every_row:
            (gradient,) = Scatter(state[0].shape).compute(ids, gradient)
        elif ids is not None:
            rows, gradient = _merged(gradient, ids)
        weights, *slots = parts = [None if array is None else array[rows] for array in state]
        slope, rate = gradient if scale is None else gradient * scale.item(), float(clock[RATE])
        slope = slope + self.decay.coupled * weights if self.decay.coupled else slope
        weights *= 1 - rate * self.decay.decoupled
        weights -= rate * self.change(float(clock[MOMENTUM]), float(clock[self.index]), slope, *slots)
        for array, part in zip(state, parts, strict=True):
            if array is not None:
                array[rows] = part
        return [np.empty(*TOKEN)]

    def layout_for(self, node: Node, position: int) -> Layout:
        return Layout.CHANNELS if position == GRADIENT and node.inputs[IDS] else Layout.DENSE

    def cost(self, node: Node) -> float:
        gradient, ids = node.inputs[GRADIENT], node.inputs[IDS]
        assert gradient
        moved = 7 * (node.operands[0] if self.every_row else gradient).nbytes
        return traffic_cost(moved) + (ids.size * NANOSECONDS_PER_ROW if ids else 0)

    def emit(self, code: Emitter, weights: View, *rest: View) -> None:
        *slots, values, ids, scale, clock, _, _ = rest
        table_rows = weights.shape[0] if self.every_row else None
        gradient, pointers = _as_rows(code, values, ids, table_rows), tuple(pointer_of(x, weights.dtype) for x in slots)
        time = kernels.Clock(clock.pointer, clock.pointer + self.index, pointer_of(scale, FLOAT64))
        binding = kernels.update(
            self.rule, self.settings, self.decay, time, weights.pointer, pointers, weights.size, gradient
        )
        code.call(binding, table_rows or _row_count(values, ids))


class SgdUpdate(Update):
    rule = kernels.SGD

    def change(self, momentum: float, step: float, slope: Any, *slots: Any) -> Any:
        (dampening, nesterov), velocity = self.settings, slots[0]
        if velocity is None:
            return slope
        velocity[...] = momentum * velocity + slope * (1 if step == 1 else 1 - dampening)
        return slope + momentum * velocity if nesterov else velocity


class AdamUpdate(Update):
    rule = kernels.ADAM

    def change(self, momentum: float, step: float, slope: Any, *slots: Any) -> Any:
        (second, epsilon), (means, squares, _) = self.settings, slots
        means[...] = momentum * means + (1 - momentum) * slope
        squares[...] = second * squares + (1 - second) * slope * slope
        return means / (1 - momentum**step) / ((squares / (1 - second**step)) ** 0.5 + epsilon)


class AdagradUpdate(Update):
    rule = kernels.ADAGRAD

    def change(self, momentum: float, step: float, slope: Any, *slots: Any) -> Any:
        (decay, epsilon), squares = self.settings, slots[0]
        squares += slope * slope
        return slope / (1 + (step - 1) * decay) / (squares**0.5 + epsilon)


class RmspropUpdate(Update):
    rule = kernels.RMSPROP

    def change(self, momentum: float, step: float, slope: Any, *slots: Any) -> Any:
        (alpha, epsilon), (squares, velocity, means) = self.settings, slots
        squares[...] = alpha * squares + (1 - alpha) * slope * slope
        if means is not None:
            means[...] = alpha * means + (1 - alpha) * slope
        slope = slope / ((squares if means is None else (squares - means * means).clip(0)) ** 0.5 + epsilon)
        if velocity is None:
            return slope
        velocity[...] = momentum * velocity + slope
        return velocity
