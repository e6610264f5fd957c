"""Optimizer updates, each one pass over a parameter, its gradient and its state. An item is one vector.

`clock` holds the learning rate, and at `clock[index]` the number of this parameter's step, from 1.
"""

import math
from typing import NamedTuple

from containers.kernels.blocks import Block, load, magnitude, sqrt, store, where
from containers.kernels.compiler import Work, kernel
from containers.kernels.pointers import Pointer, is_single, lanes
from containers.kernels.staging import helper


class Subject(NamedTuple):
    """What every update works on."""

    weights: Pointer
    gradient: Pointer
    size: int
    clock: Pointer
    index_on_clock: int
    weight_decay: float


@helper
def _read(subject: Subject, index: int, count: int) -> tuple[Block, Block]:
    weights, gradient = load(subject.weights + index, count), load(subject.gradient + index, count)
    return weights, gradient + weights * subject.weight_decay if subject.weight_decay else gradient


@helper
def _flushed(average: Block) -> Block:
    """The average of a dead unit's gradient decays into denormals, on which some processors are very slow."""
    return where(magnitude(average) < (1e-36 if is_single(average) else 1e-300), 0, average)


@kernel
def sgd(work: Work, subject: Subject, velocity: Pointer, momentum: float, dampening: float, nesterov: int) -> None:
    rate, width = subject.clock[0], lanes(subject.weights)
    intake = 1.0 if subject.clock[subject.index_on_clock] == 1 else 1 - dampening
    for index in range(work.start * width, work.stop * width, width):
        count = subject.size - index
        weights, direction = _read(subject, index, count)
        if velocity:
            speed = _flushed(load(velocity + index, count) * momentum + direction * intake)
            store(velocity + index, speed, count)
            direction = direction + speed * momentum if nesterov else speed
        store(subject.weights + index, weights - direction * rate, count)


@kernel
def adam(
    work: Work, subject: Subject, means: Pointer, squares: Pointer, betas: tuple[float, float], epsilon: float
) -> None:
    step, width = subject.clock[subject.index_on_clock], lanes(subject.weights)
    rate = subject.clock[0] / (1 - math.pow(betas[0], step))
    unbias = 1 / math.sqrt(1 - math.pow(betas[1], step))
    for index in range(work.start * width, work.stop * width, width):
        count = subject.size - index
        weights, gradient = _read(subject, index, count)
        mean = _flushed(load(means + index, count) * betas[0] + gradient * (1 - betas[0]))
        square = _flushed(load(squares + index, count) * betas[1] + gradient * gradient * (1 - betas[1]))
        store(means + index, mean, count)
        store(squares + index, square, count)
        store(subject.weights + index, weights - mean * rate / (sqrt(square) * unbias + epsilon), count)
