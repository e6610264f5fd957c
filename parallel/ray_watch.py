"""Noticing that a Ray actor is frozen, or its host silent. Ray never does the first, and is slow to do the second."""

from typing import Any

from parallel.errors import WorkerError
from parallel.pulse import SILENCE_SECONDS, Silence, examine
from parallel.ray_calls import fetch, finished
from parallel.ray_seats import Seat

_ASK_SECONDS = 1
_WITNESS_SECONDS = 8  # for a task to start beside the worker and look at it


class Watch:
    """The actor is asked for its pulse. If it stays silent it may only be busy, so a task beside it takes a look."""

    def __init__(self, worker: int, actor: Any, seat: Seat, pid: int) -> None:
        self._worker, self._actor, self._seat, self._pid = worker, actor, seat, pid
        self._silence, self._answers = Silence(), 0
        self._questions: list[Any] = []

    def check(self) -> None:
        for answer in finished(self._questions)[:1]:
            if complaint := fetch(answer, self._worker):
                raise WorkerError(f"worker {self._worker} (pid {self._pid}) {complaint}")
            self._questions, self._answers = [], self._answers + 1
        seconds = self._silence.seconds(self._answers)
        if seconds >= _ASK_SECONDS and not self._questions:
            self._questions.append(self._actor.pulse.remote())
        if seconds >= SILENCE_SECONDS and len(self._questions) == 1:
            self._questions.append(self._seat.run(examine, self._pid))
        if seconds >= SILENCE_SECONDS + _WITNESS_SECONDS:
            raise WorkerError(f"worker {self._worker} was lost: its host has been silent for {seconds:.0f} s")
