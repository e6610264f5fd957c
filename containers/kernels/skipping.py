"""Matrix products that skip the zeros of the left operand, as a ReLU and its gradient leave half or more.

A register tile shares each row of the right operand among several on the left, whose zeros lie in different places.
So this takes one row at a time, across as many vectors as there are registers, and reads the right operand from the
first cache.
"""

import functools
from typing import NamedTuple

from llvmlite import ir

from containers.kernels.blocks import Block, llvm_call, load, load_row, registers, store, zeros
from containers.kernels.compiler import Work, kernel, routine
from containers.kernels.copy import copy_matrix
from containers.kernels.deferred import types
from containers.kernels.finish import VECTOR, Finish, expect_result, finish_at, store_result
from containers.kernels.grid import Grid, block_of
from containers.kernels.machine import VECTOR_BYTES
from containers.kernels.pointers import WORD, Matrix, Pointer, Strided, at, corner, element, lanes, pointer_like
from containers.kernels.staging import Builder, Instruction, Operand, Static, helper, primitive
from containers.kernels.sums import clear

SPAN = 64  # the depth that is summed at one go: a bit for each step fills a word
WIDE, NARROW = 12, 8  # vectors in a panel; fewer would wait for each other's sums
_WIDE, _NARROW = Static((1, WIDE)), Static((1, NARROW))
_LEAD = 2  # rows


class Factors(NamedTuple):
    """A span of the left operand."""

    values: Matrix
    present: Pointer  # for each row, a word with a bit for each value that is not zero
    rows: int
    span: int


def scratch_bytes(rows: int, columns: int, itemsize: int) -> int:
    """For a block of that size: a panel, the factors, the sums with their padding, and the factors' words."""
    return (SPAN + rows) * WIDE * VECTOR_BYTES + rows * ((SPAN + columns) * itemsize + 8)


@primitive(lambda mask: types.int64)
def _bits(builder: Builder, mask: Operand) -> Instruction:
    """A bit for each lane that is set in any of the mask's vectors."""
    vector = functools.reduce(builder.or_, registers(builder, mask, mask.type))
    return builder.zext(builder.bitcast(vector, ir.IntType(mask.type.lanes)), WORD)


@primitive(lambda bits: types.int64)
def _lowest(builder: Builder, bits: Operand) -> Instruction:
    return llvm_call(builder, "llvm.cttz.i64", WORD, bits.value, ir.IntType(1)(1))


@helper
def _every_step(factors: Factors) -> int:
    return ~(-2 << factors.span - 1)


@routine
def _gather(a: Strided, factors: Factors) -> None:
    copy_matrix(a, factors.values, factors.rows, factors.span)
    for row in range(factors.rows):
        present = 0
        for step in range(0, SPAN, lanes(a.data)):
            present |= _bits(load(element(factors.values, row, step)) != 0) << step
        factors.present[row] = present & _every_step(factors)


@helper
def _is_finite(shape: Static, panel: Matrix, rows: int) -> bool:
    total = zeros(shape, panel.data)
    for row in range(rows):
        total += load_row(shape, element(panel, row, 0)) * 0
    return not _bits(total != 0)


@helper
def _sum(shape: Static, values: Pointer, present: int, panel: Matrix) -> Block:
    total = zeros(shape, values)
    while present:
        step = _lowest(present)
        total += load_row(shape, element(panel, step, 0)) * values[step]
        present &= present - 1
    return total


@routine
def _through_panel(
    shape: Static, factors: Factors, panel: Matrix, sums: Matrix, done: int, c: Matrix, columns: int, finish: Finish
) -> None:
    """Add a span's terms to the `sums` of those that are `done`, and finish them into `c` if that is given."""
    needed = 0 if _is_finite(shape, panel, factors.span) else _every_step(factors)  # since 0 * inf is NaN
    for row in range(factors.rows):
        if c.data:
            expect_result(shape, c, finish, row + _LEAD, 0)
        own, values = element(sums, row, 0), element(factors.values, row, 0)
        total = _sum(shape, values, factors.present[row] | needed, panel)
        if done:
            total += load_row(shape, own)
        if c.data and columns == panel.pitch:
            store_result(shape, total, c, finish, row, 0, columns)
        else:
            store(own, total)
            for column in range(0, columns if c.data else 0, lanes(own)):
                store_result(VECTOR, load(own + column), c, finish, row, column, columns - column)


@helper
def _through_panels(
    factors: Factors, b: Strided, room: Pointer, sums: Pointer, done: int, c: Matrix, columns: int, finish: Finish
) -> None:
    wide, narrow, column = WIDE * lanes(room), NARROW * lanes(room), 0
    while column < columns:
        rest = columns - column
        width = narrow if rest <= narrow or wide < rest <= 2 * narrow else wide
        panel, own, count = Matrix(room, width), Matrix(sums + column * factors.rows, width), min(width, rest)
        if count < width:  # stale bits in the padding could be denormal, and slow
            clear(room, SPAN * width)
        copy_matrix(corner(b, 0, column), panel, factors.span, count)
        if width == wide:
            _through_panel(_WIDE, factors, panel, own, done, at(c, 0, column), count, finish_at(finish, 0, column))
        else:
            _through_panel(_NARROW, factors, panel, own, done, at(c, 0, column), count, finish_at(finish, 0, column))
        column += width


@kernel
def skipping_product(
    work: Work, a: Strided, b: Strided, c: Matrix, rows: Grid, columns: Grid, depth: int, finish: Finish
) -> None:
    """c = finish(a @ b). An item is a block, whose rows must be a multiple of 8 to keep the scratch aligned."""
    present, room = pointer_like(work.failed, work.scratch), pointer_like(c.data, work.scratch + 8 * rows.block)
    values = Matrix(room + SPAN * WIDE * lanes(room), SPAN)
    sums, unfinished = element(values, rows.block, 0), Matrix(pointer_like(room, 0), 0)
    for item in range(work.start, work.stop):
        (top, height), (left, width) = block_of(rows, item // columns.blocks), block_of(columns, item)
        for done in range(0, depth, SPAN):
            factors = Factors(values, present, height, min(SPAN, depth - done))
            _gather(corner(a, top, done), factors)
            result = at(c, top, left) if done + SPAN >= depth else unfinished
            _through_panels(
                factors, corner(b, done, left), room, sums, done, result, width, finish_at(finish, top, left)
            )
