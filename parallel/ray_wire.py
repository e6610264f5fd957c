"""Messages between hosts, as the arguments of Ray calls."""

import io
import pickle
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from parallel.arrays import Array, pack, unpack
from parallel.shipping import QuickPickler

# An argument of up to 100 KiB travels inside its call, at twice the speed of the object store or more.
_INLINE_BYTES, _MOST_INLINE_BYTES = 96 << 10, 8 << 20


def memory_of(array: Array) -> Hashable:
    return array.ctypes.data, array.shape, array.strides, array.dtype


class _Encoder(QuickPickler):
    def __init__(self, known: Mapping[Hashable, Hashable]) -> None:
        super().__init__()
        self._known = known

    def persistent_id(self, item: Any) -> Hashable:
        return self._known.get(memory_of(item)) if self._known and isinstance(item, np.ndarray) else None

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, np.ndarray) and not item.flags.c_contiguous:
            return unpack, (pack(item),)
        return super().reducer_override(item)


def encode(content: object, known: Mapping[Hashable, Hashable] | None = None) -> list[bytes]:
    """An array whose memory is `known` goes as its entry there, because the receiver has it already."""
    whole = _Encoder(known or {}).dumps(content)
    size = _INLINE_BYTES if len(whole) <= _MOST_INLINE_BYTES else len(whole)
    return [whole[start : start + size] for start in range(0, len(whole), size)]


class Decoder(pickle.Unpickler):
    def __init__(self, chunks: Sequence[bytes], recall: Callable[[Any], Array]) -> None:
        super().__init__(io.BytesIO(b"".join(chunks)))
        self._recall = recall

    def persistent_load(self, entry: Any) -> Array:
        return self._recall(entry)
