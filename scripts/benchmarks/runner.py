"""A contender in processes of its own."""

import itertools
import multiprocessing
import re
import time
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

import psutil

from .contenders import Contender
from .job import Job


class BenchmarkError(Exception):
    """A figure could not be measured, or could not be trusted."""


def _memory(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])


class _Worker:
    def __init__(self, contender: Contender, job: Job) -> None:
        start = contender.load()
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        self._idle = _memory("VmRSS")
        self._step, self._numbers = start(job), itertools.count(1)

    def answers(self, steps: int) -> list[Any]:
        return [self._step(0) for _ in range(steps)]

    def seconds(self, steps: int) -> list[float]:
        moments = [time.perf_counter()]
        for number in itertools.islice(self._numbers, steps):
            self._step(number)
            moments.append(time.perf_counter())
        return [end - start for start, end in itertools.pairwise(moments)]

    def peak_bytes(self) -> int:
        return _memory("VmHWM") - self._idle


def _serve(pipe: Connection, contender: Contender, job: Job) -> None:
    worker = _Worker(contender, job)
    while True:
        method, arguments = pipe.recv()
        pipe.send(getattr(worker, method)(*arguments))


class Runner:
    def __init__(self, name: str, contender: Contender, job: Job) -> None:
        self.name, self._pipes, self._processes = name, [], []
        context = multiprocessing.get_context("spawn")
        for rank in range(contender.ranks):
            near, far = context.Pipe()
            process = context.Process(
                target=_serve, args=(far, contender, replace(job, rank=rank, ranks=contender.ranks))
            )
            process.start()
            far.close()
            self._pipes.append(near)
            self._processes.append(process)

    def ask(self, method: str, *arguments: Any) -> list[Any]:
        """Call a method of each rank's worker, and return their results."""
        try:
            for pipe in self._pipes:
                pipe.send((method, arguments))
            return [pipe.recv() for pipe in self._pipes]
        except (EOFError, ConnectionError):
            raise BenchmarkError(f"{self.name} died; its own error is above") from None

    def wait_until_idle(self, pause: float = 0.1, patience: float = 30) -> None:
        """Thread pools spin for a while after their work, which would slow the next contender down."""
        processes, deadline = [psutil.Process(process.pid) for process in self._processes], time.monotonic() + patience
        while time.monotonic() < deadline:
            before = sum(sum(process.cpu_times()[:2]) for process in processes)
            time.sleep(pause)
            if sum(sum(process.cpu_times()[:2]) for process in processes) == before:
                return
        raise BenchmarkError(f"{self.name} still uses the CPU {patience} s after its turn")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
            process.join()
