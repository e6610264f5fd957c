"""Telling whether two values are alike, down to the code in them, also when they lie in different processes."""

import dis
import functools
import hashlib
import numbers
import pickle
import sys
import types
from typing import Any, NamedTuple

from parallel.pickling import CODE, NotingPickler, travels_by_value
from parallel.sources import is_users

BOOKKEEPING = ("__dict__", "__weakref__", "_abc_impl", "__slotnames__", "__annotate_func__", "__annotations_cache__")


def mark_of(value: object) -> tuple[bytes, list[Any]]:
    """Bytes that differ if the value does, or none if it cannot be pickled; and the code and modules in it."""
    kind: type = type(value)
    try:
        if is_scalar(kind) and kind.__module__ == "builtins":
            return pickle.dumps(value), []
        return (marker := _Marker()).dumps(value), marker.met
    except Exception:  # such as a lock
        return b"", []


@functools.lru_cache(maxsize=1024)
def is_scalar(kind: type) -> bool:
    return issubclass(kind, (numbers.Number, str, types.NoneType))


def is_own(code: Any) -> bool:
    """Whether a class or function is the user's, and not a library's."""
    return code.__module__ == "__main__" or is_users(str(code.__module__))


def home_of(function: types.FunctionType) -> types.ModuleType | None:
    """The user's module in which it was written, whatever `functools.wraps` says."""
    module = sys.modules.get(name := function.__globals__.get("__name__", ""))
    return module if module and vars(module) is function.__globals__ and is_users(name) else None


def is_scripts(value: object) -> bool:
    """Whether it is a function that no import could make."""
    if not isinstance(value, types.FunctionType):
        return False
    return (name := value.__globals__.get("__name__")) == "__main__" or name not in sys.modules


class _Marker(NotingPickler):
    def reducer_override(self, item: Any) -> Any:
        """Code stands as a list of its name, or of all that would travel with it. No name is looked up, since a user's
        module may have put its own function there, and kept the library's."""
        if item is list:
            return NotImplemented
        if not isinstance(item, CODE):
            return super().reducer_override(item)
        self.met.append(item)
        parts: list[Any] = [f"{item.__module__}.{item.__qualname__}"]
        if isinstance(item, type):
            if travels_by_value(item):
                parts += *item.__bases__, *(value for name, value in vars(item).items() if name not in BOOKKEEPING)
        elif is_own(item) or travels_by_value(item):
            parts = [_digest(item.__code__), item.__defaults__, item.__kwdefaults__, item.__closure__, vars(item)]
            if is_scripts(item):
                parts += map(item.__globals__.get, names_in(item.__code__).globals)
        return list, (), None, iter(parts)


@functools.lru_cache(maxsize=4096)
def _digest(code: types.CodeType) -> bytes:
    """Of what it does, and not of where in its file it stands."""
    constants = [_digest(own) if isinstance(own, types.CodeType) else own for own in code.co_consts]
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_argcount, code.co_kwonlyargcount
    return hashlib.blake2b(repr((code.co_code, code.co_exceptiontable, constants, names)).encode()).digest()


class Names(NamedTuple):
    globals: list[str]
    attributes: list[str]
    imports: list[str]


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> Names:
    """Those that a function uses, or any function within it."""
    steps, kinds = (
        list(dis.get_instructions(code)),
        (("LOAD_GLOBAL", "LOAD_NAME"), ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"), ("IMPORT_NAME",)),
    )
    own = Names(*([step.argval for step in steps if step.opname in kind] for kind in kinds))
    inner = [names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return Names(*(sorted({name for part in parts for name in part}) for parts in zip(own, *inner, strict=True)))
