"""The engine of local worker processes."""

import math
import os
import signal
import socket
import subprocess
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from parallel.arrays import Array, Form
from parallel.cores import available_cores, checked_count
from parallel.crew import Crew, CrewResidents
from parallel.engine import Engine, Residents, Site, Task
from parallel.errors import Failure, WorkerError, raise_first_failure
from parallel.lifeline import spawn
from parallel.pool import Pool
from parallel.post import Post
from parallel.pulse import SILENCE_SECONDS, Silence, heartbeat_of
from parallel.shipping import Shipped
from parallel.worker import DRIVER

_WORTH_A_BLOCK = 64 << 10  # bytes
_SHELF = 4096  # functions


class Processes(Engine):
    """Run on `workers` local processes of `threads` threads each. Unset counts share out the available cores."""

    def __init__(self, workers: int | None = None, threads: int | None = None) -> None:
        super().__init__()
        workers, threads, cores = (
            checked_count("workers", workers),
            checked_count("threads", threads),
            available_cores(),
        )
        self.workers = workers or max(1, cores // (threads or 1))
        self.threads = threads or max(1, cores // self.workers)
        self.pool = Pool(min(cores, self.workers * self.threads))
        self._lock = threading.RLock()
        self._is_closed = False
        self._crew = _Crew(self.workers, self.threads)

    def _live_crew(self) -> _Crew:
        """After the loss of a worker, the next use starts all afresh."""
        if self._is_closed:
            raise RuntimeError(f"{self!r} is closed")
        if not self._crew.is_alive:
            self._crew = _Crew(self.workers, self.threads)
        return self._crew

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        with self._lock:
            return self._live_crew().post.heap.allocate(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)

    def run(self, tasks: Sequence[Task]) -> None:
        with self._lock:
            self._live_crew().run(tasks)

    def host(self, factory: Callable[[Site], object], workers: int | None = None) -> Residents:
        with self._lock:
            return CrewResidents(self._live_crew(), factory)

    def _free_workers(self) -> None:
        self._is_closed = True
        self._crew.stop()


class _Crew(Crew):
    def __init__(self, workers: int, threads: int) -> None:
        pairs = {number: socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM) for number in range(DRIVER, workers)}
        super().__init__(workers, Post(pairs[DRIVER][0], {number: outbox for number, (_, outbox) in pairs.items()}))
        self._processes: list[subprocess.Popen[bytes]] = []
        self._shelves: list[dict[bytes, int]] = [{} for _ in range(workers)]
        self._silences = [Silence() for _ in range(workers)]
        self._ending = weakref.finalize(self, _stop, os.getpid(), self._processes, self.post)
        outboxes = [outbox.fileno() for outbox in self.post.outboxes.values()]
        environment = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
        for index in range(workers):
            with pairs[index][0] as inbox:
                options = {"pass_fds": [inbox.fileno(), *outboxes], "env": environment}
                arguments = index, threads, inbox.fileno(), outboxes
                self._processes.append(spawn("parallel.process_worker", *arguments, **options))

    @property
    def is_alive(self) -> bool:
        return self._ending.alive

    def stop(self) -> None:
        self._ending()

    def run(self, tasks: Sequence[Task]) -> None:
        try:
            with self._conversation():
                failures = self._run(tasks)
            raise_first_failure(failures)
        except BaseException:
            for shelf in self._shelves:  # a function may not have reached its place
                shelf.clear()
            raise

    def _run(self, tasks: Sequence[Task]) -> list[Failure]:
        waiting, idle = deque(enumerate(tasks)), deque(range(self.size))
        running: dict[int, tuple[int, list[Array]]] = {}
        failures: dict[int, Failure] = {}
        with self.post.heap.lock:
            copies = self._copied_once([x for task in tasks for x in task.inputs])
        while running or (waiting and not failures):
            if idle and waiting and not failures:
                (index, task), worker = waiting.popleft(), idle.popleft()
                with self.post.heap.lock:
                    running[worker] = index, (outputs := list(map(self._shared, task.outputs)))
                    inputs = [copies.get(id(x), x) for x in task.inputs]
                    self._request(worker, "run", 0, (*self._shelved(worker, task.function), inputs, outputs))
                continue
            worker, reply = self._reply()
            index, written = running.pop(worker)
            idle.append(worker)
            if isinstance(reply, Failure):
                failures[index] = reply
            for output, stand_in in zip(tasks[index].outputs, written, strict=True):
                if stand_in is not output:
                    output[...] = stand_in
        return [failures[index] for index in sorted(failures)]

    def _shelved(self, worker: int, function: object) -> tuple[int, object]:
        """A place on the worker's shelf, and what to put there. A shipped function cannot change, so it goes once."""
        shelf = self._shelves[worker]
        if not isinstance(function, Shipped):
            return len(shelf), function
        if function.identity in shelf:
            return shelf[function.identity], None
        if len(shelf) == _SHELF:
            shelf.clear()
        return shelf.setdefault(function.identity, len(shelf)), function

    def _copied_once(self, inputs: list[Array]) -> dict[int, Array]:
        """By their ids, shared copies of the large arrays that several tasks read."""
        seen, copies = set(), {}
        for x in inputs:
            if x.nbytes >= _WORTH_A_BLOCK and id(x) in seen and id(x) not in copies:
                copies[id(x)] = copy = self._shared(x)
                if copy is not x:
                    copy[...] = x
            seen.add(id(x))
        return copies

    def _shared(self, output: Array) -> Array:
        """`output`, or a stand-in if workers cannot reach it."""
        if not output.size or self.post.heap.block_of(output):
            return output
        return Form.of(output).over(self.post.heap.allocate(output.nbytes))

    def _check_workers(self, suspect: int | None = None) -> None:
        for worker, process in enumerate(self._processes):
            if (code := process.wait() if worker == suspect else process.poll()) is not None:
                fate = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
                raise WorkerError(f"worker {worker} (pid {process.pid}) {fate}")
            if self._silences[worker].seconds(heartbeat_of(process.pid)) >= SILENCE_SECONDS:
                raise WorkerError(f"worker {worker} (pid {process.pid}) is frozen")


def _stop(owner: int, processes: list[subprocess.Popen[bytes]], post: Post) -> None:
    if os.getpid() == owner:  # not in a fork of it
        for process in processes:
            process.kill()
        for process in processes:
            process.wait()
        post.close()
