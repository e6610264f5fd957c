"""Sending code to workers."""

import functools
import pickle
import sys
import types
import uuid
from typing import Any

from parallel.marks import mark_of
from parallel.pickling import NotingPickler, QuickPickler
from parallel.settings import Setting, settings_of
from parallel.sources import Source, offer, sources_for

_REVISIONS: dict[tuple[int, str], tuple[int, int]] = {}  # for each setting: the hash of its last mark, and a count


class Shipped:
    """A pickled object, which each worker unpickles once, however often it is sent."""

    def __init__(self, content: object, name: str) -> None:
        try:
            self._pickled = (pickler := NotingPickler()).dumps(content)
            settings, modules = settings_of(met := pickler.met)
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


def fingerprint(content: object) -> bytes:
    """Bytes that change whenever `content` must be shipped again, at a fraction of the cost."""
    mark, met = mark_of(content)
    if not mark:  # shipping it will say why
        return uuid.uuid4().bytes
    return mark + pickle.dumps(list(map(_revision, settings_of(met)[0])))


def _revision(setting: Setting) -> tuple[int, int]:
    """It counts the changes, since a value that was set back may have gone to the workers with another model."""
    mark, key = hash(setting.mark), (id(setting.owner), setting.name)
    last, count = _REVISIONS.get(key, (mark, 0))
    revision = _REVISIONS[key] = mark, count + (mark != last)
    return revision
