"""Pickling what may hold code."""

import io
import pickle
import sys
import types
from collections import ChainMap
from collections.abc import Callable
from typing import Any, ClassVar

import cloudpickle

from parallel.annotations import REDUCERS, annotated_in_words

CODE = type, types.FunctionType
_EVERYWHERE = ("containers", "numpy", "parallel")


def travels_by_value(code: Any) -> bool:
    return code.__module__ == "__main__" or code.__module__ not in sys.modules or "<" in code.__qualname__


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
        if not isinstance(item, CODE):
            return NotImplemented
        is_named = str(item.__module__).partition(".")[0] in _EVERYWHERE
        return NotImplemented if is_named and "<" not in item.__qualname__ else self.reduce_code(item)

    def reduce_code(self, item: Any) -> Any:
        is_annotated = isinstance(item, types.FunctionType) and item.__annotate__ and travels_by_value(item)
        return super().reducer_override(annotated_in_words(item) if is_annotated else item)


class NotingPickler(QuickPickler):
    """It notes the classes, functions and modules that it meets."""

    def __init__(self) -> None:
        super().__init__()
        self.met: list[Any] = []

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, (*CODE, types.ModuleType)):
            self.met.append(item)
            return super().reducer_override(item)
        return NotImplemented
