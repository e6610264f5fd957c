"""Counters that threads or processes share, and waiting on them."""

from llvmlite import ir

from containers.kernels.blocks import INT, llvm_call
from containers.kernels.deferred import cgutils, types
from containers.kernels.machine import IS_X86
from containers.kernels.pointers import WORD
from containers.kernels.staging import Builder, Instruction, Operand, primitive

_SPINS_PER_YIELD = 256
_NAP_MICROSECONDS = 50


@primitive(lambda *_: types.int64)
def fetch_add(builder: Builder, counter: Operand, amount: Operand) -> Instruction:
    return builder.atomic_rmw("add", counter.value, amount.value, "seq_cst")


@primitive(lambda *_: types.int64)
def read(builder: Builder, counter: Operand) -> Instruction:
    return builder.load_atomic(counter.value, "seq_cst", 8)


@primitive()
def write(builder: Builder, counter: Operand, value: Operand) -> None:
    builder.atomic_rmw("xchg", counter.value, value.value, "seq_cst")


@primitive()
def relax(builder: Builder, spins: Operand) -> None:
    """One turn of a wait. Now and then it gives the core away, in case the awaited thread has none."""
    if IS_X86:
        llvm_call(builder, "llvm.x86.sse2.pause", ir.VoidType())
    with builder.if_then(cgutils.is_null(builder, builder.urem(spins.value, WORD(_SPINS_PER_YIELD)))):
        llvm_call(builder, "sched_yield", INT)


@primitive()
def nap(builder: Builder) -> None:
    llvm_call(builder, "usleep", INT, INT(_NAP_MICROSECONDS))
