"""Blocks of vector registers, which kernels load, compute with and store.

A block is `rows` by `vectors` registers of the host's width. Arithmetic broadcasts as NumPy's does, so a column of
splats times a row of vectors is an outer product, and one source serves every vector width and tile shape.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from containers.kernels.deferred import cgutils, kinds, translation, types
from containers.kernels.pointers import WORD, lanes_of
from containers.kernels.staging import Builder, Instruction, NumbaType, Operand, before_compiling, primitive

type Block = Any
INT = ir.IntType(32)


def llvm_call(builder: Builder, name: str, result: Any, *arguments: Instruction) -> Instruction:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def suffix(register: Any) -> str:
    """How LLVM spells a vector type in the name of an intrinsic."""
    return f"v{register.count}{register.element.intrinsic_name}"


def shuffle(builder: Builder, first: Instruction, second: Instruction, order: Sequence[int]) -> Instruction:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT, len(order)), list(order)))


def splat(builder: Builder, scalar: Instruction, lanes: int) -> Instruction:
    single = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, INT(0))
    return shuffle(builder, single, single, [0] * lanes)


def registers(builder: Builder, operand: Operand, kind: kinds.BlockType) -> list[Instruction]:
    """The registers of a block or scalar, broadcast to the shape of `kind`, row by row."""
    own = operand.type
    if not isinstance(own, kinds.BlockType):
        scalar = translation.target().cast(builder, operand.value, own, kind.dtype)
        return [splat(builder, scalar, kind.lanes)] * (kind.rows * kind.vectors)
    held = [builder.extract_value(operand.value, index) for index in range(own.rows * own.vectors)]
    return [held[r % own.rows * own.vectors + v % own.vectors] for r in range(kind.rows) for v in range(kind.vectors)]


def _broadcast(*given: NumbaType, is_mask: bool = False) -> kinds.BlockType | None:
    blocks = [kind for kind in given if isinstance(kind, kinds.BlockType)]
    if not blocks:
        return None
    return kinds.BlockType(blocks[0].dtype, max(b.rows for b in blocks), max(b.vectors for b in blocks), is_mask)


def lanewise(builder: Builder, operation: Callable[..., Instruction], *operands: Operand) -> Instruction:
    kind = _broadcast(*(operand.type for operand in operands))
    assert kind is not None
    columns = [registers(builder, operand, kind) for operand in operands]
    return cgutils.pack_array(builder, [operation(*inputs) for inputs in zip(*columns, strict=True)])


def _define_operator(name: Any, write: Callable[..., Instruction], is_mask: bool = False) -> None:
    def generate(builder: Builder, *operands: Operand) -> Instruction:
        return lanewise(builder, lambda a, b: write(builder, a, b), *operands)

    block, number = kinds.BlockType, types.Number
    for patterns in [(block, block), (block, number), (number, block)]:
        translation.define(name, generate, lambda *given: _broadcast(*given, is_mask=is_mask), *patterns)


@before_compiling
def _define_operators() -> None:
    # "contract" fuses a multiply with an add, and allows nothing else: NaN and infinity behave as they should.
    for name, code in [("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")]:
        for spelling in (name, f"i{name}"):
            _define_operator(
                getattr(operator, spelling),
                lambda builder, a, b, how=code: getattr(builder, how)(a, b, flags=["contract"]),
            )
    for name, code in [("lt", "<"), ("le", "<="), ("gt", ">"), ("eq", "==")]:
        _define_operator(getattr(operator, name), lambda builder, a, b, how=code: builder.fcmp_ordered(how, a, b), True)
    _define_operator(operator.ne, lambda builder, a, b: builder.fcmp_unordered("!=", a, b), True)
    _define_operator(operator.or_, lambda builder, a, b: builder.or_(a, b), True)


@primitive(_broadcast)
def where(builder: Builder, mask: Operand, chosen: Operand, otherwise: Operand) -> Instruction:
    return lanewise(builder, builder.select, mask, chosen, otherwise)


def _llvm_function(name: str) -> Callable[[Block], Block]:
    @primitive(_broadcast)
    def function(builder: Builder, block: Operand) -> Instruction:
        return lanewise(builder, lambda x: llvm_call(builder, f"llvm.{name}.{suffix(x.type)}", x.type, x), block)

    return function


sqrt = _llvm_function("sqrt")
magnitude = _llvm_function("fabs")
nearest_integer = _llvm_function("rint")


@primitive(_broadcast)
def power_of_two(builder: Builder, exponents: Operand) -> Instruction:
    """2 ** exponents, for whole exponents in the normal range."""
    bits, lanes = exponents.type.dtype.bitwidth, exponents.type.lanes
    mantissa, bias = (23, 127) if bits == 32 else (52, 1023)
    integers = ir.VectorType(ir.IntType(bits), lanes)

    def raise_two(x: Instruction) -> Instruction:
        # Adding 2 ** mantissa leaves the biased exponent in the lowest bits.
        lowest = builder.bitcast(builder.fadd(x, x.type([2.0**mantissa + bias] * lanes)), integers)
        return builder.bitcast(builder.shl(lowest, integers([mantissa] * lanes)), x.type)

    return lanewise(builder, raise_two, exponents)


def _across_lanes(combine: Callable[[Builder, Instruction, Instruction], Instruction]) -> Callable[[Block], Any]:
    @primitive(lambda block: block.dtype)
    def reduction(builder: Builder, block: Operand) -> Instruction:
        (vector,) = registers(builder, block, block.type)
        while (half := vector.type.count // 2) > 0:
            low, high = (shuffle(builder, vector, vector, range(start, start + half)) for start in (0, half))
            vector = combine(builder, low, high)
        return builder.extract_element(vector, INT(0))

    return reduction


lane_sum = _across_lanes(lambda builder, a, b: builder.fadd(a, b))
lane_max = _across_lanes(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@primitive(lambda like: kinds.BlockType(like.dtype))
def lane_numbers(builder: Builder, like: Operand) -> Instruction:
    """The vector 0, 1, 2, ..."""
    kind = kinds.BlockType(like.type.dtype)
    return cgutils.pack_array(builder, [kind.register([float(lane) for lane in range(kind.lanes)])])


def _shaped(shape: NumbaType, like: NumbaType, *_: NumbaType) -> kinds.BlockType:
    return kinds.BlockType(like.dtype, *shape.value)


@primitive(lambda like, scalar: kinds.BlockType(like.dtype))
def fill(builder: Builder, like: Operand, scalar: Operand) -> Instruction:
    """A vector of the element type of `like`, with `scalar` in every lane."""
    return cgutils.pack_array(builder, registers(builder, scalar, kinds.BlockType(like.type.dtype)))


@primitive(_shaped)
def zeros(builder: Builder, shape: Operand, like: Operand) -> Instruction:
    return translation.target().get_value_type(_shaped(shape.type, like.type))(None)


def _first_lanes(builder: Builder, count: Instruction, lanes: int) -> Instruction:
    numbers = ir.VectorType(INT, lanes)(list(range(lanes)))
    limit = builder.trunc(llvm_call(builder, "llvm.smin.i64", WORD, count, WORD(lanes)), INT)
    return builder.icmp_signed("<", numbers, splat(builder, limit, lanes))


def transfer(
    builder: Builder,
    kind: kinds.BlockType,
    pointer: Operand,
    pitch: Operand | None,
    count: Operand | None,
    values: list[Instruction] | None = None,
) -> list[Instruction]:
    """Load a block's registers, or store `values`. `count` limits each row, and must reach its last vector."""
    register = ir.VectorType(translation.target().get_data_type(pointer.type.dtype), kind.lanes)
    name = f"llvm.masked.{'store' if values else 'load'}.{suffix(register)}.p0"

    def move(mask: Instruction | None) -> list[Instruction]:
        moved = []
        for index in range(kind.rows * kind.vectors):
            row, vector = divmod(index, kind.vectors)
            start = builder.gep(pointer.value, [builder.mul(pitch.value, WORD(row))]) if pitch else pointer.value
            address = builder.bitcast(builder.gep(start, [WORD(vector * kind.lanes)]), register.as_pointer())
            if mask is None or vector < kind.vectors - 1:
                moved.append(builder.store(values[index], address, 1) if values else builder.load(address, align=1))
            elif values:
                llvm_call(builder, name, ir.VoidType(), values[index], address, INT(1), mask)
            else:
                moved.append(llvm_call(builder, name, register, address, INT(1), mask, register(None)))
        return [] if values else moved

    if count is None:
        return move(None)
    rest = builder.sub(count.value, WORD((kind.vectors - 1) * kind.lanes))
    # A masked move is slower, with mask registers too, so only a ragged end gets one.
    with builder.if_else(builder.icmp_signed(">=", rest, WORD(kind.lanes)), likely=True) as (whole, ragged):
        with whole:
            from_whole, whole_end = move(None), builder.block
        with ragged:
            from_ragged, ragged_end = move(_first_lanes(builder, rest, kind.lanes)), builder.block
    merged = [builder.phi(register) for _ in from_whole]
    for phi, first, second in zip(merged, from_whole, from_ragged, strict=True):
        phi.add_incoming(first, whole_end)
        phi.add_incoming(second, ragged_end)
    return merged


@primitive(lambda pointer, *_: kinds.BlockType(pointer.dtype))
def load(builder: Builder, pointer: Operand, count: Operand | None = None) -> Instruction:
    """One vector. Lanes from `count` on are zero, and their memory is not read."""
    return cgutils.pack_array(builder, transfer(builder, kinds.BlockType(pointer.type.dtype), pointer, None, count))


@primitive(_shaped)
def load_rows(
    builder: Builder, shape: Operand, pointer: Operand, pitch: Operand, count: Operand | None = None
) -> Instruction:
    return cgutils.pack_array(builder, transfer(builder, _shaped(shape.type, pointer.type), pointer, pitch, count))


@primitive(lambda shape, pointer, *_: kinds.BlockType(pointer.dtype, 1, shape.value[1]))
def load_row(builder: Builder, shape: Operand, pointer: Operand, count: Operand | None = None) -> Instruction:
    """One row of a block of that shape."""
    kind = kinds.BlockType(pointer.type.dtype, 1, shape.type.value[1])
    return cgutils.pack_array(builder, transfer(builder, kind, pointer, None, count))


@primitive(lambda shape, pointer, step: kinds.BlockType(pointer.dtype, shape.value[0], 1))
def load_column(builder: Builder, shape: Operand, pointer: Operand, step: Operand) -> Instruction:
    """One scalar for each row of a block of that shape, in every lane."""
    offsets = [builder.mul(step.value, WORD(row)) for row in range(shape.type.value[0])]
    scalars = [builder.load(builder.gep(pointer.value, [offset])) for offset in offsets]
    return cgutils.pack_array(builder, [splat(builder, scalar, lanes_of(pointer.type.dtype)) for scalar in scalars])


@primitive()
def store(builder: Builder, pointer: Operand, block: Operand, count: Operand | None = None) -> None:
    transfer(builder, block.type, pointer, None, count, registers(builder, block, block.type))


@primitive()
def store_rows(
    builder: Builder, pointer: Operand, pitch: Operand, block: Operand, count: Operand | None = None
) -> None:
    transfer(builder, block.type, pointer, pitch, count, registers(builder, block, block.type))


@primitive(lambda like, pointer, count: like)
def load_integers(builder: Builder, like: Operand, pointer: Operand, count: Operand) -> Instruction:
    """A row of small unsigned integers, as a block of floats like `like`."""
    integers = transfer(builder, like.type, pointer, None, count)
    return cgutils.pack_array(builder, [builder.uitofp(vector, like.type.register) for vector in integers])


@primitive()
def store_integers(builder: Builder, pointer: Operand, block: Operand, count: Operand) -> None:
    register = ir.VectorType(translation.target().get_data_type(pointer.type.dtype), block.type.lanes)
    integers = [builder.fptoui(vector, register) for vector in registers(builder, block, block.type)]
    transfer(builder, block.type, pointer, None, count, integers)


@primitive()
def transpose_square(builder: Builder, source: Operand, source_pitch: Operand, to: Operand, pitch: Operand) -> None:
    """Transpose as many rows of one vector as a vector has lanes, in registers."""
    lanes = lanes_of(source.type.dtype)
    kind = kinds.BlockType(source.type.dtype, lanes)
    rows, half = transfer(builder, kind, source, source_pitch, None), lanes // 2
    zips = [[start + lane // 2 + lane % 2 * lanes for lane in range(lanes)] for start in (0, half)]
    for _ in range(half.bit_length()):
        rows = [shuffle(builder, rows[row], rows[row + half], order) for row in range(half) for order in zips]
    transfer(builder, kind, to, pitch, None, rows)
