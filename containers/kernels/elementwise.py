"""Operations on each element, over up to three axes of which the last is contiguous."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from containers.kernels.blocks import Block, load, magnitude, nearest_integer, power_of_two, store, where
from containers.kernels.compiler import Work, kernel
from containers.kernels.finish import gated, relu
from containers.kernels.grid import Grid, block_of
from containers.kernels.pointers import Pointer, is_single, lanes
from containers.kernels.staging import helper

Formula = Callable[[Block, Block], Block]


class Planes(NamedTuple):
    data: Pointer
    plane_step: int
    row_step: int


@helper
def _locate(item: int, rows: Grid, columns: Grid) -> tuple[int, int, int, int, int]:
    top, height = block_of(rows, item // columns.blocks)
    left, width = block_of(columns, item)
    return item // (rows.blocks * columns.blocks), top, height, left, width


@helper
def _row(planes: Planes, plane: int, row: int, column: int) -> Pointer:
    return planes.data + (plane * planes.plane_step + row * planes.row_step + column)


@kernel
def elementwise(work: Work, formula: Formula, y: Planes, a: Planes, b: Planes, rows: Grid, columns: Grid) -> None:
    """y = formula(a, b). An item is a block of one plane. `y` may be `a` or `b`."""
    for item in range(work.start, work.stop):
        plane, top, height, left, width = _locate(item, rows, columns)
        for row in range(top, top + height):
            to, first, second = _row(y, plane, row, left), _row(a, plane, row, left), _row(b, plane, row, left)
            for column in range(0, width, lanes(to)):
                count = width - column
                store(to + column, formula(load(first + column, count), load(second + column, count)), count)


_LN2_HIGH = 0.693359375  # so few bits that a whole multiple of it is exact
_LN2_LOW = -2.1219444005469058e-4


@helper
def exp_parts(x: Block) -> tuple[Block, Block]:
    """A power of two `p` and a small `f` with exp(x) = p + p * f, for x <= 0. Below the normal range both are 0."""
    lowest = -87.0 if is_single(x) else -708.0
    exponent = nearest_integer(x * (1 / math.log(2)))
    rest = x - exponent * _LN2_HIGH - exponent * _LN2_LOW
    series = rest * 0 + 1
    for term in range(7 if is_single(x) else 13, 1, -1):
        series = series * (rest * (1 / term)) + 1
    return where(x < lowest, 0, power_of_two(exponent)), where(x < lowest, 0, series * rest)


@helper
def add(a: Block, b: Block) -> Block:
    return a + b


@helper
def rectify(x: Block, _: Block) -> Block:
    return relu(x)


@helper
def rectify_gradient(dy: Block, y: Block) -> Block:
    return gated(dy, y)


@helper
def tanh(x: Block, _: Block) -> Block:
    power, fraction = exp_parts(magnitude(x) * -2)
    shortfall = (1 - power) - power * fraction  # 1 - exp(-2|x|), with no cancellation near zero
    size = shortfall / (2 - shortfall)
    return where(x < 0, 0 - size, size)


@helper
def tanh_gradient(dy: Block, y: Block) -> Block:
    return dy * (1 - y * y)


@helper
def random_bits(key: Any, position: Any) -> Any:
    """53 random bits for each unsigned `position`: SplitMix64, which needs no state. NumPy and kernels share it."""
    mixed = key + position * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)


@kernel
def dropout(
    work: Work,
    y: Planes,
    x: Planes,
    rows: Grid,
    columns: Grid,
    numbering: tuple[int, int, int],
    key: Pointer,
    salt: int,
    threshold: int,
    scale: float,
) -> None:
    """Zero the elements whose bits fall below `threshold`. `numbering` gives each its position in C order."""
    stream = np.uint64(key[0] ^ salt)
    for item in range(work.start, work.stop):
        plane, top, height, left, width = _locate(item, rows, columns)
        for row in range(top, top + height):
            to, source = _row(y, plane, row, left), _row(x, plane, row, left)
            first = plane * numbering[0] + row * numbering[1] + left * numbering[2]
            for column in range(width):
                bits = random_bits(stream, np.uint64(first + column * numbering[2]))
                to[column] = source[column] * (scale if bits >= np.uint64(threshold) else 0.0)
