"""How an operation falls apart into independent pieces along the rows of a batch."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from containers.graph.values import Shape, resized

SUMMED = -1  # in place of an output's axis: the pieces' results add up to it
RowAxes = Sequence[int | None]  # for each of some values, the axis along which the rows lie, if any does


class Cut(NamedTuple):
    """Cut these axes of the inputs in proportion, and the pieces give those axes of the outputs, cut likewise."""

    inputs: RowAxes  # None for one that every piece needs whole
    outputs: Sequence[int]


class Shard(NamedTuple):
    """Some of a batch's rows. An axis whose size is a multiple of `rows` has as many elements for each."""

    start: int
    stop: int
    rows: int

    def offset(self, size: int) -> int:
        return size // self.rows * self.start

    def length(self, size: int) -> int:
        return size // self.rows * (self.stop - self.start)

    def shape(self, whole: Shape, axis: int) -> Shape:
        return resized(whole, axis, self.length(whole[axis]))


def apportion(total: int, speeds: Sequence[float]) -> list[tuple[int, int]]:
    """Consecutive ranges in proportion to `speeds`. The first is never empty unless `total` is 0."""
    unit = total / sum(speeds)
    bounds = [math.ceil(round(reached * unit, 6)) for reached in itertools.accumulate(speeds[:-1], initial=0)]
    return list(itertools.pairwise([*bounds, total]))


def first_axis(axes: RowAxes) -> int:
    return next(axis for axis in axes if axis is not None)
