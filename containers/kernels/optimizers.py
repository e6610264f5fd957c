"""Optimizer updates: one pass over a parameter, its gradient and its state, whole or in the rows that have a gradient.

An optimizer is a pair of helpers: one that turns its settings and step into factors, and one that updates a vector.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from containers.kernels.blocks import Block, fill, lane_sum, load, magnitude, sqrt, store, where
from containers.kernels.compiler import Work, kernel
from containers.kernels.pointers import Matrix, Pointer, element, is_single, lanes
from containers.kernels.prefetch import LEAD
from containers.kernels.rows import expect_rows, prefetch_row
from containers.kernels.staging import helper

Factors = tuple[float, ...]
Slots = tuple[Pointer, ...]
RATE, MOMENTUM, FIRST_STEP = range(3)  # the entries of a clock


class Rule(NamedTuple):
    factors: Callable[..., Factors]  # of the settings, the learning rate, the momentum and the step, from 1
    change: Callable[..., Block]  # of the factors, the gradient, the slots and a place in them: what to subtract


class Decay(NamedTuple):
    coupled: float  # is added to the gradient
    decoupled: float  # shrinks the weights


class Clock(NamedTuple):
    now: Pointer
    step: Pointer
    scale: Pointer  # of the gradient, or null


class Gradient(NamedTuple):
    """Rows of `width`. If sparse, it has `links` from each row to the next that adds to the same weights."""

    rows: Matrix
    width: int
    links: Pointer
    ids: Pointer  # to update only rows that have a gradient: per row of `rows`, the row of weights, or -1
    heads: Pointer  # to update all rows: per row of weights, its first in `rows`, or -1


@helper
def _slope_at(gradient: Gradient, row: int, column: int, count: int) -> Block:
    slope = fill(gradient.rows.data, 0)
    while row >= 0:
        slope += load(element(gradient.rows, row, column), count)
        row = gradient.links[row] if gradient.links else -1
    return slope


@kernel
def square_rows(work: Work, gradient: Gradient, size: int, squares: Pointer) -> None:
    """The sum of squares of each row of a gradient of `size` elements. Linked rows count once, added up."""
    for item in range(work.start, work.stop):
        length, total = min(gradient.width, size - item * gradient.width), fill(gradient.rows.data, 0)
        for column in range(0, 0 if gradient.ids and gradient.ids[item] < 0 else length, lanes(gradient.rows.data)):
            slope = _slope_at(gradient, item, column, length - column)
            total += slope * slope
        squares[item] = lane_sum(total)


@kernel
def update(
    work: Work,
    rule: Rule,
    settings: Factors,
    decay: Decay,
    clock: Clock,
    weights: Pointer,
    slots: Slots,
    size: int,
    gradient: Gradient,
) -> None:
    """An item is a row of the gradient if that has `ids`, and else one of the weights."""
    rate, scale, (values, width, _, ids, heads) = clock.now[RATE], clock.scale[0] if clock.scale else 1.0, gradient
    factors, kept = rule.factors(settings, rate, clock.now[MOMENTUM], clock.step[0]), 1 - rate * decay.decoupled
    for item in range(work.start, work.stop):
        if heads:
            expect_rows(values, width, heads, item, work.start, work.stop)
        if ids:
            prefetch_row(element(values, item + LEAD, 0), width)
            for array in (weights,) + slots:  # noqa: RUF005 - numba would make a list to unpack them
                if array:
                    expect_rows(Matrix(array, width), width, ids, item, work.start, work.stop)
        start, head = (ids[item] if ids else item) * width, heads[item] if heads else item
        length = min(width, size - start) if start >= 0 else 0
        for column in range(0, length, lanes(weights)):
            index, count = start + column, length - column
            current, slope = load(weights + index, count), _slope_at(gradient, head, column, count) * scale
            if decay.coupled:
                slope += current * decay.coupled
            store(weights + index, current * kept - rule.change(factors, slope, slots, index, count), count)


@helper
def _blend(slot: Pointer, count: int, kept: float, added: Block) -> Block:
    """Update a running sum. A dead unit's would decay into denormals, on which some processors are very slow."""
    total = load(slot, count) * kept + added
    total = where(magnitude(total) < (1e-36 if is_single(total) else 1e-300), 0, total)
    store(slot, total, count)
    return total


@helper
def _sgd_factors(settings: Any, rate: float, momentum: float, step: float) -> Factors:
    dampening, nesterov = settings
    return rate, momentum, 1.0 if step == 1 else 1 - dampening, nesterov


@helper
def _sgd_change(factors: Any, slope: Block, slots: Slots, index: int, count: int) -> Block:
    rate, momentum, intake, nesterov = factors
    if not slots[0]:
        return slope * rate
    velocity = _blend(slots[0] + index, count, momentum, slope * intake)
    return (slope + velocity * momentum if nesterov else velocity) * rate


@helper
def _adam_factors(settings: Any, rate: float, first: float, step: float) -> Factors:
    second, epsilon = settings
    unbias = math.sqrt(1 - math.pow(second, step))
    return rate * unbias / (1 - math.pow(first, step)), first, second, epsilon * unbias


@helper
def _adam_change(factors: Any, slope: Block, slots: Slots, index: int, count: int) -> Block:
    rate, first, second, epsilon = factors
    mean = _blend(slots[0] + index, count, first, slope * (1 - first))
    square = _blend(slots[1] + index, count, second, slope * slope * (1 - second))
    return mean * rate / (sqrt(square) + epsilon)


@helper
def _adagrad_factors(settings: Any, rate: float, _: float, step: float) -> Factors:
    decay, epsilon = settings
    return rate / (1 + (step - 1) * decay), epsilon


@helper
def _adagrad_change(factors: Any, slope: Block, slots: Slots, index: int, count: int) -> Block:
    rate, epsilon = factors
    return slope * rate / (sqrt(_blend(slots[0] + index, count, 1.0, slope * slope)) + epsilon)


@helper
def _rmsprop_factors(settings: Any, rate: float, momentum: float, _: float) -> Factors:
    alpha, epsilon = settings
    return rate, momentum, alpha, epsilon


@helper
def _rmsprop_change(factors: Any, slope: Block, slots: Slots, index: int, count: int) -> Block:
    rate, momentum, alpha, epsilon = factors
    square = _blend(slots[0] + index, count, alpha, slope * slope * (1 - alpha))
    if slots[2]:
        mean = _blend(slots[2] + index, count, alpha, slope * (1 - alpha))
        square = where(square < mean * mean, 0, square - mean * mean)
    slope = slope / (sqrt(square) + epsilon)
    return (_blend(slots[1] + index, count, momentum, slope) if slots[1] else slope) * rate


SGD = Rule(_sgd_factors, _sgd_change)
ADAM = Rule(_adam_factors, _adam_change)
ADAGRAD = Rule(_adagrad_factors, _adagrad_change)
RMSPROP = Rule(_rmsprop_factors, _rmsprop_change)
