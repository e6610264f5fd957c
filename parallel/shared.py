"""Memory that processes on one machine share.

A block is an anonymous file, passed as a descriptor. It has no name and no place in /dev/shm, so it cannot outlive
the processes that use it, however they end, and a small /dev/shm does not limit it.
"""

import ctypes
import mmap
import os
import threading
import weakref
from collections import OrderedDict
from typing import Any

import numpy as np

from parallel.arrays import Array, is_unused

_OPEN_BLOCKS = 64
_IDLE_BYTES = 512 << 20
_CLOSE_ON_EXEC = 1

# Python's mmap keeps a descriptor open for each mapping, of which a caller who keeps many results would run out.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_ssize_t, ctypes.c_size_t]


def _anonymous_file() -> int:
    """Through libc, since conda-forge builds Python without `os.memfd_create`."""
    descriptor: int = _libc.memfd_create(b"branchwise", _CLOSE_ON_EXEC)
    if descriptor == -1:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return descriptor


class Block:
    """The base of an array of all its bytes, which is in turn the base of every view of them."""

    def __init__(self, descriptor: int, size: int) -> None:
        self.address = _libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, descriptor, 0)
        if self.address == -1:
            raise MemoryError(f"could not map {size} bytes of shared memory: {os.strerror(ctypes.get_errno())}")
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (self.address, False)}
        weakref.finalize(self, _libc.munmap, self.address, size).atexit = False


class Heap:
    """The blocks that this process makes. Recent ones stay open and are reused, since fresh pages are slow."""

    def __init__(self) -> None:
        self._open: OrderedDict[Block, tuple[int, Array]] = OrderedDict()  # each with its descriptor and its bytes
        self.lock = threading.RLock()  # hold it to keep the descriptors from `locate` open
        weakref.finalize(self, _close_blocks, self._open)

    def allocate(self, nbytes: int) -> Array:
        with self.lock:
            idle = [(block, entry[1].size) for block, entry in self._open.items() if is_unused(entry)]
            for block, size in reversed(idle):
                if nbytes <= size <= 2 * nbytes + mmap.PAGESIZE:
                    self._open.move_to_end(block)
                    return self._open[block][1][:nbytes]
            while idle and (sum(size for _, size in idle) > _IDLE_BYTES or len(self._open) >= _OPEN_BLOCKS):
                os.close(self._open.pop(idle.pop(0)[0])[0])
            if len(self._open) >= _OPEN_BLOCKS:  # its arrays stay good, as private memory
                os.close(self._open.popitem(last=False)[1][0])
            descriptor, size = _anonymous_file(), max(nbytes, mmap.PAGESIZE)
            os.ftruncate(descriptor, size)
            memory = np.asarray(block := Block(descriptor, size))
            self._open[block] = descriptor, memory
            return memory[:nbytes]

    def block_of(self, array: Array) -> Block | None:
        """The block that `array` lies in, if it can be shared. Hold the lock."""
        base: Any = array
        while isinstance(base, np.ndarray):
            base = base.base
        if not isinstance(base, Block) or base not in self._open:
            return None
        self._open.move_to_end(base)
        return base

    def locate(self, array: Array) -> tuple[int, int] | None:
        """The descriptor of that block, and the array's offset there."""
        block = self.block_of(array)
        return (self._open[block][0], array.ctypes.data - block.address) if block else None

    def close(self) -> None:
        with self.lock:
            _close_blocks(self._open)


def _close_blocks(blocks: OrderedDict[Block, tuple[int, Array]]) -> None:
    while blocks:
        os.close(blocks.popitem()[1][0])


class Mappings:
    """The blocks that other processes have sent to this one. Recent ones stay mapped."""

    def __init__(self) -> None:
        self._memory: OrderedDict[int, Array] = OrderedDict()
        self._bytes = 0

    def attach(self, descriptor: int) -> Array:
        """The block's bytes. Closes the descriptor."""
        try:
            status = os.fstat(descriptor)
            if status.st_ino not in self._memory:
                while self._memory and (self._bytes > _IDLE_BYTES or len(self._memory) > 4 * _OPEN_BLOCKS):
                    self._bytes -= self._memory.popitem(last=False)[1].size
                self._memory[status.st_ino] = np.asarray(Block(descriptor, status.st_size))
                self._bytes += status.st_size
            self._memory.move_to_end(status.st_ino)
            return self._memory[status.st_ino]
        finally:
            os.close(descriptor)
