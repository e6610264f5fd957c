"""Optimizer updates. Inputs: the parameter, the optimizer's own state, the gradient, the clock, a token."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from containers.graph.graph import Emitter, Op
from containers.graph.values import Array, Spec, Value
from containers.graph.views import Layout, View, pointer_of
from containers.kernels import optimizers as kernels
from containers.kernels.grid import ceil_div
from containers.kernels.machine import VECTOR_BYTES


@dataclass(frozen=True)
class Update(Op):
    """The clock holds the learning rate, and at `index` this parameter's step, so neither is part of a program."""

    index: int
    weight_decay: float

    reads = (Layout.DENSE,)
    mutates: ClassVar[tuple[int, ...]] = (0, 1)

    @property
    def slots(self) -> int:
        """How many arrays of state it keeps beside the parameter."""
        return len(self.mutates) - 1

    def infer(self, *inputs: Value | None) -> list[Spec]:
        return []

    def decayed(self, gradient: Array, weights: Array) -> Array:
        return gradient + self.weight_decay * weights if self.weight_decay else gradient

    def subject(self, gradient: View, clock: View, weights: View) -> kernels.Subject:
        return kernels.Subject(
            weights.pointer, gradient.pointer, weights.size, clock.pointer, self.index, self.weight_decay
        )


def _vectors(view: View) -> int:
    return ceil_div(view.size * view.dtype.itemsize, VECTOR_BYTES)


@dataclass(frozen=True)
class SgdUpdate(Update):
    momentum: float
    dampening: float
    nesterov: bool

    @property
    def slots(self) -> int:
        return 1 if self.momentum else 0

    def compute(
        self, weights: Array, velocity: Array | None, gradient: Array, clock: Array, token: Array
    ) -> list[Array]:
        direction = self.decayed(gradient, weights)
        if velocity is not None:
            velocity[...] = self.momentum * velocity + direction * (1 if clock[self.index] == 1 else 1 - self.dampening)
            direction = direction + self.momentum * velocity if self.nesterov else velocity
        weights -= clock[0] * direction
        return []

    def emit(
        self, code: Emitter, weights: View, velocity: View | None, gradient: View, clock: View, token: View
    ) -> None:
        subject, speeds = self.subject(gradient, clock, weights), pointer_of(velocity, weights.dtype)
        code.call(kernels.sgd(subject, speeds, self.momentum, self.dampening, int(self.nesterov)), _vectors(weights))


@dataclass(frozen=True)
class AdamUpdate(Update):
    betas: tuple[float, float]
    epsilon: float

    mutates = (0, 1, 2)

    def compute(
        self, weights: Array, means: Array, squares: Array, gradient: Array, clock: Array, token: Array
    ) -> list[Array]:
        (first, second), step, gradient = self.betas, clock[self.index], self.decayed(gradient, weights)
        means[...] = first * means + (1 - first) * gradient
        squares[...] = second * squares + (1 - second) * gradient * gradient
        weights -= clock[0] * means / (1 - first**step) / (np.sqrt(squares / (1 - second**step)) + self.epsilon)
        return []

    def emit(
        self, code: Emitter, weights: View, means: View, squares: View, gradient: View, clock: View, token: View
    ) -> None:
        subject = self.subject(gradient, clock, weights)
        code.call(kernels.adam(subject, means.pointer, squares.pointer, self.betas, self.epsilon), _vectors(weights))
