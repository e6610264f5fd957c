"""One pass over a source: transformed, and read ahead where that pays."""

import contextlib
import inspect
import queue
import threading
from annotationlib import Format
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from containers.training.data.parts import checked_tuple, copied_batch
from containers.training.data.source import Batch, Pass, Source

_AHEAD = 2
_PATIENCE = 1.0  # seconds to wait for a thread that is inside the user's code


@contextlib.contextmanager
def feed(
    source: Source, *, seed: int = 0, epoch: int = 0, shuffle: bool = False, transform: Callable[..., Any] | None = None
) -> Iterator[Iterator[Batch]]:
    """The batches of one pass. Leaving the context ends whatever was reading them."""
    if transform is not None and not callable(transform):
        raise TypeError(f"transform must be a function of (x, y), not {transform!r}")
    is_inline = source.is_in_memory and transform is None
    batches = source.read((seed, epoch) if shuffle else None, private=not is_inline)
    if transform is not None:
        batches = _transformed(batches, transform, seed, epoch)
    with contextlib.closing(batches) if is_inline else _read_ahead(batches, source.interrupt) as ready:
        yield ready


def _transformed(batches: Pass, transform: Callable[..., Any], seed: int, epoch: int) -> Pass:
    wants_rng, is_empty = "rng" in inspect.signature(transform, annotation_format=Format.FORWARDREF).parameters, True
    with contextlib.closing(batches):
        for number, batch in enumerate(batches):
            given, name = batch[: 2 if batch.weights is None else 3], f"the transform's result for batch {number}"
            # As a spawn key, the number gives a stream apart from those that shuffle.
            key = np.random.SeedSequence([seed, epoch], spawn_key=[number])
            result = transform(*given, rng=np.random.default_rng(key)) if wants_rng else transform(*given)
            if len(checked_tuple(result, name)) != len(given):
                raise TypeError(f"{name} must have the {len(given)} parts that it was given, not {len(result)}")
            if (changed := copied_batch(result, name)).rows:
                is_empty = False
                yield changed
    if is_empty:
        raise ValueError("the transform left no rows")


@contextlib.contextmanager
def _read_ahead(batches: Pass, interrupt: Callable[[], None]) -> Iterator[Iterator[Batch]]:
    ready: queue.SimpleQueue[Batch | BaseException | None] = queue.SimpleQueue()
    wanted: queue.SimpleQueue[None] = queue.SimpleQueue()  # one item for each batch that the thread may read
    is_over = False

    def produce() -> None:
        try:
            with contextlib.closing(batches):
                for batch in batches:
                    ready.put(batch)
                    wanted.get()
                    if is_over:
                        break
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    def consume() -> Iterator[Batch]:
        while (item := ready.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            wanted.put(None)
            yield item

    for _ in range(_AHEAD - 1):
        wanted.put(None)
    thread = threading.Thread(target=produce, name="branchwise-data", daemon=True)
    try:
        thread.start()
        yield consume()
    finally:
        is_over = True
        wanted.put(None)
        interrupt()
        if thread.is_alive():
            thread.join(_PATIENCE)  # if it is stuck, it closes the iterator and ends as soon as it comes back
