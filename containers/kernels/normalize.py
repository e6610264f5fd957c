"""Normalisation of a matrix with one column per channel.

Each kernel takes a band of rows at a time through all channels: a channel's coefficients stay in registers, while
memory is still read in order.
"""

import math
from typing import NamedTuple

from containers.kernels.blocks import Block, fill, load, store
from containers.kernels.compiler import Work, kernel
from containers.kernels.finish import VECTOR, Finish, gated, relu, store_finished
from containers.kernels.grid import Grid, block_of
from containers.kernels.pointers import Matrix, Pointer, at, element, lanes, pointer_like
from containers.kernels.prefetch import LEAD, prefetch, stream
from containers.kernels.staging import helper
from containers.kernels.sums import BAND, add_to, clear

# The rows of a table of coefficients.
MEAN, SCALE, SHIFT, INVERSE_DEVIATION, TABLE_ROWS = range(5)
# The rows that each share of a batch contributes to its moments.
PIVOT, SUM, SQUARES, MOMENT_ROWS = range(4)
Moments = tuple[float, float, float]  # a count, a mean and a sum of squared deviations, in double precision


class Normalizer(NamedTuple):
    """`(x - mean) * scale + shift`, then perhaps a ReLU. With no table it does nothing."""

    table: Matrix
    relu: int


@helper
def coefficients_at(table: Matrix, channel: int, count: int) -> tuple[Block, Block, Block]:
    mean, scale = load(element(table, MEAN, channel), count), load(element(table, SCALE, channel), count)
    return mean, scale, load(element(table, SHIFT, channel), count)


@helper
def normalized(x: Block, coefficients: tuple[Block, Block, Block], rectified: int) -> Block:
    mean, scale, shift = coefficients
    y = (x - mean) * scale + shift  # subtracting first keeps small variations on a large mean
    return relu(y) if rectified else y


@helper
def sum_moments(x: Matrix, top: int, bottom: int, channels: int, share: Matrix) -> None:
    """The sum and the sum of squares about a pivot near the mean, so that neither cancels."""
    clear(share.data, MOMENT_ROWS * share.pitch)
    for channel in range(0, channels, lanes(x.data)):
        count, total = channels - channel, fill(x.data, 0)
        for row in range(top, min(bottom, top + BAND)):
            total += stream(x, row, channel, count)
        store(element(share, PIVOT, channel), total / min(bottom - top, BAND), count)
    for band in range(top, bottom, BAND):
        for channel in range(0, channels, lanes(x.data)):
            count = channels - channel
            pivot, total, squares = load(element(share, PIVOT, channel), count), fill(x.data, 0), fill(x.data, 0)
            for row in range(band, min(band + BAND, bottom)):
                offset = stream(x, row, channel, count) - pivot
                total, squares = total + offset, squares + offset * offset
            add_to(element(share, SUM, channel), total, count)
            add_to(element(share, SQUARES, channel), squares, count)


@helper
def _pooled(moments: Moments, count: int, mean: float, deviations: float) -> Moments:
    seen, centre, spread = moments
    gap, part = mean - centre, count / (seen + count)
    return seen + count, centre + gap * part, spread + deviations + gap * gap * seen * part


@helper
def combine_moments(moments: Moments, share: Matrix, count: int) -> Moments:
    """Add the first column of a share."""
    offset = element(share, SUM, 0)[0] / float(count)
    own = element(share, SQUARES, 0)[0] - offset * offset * count
    return _pooled(moments, count, element(share, PIVOT, 0)[0] + offset, 0.0 if own < 0 else own)


@kernel
def moment_shares(work: Work, x: Matrix, shares: Matrix, rows: Grid, channels: int) -> None:
    """An item is a block of rows."""
    for item in range(work.start, work.stop):
        top, height = block_of(rows, item)
        sum_moments(x, top, top + height, channels, at(shares, item * MOMENT_ROWS, 0))


@kernel
def merge_moments(work: Work, shares: Matrix, rows: Grid, mean: Pointer, variance: Pointer) -> None:
    """An item is a channel."""
    for channel in range(work.start, work.stop):
        moments = (0.0, 0.0, 0.0)
        for index in range(rows.blocks):
            moments = combine_moments(moments, at(shares, index * MOMENT_ROWS, channel), block_of(rows, index)[1])
        mean[channel], variance[channel] = moments[1], moments[2] / moments[0]


@kernel
def merge_shards(work: Work, shards: Matrix, rows: Pointer, count: int, mean: Pointer, variance: Pointer) -> None:
    """`shards` has a row of means and one of variances for each. An item is a channel."""
    for channel in range(work.start, work.stop):
        moments = (0.0, 0.0, 0.0)
        for index in range(count):
            own = at(shards, 2 * index, channel).data
            moments = _pooled(moments, rows[index], own[0], own[shards.pitch] * float(rows[index]))
        mean[channel], variance[channel] = moments[1], moments[2] / moments[0]


@helper
def write_coefficients(
    table: Matrix, channel: int, mean: float, inverse: float, affine: tuple[Pointer, Pointer]
) -> None:
    weight, bias = affine
    element(table, MEAN, channel)[0] = mean
    element(table, SCALE, channel)[0] = inverse * weight[channel] if weight else inverse
    element(table, SHIFT, channel)[0] = bias[channel] if bias else 0.0
    element(table, INVERSE_DEVIATION, channel)[0] = inverse


@kernel
def tabulate(
    work: Work, mean: Pointer, variance: Pointer, affine: tuple[Pointer, Pointer], epsilon: float, table: Matrix
) -> None:
    for channel in range(work.start, work.stop):
        write_coefficients(table, channel, mean[channel], 1 / math.sqrt(variance[channel] + epsilon), affine)


@kernel
def track(
    work: Work,
    running: tuple[Pointer, Pointer, Pointer],
    mean: Pointer,
    variance: Pointer,
    channels: int,
    momentum: float,
    correction: float,
) -> None:
    """Move the running mean and variance towards the batch's, and count it. A negative momentum averages evenly."""
    running_mean, running_variance, batches = running
    batches[0] += 1
    rate = 1 / batches[0] if momentum < 0 else momentum
    for channel in range(channels):
        running_mean[channel] += rate * (mean[channel] - running_mean[channel])
        running_variance[channel] += rate * (variance[channel] * correction - running_variance[channel])


@helper
def normalize_rows(x: Matrix, normalizer: Normalizer, y: Matrix, top: int, bottom: int, channels: int) -> None:
    for band in range(top, bottom, BAND):
        for channel in range(0, channels, lanes(x.data)):
            count = channels - channel
            coefficients = coefficients_at(normalizer.table, channel, count)
            for row in range(band, min(band + BAND, bottom)):
                value = normalized(stream(x, row, channel, count), coefficients, normalizer.relu)
                prefetch(element(y, row + LEAD, channel))
                store(element(y, row, channel), value, count)


@kernel
def normalize(work: Work, x: Matrix, normalizer: Normalizer, y: Matrix, channels: int) -> None:
    """An item is a row."""
    normalize_rows(x, normalizer, y, work.start, work.stop, channels)


@helper
def _through_relu(dy: Block, x: Block, coefficients: tuple[Block, Block, Block], rectified: int) -> Block:
    """The gradient before the ReLU, whose input is computed again because that is cheaper than reading it."""
    return gated(dy, normalized(x, coefficients, 0)) if rectified else dy


@helper
def sum_gradients(
    dy: Matrix, x: Matrix, normalizer: Normalizer, top: int, bottom: int, channels: int, sums: Pointer
) -> None:
    """The gradient of the weight, and after it that of the bias."""
    clear(sums, 2 * channels)
    for band in range(top, bottom, BAND):
        for channel in range(0, channels, lanes(x.data)):
            count, weighted, plain = channels - channel, fill(x.data, 0), fill(x.data, 0)
            coefficients = coefficients_at(normalizer.table, channel, count)
            for row in range(band, min(band + BAND, bottom)):
                value = stream(x, row, channel, count)
                slope = _through_relu(stream(dy, row, channel, count), value, coefficients, normalizer.relu)
                weighted, plain = weighted + slope * (value - coefficients[MEAN]), plain + slope
            add_to(sums + channel, weighted * load(element(normalizer.table, INVERSE_DEVIATION, channel), count), count)
            add_to(sums + (channels + channel), plain, count)


@helper
def correct_rows(
    dy: Matrix,
    x: Matrix,
    normalizer: Normalizer,
    corrections: Matrix,
    dx: Matrix,
    top: int,
    bottom: int,
    channels: int,
    finish: Finish,
) -> None:
    """dx = dy * scale - (x - mean) * tilt - level. `corrections` has those two, or is absent."""
    for band in range(top, bottom, BAND):
        for channel in range(0, channels, lanes(x.data)):
            count, tilt, level = channels - channel, fill(x.data, 0), fill(x.data, 0)
            coefficients = coefficients_at(normalizer.table, channel, count)
            if corrections.data:
                tilt, level = (
                    load(element(corrections, 0, channel), count),
                    load(element(corrections, 1, channel), count),
                )
            for row in range(band, min(band + BAND, bottom)):
                value = stream(x, row, channel, count)
                slope = _through_relu(stream(dy, row, channel, count), value, coefficients, normalizer.relu)
                slope *= coefficients[SCALE]
                if corrections.data:
                    slope = slope - level - (value - coefficients[MEAN]) * tilt
                store_finished(VECTOR, slope, dx, finish, row, channel, count)


@kernel
def gradient_shares(
    work: Work, dy: Matrix, x: Matrix, normalizer: Normalizer, shares: Matrix, rows: Grid, channels: int
) -> None:
    """An item is a block of rows, and gets a row of `shares`."""
    for item in range(work.start, work.stop):
        top, height = block_of(rows, item)
        sum_gradients(dy, x, normalizer, top, top + height, channels, element(shares, item, 0))


@kernel
def input_gradient(
    work: Work,
    dy: Matrix,
    x: Matrix,
    normalizer: Normalizer,
    sums: Pointer,
    dx: Matrix,
    rows: int,
    channels: int,
    finish: Finish,
) -> None:
    """An item is a row. `sums` are the totals of the shares, or null for fixed statistics. Scratch: two rows."""
    corrections, table = Matrix(pointer_like(sums, work.scratch if sums else 0), channels), normalizer.table
    for channel in range(0, channels if sums else 0, lanes(sums)):
        count = channels - channel
        factor = load(element(table, SCALE, channel), count) * (1 / rows)
        tilt = load(sums + channel, count) * load(element(table, INVERSE_DEVIATION, channel), count)
        store(element(corrections, 0, channel), tilt * factor, count)
        store(element(corrections, 1, channel), load(sums + (channels + channel), count) * factor, count)
    correct_rows(dy, x, normalizer, corrections, dx, work.start, work.stop, channels, finish)
