"""The glue to numba's compiler: inlined helpers, primitives that write LLVM, and compile-time values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numba
from numba import types
from numba.core.imputils import lower_constant
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model, typeof_impl

NumbaType: TypeAlias = Any
Builder: TypeAlias = Any
Instruction: TypeAlias = Any
Function = TypeVar("Function", bound=Callable[..., Any])

# No reference counting and no exceptions, so that the machine code needs nothing from numba or Python.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def helper(function: Function) -> Function:
    """Compile `function` into the kernels that call it."""
    return cast(Function, numba.njit(forceinline=True, **OPTIONS)(function))


class Operand(NamedTuple):
    """An argument of a primitive while its code is being written."""

    value: Instruction
    type: NumbaType


def define(
    name: Any, generate: Callable[..., Instruction], returns: Callable[..., NumbaType], *patterns: NumbaType
) -> None:
    """Make `name(...)` in a kernel stand for the LLVM that `generate(builder, *operands)` writes.

    `returns` maps the argument types to the result's type, or to None where this definition does not apply.
    """

    def resolve(_template: Any, arguments: tuple[NumbaType, ...], _keywords: Any) -> Any:
        plain = [types.int64 if isinstance(kind, types.Integer) else types.unliteral(kind) for kind in arguments]
        result = returns(*plain)
        return result and result(*plain)

    def lower(context: Any, builder: Builder, signature: Any, values: list[Instruction]) -> Instruction:
        result = generate(builder, *map(Operand, values, signature.args))
        return context.get_dummy_value() if signature.return_type == types.none else result

    infer_global(name, types.Function(type("Primitive", (AbstractTemplate,), {"key": name, "generic": resolve})))
    lower_builtin(name, *(patterns or [types.VarArg(types.Any)]))(lower)


def primitive(returns: Callable[..., NumbaType] = lambda *_: types.none) -> Callable[[Function], Callable[..., Any]]:
    """Turn `generate(builder, *operands)` into a function that kernels call without the builder."""

    def decorate(generate: Function) -> Function:
        define(generate, generate, returns)
        return generate

    return decorate


def target() -> Any:
    return numba.core.registry.cpu_target.target_context


@dataclass(frozen=True)
class Static:
    """A value that is fixed when a kernel is compiled. Each distinct one makes a variant of the kernel."""

    value: Any


class StaticType(types.Dummy):  # type: ignore[misc]
    def __init__(self, value: Any) -> None:
        self.value = value
        super().__init__(f"static{value!r}")


register_model(StaticType)(models.OpaqueModel)
typeof_impl.register(Static)(lambda static, _: StaticType(static.value))
lower_constant(StaticType)(lambda context, *_: context.get_dummy_value())
