"""The forms in which a backward pass leaves gradients."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from containers.graph.values import Array, DType, Shape

if TYPE_CHECKING:
    from containers.graph.stored import Parameter


class BlockLayout:
    """The order in which the dense gradients of some parameters lie in one array."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.parameters = tuple(parameters)
        self.sizes = tuple(math.prod(parameter.shape) for parameter in parameters)

    @functools.cached_property
    def starts(self) -> dict[Parameter, int]:
        return dict(zip(self.parameters, itertools.accumulate(self.sizes, initial=0), strict=False))


class GradientBlock(NamedTuple):
    """Many gradients as one array, so that a model of a thousand parameters costs the interpreter no more than one."""

    array: Array
    layout: BlockLayout

    def view_for(self, parameter: Parameter) -> Array:
        start = self.layout.starts[parameter]
        return self.array[start : start + math.prod(parameter.shape)].reshape(parameter.shape)


def common_block(parameters: Sequence[Parameter]) -> GradientBlock | None:
    """The first block that any of them has its gradient in, if all of its members still have theirs there."""
    block = next((p.held_gradient for p in parameters if isinstance(p.held_gradient, GradientBlock)), None)
    if block and [p for p in block.layout.parameters if p.held_gradient is not block]:
        return None
    return block


@dataclass(frozen=True, eq=False)
class SparseGradient:
    """Row i of `values` adds to row `rows[i]` of the gradient, or to none if that is negative. Rows may repeat.

    `np.asarray` makes it dense.
    """

    rows: Array
    values: Array
    shape: Shape

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    def astype(self, dtype: DType) -> SparseGradient:
        return SparseGradient(self.rows, self.values.astype(dtype), self.shape)

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        dense = np.zeros(self.shape, dtype or self.dtype)
        np.add.at(dense, self.rows[self.rows >= 0], self.values[self.rows >= 0])
        return dense

    def __add__(self, other: Any) -> SparseGradient | Array:
        if not isinstance(other, SparseGradient):
            return np.asarray(np.asarray(self) + other)
        rows, values = np.concatenate([self.rows, other.rows]), np.concatenate([self.values, other.values])
        return SparseGradient(rows, values, self.shape)

    def __mul__(self, factor: float) -> SparseGradient:
        return SparseGradient(self.rows, self.values * factor, self.shape)
