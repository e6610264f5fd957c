"""Machine code for a function, with the calling convention that `compiler` describes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

from containers.kernels import linker
from containers.kernels.cache import MachineCode
from containers.kernels.kinds import PointerType, StaticType
from containers.kernels.pointers import WORD, Pointer
from containers.kernels.staging import UNREGISTERED, Builder, Instruction, NumbaType, Operand, Static
from containers.kernels.translation import call_translated, define, function_type, target, translate


def compile_for(function: Callable[..., None], arguments: Sequence[Any], symbol: str) -> MachineCode:
    target()  # numba makes it under a lock of its own and then takes this one, so the other order could deadlock
    with global_compiler_lock:
        while UNREGISTERED:
            UNREGISTERED.popleft()()
        return _compile(function, [_type_of(argument) for argument in arguments], symbol)


def define_routine(function: Callable[..., None]) -> None:
    def call(builder: Builder, *operands: Operand) -> None:
        kinds = [operand.type for operand in operands]
        symbol = linker.load(function, map(_describe, kinds), lambda name: _compile(function, kinds, name))
        groups = []
        for group in (operands[:1], operands[1:]):
            words = [word for operand in group for word in _to_words(builder, operand)]
            stack = cgutils.alloca_once(builder, WORD, max(len(words), 1))
            for index, word in enumerate(words):
                builder.store(word, builder.gep(stack, [WORD(index)]))
            groups.append(stack)
        builder.call(cgutils.get_or_insert_function(builder.module, linker.ENTRY, symbol), groups)

    define(function, call, lambda *_: types.none)


def _type_of(argument: Any) -> NumbaType:
    if isinstance(argument, Pointer):
        return PointerType(numba.from_dtype(argument.dtype))
    if isinstance(argument, tuple):
        return types.BaseTuple.from_types([_type_of(field) for field in argument], type(argument))
    if isinstance(argument, Static):
        return StaticType(argument.value)
    if callable(argument):
        return function_type(argument)
    return types.int64 if isinstance(argument, int) else types.float64


def _to_words(builder: Builder, operand: Operand) -> Iterator[Instruction]:
    value, kind = operand
    if isinstance(kind, types.BaseTuple):
        for index, field in enumerate(kind):
            yield from _to_words(builder, Operand(builder.extract_value(value, index), field))
    elif isinstance(kind, PointerType):
        yield builder.ptrtoint(value, WORD)
    elif not isinstance(kind, types.Dummy):
        yield builder.bitcast(value, WORD)


def _from_words(builder: Builder, kind: NumbaType, words: Iterator[Instruction]) -> Instruction:
    if isinstance(kind, types.BaseTuple):
        return target().make_tuple(builder, kind, [_from_words(builder, field, words) for field in kind])
    if isinstance(kind, types.Dummy):
        return target().get_dummy_value()
    convert = builder.inttoptr if isinstance(kind, PointerType) else builder.bitcast
    return convert(next(words), target().get_value_type(kind))


def _describe(kind: NumbaType) -> str:
    """A type's name, the same in every process."""
    if isinstance(kind, types.BaseTuple):
        return f"({', '.join(map(_describe, kind))})"
    return str(kind.typing_key.__qualname__ if isinstance(kind, types.Function) else kind)


def _compile(function: Callable[..., None], kinds: list[NumbaType], symbol: str) -> MachineCode:
    translated, entry = translate(function, tuple(kinds)), target().create_module(symbol)
    builder = ir.IRBuilder(ir.Function(entry, linker.ENTRY, symbol).append_basic_block())
    first, rest = (_words_at(builder, pointer) for pointer in builder.function.args)
    call_translated(
        builder, translated, [_from_words(builder, kind, rest if i else first) for i, kind in enumerate(kinds)]
    )
    builder.ret_void()

    translated.library.finalize()
    module = llvm.parse_assembly(translated.library.get_llvm_str())
    module.link_in(llvm.parse_assembly(str(entry)))
    for definition in [*module.functions, *module.global_variables]:
        if not definition.is_declaration and definition.name != symbol:
            definition.linkage = "internal"
    _optimize(module)
    needs = [f.name for f in module.functions if f.is_declaration and f.name.startswith(linker.PREFIX)]
    return MachineCode(needs, linker.target_machine().emit_object(module))


def _words_at(builder: Builder, pointer: Instruction) -> Iterator[Instruction]:
    while True:
        yield builder.load(pointer)
        pointer = builder.gep(pointer, [WORD(1)])


def _optimize(module: Any) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # Blocks are unrolled already, and most loops are so short that further unrolling only adds a costly prologue.
    options.loop_unrolling = options.loop_interleaving = False
    builder = llvm.create_pass_builder(linker.target_machine(), options)
    builder.getModulePassManager().run(module, builder)
