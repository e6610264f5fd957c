"""Which columns of a table are the inputs, the target and the weights."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.values import Array
from containers.training.data.numbers import checked_weights, is_a, is_mapped, numbers_of, refuse_missing, stacked

_TARGET_NAMES = ("label", "labels", "target", "y")


@dataclasses.dataclass(frozen=True, eq=False)
class Columns:
    """Data from the columns of a Ray Dataset, a pyarrow Table, a pandas DataFrame or a dict of arrays.

    `inputs` and `target` are each a column's name, a list of names to stack into a matrix, or a dict or tuple of
    those. By default the target is the one column named label, labels, target or y, and the inputs are all the others:
    a dict by name, or the bare array if there is only one. `weights` names a column of one weight per row.
    """

    table: Any
    inputs: Any = None
    target: Any = None
    weights: Any = None

    def __post_init__(self) -> None:
        if not is_table(self.table) and not isinstance(self.table, Mapping):
            raise TypeError(
                "Columns needs a Ray Dataset, a pyarrow Table, a pandas DataFrame or a dict of arrays, not a"
                f" {type(self.table).__name__}"
            )
        if isinstance(self.weights, list | tuple | Mapping):
            raise TypeError(f"weights must be the name of one column, not {self.weights!r}")
        list(_names_in((self.inputs, self.target, self.weights)))


def is_dataset(data: Any) -> bool:
    return is_a(data, "ray.data", "Dataset")


def is_table(data: Any) -> bool:
    return is_dataset(data) or is_a(data, "pyarrow", "Table") or is_a(data, "pandas", "DataFrame")


def names_of(table: Any) -> list[Any]:
    return list(table.column_names if is_a(table, "pyarrow", "Table") else table)


class Selection:
    """`Columns` with its defaults filled in, for a table that has the columns `present`."""

    def __init__(self, columns: Columns, present: Sequence[Any], name: str, labelled: bool) -> None:
        inputs, target, self._name = columns.inputs, columns.target, name
        if target is None:
            candidates = [column for column in present if column in _TARGET_NAMES]
            target = candidates[0] if len(candidates) == 1 else None
        if target is None and labelled:
            raise ValueError(
                f"cannot tell which column of {name} is the target: exactly one of {list(present)} would have to be"
                f" named {', '.join(_TARGET_NAMES[:-1])} or y. Name it with Columns(table, inputs=[...], target=...)"
            )
        if inputs is None:
            taken = set(_names_in((target, columns.weights)))
            if not (others := [column for column in present if column not in taken]):
                raise ValueError(f"{name} has no column left for the inputs: it has only {list(present)}")
            inputs = others[0] if len(others) == 1 else {column: column for column in others}
        self._weights = columns.weights if labelled else None
        self._parts = (inputs, target, self._weights) if labelled else (inputs,)
        self.needed = list(dict.fromkeys(_names_in(self._parts)))
        self._check_names(present)

    def _check_names(self, present: Sequence[Any]) -> None:
        for column in self.needed:
            if (count := present.count(column)) != 1:
                found = f"{count} columns named" if count else "no column"
                raise ValueError(f"{self._name} has {found} {column!r}; its columns are {list(present)}")

    def _describe(self, column: Any) -> str:
        return f"column {column!r} of {self._name}"

    def read(self, table: Any, first_row: int = 0) -> dict[Any, Array]:
        """The needed columns, checked. Errors count rows from `first_row`."""
        self._check_names(names_of(table))
        arrays = {}
        for column in self.needed:
            convert = checked_weights if column == self._weights else numbers_of
            array = arrays[column] = convert(table[column], self._describe(column), first_row)
            if array.dtype.kind == "f" and not is_mapped(array) and np.isnan(array.min(initial=0)):
                refuse_missing(np.isnan(array), self._describe(column), first_row)
        if len({array.shape[:1] for array in arrays.values()}) != 1:
            shapes = ", ".join(f"{column!r} has {array.shape}" for column, array in arrays.items())
            raise ShapeError(f"the columns of {self._name} must have the same number of rows, but {shapes}")
        return arrays

    def arrange(self, arrays: Mapping[Any, Array]) -> Sequence[Any]:
        """`(x, y, weights)`, or `(x,)` without labels."""
        return [self._fill(part, arrays) for part in self._parts]

    def _fill(self, wanted: Any, arrays: Mapping[Any, Array]) -> Any:
        if isinstance(wanted, Mapping):
            return {key: self._fill(part, arrays) for key, part in wanted.items()}
        if isinstance(wanted, tuple):
            return tuple(self._fill(part, arrays) for part in wanted)
        if isinstance(wanted, list):
            return stacked([arrays[column] for column in wanted], list(map(self._describe, wanted)))
        return None if wanted is None else arrays[wanted]


def _names_in(wanted: Any) -> Iterator[Any]:
    if isinstance(wanted, Mapping | tuple):
        for part in wanted.values() if isinstance(wanted, Mapping) else wanted:
            yield from _names_in(part)
    elif wanted is not None:
        names = wanted if isinstance(wanted, list) else [wanted]
        if not names or not all(isinstance(name, str | int) for name in names):
            raise TypeError(f"expected a column's name, a list of names, or a dict or tuple of those, not {wanted!r}")
        yield from names
