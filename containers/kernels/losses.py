"""Losses, each computed together with its gradient while the row is in cache.

A loss is a weighted sum over a `total` that comes from elsewhere, since the rows here may be a shard of the batch.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from containers.kernels.blocks import Block, fill, lane_numbers, lane_sum, load, magnitude, store, where
from containers.kernels.compiler import Work, kernel
from containers.kernels.functions import exp, log1p
from containers.kernels.grid import Grid, block_of
from containers.kernels.pointers import Matrix, Pointer, lanes
from containers.kernels.rowwise import store_odds, store_scaled
from containers.kernels.staging import helper
from containers.kernels.sums import clear

Penalty = Callable[[Block, Block, Block], tuple[Block, Block]]  # of an output, a target and a setting: loss and slope


class Labels(NamedTuple):
    data: Pointer
    weights: Pointer  # per label, or null
    class_weights: Pointer  # or null
    classes: int
    ignored: int


@helper
def _inverse(total: Pointer) -> float:
    return 1 / total[0] if total[0] else 0.0


@helper
def _weight_at(weights: Pointer, index: int) -> float:
    return float(weights[index]) if weights else 1.0


@kernel
def weigh_labels(work: Work, labels: Labels, rows: int, total: Pointer) -> None:
    """Add up the weights of the labels that are not ignored, and fail on any that is no class."""
    weight = 0.0
    for row in range(rows):
        label = labels.data[row]
        if label != labels.ignored:
            if not 0 <= label < labels.classes:
                work.failed[0] = 1
                return
            weight += _weight_at(labels.weights, row) * _weight_at(labels.class_weights, label)
    total[0] = weight


@helper
def _smoothed(labels: Labels, scores: Pointer, slopes: Pointer, peak: float, part: float) -> float:
    """Take each class's part of the even target off `slopes`, and return its loss, but for the log of the odds' sum."""
    loss = fill(scores, 0)
    for column in range(0, labels.classes, lanes(scores)):
        count = labels.classes - column
        weights = load(labels.class_weights + column, count) if labels.class_weights else fill(scores, 1)
        store(slopes + column, load(slopes + column, count) - weights * part, count)
        loss += where(lane_numbers(scores) < count, (peak - load(scores + column, count)) * weights, 0)
    return float(lane_sum(loss)) * part


@kernel
def cross_entropy(
    work: Work,
    logits: Matrix,
    labels: Labels,
    smoothing: float,
    all_classes: float,
    total: Pointer,
    rows: Grid,
    shares: Pointer,
    gradient: Matrix,
) -> None:
    """An item is a block of rows, and leaves its part of the mean in `shares`. `all_classes` is their weights' sum."""
    classes = labels.classes
    for item in range(work.start, work.stop):
        top, height = block_of(rows, item)
        loss = 0.0
        for row in range(top, top + height):
            scores, slopes = logits.data + row * logits.pitch, gradient.data + row * gradient.pitch
            label = labels.data[row]
            if label == labels.ignored:
                clear(slopes, classes)
                continue
            weight = _weight_at(labels.weights, row) * _inverse(total)
            chosen, even = (
                weight * (1 - smoothing) * _weight_at(labels.class_weights, label),
                weight * smoothing / classes,
            )
            peak, odds = store_odds(slopes, scores, classes)
            store_scaled(slopes, slopes, classes, (chosen + even * all_classes) / odds)
            slopes[label] -= chosen
            loss += (chosen + even * all_classes) * math.log(odds) + chosen * (peak - scores[label])
            if smoothing:
                loss += _smoothed(labels, scores, slopes, peak, even)
        shares[item] = loss


@helper
def squared(output: Block, target: Block, _: Block) -> tuple[Block, Block]:
    error = output - target
    return error * error, error * 2


@helper
def absolute(output: Block, target: Block, _: Block) -> tuple[Block, Block]:
    error = output - target
    return magnitude(error), where(error > 0, 1, where(error < 0, -1, error))


@helper
def huber(output: Block, target: Block, delta: Block) -> tuple[Block, Block]:
    error = output - target
    slope = where(error > delta, delta, where(error < 0 - delta, 0 - delta, error))
    return slope * (error - slope * 0.5), slope


@helper
def logistic(logit: Block, target: Block, positive_weight: Block) -> tuple[Block, Block]:
    small, present, absent = exp(0 - magnitude(logit)), positive_weight * target, 1 - target
    loss = (present + absent) * log1p(small) + where(logit < 0, 0 - present, absent) * logit
    return loss, where(logit < 0, absent * small - present, absent - present * small) / (1 + small)


@kernel
def penalize(
    work: Work,
    penalty: Penalty,
    operands: tuple[Pointer, ...],
    setting: float,
    total: Pointer,
    elements: Grid,
    shares: Pointer,
    gradient: Pointer,
) -> None:
    """An item is a block of elements, and leaves its part of the mean in `shares`. Settings and weights may be null."""
    output, target, settings, weights = operands
    for item in range(work.start, work.stop):
        first, length = block_of(elements, item)
        losses = fill(output, 0)
        for index in range(first, first + length, lanes(output)):
            count = first + length - index
            own = load(settings + index, count) if settings else fill(output, setting)
            loss, slope = penalty(load(output + index, count), load(target + index, count), own)
            weight = load(weights + index, count) if weights else fill(output, 1)
            store(gradient + index, slope * weight * _inverse(total), count)
            losses += where(lane_numbers(output) < count, loss * weight, 0)
        shares[item] = lane_sum(losses) * _inverse(total)


@kernel
def require_finite(work: Work, value: Pointer) -> None:
    if not math.isfinite(value[0]):
        work.failed[0] = 1
