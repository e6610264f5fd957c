"""Matrix products of any steps: operands are brought into the shapes that the register tile reads."""

from typing import NamedTuple

from containers.kernels.blocks import fill, load_row, store
from containers.kernels.compiler import Work, kernel, routine
from containers.kernels.copy import copy_matrix
from containers.kernels.finish import Finish, finish_at, instalment
from containers.kernels.grid import Grid, block_of
from containers.kernels.pointers import (
    Matrix,
    Pointer,
    Strided,
    at,
    corner,
    lanes,
    padded,
    pointer_like,
    transposed,
    upright,
)
from containers.kernels.prefetch import prefetch_row_of
from containers.kernels.staging import Static, helper
from containers.kernels.tiles import PANEL_VECTORS, SLAB, STRIP, Panels, multiply, panel_width

_STRIP_PITCH = SLAB + 16  # not a power of two, to spread the rows over the cache sets
STRIP_ROOM = STRIP * _STRIP_PITCH
_WORTH_TRANSPOSING = 6  # panels that read a strip
_PANEL_ROW = Static((1, PANEL_VECTORS))
_PACKING_LEAD = 4  # rows


@helper
def panels_at(data: Pointer, depth: int, columns: int) -> Panels:
    pitch = min(panel_width(data), padded(columns, data))
    return Panels(data, pitch, depth * pitch, depth * columns)


@helper
def as_panels(matrix: Matrix) -> Panels:
    """Use a matrix with padded rows as it lies."""
    return Panels(matrix.data, matrix.pitch, panel_width(matrix.data), 0)


@routine
def pack(source: Strided, panels: Panels, depth: int, columns: int) -> None:
    width = panel_width(panels.data)
    whole = columns & -width if source.column_step == 1 else 0
    for row in range(depth if whole else 0):  # row by row, so that memory is read in order
        read, written = corner(source, row, 0).data, panels.data + row * panels.pitch
        for column in range(0, whole, width):
            prefetch_row_of(_PANEL_ROW, read + (_PACKING_LEAD * source.row_step + column))
            store(written + column // width * panels.step, load_row(_PANEL_ROW, read + column))
    for column in range(whole, columns, width):
        count = min(width, columns - column)
        panel = Matrix(panels.data + column // width * panels.step, panels.pitch)
        if count % lanes(panel.data):  # stale bits in the padding could be denormal, and slow
            for row in range(depth):
                store(at(panel, row, count & -lanes(panel.data)).data, fill(panel.data, 0))
        copy_matrix(corner(source, 0, column), panel, depth, count)


@helper
def _multiply_strip(
    a: Strided, room: Pointer, b: Panels, c: Matrix, rows: int, columns: int, depth: int, finish: Finish
) -> None:
    """`multiply` for a left operand of any steps."""
    if a.column_step == 1:
        multiply(upright(Matrix(a.data, a.row_step)), b, c, rows, columns, depth, finish)
    elif a.row_step != 1 or columns >= _WORTH_TRANSPOSING * panel_width(room):
        copy_matrix(a, Matrix(room, _STRIP_PITCH), rows, depth)
        multiply(upright(Matrix(room, _STRIP_PITCH)), b, c, rows, columns, depth, finish)
    elif a.column_step > STRIP:  # far-apart columns would fight over a few cache sets
        copy_matrix(Strided(a.data, a.column_step, 1), Matrix(room, STRIP), depth, rows)
        multiply(transposed(Matrix(room, STRIP)), b, c, rows, columns, depth, finish)
    else:
        multiply(transposed(Matrix(a.data, a.column_step)), b, c, rows, columns, depth, finish)


class Batch(NamedTuple):
    """Two axes of matrices: the inner one's size, and each one's steps in a, b and c."""

    inner: int
    outer_steps: tuple[int, int, int]
    inner_steps: tuple[int, int, int]


@kernel
def product(
    work: Work,
    first: tuple[Strided, Strided, Matrix],
    batch: Batch,
    rows: Grid,
    columns: Grid,
    depth: Grid,
    finish: Finish,
) -> None:
    """c = finish(a @ b) for each matrix of a batch, of which `first` has the first a, b and c.

    An item is a block of rows and columns of one. Scratch: a slab of one strip and of one block.
    """
    strip, outer, inner = pointer_like(first[0].data, work.scratch), batch.outer_steps, batch.inner_steps
    for item in range(work.start, work.stop):
        i, j = divmod(item // (rows.blocks * columns.blocks), batch.inner)
        a = Strided(first[0].data + (i * outer[0] + j * inner[0]), first[0].row_step, first[0].column_step)
        b = Strided(first[1].data + (i * outer[1] + j * inner[1]), first[1].row_step, first[1].column_step)
        c = Matrix(first[2].data + (i * outer[2] + j * inner[2]), first[2].pitch)
        top, height = block_of(rows, item // columns.blocks)
        column, width = block_of(columns, item)
        result, ending = at(c, top, column), finish_at(finish, top, column)
        for done in range(0, depth.size, depth.block):
            slab = min(depth.block, depth.size - done)
            panels = panels_at(strip + STRIP_ROOM, slab, width)
            pack(corner(b, done, column), panels, slab, width)
            part = instalment(ending, result, done == 0, done + slab == depth.size)
            for row in range(0, height, STRIP):
                left, count = corner(a, top + row, done), min(STRIP, height - row)
                _multiply_strip(left, strip, panels, at(result, row, 0), count, width, slab, finish_at(part, row, 0))
