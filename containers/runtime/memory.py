"""One arena for all of a program's intermediate values, reused as they die."""

import bisect
import math
import threading
from collections import defaultdict, deque
from collections.abc import Mapping

import numpy as np

from containers.graph.stored import aligned_empty
from containers.graph.values import Array, DType, Shape
from containers.graph.views import Region
from containers.kernels.grid import round_up
from containers.kernels.machine import CACHE_LINE
from parallel import is_unused

BYTE = np.dtype(np.uint8)
_IDLE_ARENAS = 4
_RECENT_RESULTS, _RECYCLED_BYTES = 8, range(96 << 10, 32 << 20)


def plan_offsets(lifetimes: Mapping[Region, tuple[int, int]]) -> tuple[dict[Region, int], int]:
    """Given the first and last time at which each region is used: their offsets, and the size of the arena."""
    births, deaths = defaultdict(list), defaultdict(list)
    for region, (first, last) in lifetimes.items():
        births[first].append(region)
        deaths[last].append(region)
    gaps, offsets = _Gaps(), {}
    for time in sorted(births.keys() | deaths.keys()):
        for region in sorted(births[time], key=lambda region: -region.nbytes):
            offsets[region] = gaps.take(round_up(region.nbytes, CACHE_LINE))
        for region in deaths[time]:
            gaps.give(offsets[region], round_up(region.nbytes, CACHE_LINE))
    return offsets, gaps.end


class _Gaps:
    """Best-fit allocation, merging neighbouring gaps."""

    def __init__(self) -> None:
        self.end = 0
        self._by_size: list[tuple[int, int]] = []
        self._stop_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}

    def take(self, size: int) -> int:
        if not size:
            return 0
        index = bisect.bisect_left(self._by_size, (size, 0))
        start = self._by_size[index][1] if index < len(self._by_size) else self._start_of.get(self.end, self.end)
        stop = self._remove(start) if start in self._stop_of else start
        self.end = max(self.end, start + size)
        self.give(start + size, stop - start - size)
        return start

    def give(self, start: int, size: int) -> None:
        if size <= 0:
            return
        stop = self._remove(start + size) if start + size in self._stop_of else start + size
        if start in self._start_of:
            self._remove(start := self._start_of[start])
        self._stop_of[start], self._start_of[stop] = stop, start
        bisect.insort(self._by_size, (stop - start, start))

    def _remove(self, start: int) -> int:
        stop = self._stop_of.pop(start)
        del self._start_of[stop], self._by_size[bisect.bisect_left(self._by_size, (stop - start, start))]
        return stop


class Arenas:
    """Arenas to lease. Programs share them, so many batch sizes take no more memory than the largest."""

    def __init__(self) -> None:
        self._idle: list[Array] = []
        self._lock = threading.Lock()

    def lease(self, nbytes: int) -> Array:
        with self._lock:
            while self._idle:
                if (arena := self._idle.pop()).size >= nbytes:
                    return arena
        return aligned_empty((nbytes,), BYTE)

    def give_back(self, arena: Array) -> None:
        if len(self._idle) < _IDLE_ARENAS:
            self._idle.append(arena)  # no lock: the garbage collector may call this from inside `lease`


class Results:
    """Arrays for the caller. The memory of a large one is used again once nothing refers to it, because the C library
    would often hand it back to the system, and fresh pages cost more than the pass that fills them."""

    def __init__(self) -> None:
        self._recent: deque[tuple[int, Array]] = deque(maxlen=_RECENT_RESULTS)  # with where each is aligned
        self._lock = threading.Lock()

    def empty(self, shape: Shape, dtype: DType) -> Array:
        if (nbytes := math.prod(shape) * dtype.itemsize) not in _RECYCLED_BYTES:
            return np.empty(shape, dtype)
        with self._lock:
            for entry in self._recent:
                if entry[1].size == nbytes + CACHE_LINE and is_unused(entry):
                    break
            else:
                memory = np.empty(nbytes + CACHE_LINE, BYTE)
                self._recent.append(entry := (-memory.ctypes.data % CACHE_LINE, memory))
            return np.ndarray(shape, dtype, entry[1], entry[0])
