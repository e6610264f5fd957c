"""Where a value lies in memory, while that memory has no address yet."""

import enum
import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from containers.graph.values import DType, Shape, Spec, resized
from containers.kernels.pointers import Matrix, Pointer


class Layout(enum.Enum):
    """What an operation asks of an operand's strides."""

    ANY = enum.auto()
    DENSE = enum.auto()  # contiguous, in C order
    CHANNELS = enum.auto()  # a matrix with axis 1 along its rows, which may be narrowed
    ROWS = enum.auto()  # contiguous along the last axis
    ALIKE = enum.auto()  # in the same axis order as the other operands
    PACKED = enum.auto()  # that, and without gaps


class Region:
    """A stretch of memory that views share."""

    __slots__ = ("nbytes",)

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes


def axis_order(rank: int, channels_last: bool) -> tuple[int, ...]:
    """The axes from outermost to innermost."""
    return (0, *range(2, rank), 1) if channels_last and rank > 2 else tuple(range(rank))


@functools.lru_cache(maxsize=1024)
def dense_strides(shape: Shape, channels_last: bool = False) -> Shape:
    strides, step = [0] * len(shape), 1
    for axis in reversed(axis_order(len(shape), channels_last)):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


class View(NamedTuple):
    """An array within a region. The offset and strides count elements."""

    region: Region
    shape: Shape
    dtype: DType
    strides: Shape
    offset: int = 0

    @classmethod
    def fresh(cls, spec: Spec, channels_last: bool = False) -> View:
        region = Region(math.prod(spec.shape) * spec.dtype.itemsize)
        return cls(region, spec.shape, spec.dtype, dense_strides(spec.shape, channels_last))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def pointer(self) -> Pointer:
        return Pointer(self.dtype, self.region, self.offset)

    @property
    def matrix(self) -> Matrix:
        """For the CHANNELS layout: one row per position, one column per channel."""
        for axis in (*range(len(self.shape) - 1, 1, -1), 0):
            if self.shape[axis] > 1:
                return Matrix(self.pointer, self.strides[axis])
        return Matrix(self.pointer, self.shape[1])

    @property
    def rows(self) -> int:
        """The height of `matrix`."""
        return self.shape[0] * math.prod(self.shape[2:])

    def narrow(self, axis: int, start: int, length: int) -> View:
        shape = resized(self.shape, axis, length)
        return View(self.region, shape, self.dtype, self.strides, self.offset + start * self.strides[axis])

    def permute(self, axes: Sequence[int]) -> View:
        shape, strides = tuple(self.shape[a] for a in axes), tuple(self.strides[a] for a in axes)
        return View(self.region, shape, self.dtype, strides, self.offset)

    def reshape(self, shape: Shape) -> View | None:
        """The same elements in C order under another shape, if strides can express that."""
        if self.size <= 1:
            return self._replace(shape=shape, strides=dense_strides(shape))
        runs, strides = _runs(self._axes(False)), []
        left, step = runs.pop()
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, step = runs.pop()
            if left % size:
                return None
            strides.append(step)
            left, step = left // size, step * size
        return self._replace(shape=shape, strides=tuple(reversed(strides)))

    def coincides(self, other: View) -> bool:
        """Whether two views of one shape have every element in the same place."""
        if not self.size:
            return True
        steps = zip(self.shape, self.strides, other.strides, strict=True)
        return (self.region, self.offset) == (other.region, other.offset) and all(n == 1 or a == b for n, a, b in steps)

    def has_order(self, channels_last: bool) -> bool:
        strides = [stride for size, stride in self._axes(channels_last) if size > 1 and stride]
        return all(outer > inner for outer, inner in itertools.pairwise(strides))

    def fits(self, layout: Layout, channels_last: bool) -> bool:
        is_images = layout is Layout.CHANNELS or (layout in (Layout.ALIKE, Layout.PACKED) and channels_last)
        if layout is Layout.ANY or self.strides == dense_strides(self.shape, is_images) or self.size <= 1:
            return True
        if layout is Layout.ALIKE:
            return self.has_order(channels_last)
        if layout is Layout.ROWS:
            return self.shape[-1] == 1 or self.strides[-1] == 1
        if layout is not Layout.CHANNELS or len(self.shape) < 2:
            return _runs(self._axes(is_images)) == [(self.size, 1)]
        return (self.shape[1] == 1 or self.strides[1] == 1) and len(_runs(self._axes(True, without=1))) <= 1

    def _axes(self, channels_last: bool, without: int | None = None) -> list[tuple[int, int]]:
        order = axis_order(len(self.shape), channels_last)
        return [(self.shape[axis], self.strides[axis]) for axis in order if axis != without]


def _runs(axes: list[tuple[int, int]]) -> list[tuple[int, int]]:
    return [(size, strides[0]) for size, strides in coalesce([(size, (stride,)) for size, stride in axes])]


def coalesce(axes: list[tuple[int, Shape]]) -> list[tuple[int, Shape]]:
    """Given each axis's size and its strides in several arrays, merge the neighbours that all walk as one axis."""
    merged: list[tuple[int, Shape]] = []
    for size, strides in axes:
        if size == 1:
            continue
        if merged and all(outer == size * inner for outer, inner in zip(merged[-1][1], strides, strict=True)):
            merged[-1] = (merged[-1][0] * size, strides)
        else:
            merged.append((size, strides))
    return merged


def pointer_of(view: View | None, dtype: DType) -> Pointer:
    """The pointer for an operand that may be absent."""
    return view.pointer if view else Pointer(dtype)


def matrix_of(view: View | None, dtype: DType) -> Matrix:
    return view.matrix if view else Matrix(Pointer(dtype), 0)
