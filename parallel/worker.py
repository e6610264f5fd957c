"""What a worker does. It talks to the processes of its own host through a `Post`."""

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from parallel.arrays import Array
from parallel.cores import available_cores
from parallel.errors import Aborted, Failure
from parallel.pool import Pool
from parallel.post import Post

DRIVER = -1  # in place of a worker's number
ABORT = -1  # the tag that says that its sender has failed


class Address(NamedTuple):
    """A letter belongs to one call, so that one left over from a failed call cannot be mistaken for the next's."""

    call: int
    sender: int
    tag: int


Letter = tuple[Address, Callable[[], Sequence[Array]]]


class Worker:
    """A `Site`."""

    def __init__(self, index: int, count: int, threads: int, post: Post) -> None:
        self.index, self.count, self.pool, self.post, self.call = index, count, Pool(threads), post, 0
        self.cores = available_cores()
        self._unread: dict[Address, Callable[[], Sequence[Array]]] = {}
        self._sent: list[object] = []  # the driver sends the next request only when all this has been read
        self._residents: dict[int, object] = {}
        self._shelf: dict[int, Callable[..., None]] = {}  # tasks' functions, so that each is sent once

    def serve(self) -> None:
        """Obey a driver on this host."""
        self.take_seat()
        while True:
            header, content = self.post.receive()
            if isinstance(header, Address):
                self._unread[header] = functools.partial(content, True)
            else:
                verb, call = header
                reply = self.obey(verb, call, functools.partial(content, True))
                self._sent.append(self.post.send(DRIVER, self.index, reply))
                del reply
            del content

    def take_seat(self) -> None:
        """Workers that fill their host keep to cores of their own. Woken together, they would often share one for much
        of a short step, or the first would push the driver aside before it has woken the second."""
        neighbours, cores = sorted(set(self.post.outboxes) - {DRIVER}), sorted(os.sched_getaffinity(0))
        with contextlib.suppress(OSError):  # a sandbox may forbid either
            if len(neighbours) * self.pool.threads == len(cores):
                os.sched_setaffinity(0, cores[neighbours.index(self.index) :: len(neighbours)])
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))

    def obey(self, verb: str, call: int, content: Callable[[], Any]) -> Any:
        """A failure is returned, after any peer that might wait for this worker has been told."""
        self._sent.clear()
        if verb == "run":
            return attempt(lambda: self._run(*content()))
        self.call = call
        self._unread = {address: letter for address, letter in self._unread.items() if address.call >= call}
        result = attempt(lambda: self._serve_resident(verb, *content()))
        if isinstance(result, Failure):
            for peer in set(range(self.count)) - {self.index}:
                self.send(peer, ABORT, [])
        return result

    def _run(self, place: int, function: Callable[..., None] | None, *arrays: Sequence[Array]) -> None:
        if function is not None:
            self._shelf[place] = function
        self._shelf[place](self.pool, *arrays)

    def _serve_resident(self, verb: str, number: int, *request: Any) -> Any:
        if verb == "call":
            method, arguments = request
            return getattr(self._residents[number], method)(*arguments)
        if verb == "host":
            self._residents[number] = request[0].unpickle()(self)
        else:
            del self._residents[number]
        return None

    def is_near(self, peer: int) -> bool:
        return peer in self.post.outboxes

    def shared_bytes(self, count: int) -> Array:
        return self.post.heap.allocate(count)

    def send(self, peer: int, tag: int, arrays: Sequence[Array]) -> None:
        with contextlib.suppress(ConnectionError):  # the driver will notice that the peer is dead
            self._sent.append(self.post.send(peer, Address(self.call, self.index, tag), arrays))

    def receive(self, peer: int, tag: int) -> Sequence[Array]:
        while (wanted := Address(self.call, peer, tag)) not in self._unread:
            if Address(self.call, peer, ABORT) in self._unread:
                raise Aborted
            self._unread.update([self._next_letter(peer)])
        return self._unread.pop(wanted)()

    def _next_letter(self, peer: int) -> Letter:
        """From anyone whose letters come the same way as those of `peer`."""
        address, content = self.post.receive()
        return address, functools.partial(content, True)


def attempt(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except BaseException as error:
        return Failure(error)
