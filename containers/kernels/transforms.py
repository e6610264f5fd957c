"""Winograd's transforms: their matrices, and straight-line vector code generated from them."""

import functools
from typing import NamedTuple

import numpy as np

from containers.kernels.blocks import transfer
from containers.kernels.compiler import routine
from containers.kernels.deferred import kinds
from containers.kernels.pointers import WORD, Matrix, lanes
from containers.kernels.staging import Builder, Instruction, Operand, Static, primitive

Coefficients = tuple[tuple[float, ...], ...]

# Where polynomials are evaluated, besides 0 and infinity, each with its negative. Points on both sides of 1 keep the
# rounding error low, and short binary fractions are exact.
_POINTS = {4: (1.0,), 6: (0.625, 1.5), 8: (0.5, 1.0, 2.0)}
TILE_SIZES = tuple(_POINTS)


class Scheme(NamedTuple):
    """Each transform as its matrices for the two axes. The last two are the adjoints of the two before."""

    data: Static
    result: Static
    filters: Static
    result_gradient: Static
    filter_gradient: Static


def _axis_matrices(taps: int, tile: int) -> list[Coefficients]:
    """Cook and Toom's construction of a correlation from `tile` products."""
    if taps == 1:
        return [((1.0,),)] * len(Scheme._fields)
    points = [0.0, *(sign * point for point in _POINTS[tile] for sign in (1, -1))]

    def evaluate(terms: int) -> np.ndarray[tuple[int, ...], np.dtype[np.float64]]:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    data = np.linalg.inv(evaluate(tile)).T
    data[abs(data) < 1e-12] = 0
    # Moving a factor of each row into the filters leaves a 1 in every row of the transform that runs most.
    factors = np.array([[row[row.nonzero()][-1]] for row in data])
    data, filters, result = (data / factors).round(12), evaluate(taps) * factors, evaluate(tile - taps + 1).T
    return [tuple(map(tuple, matrix.tolist())) for matrix in (data, result, filters, result.T, filters.T)]


@functools.cache
def scheme_for(taps_down: int, taps_across: int, tile: int) -> Scheme:
    pairs = zip(_axis_matrices(taps_down, tile), _axis_matrices(taps_across, tile), strict=True)
    return Scheme(*map(Static, pairs))


def _apply(builder: Builder, matrix: Coefficients, vectors: list[Instruction]) -> list[Instruction]:
    """matrix @ vectors. A point and its negative give rows, or columns, that differ only in signs, and share sums."""
    coefficients, vectors = np.array(matrix), list(vectors)

    @functools.cache
    def combine(terms: tuple[tuple[float, int], ...]) -> Instruction:
        total = None
        for factor, index in sorted(terms, key=lambda term: term[0] != 1):
            vector = vectors[index]
            term = builder.fmul(vector, vector.type([factor] * vector.type.count), flags=["contract"])
            total = term if total is None else builder.fadd(total, term, flags=["contract"])
        return total

    def mirrored(first: int, of: np.ndarray[tuple[int, ...], np.dtype[np.float64]]) -> bool:
        return 0 < first < len(of) - 1 and first % 2 == 1 and np.allclose(abs(of[first]), abs(of[first + 1]), 1e-13, 0)

    for left in range(len(vectors)):
        if mirrored(left, coefficients.T):
            a, b = vectors[left : left + 2]
            vectors[left : left + 2] = builder.fadd(a, b, flags=["contract"]), builder.fsub(a, b, flags=["contract"])
            same = coefficients[:, left] * coefficients[:, left + 1] > 0
            coefficients[:, left : left + 2] = coefficients[:, [left]] * np.stack([same, ~same], 1)

    def part(row: int, chosen: np.ndarray[tuple[int, ...], np.dtype[np.bool_]]) -> Instruction:
        return combine(tuple((float(coefficients[row, i]), int(i)) for i in np.flatnonzero(chosen)))

    results: list[Instruction] = []
    while (row := len(results)) < len(coefficients):
        agreement = coefficients[row] * coefficients[min(row + 1, len(coefficients) - 1)]
        if mirrored(row, coefficients) and agreement.min() < 0 < agreement.max():
            even, odd = part(row, agreement > 0), part(row, agreement < 0)
            results += [builder.fadd(even, odd, flags=["contract"]), builder.fsub(even, odd, flags=["contract"])]
        else:
            results.append(part(row, coefficients[row] != 0))
    return results


@primitive()
def _transform_vectors(
    builder: Builder,
    matrices: Operand,
    source: Operand,
    source_step: Operand,
    line: Operand,
    to: Operand,
    step: Operand,
) -> None:
    down, across = matrices.type.value
    rows = []
    for row in range(len(down[0])):
        start = Operand(builder.gep(source.value, [builder.mul(line.value, WORD(row))]), source.type)
        vectors = transfer(builder, kinds.BlockType(source.type.dtype, len(across[0])), start, source_step, None)
        rows.append(_apply(builder, across, vectors))
    line_step = Operand(builder.mul(step.value, WORD(len(across))), step.type)
    for index, column in enumerate(zip(*rows, strict=True)):
        start = Operand(builder.gep(to.value, [builder.mul(step.value, WORD(index))]), to.type)
        results = _apply(builder, down, list(column))
        transfer(builder, kinds.BlockType(to.type.dtype, len(down)), start, line_step, None, results)


@routine
def transform(matrices: Static, source: Matrix, line: int, to: Matrix, channels: int) -> None:
    """Transform a tile with one row per position, whose lines start `line` rows apart in `source`.

    Rows are read and written to a whole vector.
    """
    for channel in range(0, channels, lanes(to.data)):
        _transform_vectors(
            matrices, source.data + channel, source.pitch, line * source.pitch, to.data + channel, to.pitch
        )
