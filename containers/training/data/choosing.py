"""Telling what kind of data the user gave."""

from collections.abc import Iterable, Mapping
from typing import Any

from containers.graph.structures import flatten
from containers.modules.settings import whole
from containers.training.data.arrays import ArraySource
from containers.training.data.columns import Columns, Selection, is_dataset, is_table, names_of
from containers.training.data.datasets import DatasetSource
from containers.training.data.iterables import IterableSource
from containers.training.data.numbers import is_a
from containers.training.data.parts import checked_tuple
from containers.training.data.source import Source
from parallel import Engine


def is_batched(data: Any, labelled: bool = True) -> bool:
    """Whether `data` comes in batches already."""
    if isinstance(data, list):
        return labelled and all(map(_is_tuple_of_arrays, data))
    is_whole = isinstance(data, tuple | Mapping | str | bytes) or hasattr(data, "__array__") or is_table(data)
    return isinstance(data, Iterable) and not is_whole


def _is_tuple_of_arrays(item: Any) -> bool:
    return isinstance(item, tuple | list) and all(leaf is None or getattr(leaf, "ndim", 0) for leaf in flatten(item)[0])


def source_of(
    data: Any, name: str, batch_size: int | None, default_size: int, engine: Engine, *, labelled: bool = True
) -> Source:
    """Errors call the data `name`. Unless it is `labelled`, it is the inputs alone."""
    if is_batched(data, labelled):
        if batch_size is not None:
            raise ValueError(
                f"batch_size does not apply, because {name} is a {type(data).__name__} of finished batches, which are"
                " used as they come; leave it out"
            )
        return IterableSource(data, name, labelled)
    size = whole("batch_size", default_size if batch_size is None else batch_size)
    is_matrix = not labelled and is_a(data, "pandas", "DataFrame")  # as it is in (frame, y)
    if is_table(data) and not is_matrix:
        data = Columns(data)
    if isinstance(data, Columns):
        if is_dataset(data.table):
            return DatasetSource(data, name, size, engine, labelled)
        selection = Selection(data, names_of(data.table), name, labelled)
        parts = selection.arrange(selection.read(data.table))
    elif labelled and isinstance(data, Mapping):
        raise TypeError(f"{name} must be a pair (inputs, targets), not a dict; if it is a table, pass Columns({name})")
    else:
        parts = checked_tuple(data, name) if labelled else [data]
    source = ArraySource(parts, name, size)
    if labelled and not source.rows:
        raise ValueError(f"{name} has no rows")
    return source
