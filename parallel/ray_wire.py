"""Messages between hosts, in chunks that Ray sends without its object store."""

import io
import pickle
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from parallel.arrays import Array, pack, unpack
from parallel.pickling import QuickPickler

# An argument or result of up to 100 KiB travels inside its call, at twice the speed of the object store or more.
INLINE_BYTES, _MOST_INLINE_BYTES = 96 << 10, 8 << 20


def _memory_of(array: Array) -> Hashable:
    return array.ctypes.data, array.shape, array.strides, array.dtype


class SentAhead:
    """Arrays that a receiver got with a call. Their owner may have written to them since, so copies are kept."""

    def __init__(self, call: int, arrays: Sequence[Array]) -> None:
        self._sent = {_memory_of(array): ((call, index), array.copy()) for index, array in enumerate(arrays)}

    def entry_of(self, array: Array) -> tuple[int, int] | None:
        entry, copy = self._sent.get(_memory_of(array), (None, array))
        return entry if entry and np.array_equal(array, copy) else None


class _Encoder(QuickPickler):
    def __init__(self, ahead: SentAhead | None) -> None:
        super().__init__()
        self._ahead = ahead

    def persistent_id(self, item: Any) -> Hashable:
        return self._ahead.entry_of(item) if self._ahead and isinstance(item, np.ndarray) else None

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, np.ndarray) and not item.flags.c_contiguous:
            return unpack, (pack(item),)
        return super().reducer_override(item)


def encode(content: object, ahead: SentAhead | None = None) -> list[bytes]:
    """An array that was sent `ahead` goes as its entry there."""
    whole = _Encoder(ahead).dumps(content)
    size = INLINE_BYTES if len(whole) <= _MOST_INLINE_BYTES else len(whole)
    return [whole[start : start + size] for start in range(0, len(whole), size)]


class Decoder(pickle.Unpickler):
    def __init__(self, chunks: Sequence[bytes], recall: Callable[[Any], Array] | None = None) -> None:
        super().__init__(io.BytesIO(b"".join(chunks)))
        self._recall = recall

    def persistent_load(self, entry: Any) -> Array:
        assert self._recall
        return self._recall(entry)
