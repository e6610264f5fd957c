"""Optimizer updates."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from containers.graph.graph import Emitter, Node, Op, traffic_cost
from containers.graph.values import INT64, Array, Spec, Value
from containers.graph.views import Layout, View, pointer_of
from containers.kernels import optimizers as kernels
from containers.kernels.grid import ceil_div
from containers.kernels.pointers import Matrix, Pointer
from containers.kernels.rows import chain_by_row, chain_duplicates
from containers.ops.rows import NANOSECONDS_PER_ROW, Scatter

SLOTS = 2  # the most arrays of state that an optimizer keeps beside a parameter
_NANOSECONDS_PER_LINK = 4
_ROW = 256  # a dense parameter is updated as rows of this length


@dataclass(frozen=True)
class Update(Op):
    """Inputs: the parameter, its slots, the gradient, the ids of its rows if it is sparse, the clock, a token.

    The clock holds the learning rate, and at `index` this parameter's step, so that neither is part of a program.
    """

    index: int
    weight_decay: float
    settings: tuple[float, ...]
    every_row: bool = False  # whether a sparse gradient stands for a dense one, whose other rows are zero

    mutates = tuple(range(1 + SLOTS))
    rule: ClassVar[kernels.Rule]

    @abstractmethod
    def change(self, rate: float, step: float, slope: Array, *slots: Array) -> Array:
        """What to subtract from the weights. It updates the slots in place."""

    def infer(self, *inputs: Value | None) -> list[Spec]:
        return []

    def compute(self, *inputs: Array) -> list[Array]:
        *state, gradient, ids, clock, _ = inputs
        state = [array for array in state if array is not None]
        rows: Any = ...
        if self.every_row:
            (gradient,) = Scatter(state[0].shape).compute(ids, gradient)
        elif ids is not None:
            rows, positions = np.unique(ids[ids >= 0], return_inverse=True)
            np.add.at(merged := np.zeros_like(state[0][rows]), positions, gradient[ids >= 0])
            gradient = merged
        weights, *slots = (array[rows] for array in state)
        slope = gradient + self.weight_decay * weights if self.weight_decay else gradient
        weights -= self.change(float(clock[0]), float(clock[self.index]), slope, *slots)
        for array, part in zip(state, (weights, *slots), strict=True):
            array[rows] = part
        return []

    def layout_for(self, node: Node, position: int) -> Layout:
        is_sparse_gradient = position == 1 + SLOTS and node.inputs[position + 1]
        return Layout.CHANNELS if is_sparse_gradient else Layout.DENSE

    def cost(self, node: Node) -> float:
        gradient, ids = node.inputs[1 + SLOTS : 3 + SLOTS]
        assert gradient
        return traffic_cost(7 * (node.operands[0] if self.every_row else gradient).nbytes) + (
            ids.size * NANOSECONDS_PER_ROW if ids else 0
        )

    def emit(
        self,
        code: Emitter,
        weights: View,
        first: View,
        second: View,
        values: View,
        ids: View | None,
        clock: View,
        token: View,
    ) -> None:
        absent, items = Pointer(INT64), ceil_div(weights.size, _ROW)
        gradient = kernels.Gradient(Matrix(values.pointer, _ROW), _ROW, absent, absent, absent)
        if ids:
            items, cost = weights.shape[0] if self.every_row else ids.size, ids.size * _NANOSECONDS_PER_LINK
            links, index = (code.temporary((count,), INT64).pointer for count in (ids.size, items))
            if self.every_row:
                code.call(chain_by_row(ids.pointer, ids.size, index, links), items, cost=cost)
            else:
                table = code.temporary((1 << (bits := ids.size.bit_length() + 2),), INT64).pointer
                code.call(chain_duplicates(ids.pointer, ids.size, table, bits, index, links), cost=cost)
            gradient = kernels.Gradient(
                values.matrix, values.shape[1], links, *((absent, index) if self.every_row else (index, absent))
            )
        slots = pointer_of(first, weights.dtype), pointer_of(second, weights.dtype)
        time = clock.pointer, clock.pointer + self.index
        code.call(
            kernels.update(
                self.rule, self.settings, self.weight_decay, time, weights.pointer, slots, weights.size, gradient
            ),
            items,
        )


class SgdUpdate(Update):
    rule = kernels.SGD

    def change(self, rate: float, step: float, slope: Array, *slots: Array) -> Array:
        momentum, dampening, nesterov = self.settings
        for velocity in slots:
            velocity[...] = momentum * velocity + slope * (1 if step == 1 else 1 - dampening)
            slope = slope + momentum * velocity if nesterov else velocity
        return rate * slope


class AdamUpdate(Update):
    rule = kernels.ADAM

    def change(self, rate: float, step: float, slope: Array, *slots: Array) -> Array:
        (first, second, epsilon), (means, squares) = self.settings, slots
        means[...] = first * means + (1 - first) * slope
        squares[...] = second * squares + (1 - second) * slope * slope
        return np.asarray(rate * means / (1 - first**step) / (np.sqrt(squares / (1 - second**step)) + epsilon))


class AdagradUpdate(Update):
    rule = kernels.ADAGRAD

    def change(self, rate: float, step: float, slope: Array, *slots: Array) -> Array:
        (decay, epsilon), (squares,) = self.settings, slots
        squares += slope * slope
        return np.asarray(rate / (1 + (step - 1) * decay) * slope / (np.sqrt(squares) + epsilon))
