"""Sums down the columns of a matrix."""

from containers.kernels.blocks import Block, fill, load, store
from containers.kernels.compiler import Work, kernel
from containers.kernels.grid import Grid, block_of
from containers.kernels.pointers import Matrix, Pointer, lanes
from containers.kernels.prefetch import stream
from containers.kernels.staging import helper

BAND = 16  # rows summed in registers before they join the total: memory is read in order, and rounding stays small


@helper
def clear(pointer: Pointer, count: int) -> None:
    for index in range(0, count, lanes(pointer)):
        store(pointer + index, fill(pointer, 0), count - index)


@helper
def add_to(total: Pointer, block: Block, count: int) -> None:
    store(total, load(total, count) + block, count)


@kernel
def zero(work: Work, y: Pointer) -> None:
    """An item is an element."""
    clear(y + work.start, work.stop - work.start)


@kernel
def column_sums(work: Work, x: Matrix, totals: Matrix, rows: Grid, columns: Grid) -> None:
    """Row i of `totals` is the sum of the i-th block of rows. An item is a block of rows and columns."""
    for item in range(work.start, work.stop):
        top, height = block_of(rows, item // columns.blocks)
        left, width = block_of(columns, item)
        total = totals.data + (item // columns.blocks * totals.pitch + left)
        clear(total, width)
        for band in range(top, top + height, BAND):
            for column in range(0, width, lanes(total)):
                count, partial = width - column, fill(total, 0)
                for row in range(band, min(band + BAND, top + height)):
                    partial += stream(x, row, left + column, count)
                add_to(total + column, partial, count)
