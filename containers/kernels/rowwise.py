"""Operations along each row of a matrix, in a few passes while it is in the first cache."""

import math
from collections.abc import Callable

from containers.kernels.blocks import Block, fill, lane_max, lane_numbers, lane_sum, load, store, where
from containers.kernels.compiler import Work, kernel
from containers.kernels.functions import exp
from containers.kernels.grid import Grid, block_of
from containers.kernels.pointers import Matrix, Pointer, element, lanes
from containers.kernels.staging import helper
from containers.kernels.sums import add_to, clear

# Given the result, two operands, the width and a setting.
RowFormula = Callable[[Pointer, Pointer, Pointer, int, float], None]


@kernel
def rowwise(work: Work, formula: RowFormula, y: Matrix, a: Matrix, b: Matrix, width: int, setting: float) -> None:
    """An item is a row."""
    for row in range(work.start, work.stop):
        formula(element(y, row, 0), element(a, row, 0), element(b, row, 0), width, setting)


@helper
def _within(like: Pointer, count: int) -> Block:
    return lane_numbers(like) < count


@helper
def _dot(a: Pointer, b: Pointer, width: int) -> float:
    total = fill(a, 0)
    for column in range(0, width, lanes(a)):
        total += load(a + column, width - column) * load(b + column, width - column)
    return float(lane_sum(total))


@helper
def row_sum(x: Pointer, width: int) -> float:
    """Each stretch is added up in single vectors, and the stretches in double precision."""
    total = 0.0
    for start in range(0, width, _STRETCH):
        partial = fill(x, 0)
        for column in range(start, min(start + _STRETCH, width), lanes(x)):
            partial += load(x + column, width - column)
        total += lane_sum(partial)
    return total


_STRETCH = 1024


@helper
def store_odds(to: Pointer, scores: Pointer, width: int) -> tuple[float, float]:
    """Store exp(scores - peak), and return the peak and their sum."""
    highest, total = fill(scores, -math.inf), fill(scores, 0)
    for column in range(0, width, lanes(to)):
        value = where(_within(to, width - column), load(scores + column, width - column), -math.inf)
        highest = where(value > highest, value, highest)
    peak = lane_max(highest)
    for column in range(0, width, lanes(to)):
        odds = where(_within(to, width - column), exp(load(scores + column, width - column) - peak), 0)
        store(to + column, odds, width - column)
        total += odds
    return float(peak), float(lane_sum(total))


@helper
def store_scaled(to: Pointer, x: Pointer, width: int, factor: float) -> None:
    for column in range(0, width, lanes(to)):
        store(to + column, load(x + column, width - column) * factor, width - column)


@helper
def softmax(y: Pointer, x: Pointer, _: Pointer, width: int, setting: float) -> None:
    store_scaled(y, y, width, 1 / store_odds(y, x, width)[1])


@helper
def masked_softmax(y: Pointer, x: Pointer, _: Pointer, width: int, setting: float) -> None:
    column = 0
    while column < width and x[column] == -math.inf:
        column += 1
    if column < width:
        softmax(y, x, x, width, setting)
    else:
        clear(y, width)


@helper
def softmax_gradient(dx: Pointer, dy: Pointer, y: Pointer, width: int, setting: float) -> None:
    along = _dot(dy, y, width)
    for column in range(0, width, lanes(y)):
        count = width - column
        store(dx + column, load(y + column, count) * (load(dy + column, count) - along), count)


@helper
def log_softmax(y: Pointer, x: Pointer, _: Pointer, width: int, setting: float) -> None:
    peak, total = store_odds(y, x, width)
    offset = math.log(total)
    if total < 1.5:  # one score stands out, and its 1 has rounded away digits of the others' sum
        others = fill(y, 0)
        for column in range(0, width, lanes(y)):
            odds = load(y + column, width - column)
            others += where(odds < 1, odds, 0)
        offset = math.log1p(float(lane_sum(others)))
    for column in range(0, width, lanes(y)):
        store(y + column, load(x + column, width - column) - peak - offset, width - column)


@helper
def log_softmax_gradient(dx: Pointer, dy: Pointer, y: Pointer, width: int, setting: float) -> None:
    total = row_sum(dy, width)
    for column in range(0, width, lanes(y)):
        count = width - column
        store(dx + column, load(dy + column, count) - exp(load(y + column, count)) * total, count)


@helper
def unit(y: Pointer, x: Pointer, _: Pointer, width: int, shortest: float) -> None:
    length = math.sqrt(_dot(x, x, width))
    store_scaled(y, x, width, 1 / (shortest if length < shortest else length))


@helper
def unit_gradient(dx: Pointer, dy: Pointer, x: Pointer, width: int, shortest: float) -> None:
    length = math.sqrt(_dot(x, x, width))
    along, inverse = (0.0, 1 / shortest) if length < shortest else (_dot(dy, x, width) / (length * length), 1 / length)
    for column in range(0, width, lanes(x)):
        count = width - column
        store(dx + column, (load(dy + column, count) - load(x + column, count) * along) * inverse, count)


@kernel
def row_sums(work: Work, x: Pointer, width: int, y: Pointer) -> None:
    for row in range(work.start, work.stop):
        y[row] = row_sum(x + row * width, width)


@helper
def _load_or(pointer: Pointer, column: int, count: int, otherwise: float) -> Block:
    return load(pointer + column, count) if pointer else fill(pointer, otherwise)


@kernel
def layer_norm(
    work: Work, x: Matrix, weight: Pointer, bias: Pointer, width: int, epsilon: float, y: Matrix, moments: Matrix
) -> None:
    """An item is a row. `moments` gets its mean and inverse deviation."""
    for row in range(work.start, work.stop):
        source, squares = element(x, row, 0), fill(x.data, 0)
        mean = row_sum(source, width) / width
        for column in range(0, width, lanes(source)):
            offset = where(_within(source, width - column), load(source + column, width - column) - mean, 0)
            squares += offset * offset
        inverse = 1 / math.sqrt(lane_sum(squares) / width + epsilon)
        element(moments, row, 0)[0], element(moments, row, 1)[0] = mean, inverse
        for column in range(0, width, lanes(source)):
            count = width - column
            standard = (load(source + column, count) - mean) * inverse
            store(
                element(y, row, column),
                standard * _load_or(weight, column, count, 1.0) + _load_or(bias, column, count, 0.0),
                count,
            )


@kernel
def layer_norm_gradient(
    work: Work,
    dy: Matrix,
    x: Matrix,
    moments: Matrix,
    weight: Pointer,
    rows: Grid,
    width: int,
    dx: Matrix,
    shares: Matrix,
) -> None:
    """An item is a block of rows, and gets a row of `shares`: the gradient of the weight, then that of the bias."""
    for item in range(work.start, work.stop):
        (top, height), share = block_of(rows, item), element(shares, item, 0)
        clear(share, 2 * width)
        for row in range(top, top + height):
            mean, inverse = element(moments, row, 0)[0], element(moments, row, 1)[0]
            plain, weighted = fill(share, 0), fill(share, 0)
            for column in range(0, width, lanes(share)):
                count = width - column
                slope, standard = (
                    load(element(dy, row, column), count),
                    (load(element(x, row, column), count) - mean) * inverse,
                )
                add_to(share + column, slope * standard, count)
                add_to(share + (width + column), slope, count)
                slope *= _load_or(weight, column, count, 1.0)
                plain, weighted = plain + slope, weighted + slope * standard
            level, tilt = lane_sum(plain) / width, lane_sum(weighted) / width * inverse
            for column in range(0, width, lanes(share)):
                count = width - column
                slope = load(element(dy, row, column), count) * _load_or(weight, column, count, 1.0)
                store(
                    element(dx, row, column),
                    (slope - level - (load(element(x, row, column), count) - mean) * tilt) * inverse,
                    count,
                )
