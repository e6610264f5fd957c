"""Telling a frozen worker from a slow one.

Each worker has a thread that wakes several times a second, so its processor clock moves whatever it is doing: also
while a layer sleeps, or holds the interpreter's lock and would keep any thread from sending a message.
"""

import time

PATIENCE_SECONDS = 0.1  # between checks on the workers, while the driver waits for them
SILENCE_SECONDS = 10  # without a heartbeat, after which a worker is frozen
BEAT_SECONDS = 0.25

_SCHEDULER_CLOCK = 2


def heartbeat_of(pid: int) -> int:
    """A count that rises for as long as a process on this host runs."""
    return time.clock_gettime_ns(~pid << 3 | _SCHEDULER_CLOCK)  # the id that clock_getcpuclockid(3) gives


def examine(pid: int) -> str:
    """What is wrong with a process on this host, if anything."""
    try:
        before = heartbeat_of(pid)
        time.sleep(4 * BEAT_SECONDS)
        return "is frozen" if heartbeat_of(pid) == before else ""
    except OSError:
        return "is gone"


class Silence:
    """How long a worker has given no sign. It counts the checks, so that a driver that was suspended blames nobody."""

    def __init__(self) -> None:
        self._sign: object = None
        self._checks = 0

    def seconds(self, sign: object) -> float:
        self._sign, self._checks = sign, self._checks + 1 if sign == self._sign else 0
        return self._checks * PATIENCE_SECONDS
