"""What runs in Ray's worker processes."""

import functools
import queue
from collections.abc import Callable, Sequence
from typing import Any

from parallel.arrays import Array, Form, Packed, pack, unpack
from parallel.pool import Pool
from parallel.shipping import Shipped
from parallel.worker import Address, Letter, Worker, attempt

_pool_of = functools.cache(Pool)


def run_task(function: Callable[..., None], threads: int, inputs: list[Packed], forms: list[Form]) -> Any:
    """Stored objects are immutable, so the outputs are made here, and copied into their slices on arrival."""

    def work() -> list[Packed]:
        outputs = [form.empty() for form in forms]
        function(_pool_of(threads), list(map(unpack, inputs)), outputs)
        return list(map(pack, outputs))

    return attempt(work)


class RayWorker(Worker):
    """An actor. `deliver` runs on a thread beside the one that computes."""

    def __init__(self, index: int, count: int, threads: int) -> None:
        super().__init__(index, count, threads)
        self._mailbox: queue.SimpleQueue[Letter] = queue.SimpleQueue()
        self._peers: list[Any] = []
        self._resident: object = None

    def start(self, peers: list[Any], factory: Shipped) -> Any:
        self._peers = peers
        return attempt(lambda: setattr(self, "_resident", factory.unpickle()(self)))

    def call(self, call: int, method: str, arguments: tuple[Any, ...]) -> Any:
        return self.take_part(call, lambda: getattr(self._resident, method)(*arguments))

    def deliver(self, address: Address, arrays: list[Packed]) -> None:
        self._mailbox.put((address, lambda: list(map(unpack, arrays))))

    def _post(self, peer: int, address: Address, arrays: Sequence[Array]) -> None:
        self._peers[peer].deliver.remote(address, list(map(pack, arrays)))

    def _next_letter(self) -> Letter:
        return self._mailbox.get()
