"""Copies between layouts."""

from containers.kernels.blocks import fill, load, store, transpose_square
from containers.kernels.compiler import Work, kernel, routine
from containers.kernels.pointers import Matrix, Strided, element, lanes
from containers.kernels.prefetch import LEAD, prefetch

Steps = tuple[int, ...]  # in the source and in the copy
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
    work: Work, source: Strided, to: Matrix, rows: int, columns: int, inner: int, outer_steps: Steps, inner_steps: Steps
) -> None:
    """Copy two axes of matrices, of which the second has size `inner`. An item is `BAND` rows of one matrix."""
    bands = (rows + BAND - 1) // BAND
    for item in range(work.start, work.stop):
        (i, j), row = divmod(item // bands, inner), item % bands * BAND
        read = source.data + (i * outer_steps[0] + j * inner_steps[0] + row * source.row_step)
        written = to.data + (i * outer_steps[1] + j * inner_steps[1] + row * to.pitch)
        copy_matrix(
            Strided(read, source.row_step, source.column_step),
            Matrix(written, to.pitch),
            min(BAND, rows - row),
            columns,
        )
