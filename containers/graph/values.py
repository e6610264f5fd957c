"""What flows along a graph's edges."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type DType = np.dtype[Any]
type Shape = tuple[int, ...]  # while a model is being built, a `Size` may stand in for an int
type Axes = tuple[str | None, ...]  # their names

HOST = "cpu"  # as a device
INT64, FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)
KERNEL_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))


class Spec(NamedTuple):
    shape: Shape
    dtype: DType

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


TOKEN = Spec((0,), np.dtype(np.uint8))  # carries no data, only the fact that its producer has run
OPAQUE = Spec((), np.dtype(object))  # one Python object, which never leaves its process


class Value:
    """An array that a graph will compute. Values are equal only to themselves, and do not know their producer."""

    __slots__ = ("axes", "dtype", "shape")

    def __init__(self, shape: Shape, dtype: DType, axes: Axes | None = None) -> None:
        self.shape, self.dtype, self.axes = shape, dtype, axes

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
