"""How the parts of kernels are declared: inlined helpers, primitives that write LLVM, and compile-time values."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from containers.kernels.deferred import translation, types

type NumbaType = Any
type Builder = Any
type Instruction = Any

UNREGISTERED = deque[Callable[[], None]]()


class Operand(NamedTuple):
    """An argument of a primitive while its code is being written."""

    value: Instruction
    type: NumbaType


@dataclass(frozen=True)
class Static:
    """A value that is fixed when a kernel is compiled. Each distinct one makes a variant of the kernel."""

    value: Any


def before_compiling(register: Callable[[], None]) -> None:
    """Put off telling numba of something until there is a kernel to compile."""
    UNREGISTERED.append(register)


def primitive[Function: Callable[..., Any]](
    returns: Callable[..., NumbaType] = lambda *_: types.none,
) -> Callable[[Function], Callable[..., Any]]:
    """Turn `generate(builder, *operands)` into a function that kernels call without the builder."""

    def decorate(generate: Function) -> Function:
        before_compiling(lambda: translation.define(generate, generate, returns))
        return generate

    return decorate


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call `function`, which is compiled into them. Python can still call it too."""
    before_compiling(lambda: translation.define_helper(function))
    return function
