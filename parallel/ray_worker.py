"""What runs in Ray's worker processes."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from parallel.arrays import Array, Form, Packed, pack, unpack
from parallel.errors import WorkerError
from parallel.lifeline import when_orphaned
from parallel.neighbours import Door
from parallel.pool import Pool
from parallel.ray_courier import Courier
from parallel.ray_wire import Decoder
from parallel.worker import DRIVER, Address, Letter, Worker, attempt

_KEPT_AHEAD = 2  # those for this call, and those for the next, which may overtake it
_GPUS = "CUDA_VISIBLE_DEVICES"
_pool_of = functools.cache(Pool)


def visible_gpus() -> str:
    """Those that Ray has given to this task."""
    return os.environ.get(_GPUS, "")


def run_task(function: Callable[..., None], threads: int, inputs: list[Packed], forms: list[Form]) -> Any:
    """Stored objects are immutable, so the outputs are made here, and copied into their slices on arrival."""

    def work() -> list[Packed]:
        outputs = [form.empty() for form in forms]
        function(_pool_of(threads), list(map(unpack, inputs)), outputs)
        return list(map(pack, outputs))

    return attempt(work)


class RayWorker(Worker):
    """An actor. What comes from other hosts arrives on threads beside the one that computes."""

    def __init__(self, index: int, count: int, threads: int, secret: bytes, gpus: str) -> None:
        os.environ[_GPUS] = gpus
        self._door = Door(index, secret)
        super().__init__(index, count, threads, self._door.post)
        self._ahead: dict[int, Callable[[], list[Array]]] = {}  # arrays for a later call, by the one they came with
        self._arrived = threading.Condition()

    def door(self) -> tuple[str, int]:
        when_orphaned(os.getppid(), lambda: os._exit(1))
        return self._door.name, os.getpid()

    def pulse(self) -> str:
        """Any complaint."""
        try:
            self._courier.check()
        except WorkerError as error:
            return f"cannot reach a peer: {error}"
        return ""

    def visit(self, doors: dict[int, str], peers: list[Any]) -> None:
        self._courier = Courier(self.index, peers)
        self._door.visit(doors)

    def stay(self) -> None:
        """It never returns, so the call fails when, and only when, the worker is lost."""
        self._door.close()
        if self.is_near(DRIVER):
            self.serve()
        threading.Event().wait()

    def obey(self, verb: str, call: int, content: Callable[[], Any]) -> Any:
        self._courier.forget_receipts()
        return super().obey(verb, call, content)

    def request(self, verb: str, call: int, *chunks: bytes) -> Any:
        self._door.closed.wait()
        return self.obey(verb, call, Decoder(chunks, self._recall).load)

    def expect(self, call: int, *chunks: bytes) -> None:
        with self._arrived:
            self._ahead[call] = functools.cache(Decoder(chunks, self._recall).load)
            for old in sorted(self._ahead)[:-_KEPT_AHEAD]:
                del self._ahead[old]
            self._arrived.notify_all()

    def _recall(self, entry: tuple[int, int]) -> Array:
        call, index = entry
        with self._arrived:
            return self._arrived.wait_for(lambda: self._ahead.get(call))()[index]  # type: ignore[misc]

    def deliver(self, *chunks: bytes) -> None:
        self._courier.deliver(*chunks)

    def stream(self, reader: int) -> Iterator[bytes]:
        yield from self._courier.stream(reader)

    def send(self, peer: int, tag: int, arrays: Sequence[Array]) -> None:
        if self.is_near(peer):
            super().send(peer, tag, arrays)
        else:
            self._courier.send(peer, Address(self.call, self.index, tag), arrays)

    def _next_letter(self, peer: int) -> Letter:
        return super()._next_letter(peer) if self.is_near(peer) else self._courier.next_letter(peer)
