"""From Python functions to machine code with one calling convention.

Every compiled function is `void f(int64 *first, int64 *rest)`: its first argument and the others, each flattened to
words. So a whole program is a table of addresses and words, which threads work through without the interpreter.
Arguments are ints, floats, pointers, compile-time values and named tuples of those.
"""

import contextlib
import contextvars
import functools
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Concatenate, NamedTuple, cast

import numpy as np

from containers.kernels import linker
from containers.kernels.deferred import codegen
from containers.kernels.pointers import Pointer
from containers.kernels.staging import Static, before_compiling
from parallel import DeferredInterrupt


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
    before_compiling(lambda: codegen.define_routine(function))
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
        with DeferredInterrupt():  # numba, once half imported, cannot be imported again
            symbol = linker.load(
                function, map(_describe, arguments), lambda name: codegen.compile_for(function, arguments, name)
            )
        _addresses[key] = linker.address_of(symbol)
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


def _describe(argument: Any) -> str:
    """What of an argument makes a variant, in words that are the same in every process."""
    if isinstance(argument, Pointer):
        return f"*{argument.dtype}"
    if isinstance(argument, tuple):
        return f"({', '.join(map(_describe, argument))})"
    if callable(argument):
        return str(argument.__qualname__)
    return repr(argument) if isinstance(argument, Static) else "int" if isinstance(argument, int) else "float"
