"""Messages between the processes of one machine.

Each process has one inbox, a datagram socket, so a sender never waits for the reader. A datagram holds only a header
and descriptors. The content is in shared memory: arrays that lie there already go by reference, all else in one block.
"""

import functools
import io
import pickle
import socket
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np

from parallel.arrays import Array, Form
from parallel.shared import Heap, Mappings

_HEADER_BYTES, _MOST_BLOCKS, _ALIGNMENT = 1024, 128, 64


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, heap: Heap) -> None:
        self.stream = io.BytesIO()
        super().__init__(self.stream, pickle.HIGHEST_PROTOCOL)
        self.heap, self.size = heap, 0
        self.descriptors: dict[int, int] = {}
        self.staged: list[tuple[Array, Form, int]] = []

    def persistent_id(self, item: Any) -> tuple[Any, ...] | None:
        if not isinstance(item, np.ndarray):
            return None
        if item.size and (place := self.heap.locate(item)):
            block = self.descriptors.setdefault(place[0], len(self.descriptors) + 1)
            return block, item.shape, item.dtype, place[1], item.strides
        self.staged.append((item, form := Form.of(item), offset := self.size))
        self.size += -(-item.nbytes // _ALIGNMENT) * _ALIGNMENT
        return 0, form, offset


class _Unpacker(pickle.Unpickler):
    def __init__(self, blocks: list[Array], start: int, stop: int, borrow: bool) -> None:
        super().__init__(io.BytesIO(blocks[0][start:stop].tobytes()))
        self.blocks, self.borrow = blocks, borrow

    def persistent_load(self, reference: tuple[Any, ...]) -> Array:
        block, *place = reference
        array: Array = (
            np.ndarray(place[0], place[1], self.blocks[block], *place[2:])
            if block
            else place[0].over(self.blocks[0], place[1])
        )
        return array if self.borrow else array.copy("K")


class Post:
    def __init__(self, inbox: socket.socket, outboxes: dict[int, socket.socket]) -> None:
        self.inbox, self.outboxes = inbox, outboxes
        self.heap, self._mappings = Heap(), Mappings()

    def send(self, to: int, header: object, content: object) -> object:
        """Returns what the sender must keep until the receiver has done with the message."""
        with self.heap.lock:
            packer = _Packer(self.heap)
            packer.dump(content)
            pickled = np.frombuffer(packer.stream.getvalue(), np.uint8)
            body = self.heap.allocate(packer.size + pickled.size)
            body[packer.size :] = pickled
            for array, form, offset in packer.staged:
                form.over(body, offset)[...] = array
            place = self.heap.locate(body)
            assert place
            note = pickle.dumps((header, packer.size, body.size))
            socket.send_fds(self.outboxes[to], [note], [place[0], *packer.descriptors])
        return body, content

    def receive(self) -> tuple[Any, Callable[[bool], Any]]:
        """The next header, and a function for its content. That copies the arrays, unless told to borrow them."""
        note, descriptors, _, _ = socket.recv_fds(self.inbox, _HEADER_BYTES, _MOST_BLOCKS)
        header, start, stop = pickle.loads(note)
        return header, functools.partial(_read, list(map(self._mappings.attach, descriptors)), start, stop)

    def close(self) -> None:
        for end in (self.inbox, *self.outboxes.values()):
            end.close()
        self.heap.close()


def _read(blocks: list[Array], start: int, stop: int, borrow: bool) -> Any:
    return _Unpacker(blocks, start, stop, borrow).load()
