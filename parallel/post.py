"""Messages between the processes of one machine.

Each process has one inbox, a datagram socket, so a sender never waits for the reader. A datagram holds a header and
descriptors. Arrays that lie in shared memory go by reference, and all else in one block, or if small in the datagram.
"""

import errno
import functools
import io
import pickle
import socket
from collections.abc import Callable
from typing import Any

import numpy as np

from parallel.arrays import Array, Form
from parallel.shared import Heap, Mappings
from parallel.shipping import QuickPickler

_HEADER_BYTES, _MOST_BLOCKS, _ALIGNMENT = 1024, 128, 64
_INLINE_BYTES = 4096


class _Packer(QuickPickler):
    def __init__(self, heap: Heap) -> None:
        super().__init__()
        self.heap, self.size = heap, 0
        self.descriptors: dict[int, int] = {}
        self.staged: list[tuple[Array, Form, int]] = []

    def reducer_override(self, item: Any) -> Any:
        if not isinstance(item, np.ndarray):
            return super().reducer_override(item)
        if item.size and (place := self.heap.locate(item)):
            block = self.descriptors.setdefault(place[0], len(self.descriptors) + 1)
            return _array_at, (block, item.shape, item.dtype.str, place[1], item.strides, None)
        self.staged.append((item, form := Form.of(item), offset := self.size))
        self.size += -(-item.nbytes // _ALIGNMENT) * _ALIGNMENT
        return _array_at, (0, form.shape, item.dtype.str, offset, None, form.axes)


def _array_at(
    blocks: list[Array], borrow: bool, block: int, shape: Any, dtype: str, offset: int, strides: Any, axes: Any
) -> Array:
    """A pickle has all but the first two arguments."""
    array = np.ndarray(shape, dtype, blocks[block], offset, strides)
    array = array.transpose(axes) if axes else array
    return array if borrow else array.copy("K")


class _Unpacker(pickle.Unpickler):
    def __init__(self, blocks: list[Array], start: int, stop: int, borrow: bool) -> None:
        super().__init__(io.BytesIO(blocks[0][start:stop].data))
        self._array_at = functools.partial(_array_at, blocks, borrow)

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._array_at if found is _array_at else found


class Post:
    def __init__(self, inbox: socket.socket, outboxes: dict[int, socket.socket]) -> None:
        self.inbox, self.outboxes = inbox, outboxes
        self.heap, self._mappings = Heap(), Mappings()

    def send(self, to: int, header: object, content: object) -> object:
        """Returns what the sender must keep until the receiver has done with the message. If the receiver is dead, it
        raises `ConnectionError`."""
        with self.heap.lock:
            packer = _Packer(self.heap)
            pickled = np.frombuffer(packer.dumps(content), np.uint8)
            size = packer.size + pickled.size
            body = np.empty(size, np.uint8) if size <= _INLINE_BYTES else self.heap.allocate(size)
            body[packer.size :] = pickled
            for array, form, offset in packer.staged:
                form.over(body, offset)[...] = array
            place = self.heap.locate(body)
            note = pickle.dumps((header, packer.size, size, None if place else body.tobytes()))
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
        header, start, stop, inline = pickle.loads(note)
        blocks = [
            *([np.frombuffer(bytearray(inline), np.uint8)] if inline else ()),
            *map(self._mappings.attach, descriptors),
        ]
        return header, functools.partial(_read, blocks, start, stop)

    def close(self) -> None:
        for end in (self.inbox, *self.outboxes.values()):
            end.close()
        self.heap.close()


def _read(blocks: list[Array], start: int, stop: int, borrow: bool) -> Any:
    return _Unpacker(blocks, start, stop, borrow).load()
