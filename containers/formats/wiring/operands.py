"""What flows through a graph while it is imported."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from containers.graph.sizes import Size
from containers.graph.values import INT64, Array, DType, Shape
from containers.modules.symbols import Symbol

LARGEST_CONSTANT = 2 << 30  # bytes, of one that the file describes and does not hold


class Unsupported(Exception):
    """Why a node cannot be imported."""


@dataclass(frozen=True, eq=False)
class Source:
    """An array of the model's state. All that is made from one source is tied."""

    name: str
    array: Array
    requires_grad: bool
    is_buffer: bool


@dataclass(frozen=True)
class Held:
    """A weight, perhaps transposed to `order` and then given another `shape`, as a layer may want to store it."""

    source: Source
    order: Shape
    shape: Shape

    @classmethod
    def of(cls, name: str, array: Array, requires_grad: bool = True, is_buffer: bool = False) -> Held:
        return cls(Source(name, array, requires_grad, is_buffer), tuple(range(array.ndim)), array.shape)

    @property
    def dtype(self) -> DType:
        return self.source.array.dtype

    @property
    def turned_shape(self) -> Shape:
        return tuple(self.source.array.shape[axis] for axis in self.order)

    @property
    def array(self) -> Array:
        return self.source.array.transpose(self.order).reshape(self.shape)

    def permuted(self, order: Shape) -> Held | None:
        if self.shape != self.turned_shape:
            return None
        return replace(self, order=tuple(self.order[a] for a in order), shape=tuple(self.shape[a] for a in order))


type Operand = Symbol | Held | Array


def rank_of(x: Operand | float) -> int:
    return 0 if isinstance(x, int | float) else len(x.shape)


def dtype_of(x: Operand) -> DType:
    return INT64 if x.dtype == object else x.dtype


def has_sizes(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype == object


def sizes_array(sizes: Iterable[Any]) -> Array:
    """A vector of sizes, known or not."""
    return settled(np.array(list(sizes), object))


def settled(array: Array) -> Array:
    return array if any(isinstance(size, Size) for size in array.flat) else array.astype(INT64)


def known(x: Operand, what: str) -> Array:
    """The numbers of an operand that serves as a setting. They may include unknown sizes."""
    if isinstance(x, Symbol):
        raise Unsupported(f"{what} must be constant, but depends on the model's input")
    return x.array if isinstance(x, Held) else np.asarray(x)


def numbers(x: Operand, what: str) -> list[Any]:
    """As `known`, but flat, and with no unknown size."""
    if has_sizes(array := known(x, what)):
        raise Unsupported(f"{what} must be constant, but depends on the input's size: {array.tolist()}")
    return list(array.ravel().tolist())


def number(x: Operand, what: str) -> Any:
    if len(found := numbers(x, what)) != 1:
        raise Unsupported(f"{what} must be one number, but has {len(found)}")
    return found[0]


def within(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Unsupported(f"axis {axis} is out of range for {rank} axes")
    return int(axis) % rank


def require_sane(shape: Iterable[Any], dtype: DType, limit: int = LARGEST_CONSTANT) -> None:
    sizes = [int(size) for size in shape if not isinstance(size, Size)]
    if any(size < 0 for size in sizes) or math.prod(filter(None, sizes)) * dtype.itemsize > limit:
        raise Unsupported(f"a tensor of shape {tuple(shape)} has an absurd size")
