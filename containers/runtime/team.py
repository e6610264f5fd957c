"""Running phases of kernel calls on a pool's threads."""

import contextlib
import ctypes
import functools
import itertools
import math
import time
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from containers.graph.graph import Call
from containers.graph.stored import aligned_copy
from containers.graph.values import INT64, Array, Spec
from containers.kernels import crew
from containers.kernels.compiler import bind
from containers.kernels.pointers import Pointer
from parallel import Pool

# All in nanoseconds.
_WORTH_SHARING = 100_000  # a shorter job loses more by moving its data between cores than it gains
_WORTH_WAKING = 1_000_000  # a shorter one wakes no helper, unless it comes this soon after the last
_SHORTEST_TASK = 2_000
_WIDE = 200_000  # a call that has this much for every lane goes to all, as does one that no lane could take
_TASKS_PER_LANE = 16  # in a long phase, so that an early thread finds something to steal

Entry = Callable[[int, int], None]


def words(*values: int) -> Array:
    return np.array(values, np.int64)


def zeroed_words(count: int) -> Array:
    return aligned_copy(0, Spec((count,), INT64))


class Tasks:
    """Phases of calls, cut into tasks and dealt to the lanes."""

    def __init__(self, phases: Sequence[Sequence[tuple[Call, int]]], lanes: int) -> None:
        """Each call comes with the position of its arguments among the program's words."""
        queues = [queue for phase, calls in enumerate(phases) for queue in _deal(calls, phase, lanes)]
        self.table = np.array([task for queue in queues for task in queue], np.int64)
        self.bounds = np.cumsum([0, *map(len, queues)])
        self.phases, self.lanes = len(phases), lanes
        self.relocations = np.empty((0, crew.RELOCATION_WORDS), np.int64)
        self.cost = sum(call.cost for calls in phases for call, _ in calls)
        self.is_shared = self.cost >= _WORTH_SHARING and any(q for index, q in enumerate(queues) if index % lanes)


def _deal(calls: Sequence[tuple[Call, int]], phase: int, lanes: int) -> list[list[tuple[int, ...]]]:
    """One phase's queues. Every lane gets the same part of each wide call, and a run of the others."""
    queues: list[list[tuple[int, ...]]] = [[] for _ in range(lanes)]
    total = sum(call.cost for call, _ in calls)
    busy = max(1, min(lanes, int(total / _SHORTEST_TASK)))
    grain = total / busy / max(1, min(_TASKS_PER_LANE, int(total / busy / (4 * _SHORTEST_TASK))))

    def tasks(call: Call, position: int, first: int, count: int) -> list[tuple[int, ...]]:
        pieces = max(1, min(count, math.ceil(call.cost * count / call.items / grain))) if busy > 1 else 1
        bounds = [first + count * piece // pieces for piece in range(pieces + 1)]
        return [
            (call.binding.address, position, *span, phase - call.may_overlap) for span in itertools.pairwise(bounds)
        ]

    wide: list[tuple[Call, int]] = []
    narrow: list[tuple[Call, int]] = []
    for call, position in calls:
        (
            wide
            if call.items >= lanes and call.cost >= min(lanes * _WIDE, 1.25 * total / busy) and busy == lanes
            else narrow
        ).append((call, position))
    for lane, queue in enumerate(queues):
        turn = lane * len(wide) // lanes  # lanes start at different calls, so that they do not all want the bus at once
        for call, position in wide[turn:] + wide[:turn]:
            first, stop = (call.items * bound // lanes for bound in (lane, lane + 1))
            queue += tasks(call, position, first, stop - first)
    rest, done = sum(call.cost for call, _ in narrow) or 1, 0.0
    for call, position in narrow:
        for task in tasks(call, position, 0, call.items):
            cost = call.cost * (task[crew.STOP] - task[crew.START]) / call.items
            queues[min(int(busy * (done + cost / 2) / rest), busy - 1)].append(task)
            done += cost
    return queues


class Job:
    """Tasks with the memory for one run of them at a time."""

    def __init__(self, tasks: Tasks, arguments: Array, times: Array, arrays: Array, scratch: tuple[int, int]) -> None:
        """`arrays` will have the ids of those that the relocations refer to. `scratch` is an offset and a size."""
        self.tasks, self._counters = tasks, zeroed_words(crew.counter_words(tasks.phases, tasks.lanes))
        tables = [array.ctypes.data for array in (tasks.table, tasks.bounds, self._counters, arguments, times)]
        relocations = arrays.ctypes.data, tasks.relocations.ctypes.data, len(tasks.relocations)
        self._fields = words(*tables, tasks.phases, tasks.lanes, *relocations, *scratch)
        self._request = words(self._fields.ctypes.data)
        self.request: int = self._request.ctypes.data

    def failed_arguments(self) -> int | None:
        """After a run: the position of the arguments of a call that failed."""
        failed = self._counters[crew.FAILED]
        return int(self.tasks.table[failed - 1, crew.ARGUMENTS]) if failed else None


@functools.cache
def _entries() -> tuple[Entry, Entry]:
    """ctypes lets go of the interpreter's lock during these calls."""
    signature, board = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p), Pointer(INT64)
    return signature(bind(crew.lead, board, 0).address), signature(bind(crew.assist, board, 0).address)


class _Board:
    def __init__(self) -> None:
        self.words = zeroed_words(crew.BOARD_WORDS)
        self._pointer = words(self.words.ctypes.data)
        self.argument: int = self._pointer.ctypes.data


class Team:
    """A pool's threads as a crew. One caller leads them at a time; any other meanwhile works alone."""

    def __init__(self, threads: int) -> None:
        self._lead, self._assist = _entries()
        self._board, self._unwatched = _Board(), _Board()
        self._ended_at = 0
        self._absent = list(range(1, threads))  # the lanes whose helper is not watching the board

    @classmethod
    def of(cls, pool: Pool) -> Team:
        return _TEAMS.get(pool) or _TEAMS.setdefault(pool, cls(pool.threads))

    def run(self, job: Job, pool: Pool) -> None:
        if not job.tasks.is_shared:
            self._lead(self._unwatched.argument, job.request)
            return
        self._board.words[crew.DISMISSED] = 0
        if self._absent and (
            job.tasks.cost >= _WORTH_WAKING or time.perf_counter_ns() - self._ended_at < _WORTH_WAKING
        ):
            with contextlib.suppress(IndexError):
                while True:
                    pool.submit(functools.partial(self._help, self._absent.pop()))
        self._lead(self._board.argument, job.request)
        self._ended_at = time.perf_counter_ns()

    def dismiss(self) -> None:
        """Have the helpers stop watching, because their cores are wanted for something else."""
        self._board.words[crew.DISMISSED] = 1

    def _help(self, lane: int) -> None:
        argument = words(lane)
        try:
            self._assist(self._board.argument, argument.ctypes.data)
            while (
                self._board.words[crew.POSTED] and not self._board.words[crew.DISMISSED]
            ):  # a job came just as it gave up
                self._assist(self._board.argument, argument.ctypes.data)
        finally:
            self._absent.append(lane)


_TEAMS: weakref.WeakKeyDictionary[Pool, Team] = weakref.WeakKeyDictionary()
