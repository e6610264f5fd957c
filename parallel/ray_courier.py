"""Letters between Ray actors on different hosts.

A long one is the arguments of a call. A short one is an item of a generator that its reader has called on its sender,
which takes under half the time.
"""

import queue
import struct
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from parallel.arrays import Array
from parallel.errors import WorkerError
from parallel.ray_calls import fetch, finished
from parallel.ray_wire import INLINE_BYTES, Decoder, encode
from parallel.worker import Address, Letter

_ADDRESS = struct.Struct("3q")  # Ray passes bytes on as they are, and pickles anything else
_LETTERS_PER_STREAM = 1000  # Ray keeps a record of each item until its generator ends
_MOMENT = 1e-5


class Courier:
    """The actors among `peers` offer `deliver` and `stream`, and hand those calls to their own couriers."""

    def __init__(self, index: int, peers: list[Any]) -> None:
        self._index, self._peers = index, peers
        self._inbox: queue.SimpleQueue[Letter] = queue.SimpleQueue()
        self._outboxes = [queue.SimpleQueue[bytes]() for _ in peers]
        self._followed: set[int] = set()
        self._awaited: int | None = None
        self._receipts: dict[Any, int] = {}  # of calls to peers
        self._trouble: WorkerError | None = None

    def send(self, peer: int, address: Address, arrays: Sequence[Array]) -> None:
        first, *rest = encode(arrays)
        first = _ADDRESS.pack(*address) + first
        if len(first) > INLINE_BYTES:
            self._receipts[self._peers[peer].deliver.remote(first, *rest)] = peer
        else:
            self._outboxes[peer].put(first)
            time.sleep(_MOMENT)  # or the stream's thread would wait for this one's core

    def stream(self, reader: int) -> Iterator[bytes]:
        for _ in range(_LETTERS_PER_STREAM):
            yield self._outboxes[reader].get()

    def deliver(self, first: bytes, *rest: bytes) -> None:
        self._inbox.put((Address(*_ADDRESS.unpack_from(first)), Decoder([first[_ADDRESS.size :], *rest]).load))

    def next_letter(self, awaited: int) -> Letter:
        """From any peer."""
        if awaited not in self._followed:
            self._followed.add(awaited)
            threading.Thread(target=self._follow, args=[awaited], daemon=True).start()
        self._awaited = awaited
        letter, self._awaited = self._inbox.get(), None
        return letter

    def _follow(self, peer: int) -> None:
        try:
            while True:
                for item in self._peers[peer].stream.remote(self._index):
                    self.deliver(fetch(item, peer))
        except WorkerError as error:
            self._trouble = error

    def forget_receipts(self) -> None:
        self._receipts = {}

    def check(self) -> None:
        """Raise `WorkerError` if a letter may be lost. Its reader would wait for ever, though both workers live."""
        if self._trouble:
            raise self._trouble
        receipts = dict(self._receipts)
        for receipt in finished(list(receipts)):
            fetch(receipt, receipts.pop(receipt))
            self._receipts.pop(receipt, None)
        # The stream of a peer that is out of reach only falls silent, but a call to it fails.
        if (peer := self._awaited) is not None and peer not in receipts.values():
            self._receipts[self._peers[peer].__ray_ready__.remote()] = peer
