"""The engine for a Ray cluster. Ray is imported when the first one is made."""

import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from parallel.arrays import Form, pack, unpack
from parallel.cores import available_cores, checked_count
from parallel.crew import CrewResidents
from parallel.engine import Engine, Residents, Site, Task
from parallel.errors import CapacityError, WorkerError, raise_first_failure
from parallel.pool import Pool
from parallel.ray_calls import fetch, finished, remote
from parallel.ray_connection import CONNECTION
from parallel.ray_crew import RayCrew
from parallel.ray_reservation import Wish
from parallel.ray_seats import Seat
from parallel.ray_worker import run_task

_FIRST_START_SECONDS = 600  # as long as Ray gives a node to install a job's packages
_SPARE_SECONDS = 8  # for a process to start, beyond twice what the first ones took


class Ray(Engine):
    """Run on a Ray cluster: the one at `address`, else the one that this process is in or RAY_ADDRESS names, else a
    private one on loopback, which is stopped again.

    There is one worker per node unless `workers` says otherwise. `threads`, `gpus` and `resources` are per worker,
    except that with one per node, nodes that have no GPUs take part without. They are reserved now; if that takes more
    than `timeout` seconds, `CapacityError` is raised. Inside a Tune trial, or any other placement group, the workers
    stay within that. When nodes are lost, work goes on with as few as `min_workers`, by default one; with fewer, it
    waits `timeout` seconds for more.
    """

    def __init__(
        self,
        address: str | None = None,
        workers: int | None = None,
        threads: int | None = None,
        gpus: float = 0,
        min_workers: int | None = None,
        timeout: float = 60,
        resources: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__()
        workers, threads = checked_count("workers", workers), checked_count("threads", threads)
        if (least := checked_count("min_workers", min_workers) or 1) > (workers or least):
            raise ValueError(f"min_workers is {least}, which is more than the {workers} workers")
        self._timeout, self._is_closed, self._lock = timeout, False, threading.RLock()
        self._crews: list[RayCrew] = []
        self._has_lost, self._start_seconds = False, 0.0
        with contextlib.ExitStack() as undo:
            is_private = undo.enter_context(CONNECTION.use(address))
            extras = {name: amount for name, amount in (resources or {}).items() if amount}
            groups = undo.enter_context(contextlib.ExitStack())  # more are added when nodes join
            reservation = Wish(workers, threads, least, gpus, extras).reserve(is_private, timeout, groups)
            self._undo = undo.pop_all()
        self._seating, self._task_cpus = reservation.seating, reservation.task_cpus
        self.workers, self.threads = len(self._seating.in_use), reservation.threads
        self.pool = Pool(min(available_cores(), self.workers * self.threads))

    @property
    def _patience(self) -> float:
        return _SPARE_SECONDS + 2 * self._start_seconds

    def _seats(self) -> list[Seat]:
        """Those of the workers, after a look at who is left if one was lost."""
        with self._lock:
            if self._is_closed:
                raise RuntimeError(f"{self!r} is closed")
            if self._has_lost or not all(crew.is_alive for crew in self._crews):
                self._seating.muster(self._patience, self._timeout)
                self._has_lost, self._crews = False, [crew for crew in self._crews if crew.is_alive]
            self.workers = len(self._seating.in_use)
            return self._seating.in_use

    def regroup(self) -> Hashable:
        with self._lock:
            self._seats()
            self._seating.welcome(self._patience)
            return tuple(seat.node for seat in self._seats())

    def room_for_ray_tasks(self) -> Any:
        return self._seats()[0].strategy(anywhere_in_group=True) if self._task_cpus >= 1 else None

    def run(self, tasks: Sequence[Task]) -> None:
        seats = self._seats()
        wave = len(tasks) if self._task_cpus else len(seats)  # tasks without CPUs would all run at once
        for start in range(0, len(tasks), max(wave, 1)):
            self._run(tasks[start : start + wave], seats)

    def _run(self, tasks: Sequence[Task], seats: list[Seat]) -> None:
        references, with_gpus = [], [seat for seat in seats if seat.gpus]
        if not with_gpus and any(task.needs_gpu for task in tasks):
            raise CapacityError(f"a child needs a GPU, but {self!r} has none; reserve it with gpus=")
        for index, task in enumerate(tasks):
            able = with_gpus if task.needs_gpu else seats
            seat, name = able[index % len(able)], getattr(task.function, "name", "branchwise")
            needs = {"num_cpus": self._task_cpus, "num_gpus": seat.gpus * task.needs_gpu}
            placed = remote(run_task).options(name=name, max_retries=0, scheduling_strategy=seat.strategy(), **needs)
            forms = list(map(Form.of, task.outputs))
            references.append(placed.remote(task.function, self.threads, list(map(pack, task.inputs)), forms))
        raise_first_failure(replies := self._gather(len(seats), math.inf, references))
        for task, results in zip(tasks, replies, strict=True):
            for output, result in zip(task.outputs, results, strict=True):
                output[...] = unpack(result)

    def host(self, factory: Callable[[Site], object], workers: int | None = None) -> Residents:
        """The actors are started at first need, and again when the seats have changed or one was lost."""
        with self._lock:
            seats = self._seats()
            seats = [seats[index % len(seats)] for index in range(workers or len(seats))]
            for idle in [crew for crew in self._crews if crew.seats != seats and not crew.tenants]:
                self._crews.remove(idle)
                idle.stop()
            return CrewResidents(
                next((c for c in self._crews if c.seats == seats), None) or self._start(seats), factory
            )

    def _start(self, seats: list[Seat]) -> RayCrew:
        began, limit = time.monotonic(), 2 * self._patience if self._start_seconds else _FIRST_START_SECONDS
        self._crews.append(crew := RayCrew(seats, self.threads, functools.partial(self._gather, len(seats), limit)))
        self._start_seconds = self._start_seconds or time.monotonic() - began
        return crew

    def _gather(self, workers: int, seconds: float, references: list[Any]) -> list[Any]:
        """Wait for all, but not for a worker that is dead, or whose node is."""
        replies, deadline = dict[Any, Any](), time.monotonic() + seconds
        try:
            while waiting := {own: n % workers for n, own in enumerate(references) if own not in replies}:
                replies |= (ready := {own: fetch(own, waiting[own]) for own in finished(list(waiting), 0.5)})
                if not ready and (time.monotonic() > deadline or not self._seating.is_intact()):
                    raise WorkerError(f"worker {min(waiting.values())} was lost: it does not answer")
        except WorkerError:
            self._has_lost = True
            raise
        return [replies[reference] for reference in references]

    def _free_workers(self) -> None:
        self._is_closed = True
        while self._crews:
            self._crews.pop().stop()
        self._undo.close()
