"""Time by module. Threads note it for each task as they go, at one reading of the clock apiece."""

import threading
import weakref
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from containers.graph.graph import Origin
from containers.graph.values import Array
from containers.kernels.crew import BEGAN, ENDED, LANE, SPENT, TIME_WORDS


class Event(NamedTuple):
    origin: Origin
    thread: int
    start: int
    stop: int


class Reading(NamedTuple):
    totals: Counter[Origin]  # nanoseconds
    events: list[Event]  # of the latest pass


class Sheet:
    """The times of one set of a program's tables: a row for each task and each interpreted node."""

    def __init__(self, origins: Sequence[Origin]) -> None:
        self.origins, self.times = origins, np.zeros((len(origins), TIME_WORDS), np.int64)
        self._words = self.times.ravel().data  # quicker than NumPy for single numbers

    def note(self, row: int, start: int, stop: int, lane: int = 0) -> None:
        own = self._words[row * TIME_WORDS :]
        own[BEGAN], own[ENDED], own[LANE], own[SPENT] = start, stop, lane, own[SPENT] + (stop - start)


def _add(totals: Counter[Origin], origins: Sequence[Origin], times: Array) -> None:
    for origin, nanoseconds in zip(origins, times[:, SPENT].tolist(), strict=True):
        if nanoseconds:
            totals[origin] += nanoseconds


class Stopwatch:
    def __init__(self) -> None:
        self._sheets: weakref.WeakSet[Sheet] = weakref.WeakSet()
        self._retired = Counter[Origin]()  # from the sheets of programs that are gone
        self._lock = threading.Lock()

    def track(self, sheet: Sheet) -> None:
        with self._lock:
            self._sheets.add(sheet)
        weakref.finalize(sheet, _add, self._retired, sheet.origins, sheet.times).atexit = False

    def read(self, reset: bool) -> Reading:
        with self._lock:
            sheets, totals = [sheet for sheet in self._sheets if sheet.times.any()], self._retired.copy()
        for sheet in sheets:
            _add(totals, sheet.origins, sheet.times)
        latest = sorted(sheets, key=lambda sheet: sheet.times[:, ENDED].max())[-1:]
        rows = [
            (origin, row) for sheet in latest for origin, row in zip(sheet.origins, sheet.times.tolist(), strict=True)
        ]
        if reset:
            self._retired.clear()
            for sheet in sheets:
                sheet.times[...] = 0
        return Reading(totals, [Event(origin, row[LANE], row[BEGAN], row[ENDED]) for origin, row in rows if row[ENDED]])
