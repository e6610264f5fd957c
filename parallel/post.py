"""Messages between the processes of one machine.

Each process has one inbox, a datagram socket, so a sender never waits for the reader. A datagram holds a header and
descriptors. Arrays that lie in shared memory go by reference, and all else in one block, or if small in the datagram.
"""

import errno
import functools
import pickle
import socket
from collections.abc import Callable
from typing import Any

import numpy as np

from parallel.arrays import Array
from parallel.pickling import QuickPickler
from parallel.shared import Heap, Mappings

_HEADER_BYTES, _MOST_BLOCKS, _ALIGNMENT = 1024, 128, 64
_INLINE_BYTES = 4096
_BLOCK = pickle.PickleBuffer(bytearray())  # stands for memory that the reader supplies


class _Packer(QuickPickler):
    """It writes each array as a view of a block. Block 0 is the message's own body."""

    def __init__(self, heap: Heap) -> None:
        super().__init__(lambda buffer: buffer is not _BLOCK)
        self.heap, self.size = heap, 0
        self.descriptors: dict[int, int] = {}
        self.blocks: list[int] = []  # of each array in turn
        self.staged: list[tuple[Array, int, Any]] = []

    def reducer_override(self, item: Any) -> Any:
        if not isinstance(item, np.ndarray):
            return super().reducer_override(item)
        strides: Any = item.strides
        if item.size and (place := self.heap.locate(item)):
            descriptor, offset = place
            self.blocks.append(self.descriptors.setdefault(descriptor, len(self.descriptors) + 1))
        else:
            offset, strides = self.size, None if item.flags.c_contiguous else np.empty_like(item).strides
            self.size += -(-item.nbytes // _ALIGNMENT) * _ALIGNMENT
            self.staged.append((item, offset, strides))
            self.blocks.append(0)
        return np.ndarray, (item.shape, item.dtype.str, _BLOCK, offset, strides)


class Post:
    def __init__(self, inbox: socket.socket, outboxes: dict[int, socket.socket]) -> None:
        self.inbox, self.outboxes = inbox, outboxes
        self.heap, self._mappings = Heap(), Mappings()

    def send(self, to: int, header: object, content: object) -> object:
        """Returns what the sender must keep until the receiver has done with the message. If the receiver is dead, it
        raises `ConnectionError`."""
        with self.heap.lock:
            packer = _Packer(self.heap)
            pickled = packer.dumps(content) + bytes(packer.blocks)
            size = packer.size + len(pickled)
            body = bytearray(size) if size <= _INLINE_BYTES else self.heap.allocate(size)
            memoryview(body)[packer.size :] = pickled
            for array, offset, strides in packer.staged:
                np.ndarray(array.shape, array.dtype, body, offset, strides)[...] = array
            place = None if isinstance(body, bytearray) else self.heap.locate(body)
            note = pickle.dumps((header, packer.size, size - len(packer.blocks), size, None if place else body))
            try:
                socket.send_fds(self.outboxes[to], [note], [*(place[:1] if place else ()), *packer.descriptors])
            except OSError as error:
                if error.errno == errno.ENOTCONN:  # another sender has had the refusal already
                    raise ConnectionRefusedError(*error.args) from error
                raise
        return body, content

    def receive(self) -> tuple[Any, Callable[[bool], Any]]:
        """The next header, and a function for its content. That copies the arrays, unless told to borrow them."""
        note, descriptors, _, _ = socket.recv_fds(self.inbox, _HEADER_BYTES + _INLINE_BYTES, _MOST_BLOCKS)
        header, start, stop, size, inline = pickle.loads(note)
        blocks = [*([inline] if inline else ()), *map(self._mappings.attach, descriptors)]
        return header, functools.partial(_read, blocks, start, stop, size)

    def close(self) -> None:
        for end in (self.inbox, *self.outboxes.values()):
            end.close()
        self.heap.close()


def _read(blocks: list[Any], start: int, stop: int, size: int, borrow: bool) -> Any:
    """The body has the arrays that were copied, from `start` the pickle, and from `stop` each array's block."""
    body = memoryview(blocks[0])[:size]
    blocks = blocks if borrow else list(map(bytearray, (body, *blocks[1:])))
    return pickle.loads(body[start:stop], buffers=map(blocks.__getitem__, body[stop:]))
