"""Sending code to workers."""

import functools
import pickle
import sys
import uuid
from typing import Any

import cloudpickle


class Shipped:
    """A pickled object, which each worker unpickles once, however often it is sent."""

    def __init__(self, content: object, name: str) -> None:
        self.name, self._pickled, self._path = name, dumps(content, name), tuple(sys.path)
        self._identity = uuid.uuid4()

    def differs_from(self, other: "Shipped") -> bool:
        return self._pickled != other._pickled

    def open(self) -> Any:
        """The content, for this process to keep using."""
        return _open_once(self)

    def unpickle(self) -> Any:
        # Classes from modules travel by name, so the worker looks for them where the sender does.
        sys.path += [folder for folder in self._path if folder not in sys.path]
        return pickle.loads(self._pickled)

    def __call__(self, *arguments: Any) -> Any:
        return self.open()(*arguments)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shipped) and other._identity == self._identity


_open_once = functools.lru_cache(maxsize=4096)(Shipped.unpickle)


def dumps(content: object, name: str) -> bytes:
    try:
        pickled: bytes = cloudpickle.dumps(content)
    except Exception as error:
        error.add_note(f"{name} could not be sent to a worker: all that a layer holds or refers to must be picklable")
        raise
    return pickled
