"""Batches that someone else has cut, such as a DataLoader."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from containers.training.data.parts import checked_tuple, copied_batch
from containers.training.data.source import Pass, ShuffleKey, Source


class IterableSource(Source):
    def __init__(self, data: Iterable[Any], name: str, labelled: bool) -> None:
        self._data, self._name, self._is_labelled = data, name, labelled
        self.is_one_shot, self._has_given = isinstance(data, Iterator), False
        with contextlib.suppress(TypeError):  # a DataLoader has `__len__` even when its data set has no length
            self.batches = len(data)  # type: ignore[arg-type]

    def read(self, key: ShuffleKey, private: bool) -> Pass:
        items, is_empty = iter(self._data), True
        try:
            for number, item in enumerate(items):
                name = f"batch {number} of {self._name}"
                batch = copied_batch(checked_tuple(item, name) if self._is_labelled else _inputs_of(item), name)
                if batch.rows:
                    is_empty, self._has_given = False, True
                    yield batch
        finally:
            if hasattr(items, "close"):
                items.close()
        if is_empty and self._has_given:
            raise ValueError(f"{self._name} is exhausted: pass something that can be iterated again, like a list")
        if is_empty:
            raise ValueError(f"{self._name} has no rows" + ", or has been used up" * self.is_one_shot)


def _inputs_of(item: Any) -> list[Any]:
    """A DataLoader wraps even a lone tensor in a list."""
    return item if isinstance(item, list) and len(item) == 1 and hasattr(item[0], "shape") else [item]
