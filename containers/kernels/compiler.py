"""From Python functions to machine code with one calling convention.

Every compiled function is `void f(int64 *first, int64 *rest)`: its first argument and the others, each flattened to
words. So a whole program is a table of addresses and words, which threads work through without the interpreter.
Arguments are ints, floats, pointers, compile-time values and named tuples of those.
"""

import contextlib
import contextvars
import functools
import hashlib
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Concatenate, NamedTuple, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

from containers.kernels import cache, machine
from containers.kernels.pointers import WORD, Pointer, PointerType
from containers.kernels.staging import (
    Builder,
    Instruction,
    NumbaType,
    Operand,
    Static,
    StaticType,
    call_translated,
    define,
    function_type,
    target,
    translate,
)

ENTRY = ir.FunctionType(ir.VoidType(), [WORD.as_pointer()] * 2)
_PREFIX = "branchwise."


class Work(NamedTuple):
    """A kernel's share of a call: items `start` to `stop`, with memory of its thread's own."""

    start: int
    stop: int
    scratch: int  # an address
    failed: Pointer  # set to 1 on bad data; the program then stops before its next phase


class Binding(NamedTuple):
    """A compiled function with its arguments."""

    address: int
    words: list[int | Pointer]


def kernel[**Arguments](function: Callable[Concatenate[Work, Arguments], None]) -> Callable[Arguments, Binding]:
    """Calling the result binds `function` to its arguments, compiled for their types. It runs later, in a program."""
    work = Work(0, 0, 0, Pointer(np.dtype(np.int64)))

    @functools.wraps(function)
    def bind_arguments(*arguments: Any) -> Binding:
        address, words = bind(function, work, *arguments)
        return Binding(address, words[len(work) :])

    return cast(Callable[Arguments, Binding], bind_arguments)


def routine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` by itself, once, however many kernels call it. It returns nothing."""

    def call(builder: Builder, *operands: Operand) -> None:
        symbol = _load(function, [operand.type for operand in operands])
        groups = []
        for group in (operands[:1], operands[1:]):
            words = [word for operand in group for word in _to_words(builder, operand)]
            stack = cgutils.alloca_once(builder, WORD, max(len(words), 1))
            for index, word in enumerate(words):
                builder.store(word, builder.gep(stack, [WORD(index)]))
            groups.append(stack)
        builder.call(cgutils.get_or_insert_function(builder.module, ENTRY, symbol), groups)

    define(function, call, lambda *_: types.none)
    return function


_addresses: dict[Hashable, int] = {}
_is_pricing = contextvars.ContextVar("is_pricing", default=False)


@contextlib.contextmanager
def only_pricing() -> Iterator[None]:
    """Meanwhile nothing is compiled, and bindings have no address."""
    token = _is_pricing.set(True)
    try:
        yield
    finally:
        _is_pricing.reset(token)


def bind(function: Callable[..., None], *arguments: Any) -> Binding:
    words: list[int | Pointer] = []
    variant: list[Hashable] = [function]
    _flatten(arguments, words, variant)
    if (key := tuple(variant)) not in _addresses:
        if _is_pricing.get():
            return Binding(0, words)
        with global_compiler_lock:
            symbol = _load(function, [_type_of(argument) for argument in arguments])
            _addresses[key] = _linker().get_function_address(symbol)
    return Binding(_addresses[key], words)


def _flatten(arguments: Sequence[Any], words: list[int | Pointer], variant: list[Hashable]) -> None:
    for argument in arguments:
        if isinstance(argument, int):
            words.append(argument)
        elif isinstance(argument, Pointer):
            words.append(argument)
            variant.append(argument.dtype)
        elif isinstance(argument, tuple):
            _flatten(argument, words, variant)
        elif isinstance(argument, float):
            words.extend(struct.unpack("q", struct.pack("d", argument)))
            variant.append(len(words))
        else:
            variant.append(argument)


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


@functools.cache
def _target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    host = llvm.Target.from_triple(llvm.get_process_triple())
    return host.create_target_machine(cpu=machine.CPU, features=machine.FEATURES, opt=3, jit=True)


@functools.cache
def _linker() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())


_linked: set[str] = set()


def _load(function: Callable[..., None], kinds: list[NumbaType]) -> str:
    """Bring that variant of `function` into the process, from the cache if it is there, and return its symbol."""
    variant = hashlib.sha256(" ".join([function.__module__, *map(_describe, kinds)]).encode()).hexdigest()[:16]
    symbol = f"{_PREFIX}{function.__name__}.{variant}"
    if not _link_from_cache(symbol):
        code = _compile(function, kinds, symbol)
        cache.write(symbol, code)
        _link(symbol, code)
    return symbol


def _link_from_cache(symbol: str) -> bool:
    if symbol not in _linked and (code := cache.read(symbol)) and all(map(_link_from_cache, code.needs)):
        _link(symbol, code)
    return symbol in _linked


def _link(symbol: str, code: cache.MachineCode) -> None:
    _linker().add_object_file(llvm.ObjectFileRef.from_data(code.object_file))
    _linker().finalize_object()
    llvm.add_symbol(symbol, _linker().get_function_address(symbol))
    _linked.add(symbol)


def _compile(function: Callable[..., None], kinds: list[NumbaType], symbol: str) -> cache.MachineCode:
    translated, entry = translate(function, tuple(kinds)), target().create_module(symbol)
    builder = ir.IRBuilder(ir.Function(entry, ENTRY, symbol).append_basic_block())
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
    needs = [f.name for f in module.functions if f.is_declaration and f.name.startswith(_PREFIX)]
    return cache.MachineCode(needs, _target_machine().emit_object(module))


def _words_at(builder: Builder, pointer: Instruction) -> Iterator[Instruction]:
    while True:
        yield builder.load(pointer)
        pointer = builder.gep(pointer, [WORD(1)])


def _optimize(module: Any) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # Blocks are unrolled already, and most loops are so short that further unrolling only adds a costly prologue.
    options.loop_unrolling = options.loop_interleaving = False
    builder = llvm.create_pass_builder(_target_machine(), options)
    builder.getModulePassManager().run(module, builder)
