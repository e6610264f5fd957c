"""Arrays of real numbers from whatever holds them: NumPy, PyTorch, pandas or Arrow."""

import mmap
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.values import Array

_EXACT_IN_FLOATS = 2**53


def is_a(data: Any, module: str, *classes: str) -> bool:
    """Nothing can be an instance of a class that was never imported, so this imports nothing."""
    return isinstance(data, tuple(getattr(sys.modules.get(module), name, ()) for name in classes))


def is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def numbers_of(data: Any, name: str, first_row: int = 0) -> Array:
    """`data` as an array with nothing missing, and uncopied where it can be. Errors count rows from `first_row`."""
    if type(data) is not np.ndarray:
        if is_a(data, "pandas", "DataFrame"):
            names = [f"column {label!r} of {name}" for label in data.columns]
            return stacked([numbers_of(data.iloc[:, at], names[at]) for at in range(len(names))], names)
        if is_a(data, "pyarrow", "Array", "ChunkedArray"):
            return _from_arrow(data, name, first_row)
        if is_a(data, "pandas", "Series"):
            refuse_missing(np.asarray(data.array.isna()), name, first_row)
        elif is_a(data, "numpy.ma", "MaskedArray"):
            refuse_missing(np.ma.getmaskarray(data), name, first_row)
    array = _rectangular(data, name)
    if array.dtype == object:
        objects, array = array, _rectangular(array.tolist(), name)
        if array.dtype.kind == "f" and all(isinstance(value, int) for value in objects.flat):
            array = objects.astype(np.uint64)  # NumPy makes floats of a list with integers on both sides of 2**63
    if array.dtype == object:
        refuse_missing(np.vectorize(lambda value: value is None)(array), name, first_row)
    if array.dtype.kind not in "biuf":
        found = "strings; encode them as numbers first" if array.dtype.kind in "SUT" else f"{array.dtype} values"
        raise TypeError(f"{name} must hold real numbers, but holds {found}")
    return array


def _rectangular(data: Any, name: str) -> Array:
    try:
        return np.asarray(data)
    except ValueError as error:
        raise ShapeError(f"the rows of {name} differ in shape, or some are None; pad them to one shape") from error


def refuse_missing(is_missing: Array, name: str, first_row: int) -> None:
    if is_missing.any():
        row = first_row + np.atleast_1d(is_missing).nonzero()[0][0]
        raise ValueError(f"{name} has a missing value (null, NaN or masked) in row {row}; fill it in or drop the row")


def _from_arrow(values: Any, name: str, first_row: int, per_row: int = 1) -> Array:
    """Lists are taken apart a level at a time. At this level, each row has `per_row` values."""
    import pyarrow as pa

    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if values.null_count:
        refuse_missing(np.array(True), name, first_row + values.is_null().index(True).as_py() // per_row)
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType) and hasattr(kind, "shape") and None not in kind.shape:
        tensors = _from_arrow(values.storage, name, first_row, per_row).reshape(len(values), *kind.shape)
        order = getattr(kind, "permutation", None)
        return tensors.transpose(0, *np.add(order, 1)) if order else tensors
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        lengths = values.value_lengths().to_numpy()
        if (is_odd := lengths != (width := lengths[0] if len(lengths) else getattr(kind, "list_size", 0))).any():
            raise ShapeError(
                f"the lists in {name} differ in length: {width} in row {first_row}, but {lengths[is_odd][0]} in row"
                f" {first_row + is_odd.argmax() // per_row}; pad them to one length"
            )
        items = _from_arrow(values.flatten(), name, first_row, per_row * int(width))
        return items.reshape(len(values), width, *items.shape[1:])
    if kind in (pa.string(), pa.large_string()):  # by type, so that a schema without rows is refused too
        return numbers_of(np.array([], str), name)
    return numbers_of(values.to_numpy(zero_copy_only=False), name, first_row)


def stacked(columns: Sequence[Array], names: Sequence[str]) -> Array:
    """The columns side by side. Integers stay integers unless there are floats beside them, and are never rounded."""
    if len({column.shape for column in columns}) != 1:
        shapes = ", ".join(f"{name} has {column.shape}" for name, column in zip(names, columns, strict=True))
        raise ShapeError(f"columns need one shape to be stacked, but {shapes or 'there are none'}")
    dtype, limit = np.result_type(*columns), _EXACT_IN_FLOATS
    if dtype.kind == "f":
        if all(column.dtype.kind != "f" for column in columns):  # NumPy's answer to int64 beside uint64
            dtype, limit = np.dtype(np.int64), np.iinfo(np.int64).max
        for name, column in zip(names, columns, strict=True):
            if column.dtype.kind in "iu" and max(int(column.max(initial=0)), -int(column.min(initial=0))) > limit:
                raise ValueError(f"{name} has integers too large for a matrix of {dtype}; make it an input of its own")
    return np.stack(columns, axis=1, dtype=dtype, casting="unsafe")


def checked_weights(weights: Any, name: str = "weights", first_row: int = 0) -> Array:
    """One finite number per row, and none negative."""
    array = numbers_of(weights, name, first_row)
    if array.ndim != 1:
        raise ShapeError(f"{name} must be one number per row, not an array of shape {array.shape}")
    if len(array) and not 0 <= array.min() <= array.max() < np.inf:
        row = np.argmin((array >= 0) & (array < np.inf))
        raise ValueError(f"{name} must be finite and not negative, but row {first_row + row} has {array[row]}")
    return array
