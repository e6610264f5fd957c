"""Arrays on their way between processes."""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

_UNSHARED = (lambda entry: sys.getrefcount(entry[1]))((0, np.empty(0)))  # the count for what only a tuple holds


def is_unused(entry: tuple[Any, Array]) -> bool:
    """Whether only this tuple refers to its array, as every view of that would."""
    return sys.getrefcount(entry[1]) == _UNSHARED


class Form(NamedTuple):
    """An array's shape, dtype and axis order, without the gaps that it has as a slice of another."""

    shape: tuple[int, ...]  # outermost axis first
    dtype: np.dtype[Any]
    axes: tuple[int, ...]  # the transposition back

    @classmethod
    def of(cls, array: Array) -> Form:
        order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
        return cls(tuple(array.shape[axis] for axis in order), array.dtype, tuple(map(order.index, range(array.ndim))))

    def over(self, memory: Array, offset: int = 0) -> Array:
        return np.ndarray(self.shape, self.dtype, memory, offset).transpose(self.axes)

    def empty(self) -> Array:
        return np.empty(self.shape, self.dtype).transpose(self.axes)


type Packed = tuple[Form, Array]


def pack(array: Array) -> Packed:
    """A contiguous array for the wire, on which a view with gaps or in another order is many times slower."""
    form = Form.of(array)
    return form, array.transpose(np.argsort(form.axes)).ravel()  # not order "K": it differs on broadcast axes


def unpack(packed: Packed) -> Array:
    form, memory = packed
    return form.over(np.require(memory, requirements="A"))
