"""Asking for memory before it is needed.

Kernels go down a few rows at a time, or through narrowed slices, and the hardware does not foresee either order.
Without these requests the passes between products wait on latency, and take two to three times as long.
"""

from llvmlite import ir

from containers.kernels.blocks import INT, Block, llvm_call, load
from containers.kernels.machine import CACHE_LINE, VECTOR_BYTES
from containers.kernels.pointers import WORD, Matrix, element, lanes_of
from containers.kernels.staging import Builder, Instruction, Operand, helper, primitive

LEAD = 24  # rows
_FIRST_CACHE, _SECOND_CACHE = 3, 2  # as LLVM numbers them


def _request(builder: Builder, address: Instruction, cache: int = _FIRST_CACHE) -> None:
    byte_address = builder.bitcast(address, ir.IntType(8).as_pointer())
    llvm_call(builder, "llvm.prefetch.p0", ir.VoidType(), byte_address, INT(0), INT(cache), INT(1))


@primitive()
def prefetch(builder: Builder, pointer: Operand) -> None:
    """Harmless at any address."""
    _request(builder, pointer.value)


def _request_row(builder: Builder, shape: Operand, pointer: Operand, cache: int) -> None:
    for vector in range(0, shape.type.value[1], CACHE_LINE // VECTOR_BYTES):
        _request(builder, builder.gep(pointer.value, [WORD(vector * lanes_of(pointer.type.dtype))]), cache)


@primitive()
def prefetch_row_of(builder: Builder, shape: Operand, pointer: Operand) -> None:
    """What `load_row` would read."""
    _request_row(builder, shape, pointer, _FIRST_CACHE)


@primitive()
def prefetch_row_for_later(builder: Builder, shape: Operand, pointer: Operand) -> None:
    """The same, but only as far as the second cache."""
    _request_row(builder, shape, pointer, _SECOND_CACHE)


@primitive()
def prefetch_block(builder: Builder, shape: Operand, pointer: Operand, pitch: Operand) -> None:
    for row in range(shape.type.value[0]):
        start = builder.gep(pointer.value, [builder.mul(pitch.value, WORD(row))])
        _request_row(builder, shape, Operand(start, pointer.type), _FIRST_CACHE)


@primitive()
def prefetch_column(builder: Builder, shape: Operand, pointer: Operand, step: Operand) -> None:
    """What `load_column` would read."""
    for row in range(shape.type.value[0]):
        _request(builder, builder.gep(pointer.value, [builder.mul(step.value, WORD(row))]))


@helper
def stream(matrix: Matrix, row: int, column: int, count: int) -> Block:
    """Load a vector, and ask for the one that is `LEAD` rows further down."""
    prefetch(element(matrix, row + LEAD, column))
    return load(element(matrix, row, column), count)
