"""A contender in processes of its own."""

import contextlib
import multiprocessing
import subprocess
import sys
import time
from dataclasses import replace
from multiprocessing.connection import wait
from typing import Any, Self

import psutil

from scripts.hosts import hosts

from .contenders import Contender
from .job import Job

_IDLE_RAY = 0.2  # of a core: more than a test bed's Ray uses at rest, far less than a thread that spins


class BenchmarkError(Exception):
    """A figure could not be measured, or could not be trusted."""


class Runner:
    """In a test bed, each rank runs on the host of its number."""

    def __init__(self, name: str, contender: Contender, job: Job) -> None:
        self.name, self._pipes, self._processes = name, [], []
        for rank in range(contender.ranks):
            near, far = multiprocessing.Pipe()
            own = replace(job, rank=rank, ranks=contender.ranks)
            command = [sys.executable, "-m", f"{__package__}.timer", str(far.fileno())]
            if rank and hosts():
                own, command = own.portable(), hosts()[rank].command(*command)
            with far:
                self._processes.append(subprocess.Popen(command, pass_fds=[far.fileno()]))
            self._pipes.append(near)
            near.send((contender, own))

    def ask(self, method: str, *arguments: Any) -> list[Any]:
        """Call a method of each rank's timer, and return their results."""
        try:
            for pipe in self._pipes:
                pipe.send((method, arguments))
            results = {}
            while waiting := [pipe for pipe in self._pipes if pipe not in results]:
                results |= {pipe: pipe.recv() for pipe in wait(waiting)}  # one rank may be waiting for a dead one
            return [results[pipe] for pipe in self._pipes]
        except EOFError, ConnectionError:
            raise BenchmarkError(f"{self.name} died; its own error is above") from None

    def wait_until_idle(self, patience: float = 30) -> None:
        """Thread pools spin for a while after their work, which would slow the next contender down."""
        if hosts():  # Ray's workers are nobody's children, but all that can be seen from here is in the bed
            processes, pause, allowed = [p for p in psutil.process_iter() if p != psutil.Process()], 0.3, _IDLE_RAY
        else:
            ranks, pause, allowed = [psutil.Process(process.pid) for process in self._processes], 0.1, 0
            processes = ranks + [child for rank in ranks for child in rank.children(recursive=True)]
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            before = _cpu_seconds(processes)
            time.sleep(pause)
            if sum(seconds - before[p] for p, seconds in _cpu_seconds(processes).items()) <= allowed * pause:
                return
        raise BenchmarkError(f"the CPU is still in use {patience} s after the turn of {self.name}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process, pipe in zip(self._processes, self._pipes, strict=True):
            process.kill()
            process.wait()
            pipe.close()  # this is what ends a rank on another host


def _cpu_seconds(processes: list[psutil.Process]) -> dict[psutil.Process, float]:
    seconds = {}
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds[process] = sum(process.cpu_times()[:2])
    return seconds
