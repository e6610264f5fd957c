"""The engine for a Ray cluster. Ray is imported when the first one is made."""

import contextlib
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from parallel.arrays import Form, pack, unpack
from parallel.cores import available_cores, checked_count
from parallel.crew import CrewResidents
from parallel.engine import Engine, Residents, Site, Task
from parallel.errors import WorkerError, raise_first_failure
from parallel.pool import Pool
from parallel.ray_connection import CONNECTION
from parallel.ray_crew import RayCrew, fetch
from parallel.ray_reservation import Wish
from parallel.ray_worker import RayWorker, run_task


class Ray(Engine):
    """Run on a Ray cluster: the one at `address`, else the one that this process is in or RAY_ADDRESS names, else a
    private one on loopback, which is stopped again.

    There is one worker per node unless `workers` says otherwise. `threads`, `gpus` and `resources` are per worker.
    They are reserved now; if that takes more than `timeout` seconds, `CapacityError` is raised. Inside a Tune
    trial, or any other placement group, the workers stay within that.
    """

    def __init__(
        self,
        address: str | None = None,
        workers: int | None = None,
        threads: int | None = None,
        gpus: float = 0,
        timeout: float = 60,
        resources: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__()
        workers, threads = checked_count("workers", workers), checked_count("threads", threads)
        self._timeout, self._is_closed, self._lock = timeout, False, threading.Lock()
        self._crew: RayCrew | None = None
        with contextlib.ExitStack() as undo:
            is_private = undo.enter_context(CONNECTION.use(address))
            extras = {name: amount for name, amount in {"GPU": gpus, **(resources or {})}.items() if amount}
            self._reservation = Wish(workers, threads, extras).reserve(is_private, timeout, undo)
            self.workers, self.threads = len(self._reservation.bundles), self._reservation.threads
            self._undo = undo.pop_all()
        self.pool = Pool(min(available_cores(), self.workers * self.threads))

    def _on_worker(self, worker: int) -> dict[str, Any]:
        if self._is_closed:
            raise RuntimeError(f"{self!r} is closed")
        return {"scheduling_strategy": self._reservation.strategy(worker)}

    def room_for_ray_tasks(self) -> Any:
        return self._reservation.strategy(None) if self._reservation.task_cpus >= 1 else None

    def run(self, tasks: Sequence[Task]) -> None:
        wave = len(tasks) if self._reservation.task_cpus else self.workers  # tasks without CPUs would all run at once
        for start in range(0, len(tasks), max(wave, 1)):
            self._run(tasks[start : start + wave])

    def _run(self, tasks: Sequence[Task]) -> None:
        remote, cpus, references = _remote(run_task), self._reservation.task_cpus, []
        for index, task in enumerate(tasks):
            name = getattr(task.function, "name", "branchwise")
            placed = remote.options(name=name, num_cpus=cpus, max_retries=0, **self._on_worker(index % self.workers))
            forms = list(map(Form.of, task.outputs))
            references.append(placed.remote(task.function, self.threads, list(map(pack, task.inputs)), forms))
        raise_first_failure(replies := self._gather(references))
        for task, results in zip(tasks, replies, strict=True):
            for output, result in zip(task.outputs, results, strict=True):
                output[...] = unpack(result)

    def host(self, factory: Callable[[Site], object]) -> Residents:
        """The actors are started at first need, and again after the loss of one."""
        with self._lock:
            if not (self._crew and self._crew.is_alive):
                places = [self._on_worker(index) for index in range(self.workers)]
                self._crew = RayCrew(_remote(RayWorker), places, self.threads, self._gather)
            return CrewResidents(self._crew, factory)

    def _gather(self, references: list[Any]) -> list[Any]:
        """Wait for all, but not for a worker that is dead, or whose node is."""
        import ray

        replies, waiting = dict[Any, Any](), references
        while waiting:
            ready, waiting = ray.wait(waiting, num_returns=len(waiting), timeout=0.5)
            replies |= {own: fetch(own, references.index(own) % self.workers) for own in ready}
            is_displaced = not ready and ray.util.placement_group_table(self._reservation.group)["state"] != "CREATED"
            if is_displaced and not self._reservation.group.wait(self._timeout):
                raise WorkerError(f"a worker's node was lost, and none took its place within {self._timeout:g} s")
        return [replies[reference] for reference in references]

    def _free_workers(self) -> None:
        self._is_closed = True
        if self._crew:
            self._crew.stop()
        self._undo.close()


@functools.cache
def _remote(definition: Any) -> Any:
    import ray

    return ray.remote(definition)
