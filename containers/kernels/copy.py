"""Copies between layouts."""

from containers.kernels.blocks import load, store, transpose_square
from containers.kernels.compiler import Work, kernel, routine
from containers.kernels.pointers import Matrix, Strided, lanes
from containers.kernels.prefetch import LEAD, prefetch

BAND = 64  # rows per item: few enough that the lines which a transpose reads stay in the first cache


@routine
def copy_matrix(source: Strided, to: Matrix, rows: int, columns: int) -> None:
    """Copy by vectors where the source's rows are contiguous, and by squares in registers where its columns are."""
    width = lanes(to.data)
    if source.column_step == 1:
        for row in range(rows):
            read, written = source.data + row * source.row_step, to.data + row * to.pitch
            for column in range(0, columns, width):
                prefetch(read + (LEAD * source.row_step + column))
                store(written + column, load(read + column, columns - column), columns - column)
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
    work: Work, source: Strided, source_step: int, to: Matrix, to_step: int, rows: int, columns: int
) -> None:
    """Copy a series of matrices. An item is `BAND` rows of one of them."""
    bands = (rows + BAND - 1) // BAND
    for item in range(work.start, work.stop):
        index, row = item // bands, item % bands * BAND
        band = Strided(source.data + (index * source_step + row * source.row_step), source.row_step, source.column_step)
        copy_matrix(
            band, Matrix(to.data + (index * to_step + row * to.pitch), to.pitch), min(BAND, rows - row), columns
        )
