"""Losses, each computed together with its gradient while the row is in cache."""

import math

from containers.kernels.blocks import fill, lane_sum, load, store
from containers.kernels.compiler import Work, kernel
from containers.kernels.grid import Grid, block_of
from containers.kernels.pointers import Matrix, Pointer, lanes
from containers.kernels.rowwise import store_odds, store_scaled
from containers.kernels.sums import clear


@kernel
def count_labels(work: Work, labels: Pointer, rows: int, classes: int, ignored: int, counted: Pointer) -> None:
    """Count the labels that are not ignored, and fail on any that is no class."""
    total = 0
    for row in range(rows):
        if labels[row] != ignored:
            total += 1
            if not 0 <= labels[row] < classes:
                work.failed[0] = 1
    counted[0] = total


@kernel
def cross_entropy(
    work: Work,
    logits: Matrix,
    labels: Pointer,
    counted: Pointer,
    rows: Grid,
    classes: int,
    ignored: int,
    shares: Pointer,
    gradient: Matrix,
) -> None:
    """An item is a block of rows, and leaves its part of the mean in `shares`."""
    weight = 1 / max(counted[0], 1)
    for item in range(work.start, work.stop):
        top, height = block_of(rows, item)
        loss = 0.0
        for row in range(top, top + height):
            scores, slopes = logits.data + row * logits.pitch, gradient.data + row * gradient.pitch
            if labels[row] == ignored:
                clear(slopes, classes)
                continue
            peak, total = store_odds(slopes, scores, classes)
            store_scaled(slopes, slopes, classes, weight / total)
            slopes[labels[row]] -= weight
            loss += math.log(total) + (peak - scores[labels[row]])
        shares[item] = loss * weight


@kernel
def squared_error(
    work: Work, output: Pointer, target: Pointer, elements: Grid, shares: Pointer, gradient: Pointer
) -> None:
    """An item is a block of elements, and leaves its part of the mean in `shares`."""
    for item in range(work.start, work.stop):
        first, length = block_of(elements, item)
        total = fill(output, 0)
        for index in range(first, first + length, lanes(output)):
            count = first + length - index
            error = load(output + index, count) - load(target + index, count)
            store(gradient + index, error * (2 / elements.size), count)
            total += error * error
        shares[item] = lane_sum(total) / elements.size


@kernel
def require_finite(work: Work, value: Pointer) -> None:
    if not math.isfinite(value[0]):
        work.failed[0] = 1
