"""Pooling of channels-last images.

Windows come from a table per axis, so fixed and adaptive pools are one loop. Gradients are gathered by each input
pixel from the windows over it: every element is written once, and rows can go to different threads.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from containers.kernels.blocks import load_integers, load_row, store_integers, where, zeros
from containers.kernels.compiler import Work, kernel
from containers.kernels.finish import VECTOR, Finish, store_finished
from containers.kernels.pointers import Matrix, Pointer, lanes
from containers.kernels.prefetch import LEAD, prefetch, prefetch_row_of
from containers.kernels.staging import Static, helper
from containers.kernels.windows import Images

_TWO, _FOUR = Static((1, 2)), Static((1, 4))


class Spans(NamedTuple):
    """The windows along one axis."""

    inputs: int
    outputs: int
    start: Pointer  # per output: the inputs that it reads
    stop: Pointer
    step: int
    reach: int  # the longest window
    first_reader: Pointer  # per input: the outputs that may read it
    stop_reader: Pointer
    weights: Pointer  # per output, a row of `reach`: this axis's factor for each input of an average


Place = tuple[Spans, Spans, int, int, int, int]  # with the image, row, column and pixel number that is being computed
Visit = Callable[[Static, Matrix, Matrix, Place, Matrix, int, int, Finish], None]


@helper
def _weight(axis: Spans, output: int, source: int) -> float:
    weight: float = axis.weights[output * axis.reach + source - axis.start[output]]
    return weight


@helper
def _over_channels(
    visit: Visit, source: Matrix, winners: Matrix, place: Place, y: Matrix, channels: int, finish: Finish
) -> None:
    """As many vectors at a time as there are, up to four, so that the loops over a window are paid for once."""
    channel, width = 0, lanes(y.data)
    while channels - channel > 3 * width:
        visit(_FOUR, source, winners, place, y, channel, channels - channel, finish)
        channel += 4 * width
    if channels - channel > width:
        visit(_TWO, source, winners, place, y, channel, channels - channel, finish)
        channel += 2 * width
    if channels > channel:
        visit(VECTOR, source, winners, place, y, channel, channels - channel, finish)


@helper
def maximum(
    shape: Static, x: Matrix, winners: Matrix, place: Place, y: Matrix, channel: int, count: int, finish: Finish
) -> None:
    down, across, image, row, column, pixel = place
    top, left = down.start[row], across.start[column]
    best, winner, i = zeros(shape, y.data) - math.inf, zeros(shape, y.data), top
    while i < down.stop[row]:
        line, j = x.data + ((image * down.inputs + i) * across.inputs * x.pitch + channel), left
        while j < across.stop[column]:
            prefetch_row_of(shape, line + (j + LEAD + across.inputs) * x.pitch)
            value = load_row(shape, line + j * x.pitch, count)
            wins = (value > best) | (value != value)
            best, winner = where(wins, value, best), where(wins, (i - top) * across.reach + j - left, winner)
            j += across.step
        i += down.step
    store_finished(shape, best, y, finish, pixel, channel, count)
    if winners.data:
        prefetch(winners.data + ((pixel + LEAD) * winners.pitch + channel))
        store_integers(winners.data + (pixel * winners.pitch + channel), winner, count)


@helper
def average(
    shape: Static, x: Matrix, winners: Matrix, place: Place, y: Matrix, channel: int, count: int, finish: Finish
) -> None:
    down, across, image, row, column, pixel = place
    total = zeros(shape, y.data)
    for i in range(down.start[row], down.stop[row]):
        line, partial = x.data + ((image * down.inputs + i) * across.inputs * x.pitch + channel), zeros(shape, y.data)
        for j in range(across.start[column], across.stop[column]):
            prefetch_row_of(shape, line + (j + LEAD + across.inputs) * x.pitch)
            partial += load_row(shape, line + j * x.pitch, count) * _weight(across, column, j)
        total += partial * _weight(down, row, i)
    store_finished(shape, total, y, finish, pixel, channel, count)


@helper
def gradient(
    shape: Static, dy: Matrix, winners: Matrix, place: Place, dx: Matrix, channel: int, count: int, finish: Finish
) -> None:
    """Of a maximum, or with no `winners` of an average."""
    down, across, image, i, j, pixel = place
    total = zeros(shape, dx.data)
    for row in range(down.first_reader[i], down.stop_reader[i]):
        for column in range(across.first_reader[j], across.stop_reader[j]):
            reader = (image * down.outputs + row) * across.outputs + column
            prefetch_row_of(shape, dy.data + ((reader + LEAD) * dy.pitch + channel))
            slope = load_row(shape, dy.data + (reader * dy.pitch + channel), count)
            if winners.data:
                prefetch(winners.data + ((reader + LEAD) * winners.pitch + channel))
                winner = load_integers(slope, winners.data + (reader * winners.pitch + channel), count)
                total = where(
                    winner == (i - down.start[row]) * across.reach + j - across.start[column], total + slope, total
                )
            else:
                total += slope * (_weight(down, row, i) * _weight(across, column, j))
    store_finished(shape, total, dx, finish, pixel, channel, count)


@kernel
def pool(
    work: Work,
    visit: Visit,
    source: Matrix,
    winners: Matrix,
    down: Spans,
    across: Spans,
    y: Images,
    channels: int,
    finish: Finish,
) -> None:
    """An item is a row of `y`. `winners`, if present, has the place of each maximum within its window."""
    for item in range(work.start, work.stop):
        image, row = divmod(item, y.height)
        for column in range(y.width):
            place = down, across, image, row, column, item * y.width + column
            _over_channels(visit, source, winners, place, y.pixels, channels, finish)
