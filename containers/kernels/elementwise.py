"""Operations on each element, over up to three axes of which the last is contiguous."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from containers.kernels.blocks import Block, fill, load, store
from containers.kernels.compiler import Work, kernel
from containers.kernels.grid import Grid, block_of
from containers.kernels.pointers import Pointer, lanes
from containers.kernels.staging import helper

Formula = Callable[[Block, Block, Block], Block]


class Planes(NamedTuple):
    data: Pointer
    plane_step: int
    row_step: int
    column_step: int  # 1, or 0 where it is broadcast


@helper
def _locate(item: int, rows: Grid, columns: Grid) -> tuple[int, int, int, int, int]:
    top, height = block_of(rows, item // columns.blocks)
    left, width = block_of(columns, item)
    return item // (rows.blocks * columns.blocks), top, height, left, width


@helper
def _row(planes: Planes, plane: int, row: int, column: int) -> Pointer:
    return planes.data + (plane * planes.plane_step + row * planes.row_step + column * planes.column_step)


@helper
def _operand(row: Pointer, step: int, column: int, count: int) -> Block:
    return load(row + column, count) if step else fill(row, row[0])


@kernel
def elementwise(
    work: Work, formula: Formula, y: Planes, a: Planes, b: Planes, c: Planes, rows: Grid, columns: Grid
) -> None:
    """y = formula(a, b, c). An item is a block of one plane. `y` may be one of the others."""
    for item in range(work.start, work.stop):
        plane, top, height, left, width = _locate(item, rows, columns)
        for row in range(top, top + height):
            to, first = _row(y, plane, row, left), _row(a, plane, row, left)
            second, third = _row(b, plane, row, left), _row(c, plane, row, left)
            for column in range(0, width, lanes(to)):
                count = width - column
                x = _operand(first, a.column_step, column, count)
                result = formula(
                    x, _operand(second, b.column_step, column, count), _operand(third, c.column_step, column, count)
                )
                store(to + column, result, count)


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
    numbering: tuple[int, ...],
    key: Pointer,
    salt: int,
    threshold: int,
    scale: float,
) -> None:
    """Zero the elements whose bits fall below `threshold`. `numbering` has the first one's position in the batch,
    and the steps from there.
    """
    stream = np.uint64(key[0] ^ salt)
    for item in range(work.start, work.stop):
        plane, top, height, left, width = _locate(item, rows, columns)
        for row in range(top, top + height):
            to, source = _row(y, plane, row, left), _row(x, plane, row, left)
            first = numbering[0] + plane * numbering[1] + row * numbering[2] + left * numbering[3]
            for column in range(width):
                bits = random_bits(stream, np.uint64(first + column * numbering[3]))
                to[column] = source[column * x.column_step] * (scale if bits >= np.uint64(threshold) else 0.0)
