"""Cutting arrays into batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.structures import flatten
from containers.graph.values import Array
from containers.modules.settings import whole


class Batches:
    """Arrays of one length, in any structure. Only a batch at a time is copied, so they may be memory-mapped."""

    def __init__(self, data: Any, batch_size: int) -> None:
        leaves, self._structure = flatten(data)
        self._arrays, self._size = [np.asarray(leaf) for leaf in leaves], whole("batch_size", batch_size)
        if len(lengths := {array.shape[:1] for array in self._arrays}) != 1 or lengths == {()}:
            shapes = ", ".join(str(array.shape) for array in self._arrays)
            raise ShapeError(f"all inputs and targets must have the same number of rows, but their shapes are {shapes}")
        self.rows = len(self._arrays[0])

    @classmethod
    def of_pairs(cls, data: Any, batch_size: int, name: str) -> "Batches":
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise TypeError(f"{name} must be a pair (inputs, targets), not a {type(data).__name__}")
        batches = cls(tuple(data), batch_size)
        if not batches.rows:
            raise ValueError(f"{name} has no rows")
        return batches

    def each_shape(self) -> list[Any]:
        """The first batch and the last, which between them have every shape."""
        starts = 0, (self.rows - 1) // self._size * self._size
        return [self._structure.build(array[start : start + self._size] for array in self._arrays) for start in starts]

    def each(self, order: Array | None = None) -> Iterator[tuple[Any, int]]:
        """Each batch with its number of rows. The last may be short."""
        for start in range(0, max(self.rows, 1), self._size):
            rows = slice(start, start + self._size)
            arrays = [array[rows if order is None else order[rows]] for array in self._arrays]
            yield self._structure.build(arrays), len(arrays[0])
