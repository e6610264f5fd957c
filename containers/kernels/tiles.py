"""The product of a strip of rows and packed panels, on a register tile.

The right operand lies in panels as wide as the tile, so that the inner loop reads it in order. The left is read in
place, one scalar per row. The result may be a narrowed slice, and is finished (bias, sum, ReLU) before it leaves the
registers, which BLAS cannot do.
"""

from typing import NamedTuple

from containers.kernels.blocks import Block, load_column, load_row, zeros
from containers.kernels.compiler import routine
from containers.kernels.finish import Finish, expect_result, finish_at, instalment, store_result
from containers.kernels.machine import NEAR_BYTES, VECTOR_BYTES, VECTOR_REGISTERS
from containers.kernels.pointers import Matrix, Pointer, Strided, at, corner, element, in_numbers, lanes
from containers.kernels.prefetch import prefetch_column, prefetch_row_for_later
from containers.kernels.staging import Static, helper

PANEL_VECTORS = VECTOR_REGISTERS // 8
STRIP = 48  # rows taken through all panels together; a multiple of every tile's height
SLAB = 512  # the depth that is summed at one go, so that a panel and a strip stay in the second cache

_SHORT = 2
_TURN = 16  # steps between requests for a later tile's rows, and how many rows later those are


class Panels(NamedTuple):
    """A right operand: panels `step` apart, whose rows are `pitch` apart and readable to a whole vector."""

    data: Pointer
    pitch: int
    step: int
    extent: int  # the elements of all that are read in turn with these, which says whether they stay in cache


class Tiles(NamedTuple):
    """The tile shapes for one width: the tallest that fits the registers, and those for the rows left over."""

    height: int
    tall: Static
    short: Static
    single: Static


class Ahead(NamedTuple):
    """What a tile asks the memory for while it computes."""

    turn: int  # steps between requests for a later tile's rows
    panel: Matrix  # the next panel, a row every four steps; the rows may overlap, or all be one


def _tiles(vectors: int) -> Tiles:
    # More than eight rows would run out of address registers.
    height = 6 if vectors >= PANEL_VECTORS else 8
    return Tiles(height, *(Static((rows, vectors)) for rows in (height, _SHORT, 1)))


_ONE, _TWO, _THREE, _FOUR = (_tiles(min(vectors, PANEL_VECTORS)) for vectors in (1, 2, 3, 4))


@helper
def panel_width(like: Pointer) -> int:
    width: int = PANEL_VECTORS * lanes(like)
    return width


@helper
def _term(shape: Static, a: Strided, b: Matrix, step: int) -> Block:
    return load_column(shape, corner(a, 0, step).data, a.row_step) * load_row(shape, element(b, step, 0))


@helper
def _sum(shape: Static, a: Strided, b: Matrix, depth: int, ahead: Ahead) -> Block:
    """Four steps at a time: with one, counting and addressing are a third of the instructions."""
    total, done, coming = zeros(shape, b.data), 0, ahead.panel.data
    while done < depth & -4:
        prefetch_column(shape, corner(a, _TURN, 0).data, a.row_step)
        pause = min(done + ahead.turn, depth & -4)
        while done < pause:
            prefetch_row_for_later(shape, coming)
            total = total + _term(shape, a, b, 0) + _term(shape, a, b, 1)
            total = total + _term(shape, a, b, 2) + _term(shape, a, b, 3)
            a, b = corner(a, 0, 4), Matrix(element(b, 4, 0), b.pitch)
            coming, done = coming + ahead.panel.pitch, done + 4
    for step in range(depth & 3):
        total += _term(shape, a, b, step)
    return total


@helper
def _tile(
    shape: Static, a: Strided, b: Matrix, c: Matrix, row: int, columns: int, depth: int, ahead: Ahead, finish: Finish
) -> None:
    expect_result(shape, c, finish, row, 0)
    store_result(shape, _sum(shape, corner(in_numbers(a), row, 0), b, depth, ahead), c, finish, row, 0, columns)


@routine
def _panel(
    tiles: Tiles, a: Strided, b: Matrix, c: Matrix, rows: int, columns: int, depth: int, ahead: Ahead, finish: Finish
) -> None:
    row = 0
    while row + tiles.height <= rows:
        _tile(tiles.tall, a, b, c, row, columns, depth, ahead, finish)
        row, ahead = row + tiles.height, Ahead(ahead.turn, at(ahead.panel, depth // 4, 0))
    ahead = Ahead(SLAB, ahead.panel)  # no tall tile follows
    while row + _SHORT <= rows:
        _tile(tiles.short, a, b, c, row, columns, depth, ahead, finish)
        row += _SHORT
    if row < rows:
        _tile(tiles.single, a, b, c, row, columns, depth, ahead, finish)


@routine
def multiply(a: Strided, b: Panels, c: Matrix, rows: int, columns: int, depth: int, finish: Finish) -> None:
    """c = finish(a @ b), for few enough rows that `a` stays in cache. `a` is `upright` or `transposed`."""
    width, is_upright = panel_width(c.data), in_numbers(a).column_step == 1
    is_far = b.extent // lanes(c.data) * VECTOR_BYTES > NEAR_BYTES
    pace = 4 * b.pitch // max(rows // _FOUR.height, 4)  # so that the requests for a panel are spread over all tiles
    for done in range(0, max(depth, 1), SLAB):
        slab = min(SLAB, depth - done)
        left = corner(a, 0, done)
        part = instalment(finish, c, done == 0, done + slab == depth)
        for column in range(0, columns, width):
            count = min(width, columns - column)
            right = Matrix(b.data + (column // width * b.step + done * b.pitch), b.pitch)
            result, ending = at(c, 0, column), finish_at(part, 0, column)
            # The first panel brings the rows near. Asking again would only evict those in use.
            turn = _TURN if is_upright and column == 0 else SLAB
            following = Matrix(right.data + (b.step if column + width < columns else slab * b.pitch), pace)
            ahead = Ahead(turn, following if is_far else Matrix(right.data, 0))
            if count <= lanes(c.data):
                _panel(_ONE, left, right, result, rows, count, slab, ahead, ending)
            elif count <= 2 * lanes(c.data):
                _panel(_TWO, left, right, result, rows, count, slab, ahead, ending)
            elif count <= 3 * lanes(c.data):
                _panel(_THREE, left, right, result, rows, count, slab, ahead, ending)
            else:
                _panel(_FOUR, left, right, result, rows, count, slab, ahead, ending)
