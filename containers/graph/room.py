"""Memory for a model's state, which may be more than this process can have."""

import bisect
import mmap
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import psutil
from numpy.lib.array_utils import byte_bounds

from containers.graph.stored import Stored, aligned_empty, mark_written
from containers.graph.values import Array, Spec
from parallel import host_memory, process_memory

INSTALMENT = 16 << 20  # bytes in transit at a time
_WORTH_A_FILE = 1 << 20  # each keeps a descriptor open


def blanks(specs: Sequence[Spec]) -> list[Array]:
    """If they would take half of what is left, the large ones are maps of nameless temporary files."""
    needed = sum(spec.nbytes for spec in specs)
    is_tight = needed > INSTALMENT and 2 * needed > min(
        process_memory(), psutil.virtual_memory().available, host_memory()
    )
    return [_on_disk(spec) if is_tight and spec.nbytes > _WORTH_A_FILE else aligned_empty(*spec) for spec in specs]


def write_all(arrays: Mapping[Stored, Array]) -> None:
    """As if at once, so one's new numbers may lie in another's memory. What was never filled is not filled first."""
    for holder in {stored.holder for stored in arrays if stored.holder}:
        holder.refresh()
    spans = sorted(byte_bounds(stored.storage()) for stored in arrays if stored.is_filled)

    def is_overwritten(array: Array) -> bool:
        start, stop = byte_bounds(array)
        return (before := bisect.bisect(spans, (stop,))) > 0 and spans[before - 1][1] > start

    sources = {stored: array.copy() if is_overwritten(array) else array for stored, array in arrays.items()}
    unfilled = [stored for stored in arrays if not stored.is_filled]
    for stored, blank in zip(unfilled, blanks([stored.spec for stored in unfilled]), strict=True):
        blank[...], sources[stored] = sources[stored], blank
    for stored, array in sources.items():
        stored.adopt(array)
    mark_written(list(arrays))


def _on_disk(spec: Spec) -> Array:
    with tempfile.TemporaryFile() as file:
        os.posix_fallocate(file.fileno(), 0, spec.nbytes)  # so that a full disk is an error, not a signal
        return np.ndarray(*spec, mmap.mmap(file.fileno(), 0))


def instalments_of(spec: Spec) -> list[range]:
    """Runs of rows, or none if the array is small enough to go whole."""
    if spec.nbytes <= INSTALMENT:
        return []
    rows, step = spec.shape[0], max(INSTALMENT * spec.shape[0] // spec.nbytes, 1)
    return [range(start, min(start + step, rows)) for start in range(0, rows, step)]


def in_instalments[Key](sizes: Mapping[Key, int], limit: int = INSTALMENT) -> Iterator[list[Key]]:
    keys: list[Key] = []
    room = limit
    for key, size in sizes.items():
        if keys and size > room:
            yield keys
            keys, room = [], limit
        keys.append(key)
        room -= size
    if keys:
        yield keys
