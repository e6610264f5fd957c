"""Cutting arrays into batches."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from containers.graph.values import Array
from containers.training.data.numbers import is_mapped
from containers.training.data.parts import Parts
from containers.training.data.source import Batch, Pass, ShuffleKey, Source


class ArraySource(Source):
    """Arrays of one length, in any structure. Only a batch at a time is copied, so they may be memory-mapped."""

    rows: int

    def __init__(self, parts: Sequence[Any], name: str, size: int) -> None:
        self._parts, self._size = Parts(parts, name), size
        self.rows = self._parts.rows()
        self._starts = range(0, max(self.rows, 1), size)  # no rows make one empty batch, which has the right shape
        self.batches = len(self._starts)
        self.is_in_memory = not any(map(is_mapped, self._parts.leaves))

    def samples(self) -> list[Batch]:
        return [self._slice(self._starts[0]), self._slice(self._starts[-1])]

    def _slice(self, start: int) -> Batch:
        stop = min(start + self._size, self.rows)
        leaves = [None if leaf is None else leaf[start:stop] for leaf in self._parts.leaves]
        return self._parts.build(leaves, stop - start)

    def read(self, key: ShuffleKey, private: bool) -> Pass:
        if key is None and not private:
            yield from map(self._slice, self._starts)
            return
        order = np.arange(self.rows) if key is None else np.random.default_rng(key).permutation(self.rows)
        pickers, build, size = list(map(_picker, self._parts.leaves)), self._parts.build, self._size
        for start in self._starts:
            rows = order[start : start + size]
            yield build([pick(rows) for pick in pickers], len(rows))


def _picker(leaf: Array | None) -> Callable[[Array], Any]:
    if leaf is None:
        return lambda _: None
    # `take` is the faster, but would first copy the whole of an array that is not contiguous.
    return functools.partial(leaf.take, axis=0) if leaf.flags.c_contiguous and leaf.flags.aligned else leaf.__getitem__
