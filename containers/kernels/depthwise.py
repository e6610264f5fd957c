"""Convolutions with one filter per channel, a vector of channels at a time. Filters lie as (taps, channels).

A band of input rows is first gathered with its padding, so that the loops over taps need no bounds.
"""

from containers.kernels.blocks import fill, load, load_rows, store, zeros
from containers.kernels.compiler import Work, kernel
from containers.kernels.convolution import begin_sum, tap_reach
from containers.kernels.finish import VECTOR, Finish, store_finished
from containers.kernels.grid import Grid, block_of
from containers.kernels.pointers import Matrix, Pointer, at, lanes, padded, pointer_like
from containers.kernels.staging import Static, helper
from containers.kernels.sums import clear
from containers.kernels.windows import Images, Sweep, gather_patch

_RUN = 7  # pixels at a time: enough sums to hide their latency
_RUN_SHAPE = Static((_RUN, 1))


@helper
def extent(sweep: Sweep, positions: int) -> int:
    """How many inputs that many outputs read."""
    return (positions - 1) * sweep.stride + (sweep.size - 1) * sweep.dilation + 1


@helper
def _gather_band(x: Images, down: Sweep, across: Sweep, rows: Grid, item: int, channels: int, to: Pointer) -> Matrix:
    image, index = divmod(item, rows.blocks)
    corner, band = (index * rows.block * down.stride - down.padding, -across.padding), Matrix(to, padded(channels, to))
    gather_patch(x, image, corner, (extent(down, rows.block), extent(across, across.positions)), channels, band)
    return band


@helper
def _under(band: Matrix, down: Sweep, across: Sweep, row: int, column: int, i: int, j: int) -> Pointer:
    """The pixel of the band that tap (i, j) reads for that output."""
    y, x = row * down.stride + i * down.dilation, column * across.stride + j * across.dilation
    return band.data + (y * extent(across, across.positions) + x) * band.pitch


@helper
def _pixels(
    shape: Static,
    band: Matrix,
    down: Sweep,
    across: Sweep,
    filters: Pointer,
    place: tuple[int, int, int],
    channels: int,
    y: Matrix,
    finish: Finish,
) -> None:
    row, column, pixel = place
    for channel in range(0, channels, lanes(filters)):
        total = zeros(shape, filters)
        for i in range(down.size):
            for j in range(across.size):
                weights = load(filters + ((i * across.size + j) * band.pitch + channel))
                total += (
                    load_rows(
                        shape, _under(band, down, across, row, column, i, j) + channel, across.stride * band.pitch
                    )
                    * weights
                )
        store_finished(shape, total, y, finish, pixel, channel, channels - channel)


@kernel
def depthwise(
    work: Work,
    x: Images,
    down: Sweep,
    across: Sweep,
    filters: Pointer,
    y: Matrix,
    rows: Grid,
    channels: int,
    finish: Finish,
) -> None:
    """An item is a band of output rows of one image. Scratch: the inputs of a band."""
    for item in range(work.start, work.stop):
        band = _gather_band(x, down, across, rows, item, channels, pointer_like(filters, work.scratch))
        top, height = block_of(rows, item)
        for row in range(height):
            first, whole = (
                (item // rows.blocks * rows.size + top + row) * across.positions,
                across.positions // _RUN * _RUN,
            )
            for column in range(0, whole, _RUN):
                _pixels(_RUN_SHAPE, band, down, across, filters, (row, column, first + column), channels, y, finish)
            for column in range(whole, across.positions):
                _pixels(VECTOR, band, down, across, filters, (row, column, first + column), channels, y, finish)


@kernel
def depthwise_filter_gradient(
    work: Work,
    x: Images,
    down: Sweep,
    across: Sweep,
    dy: Matrix,
    rows: Grid,
    bands: Grid,
    channels: int,
    shares: Matrix,
) -> None:
    """An item is a share of the bands, and gets one row of `shares` per tap. Scratch: the inputs of a band."""
    taps, width = down.size * across.size, across.positions
    for item in range(work.start, work.stop):
        share, (first, count) = at(shares, item * taps, 0), block_of(bands, item)
        clear(share.data, taps * share.pitch)
        for number in range(first, first + count):
            band = _gather_band(x, down, across, rows, number, channels, pointer_like(dy.data, work.scratch))
            top, height = block_of(rows, number)
            for row in range(height):
                slopes = at(dy, (number // rows.blocks * rows.size + top + row) * width, 0)
                for channel in range(0, channels, lanes(dy.data)):
                    for tap in range(taps):
                        i, j = divmod(tap, across.size)
                        source, total = _under(band, down, across, row, 0, i, j) + channel, fill(dy.data, 0)
                        for column in range(width):
                            slope = load(slopes.data + (column * dy.pitch + channel), channels - channel)
                            total += slope * load(source + column * across.stride * band.pitch)
                        sums = share.data + (tap * share.pitch + channel)
                        store(sums, load(sums) + total)


@kernel
def depthwise_spread(
    work: Work, dy: Matrix, down: Sweep, across: Sweep, filters: Pointer, dx: Images, channels: int, addend: Matrix
) -> None:
    """The input gradient under a stride. An item is one row of one image of `dx`."""
    for item in range(work.start, work.stop):
        image, y = divmod(item, dx.height)
        line = at(dx.pixels, item * dx.width, 0)
        begin_sum(line, at(addend, item * dx.width, 0), dx.width, channels)
        for tap in range(down.size * across.size):
            source, reached, count = tap_reach(dy, down, across, image, y, tap, line, dx.width)
            for channel in range(0, channels, lanes(filters)):
                weights, rest = load(filters + (tap * padded(channels, filters) + channel)), channels - channel
                for pixel in range(count):
                    total = reached.data + (pixel * reached.pitch + channel)
                    store(
                        total,
                        load(total, rest) + load(source.data + (pixel * dy.pitch + channel), rest) * weights,
                        rest,
                    )
