"""Batch normalisation of a matrix with one column per channel.

Each kernel takes a band of rows at a time through all channels: a channel's coefficients stay in registers, while
memory is still read in order.
"""

import math
from typing import NamedTuple

from containers.kernels.blocks import Block, fill, load, store
from containers.kernels.compiler import Work, kernel
from containers.kernels.finish import VECTOR, Finish, gated, relu, store_finished
from containers.kernels.grid import Grid, block_of
from containers.kernels.pointers import Matrix, Pointer, element, lanes
from containers.kernels.prefetch import LEAD, prefetch, stream
from containers.kernels.staging import helper
from containers.kernels.sums import BAND, clear

# The rows of a table of coefficients.
MEAN, SCALE, SHIFT, INVERSE_DEVIATION, TABLE_ROWS = range(5)
# The rows that each share of a batch contributes to its moments.
PIVOT, SUM, SQUARES, MOMENT_ROWS = range(4)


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
def _add_to(total: Pointer, block: Block, count: int) -> None:
    store(total, load(total, count) + block, count)


@kernel
def moment_shares(work: Work, x: Matrix, shares: Matrix, rows: Grid, channels: int) -> None:
    """For each block of rows, the sum and the sum of squares about a pivot near the mean, so that neither cancels."""
    for item in range(work.start, work.stop):
        top, height = block_of(rows, item)
        share = Matrix(element(shares, item * MOMENT_ROWS, 0), shares.pitch)
        clear(share.data, MOMENT_ROWS * share.pitch)
        for channel in range(0, channels, lanes(x.data)):
            count, total = channels - channel, fill(x.data, 0)
            for row in range(top, top + min(height, BAND)):
                total += stream(x, row, channel, count)
            store(element(share, PIVOT, channel), total / min(height, BAND), count)
        for band in range(top, top + height, BAND):
            for channel in range(0, channels, lanes(x.data)):
                count = channels - channel
                pivot, total, squares = load(element(share, PIVOT, channel), count), fill(x.data, 0), fill(x.data, 0)
                for row in range(band, min(band + BAND, top + height)):
                    offset = stream(x, row, channel, count) - pivot
                    total, squares = total + offset, squares + offset * offset
                _add_to(element(share, SUM, channel), total, count)
                _add_to(element(share, SQUARES, channel), squares, count)


@kernel
def merge_moments(work: Work, shares: Matrix, rows: Grid, mean: Pointer, variance: Pointer) -> None:
    """Combine the shares in double precision. An item is a channel."""
    for channel in range(work.start, work.stop):
        seen, centre, spread = 0.0, 0.0, 0.0
        for index in range(rows.blocks):
            share, count = element(shares, index * MOMENT_ROWS, channel), float(block_of(rows, index)[1])
            offset = share[SUM * shares.pitch] / count
            gap = share[PIVOT * shares.pitch] + offset - centre
            spread += (
                share[SQUARES * shares.pitch] - offset * offset * count + gap * gap * seen * count / (seen + count)
            )
            seen += count
            centre += gap * count / seen
        mean[channel], variance[channel] = centre, 0.0 if spread < 0 else spread / seen


@kernel
def tabulate(
    work: Work, mean: Pointer, variance: Pointer, weight: Pointer, bias: Pointer, epsilon: float, table: Matrix
) -> None:
    for channel in range(work.start, work.stop):
        inverse = 1 / math.sqrt(variance[channel] + epsilon)
        element(table, MEAN, channel)[0] = mean[channel]
        element(table, SCALE, channel)[0] = inverse * weight[channel] if weight else inverse
        element(table, SHIFT, channel)[0] = bias[channel] if bias else 0.0
        element(table, INVERSE_DEVIATION, channel)[0] = inverse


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


@kernel
def normalize(work: Work, x: Matrix, normalizer: Normalizer, y: Matrix, channels: int) -> None:
    """An item is a row."""
    for band in range(work.start, work.stop, BAND):
        for channel in range(0, channels, lanes(x.data)):
            count = channels - channel
            coefficients = coefficients_at(normalizer.table, channel, count)
            for row in range(band, min(band + BAND, work.stop)):
                value = normalized(stream(x, row, channel, count), coefficients, normalizer.relu)
                prefetch(element(y, row + LEAD, channel))
                store(element(y, row, channel), value, count)


@helper
def _through_relu(dy: Block, x: Block, coefficients: tuple[Block, Block, Block], rectified: int) -> Block:
    """The gradient before the ReLU, whose input is computed again because that is cheaper than reading it."""
    return gated(dy, normalized(x, coefficients, 0)) if rectified else dy


@kernel
def gradient_shares(
    work: Work, dy: Matrix, x: Matrix, normalizer: Normalizer, shares: Matrix, rows: Grid, channels: int
) -> None:
    """For each block of rows, a row of `shares`: the gradient of the weight, and beside it that of the bias."""
    for item in range(work.start, work.stop):
        top, height = block_of(rows, item)
        clear(element(shares, item, 0), 2 * channels)
        for band in range(top, top + height, BAND):
            for channel in range(0, channels, lanes(x.data)):
                count, weighted, plain = channels - channel, fill(x.data, 0), fill(x.data, 0)
                coefficients = coefficients_at(normalizer.table, channel, count)
                for row in range(band, min(band + BAND, top + height)):
                    value = stream(x, row, channel, count)
                    slope = _through_relu(stream(dy, row, channel, count), value, coefficients, normalizer.relu)
                    weighted, plain = weighted + slope * (value - coefficients[MEAN]), plain + slope
                inverse = load(element(normalizer.table, INVERSE_DEVIATION, channel), count)
                _add_to(element(shares, item, channel), weighted * inverse, count)
                _add_to(element(shares, item, channels + channel), plain, count)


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
    """An item is a row. `sums` are the totals of `gradient_shares`, or null if the statistics were constants."""
    for band in range(work.start, work.stop, BAND):
        for channel in range(0, channels, lanes(x.data)):
            count, tilt, level = channels - channel, fill(x.data, 0), fill(x.data, 0)
            coefficients = coefficients_at(normalizer.table, channel, count)
            if sums:
                inverse = load(element(normalizer.table, INVERSE_DEVIATION, channel), count)
                tilt = load(sums + channel, count) * inverse * (1 / rows)
                level = load(sums + (channels + channel), count) * (1 / rows)
            for row in range(band, min(band + BAND, work.stop)):
                value = stream(x, row, channel, count)
                slope = _through_relu(stream(dy, row, channel, count), value, coefficients, normalizer.relu)
                if sums:
                    slope = slope - level - (value - coefficients[MEAN]) * tilt
                store_finished(VECTOR, slope * coefficients[SCALE], dx, finish, row, channel, count)
