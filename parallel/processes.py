"""The engine of local worker processes."""

import contextlib
import itertools
import math
import os
import signal
import socket
import subprocess
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from parallel.arrays import Array, Form
from parallel.cores import available_cores, checked_count
from parallel.engine import Engine, Residents, Site, Task
from parallel.errors import Failure, WorkerError, raise_first_failure
from parallel.interrupts import DeferredInterrupt
from parallel.lifeline import spawn
from parallel.pool import Pool
from parallel.post import Post
from parallel.shipping import Shipped

_PATIENCE_SECONDS = 0.1  # between checks that the awaited workers are alive


class Processes(Engine):
    """Run on `workers` local processes of `threads` threads each. Unset counts share out the available cores."""

    message_nanoseconds = 1e5
    bytes_per_nanosecond = 4.0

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

    def _live_crew(self) -> "_Crew":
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

    def host(self, factory: Callable[[Site], object]) -> Residents:
        with self._lock:
            return _ProcessResidents(self._live_crew(), self._lock, factory)

    def _free_workers(self) -> None:
        self._is_closed = True
        self._crew.stop()


class _Crew:
    """The processes themselves. Each has at most one request open."""

    def __init__(self, workers: int, threads: int) -> None:
        inboxes, outboxes = zip(
            *(socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM) for _ in range(workers + 1)), strict=True
        )
        self.post, self.size = Post(inboxes[-1], outboxes), workers
        self.post.inbox.settimeout(_PATIENCE_SECONDS)
        self._processes: list[subprocess.Popen[bytes]] = []
        self.stop = weakref.finalize(self, _stop, os.getpid(), self._processes, self.post)
        self._open_requests: dict[int, object] = {}
        self.numbers = itertools.count(1)
        writable = [outbox.fileno() for outbox in outboxes]
        environment = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
        for index, inbox in enumerate(inboxes[:-1]):
            with inbox:
                descriptors = [inbox.fileno(), *writable]
                process = spawn(
                    "parallel.process_worker",
                    index,
                    threads,
                    inbox.fileno(),
                    writable,
                    pass_fds=descriptors,
                    env=environment,
                )
                self._processes.append(process)

    @property
    def is_alive(self) -> bool:
        return self.stop.alive

    def run(self, tasks: Sequence[Task]) -> None:
        with self._conversation():
            failures = self._run(tasks)
        raise_first_failure(failures)

    def _run(self, tasks: Sequence[Task]) -> list[Failure]:
        waiting, idle = deque(enumerate(tasks)), deque(range(self.size))
        running: dict[int, tuple[int, list[Array]]] = {}
        failures: dict[int, Failure] = {}
        while running or (waiting and not failures):
            if idle and waiting and not failures:
                (index, task), worker = waiting.popleft(), idle.popleft()
                with self.post.heap.lock:
                    running[worker] = index, (outputs := list(map(self._shared, task.outputs)))
                    self._request(worker, "run", 0, (task.function, task.inputs, outputs))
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

    def _shared(self, output: Array) -> Array:
        """`output`, or a stand-in if workers cannot reach it."""
        if not output.size or self.post.heap.locate(output):
            return output
        return Form.of(output).over(self.post.heap.allocate(output.nbytes))

    def ask_all(self, verb: str, requests: Sequence[tuple[Any, ...]]) -> list[Any]:
        call = next(self.numbers)
        with self._conversation():
            for worker, request in enumerate(requests):
                self._request(worker, verb, call, request)
            replies = dict(self._reply() for _ in requests)
        raise_first_failure(ordered := [replies[worker] for worker in range(self.size)])
        return ordered

    @contextlib.contextmanager
    def _conversation(self) -> Iterator[None]:
        """One that is broken off cannot be taken up again, so that ends the workers. One Ctrl-C does not break it."""
        if not self.is_alive:
            raise WorkerError("the worker processes are gone")
        with DeferredInterrupt():
            try:
                yield
            except BaseException as error:
                if self._open_requests or not isinstance(error, Exception):
                    self.stop()
                raise

    def _request(self, worker: int, verb: str, call: int, content: object) -> None:
        try:
            self._open_requests[worker] = self.post.send(worker, (verb, call), content)
        except ConnectionError:
            raise self._loss(worker) from None

    def _reply(self) -> tuple[int, Any]:
        while True:
            try:
                worker, content = self.post.receive()
            except TimeoutError:
                for worker, process in enumerate(self._processes):
                    if process.poll() is not None:
                        raise self._loss(worker) from None
            else:
                del self._open_requests[worker]
                return worker, content(False)

    def _loss(self, worker: int) -> WorkerError:
        process = self._processes[worker]
        code = process.wait()
        self.stop()
        fate = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
        return WorkerError(f"worker {worker} (pid {process.pid}) {fate}")


def _stop(owner: int, processes: list[subprocess.Popen[bytes]], post: Post) -> None:
    if os.getpid() == owner:  # not in a fork of it
        for process in processes:
            process.kill()
        for process in processes:
            process.wait()
        post.close()


class _ProcessResidents(Residents):
    def __init__(self, crew: _Crew, lock: threading.RLock, factory: Callable[[Site], object]) -> None:
        self._crew, self._lock, self._number = crew, lock, next(crew.numbers)
        crew.ask_all("host", [(self._number, Shipped(factory, "the resident"))] * crew.size)

    def call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        with self._lock:
            return self._crew.ask_all("call", [(self._number, method, own) for own in arguments])

    def close(self) -> None:
        with self._lock:
            if self._crew.is_alive:
                self._crew.ask_all("evict", [(self._number,)] * self._crew.size)
