"""Sending code to workers."""

import functools
import io
import pickle
import sys
import types
import uuid
from typing import Any

import cloudpickle

from parallel.sources import offer, sources_for


class Shipped:
    """A pickled object, which each worker unpickles once, however often it is sent."""

    def __init__(self, content: object, name: str) -> None:
        try:
            (pickler := _Pickler(stream := io.BytesIO())).dump(content)
        except Exception as error:
            error.add_note(
                f"{name} could not be sent to a worker: all that a layer holds or refers to must be picklable"
            )
            raise
        self.name, self._pickled, self._identity = name, stream.getvalue(), uuid.uuid4().bytes
        self._imports = _imports_for(frozenset(pickler.modules), tuple(sys.path))

    def differs_from(self, other: "Shipped") -> bool:
        return self._pickled != other._pickled

    def open(self) -> Any:
        """The content, for this process to keep using."""
        return _open_once(self)

    def unpickle(self) -> Any:
        folders, sources = pickle.loads(self._imports)
        sys.path += [folder for folder in folders if folder not in sys.path]
        offer(sources)
        return pickle.loads(self._pickled)

    def __call__(self, *arguments: Any) -> Any:
        return self.open()(*arguments)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shipped) and other._identity == self._identity


_open_once = functools.lru_cache(maxsize=4096)(Shipped.unpickle)


@functools.lru_cache(maxsize=256)
def _imports_for(modules: frozenset[str], folders: tuple[str, ...]) -> bytes:
    return pickle.dumps((folders, sources_for(modules)))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It notes the modules that the pickle names."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.modules: set[str] = set()

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, types.ModuleType):
            self.modules.add(item.__name__)
        elif isinstance(item, type) or callable(item):
            self.modules.add(str(getattr(item, "__module__", "")))
        return super().reducer_override(item)
