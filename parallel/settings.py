"""The globals and class attributes that users' code reads, as they are now.

A worker imports a user's module afresh, and would otherwise miss whatever the script has set in it since.
"""

import contextlib
import dis
import functools
import itertools
import numbers
import pickle
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from parallel.sources import is_users

_CODE = (type, types.FunctionType)
_FEW = 256  # members of a container that are looked at


class Setting(NamedTuple):
    owner: Any  # a module or a class
    name: str
    pickled: bytes

    def apply(self) -> None:
        """An equal value stays the object that it is, in case it is compared by identity."""
        if _pickled(vars(self.owner).get(self.name)) != self.pickled:
            with contextlib.suppress(AttributeError, TypeError):  # as an enum raises
                setattr(self.owner, self.name, pickle.loads(self.pickled))


def _pickled(value: object) -> bytes:
    try:
        return pickle.dumps(value)
    except Exception:  # such as a lock, which the worker's import makes for itself
        return b""


def travels_by_value(code: Any) -> bool:
    return code.__module__ == "__main__" or code.__module__ not in sys.modules or "<" in code.__qualname__


def settings_of(roots: Iterable[Any]) -> tuple[list[Setting], set[str]]:
    """Those that some classes and functions can reach, and the modules that they import when they run."""
    settings, imported, seen, waiting = dict[tuple[int, str], Setting](), set[str](), set[int](), list(roots)
    while waiting:
        code = waiting.pop()
        if id(code) in seen or not (is_users(str(code.__module__)) or code.__module__ == "__main__"):
            continue
        seen.add(id(code))
        if isinstance(code, type):
            waiting += code.__bases__
        else:
            imported.update(names_in(code.__code__).imports)
        for owner, name, value in _reached(code):
            value = getattr(value, "fget" if isinstance(value, property) else "__func__", value)
            if isinstance(value, _CODE):
                waiting.append(value)
                continue
            members = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
            waiting += [own for own in itertools.islice(members, _FEW) if isinstance(own, _CODE)]
            if owner is not None and (pickled := _pickled(value)):
                settings[id(owner), name] = Setting(owner, name, pickled)
                waiting.append(type(value))
    return list(settings.values()), imported


def _reached(code: Any) -> Iterator[tuple[Any, str, Any]]:
    """Each value with its name, and its owner unless that travels by value."""
    if isinstance(code, type):
        owner = None if travels_by_value(code) else code
        yield from (
            (owner, name, value) for name, value in vars(code).items() if not name.startswith("__") or callable(value)
        )
        return
    names, own = names_in(code.__code__), code.__globals__
    values = {name: own[name] for name in names.globals if name in own}
    home = None if travels_by_value(code) else sys.modules[code.__module__]
    yield from ((home, name, value) for name, value in values.items() if not isinstance(value, types.ModuleType))
    modules, seen = [home, *values.values(), *map(sys.modules.get, names.imports)], set()
    while modules:
        if isinstance(module := modules.pop(), types.ModuleType) and module not in seen and is_users(module.__name__):
            seen.add(module)
            # Small values may also be read in ways that no instruction shows, as by getattr.
            found = {
                n: own for n, own in vars(module).items() if n in names.attributes or (n[:2] != "__" and _is_small(own))
            }
            modules += found.values()
            yield from ((module, name, value) for name, value in found.items())


def _is_small(value: Any) -> bool:
    kind: type = type(value)
    if kind in (list, tuple, dict) and len(value) <= _FEW:
        members = value.values() if isinstance(value, dict) else value
        return all(map(_is_scalar, map(type, members)))
    return _is_scalar(kind)


@functools.lru_cache(maxsize=1024)
def _is_scalar(kind: type) -> bool:
    return issubclass(kind, (numbers.Number, str, types.NoneType))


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
