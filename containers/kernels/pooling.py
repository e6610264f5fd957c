"""Pooling of channels-last images, a vector of channels at a time.

Windows come from a table per axis, so fixed and adaptive pools are one loop. Gradients are gathered by each input
pixel from the windows over it: every element is written once, and rows can go to different threads.
"""

import math
from typing import NamedTuple

from containers.kernels.blocks import fill, load, load_integers, store, store_integers, where
from containers.kernels.compiler import Work, kernel
from containers.kernels.finish import VECTOR, Finish, store_finished
from containers.kernels.pointers import Matrix, Pointer, lanes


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
    weight: Pointer  # per output: this axis's factor of an average


@kernel
def max_pool(work: Work, x: Matrix, down: Spans, across: Spans, y: Matrix, winners: Matrix, channels: int) -> None:
    """An item is an output row. `winners`, if present, gets the place of each maximum within its window."""
    for item in range(work.start, work.stop):
        image, row = divmod(item, down.outputs)
        top, bottom = down.start[row], down.stop[row]
        for column in range(across.outputs):
            left, right, pixel = across.start[column], across.stop[column], item * across.outputs + column
            for channel in range(0, channels, lanes(x.data)):
                count, best, winner = channels - channel, fill(x.data, -math.inf), fill(x.data, 0)
                i = top
                while i < bottom:
                    line, j = x.data + ((image * down.inputs + i) * across.inputs * x.pitch + channel), left
                    while j < right:
                        value = load(line + j * x.pitch, count)
                        wins = (value > best) | (value != value)
                        best, winner = (
                            where(wins, value, best),
                            where(wins, (i - top) * across.reach + j - left, winner),
                        )
                        j += across.step
                    i += down.step
                store(y.data + (pixel * y.pitch + channel), best, count)
                if winners.data:
                    store_integers(winners.data + (pixel * winners.pitch + channel), winner, count)


@kernel
def average_pool(work: Work, x: Matrix, down: Spans, across: Spans, y: Matrix, channels: int) -> None:
    """An item is an output row."""
    for item in range(work.start, work.stop):
        image, row = divmod(item, down.outputs)
        for column in range(across.outputs):
            for channel in range(0, channels, lanes(x.data)):
                count, total = channels - channel, fill(x.data, 0)
                for i in range(down.start[row], down.stop[row]):
                    line, partial = (
                        x.data + ((image * down.inputs + i) * across.inputs * x.pitch + channel),
                        fill(x.data, 0),
                    )
                    for j in range(across.start[column], across.stop[column]):
                        partial += load(line + j * x.pitch, count)
                    total += partial
                mean = total * (down.weight[row] * across.weight[column])
                store(y.data + ((item * across.outputs + column) * y.pitch + channel), mean, count)


@kernel
def pool_gradient(
    work: Work, dy: Matrix, winners: Matrix, down: Spans, across: Spans, dx: Matrix, channels: int, finish: Finish
) -> None:
    """The gradient of a max pool, or with no `winners` of an average. An item is an input row."""
    for item in range(work.start, work.stop):
        image, i = divmod(item, down.inputs)
        top, bottom = down.first_reader[i], down.stop_reader[i]
        for j in range(across.inputs):
            left, right = across.first_reader[j], across.stop_reader[j]
            for channel in range(0, channels, lanes(dy.data)):
                count, total = channels - channel, fill(dy.data, 0)
                for row in range(top, bottom):
                    for column in range(left, right):
                        pixel = (image * down.outputs + row) * across.outputs + column
                        slope = load(dy.data + (pixel * dy.pitch + channel), count)
                        if winners.data:
                            winner = load_integers(slope, winners.data + (pixel * winners.pitch + channel), count)
                            place = (i - down.start[row]) * across.reach + j - across.start[column]
                            total += where(winner == place, slope, 0)
                        else:
                            total += slope * (down.weight[row] * across.weight[column])
                store_finished(VECTOR, total, dx, finish, item * across.inputs + j, channel, count)
