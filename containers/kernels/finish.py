"""What a kernel does to its results on their way out of the registers, to save further passes over memory."""

from typing import NamedTuple

from containers.kernels.blocks import Block, load_row, load_rows, store_rows, where
from containers.kernels.pointers import Matrix, Pointer, at, element, pointer_like
from containers.kernels.prefetch import LEAD, prefetch_block
from containers.kernels.staging import Static, helper

VECTOR = Static((1, 1))


class Finish(NamedTuple):
    """`relu(result + bias + addend)`, zeroed where `gate` is not positive. Every part may be absent."""

    bias: Pointer
    addend: Matrix
    gate: Matrix
    relu: int


@helper
def relu(x: Block) -> Block:
    return where(x < 0, 0, x)  # NaN stays NaN


@helper
def gated(x: Block, gate: Block) -> Block:
    return where(gate <= 0, 0, x)


@helper
def finish_at(finish: Finish, row: int, column: int) -> Finish:
    bias = finish.bias + column if finish.bias else finish.bias
    return Finish(bias, at(finish.addend, row, column), at(finish.gate, row, column), finish.relu)


@helper
def no_finish(like: Pointer) -> Finish:
    absent = Matrix(pointer_like(like, 0), 0)
    return Finish(absent.data, absent, absent, 0)


@helper
def instalment(finish: Finish, result: Matrix, is_first: bool, is_last: bool) -> Finish:
    """The finish for one of several sums that together make `result`."""
    addend = finish.addend if is_first else result
    if is_last:
        return Finish(finish.bias, addend, finish.gate, finish.relu)
    nothing = no_finish(result.data)
    return Finish(nothing.bias, addend, nothing.gate, 0)


@helper
def expect_result(shape: Static, y: Matrix, finish: Finish, row: int, column: int) -> None:
    """Ask for the memory that `store_result` will touch."""
    if finish.addend.data:
        prefetch_block(shape, element(finish.addend, row, column), finish.addend.pitch)
    if finish.gate.data:
        prefetch_block(shape, element(finish.gate, row, column), finish.gate.pitch)
    prefetch_block(shape, element(y, row, column), y.pitch)


@helper
def store_result(shape: Static, block: Block, y: Matrix, finish: Finish, row: int, column: int, count: int) -> None:
    """Finish a block of that shape, `count` columns wide, and store it at `row` and `column`."""
    if finish.bias:
        block += load_row(shape, finish.bias + column, count)
    if finish.addend.data:
        block += load_rows(shape, element(finish.addend, row, column), finish.addend.pitch, count)
    if finish.relu:
        block = relu(block)
    if finish.gate.data:
        block = gated(block, load_rows(shape, element(finish.gate, row, column), finish.gate.pitch, count))
    store_rows(element(y, row, column), y.pitch, block, count)


@helper
def store_finished(shape: Static, block: Block, y: Matrix, finish: Finish, row: int, column: int, count: int) -> None:
    """`store_result`, for a kernel that works its way down the rows."""
    expect_result(shape, y, finish, row + LEAD, column)
    store_result(shape, block, y, finish, row, column, count)
