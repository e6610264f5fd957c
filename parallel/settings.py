"""The globals and class attributes that users' code reads, as they are now. Functions and methods are among them.

A worker imports a user's module afresh. It would otherwise miss whatever the script has set in it since, and run any
edit to the file that the script has not loaded.
"""

import contextlib
import pickle
import sys
import types
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from parallel.marks import BOOKKEEPING, home_of, is_own, is_scalar, is_scripts, mark_of, names_in
from parallel.pickling import NotingPickler, travels_by_value
from parallel.sources import is_users

_FEW = 256  # members of a container that counts as small


class Setting(NamedTuple):
    owner: Any  # a module or a class
    name: str
    mark: bytes  # empty if it cannot be pickled; hashed, on its way to a worker
    value: Any  # pickled, on that way

    def packed(self, met: list[Any]) -> Setting | None:
        """What cannot travel is for the worker's own import to make. Adds the code and modules in it to `met`."""
        if not self.mark and not is_scripts(self.value):
            return None
        try:
            pickled = (pickler := _Definer()).dumps(self.value)
        except Exception:
            if is_scripts(self.value):
                raise
            return None
        met += pickler.met
        return self._replace(mark=sha256(self.mark).digest(), value=pickled)

    def apply(self) -> None:
        """An equal value stays the object that it is, in case it is compared by identity."""
        own = vars(self.owner)
        if self.name not in own or sha256(mark_of(own[self.name])[0]).digest() != self.mark:
            with contextlib.suppress(ImportError):  # its owner was imported here, and so can do without that module
                value = pickle.loads(self.value)
                with contextlib.suppress(AttributeError, TypeError):  # as an enum raises
                    setattr(self.owner, self.name, value)


class _Definer(NotingPickler):
    """A user's function goes as its code, since its name may mean another on the worker."""

    def reduce_code(self, item: Any) -> Any:
        if isinstance(item, type) or not is_own(item):
            return super().reduce_code(item)
        if home := home_of(item):
            state = item.__defaults__, item.__kwdefaults__, vars(item), item.__closure__ or ()
            return _blank_function, (home, item.__code__), state, None, None, _fill_function
        parts = item.__defaults__, item.__closure__, item.__kwdefaults__
        twin = types.FunctionType(item.__code__, item.__globals__, None, *parts)  # which cloudpickle finds nowhere
        twin.__dict__ = item.__dict__
        return super().reduce_code(twin)


def _blank_function(home: types.ModuleType, code: types.CodeType) -> types.FunctionType:
    return types.FunctionType(code, vars(home), closure=tuple(types.CellType() for _ in code.co_freevars))


def _fill_function(function: types.FunctionType, state: Any) -> None:
    function.__defaults__, function.__kwdefaults__, function.__dict__, cells = state
    for own, cell in zip(function.__closure__ or (), cells, strict=True):
        with contextlib.suppress(ValueError):  # an empty one
            own.cell_contents = cell.cell_contents


class Reach(NamedTuple):
    """What some classes and functions can get at."""

    settings: list[Setting]
    imports: set[str]  # the modules that they import when they run
    owners: list[Any]  # all that were searched, also if they had no setting


def reach_of(roots: Iterable[Any]) -> Reach:
    settings, imports, owners = dict[tuple[int, str], Setting](), set[str](), dict[int, Any]()
    seen, waiting = set[int](), list(roots)
    while waiting:
        code = waiting.pop()
        if id(code) in seen or isinstance(code, types.ModuleType) or not is_own(code):
            continue
        seen.add(id(code))
        if isinstance(code, type):
            waiting += code.__bases__
        else:
            imports.update(names_in(code.__code__).imports)
        for owner, values in _reached(code):
            owners[id(owner)] = owner
            for name, value in values.items():
                if (id(owner), name) not in settings:
                    mark, met = mark_of(value)
                    waiting += met or [value] * isinstance(value, types.FunctionType)
                    settings[id(owner), name] = Setting(owner, name, mark, value)
    return Reach(list(settings.values()), imports, list(owners.values()))


def _reached(code: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each owner with values by name, unless the owner travels by value, and so takes them along."""
    if isinstance(code, type):
        if not travels_by_value(code):
            members = {name: value for name, value in vars(code).items() if name not in BOOKKEEPING}
            yield code, {name: value for name, value in members.items() if name[:2] != "__" or callable(value)}
        return
    names, own, home = names_in(code.__code__), code.__globals__, home_of(code)
    values = {name: own[name] for name in names.globals if name in own}
    if home:
        yield home, values
    if home and own.get(code.__name__) is code:  # a layer may hold it, and then it travels by that name
        yield home, {code.__name__: code}
    modules, seen = [home, *values.values(), *map(sys.modules.get, names.imports)], set()
    while modules:
        if isinstance(module := modules.pop(), types.ModuleType) and module not in seen and is_users(module.__name__):
            seen.add(module)
            # Small values may also be read in ways that no instruction shows, as by getattr.
            found = {
                n: own for n, own in vars(module).items() if n in names.attributes or (n[:2] != "__" and is_small(own))
            }
            modules += found.values()
            yield module, found


def is_small(value: Any) -> bool:
    kind: type = type(value)
    if kind in (list, tuple, dict) and len(value) <= _FEW:
        members = value.values() if isinstance(value, dict) else value
        return all(map(is_scalar, map(type, members)))
    return is_scalar(kind)
