"""Copies between layouts."""

from containers.kernels.blocks import fill, load, store, transpose_square
from containers.kernels.compiler import Work, kernel, routine
from containers.kernels.grid import Grid, block_of
from containers.kernels.pointers import Matrix, Strided, corner, element, lanes
from containers.kernels.prefetch import LEAD, prefetch

Steps = tuple[int, ...]  # in the source and in the copy
_LONG_ROW = 1024  # the hardware follows such a row by itself


@routine
def copy_matrix(source: Strided, to: Matrix, rows: int, columns: int) -> None:
    """Copy by vectors where the source's rows are contiguous, and by squares in registers where its columns are."""
    width = lanes(to.data)
    if source.column_step == 1:
        lead = LEAD * (source.row_step if columns < _LONG_ROW else width)
        for row in range(rows):
            read, written = source.data + row * source.row_step, to.data + row * to.pitch
            for column in range(0, columns, width):
                prefetch(read + (lead + column))
                store(written + column, load(read + column, columns - column), columns - column)
        return
    if source.column_step == 0:
        for row in range(rows):
            for column in range(0, columns, width):
                store(element(to, row, column), fill(to.data, source.data[row * source.row_step]), columns - column)
        return
    square_rows, square_columns = (rows & -width, columns & -width) if source.row_step == 1 else (0, 0)
    for column in range(0, square_columns, width):
        for row in range(0, square_rows, width):
            corner = source.data + (column * source.column_step + row)
            for line in range(width, 2 * width):
                prefetch(corner + line * source.column_step)
            transpose_square(corner, source.column_step, to.data + (row * to.pitch + column), to.pitch)
    for column in range(columns):
        for row in range(square_rows if column < square_columns else 0, rows):
            to.data[row * to.pitch + column] = source.data[row * source.row_step + column * source.column_step]


@kernel
def copy_matrices(
    work: Work,
    source: Strided,
    to: Matrix,
    rows: Grid,
    columns: Grid,
    inner: int,
    outer_steps: Steps,
    inner_steps: Steps,
) -> None:
    """Copy two axes of matrices, of which the second has size `inner`. An item is a block of one matrix."""
    for item in range(work.start, work.stop):
        i, j = divmod(item // (rows.blocks * columns.blocks), inner)
        (top, height), (left, width) = block_of(rows, item // columns.blocks), block_of(columns, item)
        read = corner(source, top, left).data + (i * outer_steps[0] + j * inner_steps[0])
        written = element(to, top, left) + (i * outer_steps[1] + j * inner_steps[1])
        copy_matrix(Strided(read, source.row_step, source.column_step), Matrix(written, to.pitch), height, width)
