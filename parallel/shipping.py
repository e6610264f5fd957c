"""Sending code to workers."""

import functools
import io
import pickle
import sys
import types
import uuid
from collections import ChainMap
from collections.abc import Callable
from typing import Any, ClassVar

import cloudpickle

from parallel.annotations import REDUCERS, annotated_in_words
from parallel.settings import names_in, settings_of, travels_by_value
from parallel.sources import offer, sources_for

_EVERYWHERE = ("containers", "numpy", "parallel")
_BOOKKEEPING = ("__dict__", "__weakref__", "_abc_impl", "__slotnames__", "__annotate_func__", "__annotations_cache__")


class QuickPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It skips the search for code that every worker has, which would take most of a small message's time."""

    dispatch_table: ClassVar = ChainMap(REDUCERS, *cloudpickle.Pickler.dispatch_table.maps)

    def __init__(self, is_in_band: Callable[[pickle.PickleBuffer], bool] | None = None) -> None:
        self._stream = io.BytesIO()
        super().__init__(self._stream, pickle.HIGHEST_PROTOCOL, is_in_band)

    def dumps(self, content: object) -> bytes:
        self.dump(content)
        return self._stream.getvalue()

    def reducer_override(self, item: Any) -> Any:
        if not isinstance(item, type | types.FunctionType):
            return NotImplemented
        is_named = str(item.__module__).partition(".")[0] in _EVERYWHERE or item is list or item is int
        return NotImplemented if is_named and "<" not in item.__qualname__ else self.reduce_code(item)

    def reduce_code(self, item: Any) -> Any:
        is_annotated = isinstance(item, types.FunctionType) and item.__annotate__ and travels_by_value(item)
        return super().reducer_override(annotated_in_words(item) if is_annotated else item)


class Shipped:
    """A pickled object, which each worker unpickles once, however often it is sent."""

    def __init__(self, content: object, name: str) -> None:
        try:
            self._pickled = (pickler := _Noter()).dumps_with_settings(content)
        except Exception as error:
            error.add_note(
                f"{name} could not be sent to a worker: all that a layer holds or refers to must be picklable"
            )
            raise
        self.name, self.identity = name, uuid.uuid4().bytes
        self._imports = _imports_for(frozenset(pickler.modules), tuple(sys.path))

    def open(self) -> Any:
        """The content, for this process to keep using."""
        return _open_once(self)

    def unpickle(self) -> Any:
        folders, sources = pickle.loads(self._imports)
        sys.path += [folder for folder in folders if folder not in sys.path]
        offer(sources)
        content = (unpickler := pickle.Unpickler(io.BytesIO(self._pickled))).load()
        for setting in unpickler.load():
            setting.apply()
        return content

    def __call__(self, *arguments: Any) -> Any:
        return self.open()(*arguments)

    def __hash__(self) -> int:
        return hash(self.identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shipped) and other.identity == self.identity


_open_once = functools.lru_cache(maxsize=4096)(Shipped.unpickle)


@functools.lru_cache(maxsize=256)
def _imports_for(modules: frozenset[str], folders: tuple[str, ...]) -> bytes:
    return pickle.dumps((folders, sources_for(modules)))


class _Noter(QuickPickler):
    """It notes the classes, functions and modules that it meets."""

    def __init__(self) -> None:
        super().__init__()
        self.code: list[Any] = []
        self.modules: set[str] = set()

    def dumps_with_settings(self, content: object) -> bytes:
        """Two pickles, one after the other."""
        self.dump(content)
        settings, imported = settings_of(self.code)
        self.modules |= imported
        return self.dumps(settings)

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, types.ModuleType):
            self.modules.add(item.__name__)
        return super().reducer_override(item)

    def reduce_code(self, item: Any) -> Any:
        self.code.append(item)
        self.modules.add(str(item.__module__))
        return self._reduce_own(item)

    def _reduce_own(self, item: Any) -> Any:
        return super().reduce_code(item)


def fingerprint(content: object) -> bytes:
    """Bytes that change whenever what would be shipped does, at a fraction of the cost."""
    try:
        pickled = (pickler := _Fingerprinter()).dumps(content)
        return pickled + pickle.dumps([(id(owner), *rest) for owner, *rest in settings_of(pickler.code)[0]])
    except Exception:  # shipping it will say why
        return uuid.uuid4().bytes


class _Fingerprinter(_Noter):
    def _reduce_own(self, item: Any) -> Any:
        """Code that travels by value stands as a list of all that it can reach."""
        if not travels_by_value(item):
            return int, (id(item),)
        if isinstance(item, type):
            parts = [*item.__bases__, *(value for name, value in vars(item).items() if name not in _BOOKKEEPING)]
        else:
            named = [item.__globals__.get(name) for name in names_in(item.__code__).globals]
            parts = [id(item.__code__), item.__defaults__, item.__kwdefaults__, item.__closure__, vars(item), named]
        return list, (), None, iter(parts)
