"""Copying a job's log while it runs: every line once, however often the connection drops."""

import asyncio
import contextlib
import math
import queue
import shlex
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TextIO
from urllib.parse import quote

from cluster.client import Client, NotFound, Unreachable
from cluster.job import Job
from cluster.messages import JobError, tell
from containers.formats.extras import import_extra

PATIENCE_SECONDS = 300  # with a cluster that does not answer
_START_SECONDS = 30
_POLL_SECONDS, _RECONNECT_SECONDS, _HEARTBEAT_SECONDS = 0.25, 2, 20


class Transcript:
    """Ray sends a log from its beginning each time. Only what is new is written, and by whole lines, so that a token
    cannot pass in two pieces."""

    def __init__(self, client: Client, job_id: str, output: TextIO | None = None) -> None:
        self._client, self._job_id, self._output = client, job_id, output or sys.stdout
        self._length, self._open_line = 0, ""

    def add(self, position: int, text: str) -> None:
        new = text[self._length - position :]
        self._length += len(new)
        lines, end, self._open_line = (self._open_line + new).rpartition("\n")
        self._write(lines + end)

    def catch_up(self) -> None:
        self.add(0, self._client.log(self._job_id))

    def finish(self) -> None:
        self.catch_up()
        self._write(self._open_line and f"{self._open_line}\n")

    def _write(self, text: str) -> None:
        encoding = self._output.encoding or "utf-8"
        self._output.write(self._client.access.conceal(text).encode(encoding, "replace").decode(encoding))
        self._output.flush()


class _Stream(threading.Thread):
    """One connection's worth of the log. It has a thread, since the caller's may run an event loop already."""

    def __init__(self, client: Client, job_id: str) -> None:
        super().__init__(daemon=True)
        self.pieces: queue.SimpleQueue[tuple[int, str]] = queue.SimpleQueue()
        self.is_wanted = True
        self._aiohttp = import_extra("aiohttp", "jobs")
        self._url, self._headers = f"{client.access.url}/api/jobs/{quote(job_id, safe='')}/logs/tail", client.headers
        self.start()

    def run(self) -> None:
        with contextlib.suppress(self._aiohttp.ClientError, OSError):
            asyncio.run(self._connect())
        time.sleep(_RECONNECT_SECONDS)

    async def _connect(self) -> None:
        async with (
            self._aiohttp.ClientSession(headers=self._headers) as session,
            session.ws_connect(self._url, heartbeat=_HEARTBEAT_SECONDS, max_msg_size=0) as socket,
        ):
            reading = asyncio.create_task(self._read(socket))
            while self.is_wanted and not reading.done():
                await asyncio.sleep(_POLL_SECONDS)

    async def _read(self, socket: Any) -> None:
        position = 0
        async for message in socket:
            if isinstance(message.data, str):
                self.pieces.put((position, message.data))
                position += len(message.data)


def follow(client: Client, job_id: str, output: TextIO | None = None) -> Job:
    """Returns the job once it has ended."""
    transcript, stream = Transcript(client, job_id, output), _Stream(client, job_id)
    silent_since: float | None = None
    overdue = time.monotonic() + _START_SECONDS
    try:
        while True:
            try:
                if (job := client.job(job_id)).has_ended:
                    _as_far_as_possible(transcript.finish)
                    return job
                if job.status == "pending" and time.monotonic() > overdue:
                    overdue = math.inf
                    tell(
                        f"Job {job_id} has not started yet. Either pip is still installing, or Ray cannot start Python"
                        " for it, as when --env replaces PATH. Ray gives up after 15 minutes."
                    )
                if not stream.is_alive():
                    with contextlib.suppress(JobError):
                        transcript.catch_up()
                    stream = _Stream(client, job_id)
                if silent_since is not None:
                    tell("Reconnected.")
                silent_since = None
            except NotFound:
                raise
            except JobError as error:  # a head that is going down, or coming up, fails in many ways
                if silent_since is None:
                    tell(f"Lost the connection to {client.access.url}. Trying again for {PATIENCE_SECONDS} s.")
                    silent_since = time.monotonic()
                if time.monotonic() - silent_since > PATIENCE_SECONDS:
                    raise Unreachable(f"{error}\nJob {job_id} may still run.\n{ways_back(client, job_id)}") from None
            time.sleep(_POLL_SECONDS)
            while not stream.pieces.empty():
                transcript.add(*stream.pieces.get())
    finally:
        stream.is_wanted = False


def _as_far_as_possible(read_log: Callable[[], None]) -> None:
    """A log goes with its node, but the job's outcome still counts."""
    try:
        read_log()
    except Unreachable:
        raise
    except JobError as error:
        tell(f"The end of the log cannot be read: {error}")


def await_end(client: Client, job_id: str) -> Job:
    while not (job := client.job(job_id)).has_ended:
        time.sleep(_POLL_SECONDS)
    return job


def ways_back(client: Client, job_id: str) -> str:
    which = shlex.join(["--address", client.access.url, job_id])
    return f"  To reattach: branchwise logs --follow {which}\n  To stop it:  branchwise stop {which}"
