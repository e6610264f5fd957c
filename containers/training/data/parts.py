"""Inputs, targets and weights, taken apart into checked arrays."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.structures import Structure, flatten
from containers.graph.values import Array
from containers.training.data.numbers import checked_weights, numbers_of
from containers.training.data.source import Batch


class Parts:
    """From `(x,)`, `(x, y)` or `(x, y, weights)`. `leaves` are those of all three, with None for what is absent."""

    def __init__(self, parts: Sequence[Any], name: str) -> None:
        x, y, weights = (*parts, None, None)[:3]
        self._name, self._is_labelled = name, len(parts) > 1
        (inputs, self._x), (targets, self._y) = flatten(x), flatten(y)
        self._inputs = [
            numbers_of(leaf, f"the input{path} of {name}") for leaf, path in zip(inputs, _paths(self._x), strict=True)
        ]
        self._labels = [
            None if leaf is None else numbers_of(leaf, f"the target{path} of {name}")
            for leaf, path in zip(targets, _paths(self._y), strict=True)
        ]
        self._has_target = any(leaf is not None for leaf in targets)
        self._labels.append(None if weights is None else checked_weights(weights, f"the weights of {name}"))
        self.leaves = [*self._inputs, *self._labels]

    def rows(self) -> int:
        """The length that every array has."""
        return self._length_of(self.leaves)

    def rows_of_batch(self) -> int:
        """In a finished batch, the inputs may differ in length, as flat ids and their offsets do."""
        lengths = {len(array) for array in self._inputs if array.ndim}
        if len(lengths) < 2:
            return self.rows()
        return self._length_of(self._labels) if self._is_labelled else min(lengths - {0})

    def _length_of(self, leaves: Sequence[Array | None]) -> int:
        lengths = {leaf.shape[:1] for leaf in leaves if leaf is not None}
        if len(lengths) == 1 and lengths != {()} and self._has_target == self._is_labelled:
            return int(lengths.pop()[0])
        *given, weights = self.leaves if self._is_labelled else [*self._inputs, None]
        shapes = ", ".join(str(() if leaf is None else leaf.shape) for leaf in given)
        raise ShapeError(
            f"all inputs and targets must have the same number of rows, but their shapes are {shapes} in {self._name}"
            + ("" if weights is None else f", whose weights have {weights.shape}")
        )

    def build(self, leaves: Iterable[Array | None], rows: int) -> Batch:
        rest = iter(leaves)
        return Batch(self._x.build(rest), self._y.build(rest), next(rest), rows)


def _paths(structure: Structure) -> Iterator[str]:
    if structure.kind is None:
        yield ""
    for key, part in zip(structure.keys, structure.parts, strict=True):
        yield from (f"[{key!r}]{path}" for path in _paths(part))


def checked_tuple(data: Any, name: str) -> Sequence[Any]:
    if not isinstance(data, tuple | list) or len(data) not in (2, 3):
        found = type(data).__name__ + (f" of {len(data)}" if isinstance(data, tuple | list) else "")
        raise TypeError(f"{name} must be a pair (inputs, targets), or (inputs, targets, weights), not a {found}")
    return data


def copied_batch(parts: Sequence[Any], name: str) -> Batch:
    """Whoever made the arrays may fill them again while the batch waits its turn."""
    taken = Parts(parts, name)
    copies = [None if leaf is None else np.array(leaf, order="C") for leaf in taken.leaves]
    return taken.build(copies, taken.rows_of_batch())
