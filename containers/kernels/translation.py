"""The glue to numba's compiler: functions translated to LLVM, and the names that they may use."""

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import compiler
from numba.core.codegen import CPUCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, Signature, infer_global
from numba.extending import lower_builtin

from containers.kernels.staging import Builder, Instruction, NumbaType, Operand


def target() -> Any:
    return cpu_target.target_context


class _Unoptimized(CPUCodeLibrary):  # type: ignore[misc]
    """Only collects LLVM. numba would optimise and assemble each helper by itself, and again within each caller."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@functools.cache
def translate(function: Callable[..., Any], kinds: tuple[NumbaType, ...]) -> Any:
    """numba's translation of `function` to LLVM, for those argument types."""
    flags = compiler.Flags()
    # With no reference counts, and no error for a division by zero, the code needs nothing from numba or Python.
    flags.nrt, flags.error_model = False, "numpy"
    flags.forceinline = flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    library = _Unoptimized(target().codegen(), function.__name__)
    return compiler.compile_extra(cpu_target.typing_context, target(), function, kinds, None, flags, {}, library)


def _plain(kind: NumbaType) -> NumbaType:
    """One type for all integers that fit it, and no literals, so that calls share their code."""
    if isinstance(kind, types.BaseAnonymousTuple):
        return types.BaseTuple.from_types([_plain(field) for field in kind])
    return types.int64 if isinstance(kind, types.Integer) and kind != types.uint64 else types.unliteral(kind)


_TYPES: dict[Any, NumbaType] = {}


def function_type(function: Callable[..., Any]) -> NumbaType:
    """The type of a helper that is passed as an argument."""
    return _TYPES[function]


def define(
    name: Any, generate: Callable[..., Instruction], returns: Callable[..., NumbaType], *patterns: NumbaType
) -> None:
    """Make `name(...)` in a kernel stand for the LLVM that `generate(builder, *operands)` writes.

    `returns` maps the argument types to the result's type, or to None where this definition does not apply.
    """

    def resolve(_template: Any, arguments: tuple[NumbaType, ...], _keywords: Any) -> Any:
        result = returns(*(plain := list(map(_plain, arguments))))
        return None if result is None else Signature(result, plain, None)

    def lower(context: Any, builder: Builder, signature: Any, values: list[Instruction]) -> Instruction:
        result = generate(builder, *map(Operand, values, signature.args, strict=True))
        return context.get_dummy_value() if signature.return_type == types.none else result

    _TYPES[name] = types.Function(type("Primitive", (AbstractTemplate,), {"key": name, "generic": resolve}))
    infer_global(name, _TYPES[name])
    lower_builtin(name, *(patterns or [types.VarArg(types.Any)]))(lower)


def call_translated(builder: Builder, translated: Any, arguments: list[Instruction]) -> Instruction:
    return target().call_internal_no_propagate(builder, translated.fndesc, translated.signature, arguments)[1]


def define_helper(function: Callable[..., Any]) -> None:
    def call(builder: Builder, *operands: Operand) -> Instruction:
        translated = translate(function, tuple(operand.type for operand in operands))
        target().add_linking_libs([translated.library])
        return call_translated(builder, translated, [operand.value for operand in operands])

    define(function, call, lambda *kinds: translate(function, kinds).signature.return_type)
