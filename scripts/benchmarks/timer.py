"""The program that a contender runs in. It is sent a contender and a job, and then the methods to call."""

import itertools
import re
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from .job import Step


class Timer:
    def __init__(self, step: Step) -> None:
        self._step, self._numbers = step, itertools.count(1)

    def answers(self, steps: int) -> list[Any]:
        return [self._step(0) for _ in range(steps)]

    def seconds(self, steps: int) -> list[float]:
        moments = [time.perf_counter()]
        for number in itertools.islice(self._numbers, steps):
            self._step(number)
            moments.append(time.perf_counter())
        return [end - start for start, end in itertools.pairwise(moments)]


def _memory(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])


def serve(pipe: Connection) -> None:
    contender, job = pipe.recv()
    start = contender.load()
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    idle = _memory("VmRSS")
    started = start(job)
    timer = Timer(started) if callable(started) else started  # a framework that owns the loop brings its own
    while True:
        try:
            method, arguments = pipe.recv()
        except EOFError:
            return
        pipe.send(_memory("VmHWM") - idle if method == "peak_bytes" else getattr(timer, method)(*arguments))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
