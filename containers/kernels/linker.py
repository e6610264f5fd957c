"""Machine code brought into the process, from the cache if it is there."""

import functools
import hashlib
import threading
from collections.abc import Callable, Iterable
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from containers.kernels import cache, machine
from containers.kernels.pointers import WORD

ENTRY = ir.FunctionType(ir.VoidType(), [WORD.as_pointer()] * 2)
PREFIX = "branchwise."

_lock = threading.RLock()
_addresses: dict[str, int] = {}


@functools.cache
def target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    host = llvm.Target.from_triple(llvm.get_process_triple())
    return host.create_target_machine(cpu=machine.CPU, features=machine.FEATURES, opt=3, jit=True)


@functools.cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())


def load(function: Callable[..., None], kinds: Iterable[str], make: Callable[[str], cache.MachineCode]) -> str:
    """Returns the symbol of that variant of `function`. If it is new, `make(symbol)` compiles it."""
    variant = hashlib.sha256(" ".join([function.__module__, *kinds]).encode()).hexdigest()[:16]
    symbol = f"{PREFIX}{function.__name__}.{variant}"
    with _lock:
        if not _link_from_cache(symbol):
            cache.write(symbol, code := make(symbol))
            _link(symbol, code)
    return symbol


def address_of(symbol: str) -> int:
    return _addresses[symbol]


def _link_from_cache(symbol: str) -> bool:
    if symbol not in _addresses and (code := cache.read(symbol)) and all(map(_link_from_cache, code.needs)):
        _link(symbol, code)
    return symbol in _addresses


def _link(symbol: str, code: cache.MachineCode) -> None:
    _engine().add_object_file(llvm.ObjectFileRef.from_data(code.object_file))
    _engine().finalize_object()
    llvm.add_symbol(symbol, address := _engine().get_function_address(symbol))
    _addresses[symbol] = address
