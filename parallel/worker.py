"""What a worker does, whatever carries its messages."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from parallel.arrays import Array
from parallel.errors import Aborted, Failure
from parallel.pool import Pool

ABORT = -1  # the tag that says that its sender has failed


class Address(NamedTuple):
    """A letter belongs to one call, so that one left over from a failed call cannot be mistaken for the next's."""

    call: int
    sender: int
    tag: int


Letter = tuple[Address, Callable[[], Sequence[Array]]]


class Worker(ABC):
    """A `Site`."""

    def __init__(self, index: int, count: int, threads: int) -> None:
        self.index, self.count, self.pool = index, count, Pool(threads)
        self.unread: dict[Address, Callable[[], Sequence[Array]]] = {}
        self._call = 0

    @abstractmethod
    def _post(self, peer: int, address: Address, arrays: Sequence[Array]) -> None: ...

    @abstractmethod
    def _next_letter(self) -> Letter: ...

    def send(self, peer: int, tag: int, arrays: Sequence[Array]) -> None:
        self._post(peer, Address(self._call, self.index, tag), arrays)

    def receive(self, peer: int, tag: int) -> Sequence[Array]:
        while (wanted := Address(self._call, peer, tag)) not in self.unread:
            if Address(self._call, peer, ABORT) in self.unread:
                raise Aborted
            self.unread.update([self._next_letter()])
        return self.unread.pop(wanted)()

    def take_part(self, call: int, work: Callable[[], Any]) -> Any:
        """Do this worker's part of a call to all. A failure is returned, after every peer has been told."""
        self._call = call
        self.unread = {address: letter for address, letter in self.unread.items() if address.call >= call}
        result = attempt(work)
        if isinstance(result, Failure):
            for peer in set(range(self.count)) - {self.index}:
                self.send(peer, ABORT, [])
        return result


def attempt(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except BaseException as error:
        return Failure(error)
