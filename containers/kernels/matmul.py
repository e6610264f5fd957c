"""Matrix products on a register tile.

The right operand is packed into panels as wide as the tile, so that the inner loop reads it in order. The left is
read in place, one scalar per row, and so may have any steps. The result may be a narrowed slice, and is finished
(bias, sum, ReLU) before it leaves the registers, which BLAS cannot do.
"""

from typing import NamedTuple

from containers.kernels.blocks import fill, load_column, load_row, store, zeros
from containers.kernels.compiler import Work, kernel, routine
from containers.kernels.copy import copy_matrix
from containers.kernels.finish import Finish, finish_at, instalment, store_finished
from containers.kernels.grid import Grid, block_of
from containers.kernels.machine import CACHE_LINE, VECTOR_BYTES, VECTOR_REGISTERS
from containers.kernels.pointers import Matrix, Pointer, Strided, at, corner, lanes, padded, pointer_like
from containers.kernels.prefetch import prefetch_column
from containers.kernels.staging import Static, helper

PANEL_VECTORS = VECTOR_REGISTERS // 8
STRIP = 48  # rows taken through all panels together; a multiple of every tile's height
SLAB = 512  # the depth that is summed at one go, so that a panel and a strip stay in the second cache


class Panels(NamedTuple):
    """A right operand: panels `step` apart, whose rows are `pitch` apart and readable to a whole vector."""

    data: Pointer
    pitch: int
    step: int


class Tiles(NamedTuple):
    """The tile shapes for one width: the tallest that fits the registers, and those for the rows left over."""

    height: int
    tall: Static
    short: Static
    single: Static
    asked: Static  # the rows of a later tile that a tall one prefetches


def _tiles(vectors: int) -> Tiles:
    # More than eight rows would run out of address registers.
    height = 6 if vectors >= PANEL_VECTORS else 8
    return Tiles(height, *(Static((rows, vectors)) for rows in (height, _SHORT, 1, height)))


_SHORT = 2
_TURN = 16  # steps between requests for the left operand of a later tile
_ONE, _TWO, _THREE, _FOUR = (_tiles(min(vectors, PANEL_VECTORS)) for vectors in (1, 2, 3, 4))
# Rows a multiple of this apart share a few sets of the first cache. Processors with narrow vectors have few ways there,
# so a prefetch would evict rows in use. They go without, once the first panel has brought the rows near.
_CLASHING = 512
_FOUR_CLASHING = _FOUR._replace(asked=Static((0, 0))) if VECTOR_BYTES < CACHE_LINE else _FOUR


@helper
def panel_width(like: Pointer) -> int:
    width: int = PANEL_VECTORS * lanes(like)
    return width


@helper
def panels_at(data: Pointer, depth: int, columns: int) -> Panels:
    pitch = min(panel_width(data), padded(columns, data))
    return Panels(data, pitch, depth * pitch)


@helper
def as_panels(matrix: Matrix) -> Panels:
    """Use a matrix with padded rows as it lies."""
    return Panels(matrix.data, matrix.pitch, panel_width(matrix.data))


@helper
def _tile(
    shape: Static, asked: Static, a: Strided, b: Matrix, c: Matrix, row: int, columns: int, depth: int, finish: Finish
) -> None:
    total, left, right = zeros(shape, c.data), a.data + row * a.row_step, b.data
    for done in range(0, depth, _TURN):
        prefetch_column(asked, left + _TURN * a.row_step, a.row_step)
        for _ in range(min(_TURN, depth - done)):
            total += load_column(shape, left, a.row_step) * load_row(shape, right)
            left, right = left + a.column_step, right + b.pitch
    store_finished(shape, total, c, finish, row, 0, columns)


@routine
def _panel(tiles: Tiles, a: Strided, b: Matrix, c: Matrix, rows: int, columns: int, depth: int, finish: Finish) -> None:
    row = 0
    while row + tiles.height <= rows:
        _tile(tiles.tall, tiles.asked, a, b, c, row, columns, depth, finish)
        row += tiles.height
    while row + _SHORT <= rows:
        _tile(tiles.short, tiles.short, a, b, c, row, columns, depth, finish)
        row += _SHORT
    if row < rows:
        _tile(tiles.single, tiles.single, a, b, c, row, columns, depth, finish)


@routine
def multiply(a: Strided, b: Panels, c: Matrix, rows: int, columns: int, depth: int, finish: Finish) -> None:
    """c = finish(a @ b), for few enough rows that `a` stays in cache."""
    width = panel_width(c.data)
    for done in range(0, max(depth, 1), SLAB):
        slab = min(SLAB, depth - done)
        left = corner(a, 0, done)
        part = instalment(finish, c, done == 0, done + slab == depth)
        for column in range(0, columns, width):
            count = min(width, columns - column)
            right = Matrix(b.data + (column // width * b.step + done * b.pitch), b.pitch)
            result, ending = at(c, 0, column), finish_at(part, 0, column)
            if column and count == width and a.row_step % _CLASHING == 0:
                _panel(_FOUR_CLASHING, left, right, result, rows, count, slab, ending)
            elif count <= lanes(c.data):
                _panel(_ONE, left, right, result, rows, count, slab, ending)
            elif count <= 2 * lanes(c.data):
                _panel(_TWO, left, right, result, rows, count, slab, ending)
            elif count <= 3 * lanes(c.data):
                _panel(_THREE, left, right, result, rows, count, slab, ending)
            else:
                _panel(_FOUR, left, right, result, rows, count, slab, ending)


@routine
def pack(source: Strided, panels: Panels, depth: int, columns: int) -> None:
    width = panel_width(panels.data)
    for column in range(0, columns, width):
        count = min(width, columns - column)
        panel = Matrix(panels.data + column // width * panels.step, panels.pitch)
        if count % lanes(panel.data):  # stale bits in the padding could be denormal, and slow
            for row in range(depth):
                store(at(panel, row, count & -lanes(panel.data)).data, fill(panel.data, 0))
        copy_matrix(corner(source, 0, column), panel, depth, count)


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
    depth: int,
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
        for done in range(0, depth, SLAB):
            slab = min(SLAB, depth - done)
            panels = panels_at(strip + SLAB * STRIP, slab, width)
            pack(corner(b, done, column), panels, slab, width)
            part = instalment(ending, result, done == 0, done + slab == depth)
            for row in range(0, height, STRIP):
                left, count = corner(a, top + row, done), min(STRIP, height - row)
                if a.column_step > STRIP:  # far-apart columns would fight over a few cache sets
                    copy_matrix(Strided(left.data, a.column_step, a.row_step), Matrix(strip, STRIP), slab, count)
                    left = Strided(strip, 1, STRIP)
                multiply(left, panels, at(result, row, 0), count, width, slab, finish_at(part, row, 0))
