"""Tuples, lists and dicts of arrays, taken apart into their leaves and put together again."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.values import Array, Value


class Structure(NamedTuple):
    """The nesting without the leaves. A leaf's own structure has no kind."""

    kind: type | None = None
    keys: tuple[Any, ...] = ()
    parts: tuple[Structure, ...] = ()

    def build(self, leaves: Iterable[Any]) -> Any:
        rest: Iterator[Any] = iter(leaves)
        if self.kind is None:
            return next(rest)
        parts = [part.build(rest) for part in self.parts]
        return dict(zip(self.keys, parts, strict=True)) if self.kind is dict else self.kind(parts)

    def leaves_of(self, data: Any, name: str) -> list[Any]:
        """The leaves of `data` in this structure's order. Dicts match by key."""
        if self.kind is None:
            return [data]
        if self.kind is dict:
            if not isinstance(data, Mapping) or data.keys() != set(self.keys):
                found = f"keys {list(data)}" if isinstance(data, Mapping) else f"a {type(data).__name__}"
                raise ShapeError(f"{name} must be a dict with keys {list(self.keys)}, but has {found}")
        elif not isinstance(data, tuple | list) or len(data) != len(self.keys):
            raise ShapeError(f"{name} must be a tuple of {len(self.keys)}")
        return [
            leaf for key, part in zip(self.keys, self.parts, strict=True) for leaf in part.leaves_of(data[key], name)
        ]


LEAF = Structure()
_LEAVES = (np.ndarray, Value)


@functools.lru_cache(maxsize=256)
def _flat_tuple(length: int) -> Structure:
    return Structure(tuple, tuple(range(length)), (LEAF,) * length)


def flatten(data: Any) -> tuple[list[Any], Structure]:
    """A list of plain numbers, however nested, is one leaf."""
    if isinstance(data, _LEAVES):
        return [data], LEAF
    if type(data) is tuple and all(isinstance(part, _LEAVES) for part in data) and data:
        return list(data), _flat_tuple(len(data))
    if isinstance(data, Mapping):
        kind: type = dict
        keys = tuple(data)
    elif isinstance(data, tuple | list) and not _is_numbers(data):
        kind, keys = tuple if isinstance(data, tuple) else list, tuple(range(len(data)))
    else:
        return [data], LEAF
    flat = [flatten(data[key]) for key in keys]
    return [leaf for leaves, _ in flat for leaf in leaves], Structure(kind, keys, tuple(part for _, part in flat))


def _is_numbers(data: Any) -> bool:
    while isinstance(data, list) and data:
        data = data[0]
    return isinstance(data, list) or np.isscalar(data)


def as_numbers(data: Any, name: str) -> Array:
    """`data` as an array that kernels can read: itself if it is one already."""
    array = np.asarray(data)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, but is a {type(data).__name__} of dtype {array.dtype}")
    if (flags := array.flags).c_contiguous and flags.aligned and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def arrays_of(data: Any, name: str) -> tuple[list[Array], Structure]:
    if isinstance(data, np.ndarray):
        return [as_numbers(data, name)], LEAF
    leaves, structure = flatten(data)
    return [as_numbers(leaf, name) for leaf in leaves], structure
