"""Sending code to workers."""

import functools
import pickle
import sys
import types
import uuid
from typing import Any

from parallel.pickling import NotingPickler, QuickPickler
from parallel.settings import reach_of
from parallel.sources import Source, offer, sources_for


class Shipped:
    """A pickled object, which each worker unpickles once, however often it is sent."""

    def __init__(self, content: object, name: str) -> None:
        try:
            self._pickled = (pickler := NotingPickler()).dumps(content)
            settings, modules, _ = reach_of(met := pickler.met)
            packed = [own for setting in settings if (own := setting.packed(met))]
            self._settings = QuickPickler().dumps(packed)
        except Exception as error:
            error.add_note(
                f"{name} could not be sent to a worker: all that a layer holds or refers to must be picklable"
            )
            raise
        modules.update(own.__name__ if isinstance(own, types.ModuleType) else str(own.__module__) for own in met)
        self.name, self.identity = name, uuid.uuid4().bytes
        self._imports = _pickled_once(tuple(sys.path), frozenset(sources_for(modules).items()))

    def open(self) -> Any:
        """The content, for this process to keep using."""
        return _open_once(self)

    def unpickle(self) -> Any:
        folders, sources = pickle.loads(self._imports)
        sys.path += [folder for folder in folders if folder not in sys.path]
        offer(sources)
        for setting in pickle.loads(self._settings):
            setting.apply()
        return pickle.loads(self._pickled)

    def __call__(self, *arguments: Any) -> Any:
        return self.open()(*arguments)

    def __hash__(self) -> int:
        return hash(self.identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shipped) and other.identity == self.identity


_open_once = functools.lru_cache(maxsize=4096)(Shipped.unpickle)


@functools.lru_cache(maxsize=256)
def _pickled_once(folders: tuple[str, ...], sources: frozenset[tuple[str, Source]]) -> bytes:
    return pickle.dumps((folders, dict(sources)))
