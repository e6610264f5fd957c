"""Addresses: symbolic while a program is planned, real inside a kernel."""

import operator
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from llvmlite import ir

from containers.kernels.deferred import kinds, translation, types
from containers.kernels.machine import VECTOR_BYTES
from containers.kernels.staging import (
    Builder,
    Instruction,
    NumbaType,
    Operand,
    Static,
    before_compiling,
    helper,
    primitive,
)

WORD = ir.IntType(64)


class Pointer:
    """Element `offset` of a buffer that has no address yet. With no buffer it is null, which kernels test for."""

    __slots__ = ("buffer", "dtype", "offset")

    def __init__(self, dtype: np.dtype[Any], buffer: object = None, offset: int = 0) -> None:
        self.dtype, self.buffer, self.offset = dtype, buffer, offset

    def __add__(self, elements: int) -> Pointer:
        return Pointer(self.dtype, self.buffer, self.offset + elements)

    def __bool__(self) -> bool:
        return self.buffer is not None

    if TYPE_CHECKING:  # only compiled code can follow a pointer

        def __getitem__(self, index: int) -> Any: ...
        def __setitem__(self, index: int, value: Any) -> None: ...


class Matrix(NamedTuple):
    """Contiguous rows that start `pitch` elements apart, as those of a narrowed result do."""

    data: Pointer
    pitch: int


class Strided(NamedTuple):
    """A matrix with any steps, so that a transpose costs nothing to describe."""

    data: Pointer
    row_step: int
    column_step: int


# A step of 1 that is known when a kernel is compiled, and so costs no arithmetic. It can only be multiplied.
_UNIT = cast(int, Static(1))


@before_compiling
def _define_operators() -> None:
    translation.define(
        operator.mul,
        lambda builder, count, step: builder.mul(count.value, WORD(step.type.value)),
        lambda count, step: count if count == types.int64 and isinstance(step, kinds.StaticType) else None,
        types.Integer,
        kinds.StaticType,
    )
    translation.define(
        operator.add,
        lambda builder, pointer, count: builder.gep(pointer.value, [count.value]),
        lambda pointer, count: pointer if isinstance(pointer, kinds.PointerType) and count == types.int64 else None,
        kinds.PointerType,
        types.Integer,
    )
    for test, comparison in [(bool, "!="), (operator.not_, "==")]:
        translation.define(
            test,
            lambda builder, own, how=comparison: builder.icmp_unsigned(how, own.value, own.value.type(None)),
            lambda *given: types.boolean if given and isinstance(given[0], kinds.PointerType) else None,
            kinds.PointerType,
        )


@primitive(lambda *_: types.boolean)
def is_same(builder: Builder, first: Operand, second: Operand) -> Instruction:
    return builder.icmp_unsigned("==", first.value, second.value)


def lanes_of(dtype: NumbaType) -> int:
    return int(VECTOR_BYTES * 8 // dtype.bitwidth)


@primitive(lambda pointer: types.int64)
def lanes(builder: Builder, pointer: Operand) -> Instruction:
    """How many of the pointer's elements fill a vector."""
    return WORD(lanes_of(pointer.type.dtype))


@primitive(lambda like, address: like)
def pointer_like(builder: Builder, like: Operand, address: Operand) -> Instruction:
    return builder.inttoptr(address.value, translation.target().get_value_type(like.type))


@helper
def element(matrix: Matrix, row: int, column: int) -> Pointer:
    return matrix.data + (row * matrix.pitch + column)


@helper
def at(matrix: Matrix, row: int, column: int) -> Matrix:
    """The part of `matrix` from that corner on. An absent matrix stays absent."""
    return Matrix(element(matrix, row, column), matrix.pitch) if matrix.data else matrix


@helper
def upright(matrix: Matrix) -> Strided:
    return Strided(matrix.data, matrix.pitch, _UNIT)


@helper
def transposed(matrix: Matrix) -> Strided:
    return Strided(matrix.data, _UNIT, matrix.pitch)


@helper
def in_numbers(matrix: Strided) -> Strided:
    """With steps that are ordinary integers. The compiler still knows which is 1."""
    return Strided(matrix.data, 1 * matrix.row_step, 1 * matrix.column_step)


@helper
def corner(matrix: Strided, row: int, column: int) -> Strided:
    start = matrix.data + (row * matrix.row_step + column * matrix.column_step)
    return Strided(start, matrix.row_step, matrix.column_step)


@helper
def padded(count: int, like: Pointer) -> int:
    """`count` rounded up to whole vectors."""
    width: int = lanes(like)
    return (count + width - 1) & -width


@primitive(lambda numbers: types.boolean)
def is_single(builder: Builder, numbers: Operand) -> Instruction:
    """Whether a pointer or block holds float32, known at compile time."""
    return ir.IntType(1)(numbers.type.dtype.bitwidth == 32)
