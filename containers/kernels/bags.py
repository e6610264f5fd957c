"""Sums, means and maxima of the rows that each bag of ids names."""

import math
from typing import NamedTuple

from containers.kernels.blocks import fill, load, store, where
from containers.kernels.compiler import Work, kernel
from containers.kernels.pointers import Matrix, Pointer, element, lanes
from containers.kernels.rows import expect_rows
from containers.kernels.staging import helper

SUM, MEAN, MAX = range(3)


class Bags(NamedTuple):
    """Bag i has the ids from `offsets[i]` to the next offset, or to the end. The id `padding` is left out."""

    ids: Pointer
    id_count: int
    offsets: Pointer
    bag_count: int
    padding: int
    mode: int


@helper
def _span(bags: Bags, bag: int) -> tuple[int, int]:
    return bags.offsets[bag], bags.offsets[bag + 1] if bag + 1 < bags.bag_count else bags.id_count


@helper
def _weight(bags: Bags, first: int, stop: int) -> float:
    """What each member counts for: 0 in an empty bag."""
    members = 0
    for index in range(first, stop):
        members += bags.ids[index] != bags.padding
    return 0.0 if members == 0 else 1 / members if bags.mode == MEAN else 1.0


@kernel
def pool_bags(work: Work, table: Matrix, rows: int, width: int, bags: Bags, y: Matrix, winners: Matrix) -> None:
    """An item is a bag. For maxima, `winners` gets each one's place in the bag. Bad offsets or ids fail."""
    for bag in range(work.start, work.stop):
        first, stop = _span(bags, bag)
        if not 0 <= first <= stop <= bags.id_count or (bag == 0 and first > 0):
            work.failed[0] = 1
            return
        for index in range(first, stop):
            expect_rows(table, width, bags.ids, index, bags.offsets[work.start], bags.id_count)
            if not 0 <= bags.ids[index] < rows:
                work.failed[0] = 1
                return
        weight = _weight(bags, first, stop)
        for column in range(0, width, lanes(y.data)):
            count, winner = width - column, fill(y.data, 0)
            total = fill(y.data, -math.inf if bags.mode == MAX and weight > 0 else 0.0)
            for index in range(first, stop):
                if bags.ids[index] != bags.padding:
                    value = load(element(table, bags.ids[index], column), count)
                    if bags.mode == MAX:
                        wins = (value > total) | (value != value)
                        total, winner = where(wins, value, total), where(wins, index - first, winner)
                    else:
                        total += value
            store(element(y, bag, column), total * weight, count)
            if bags.mode == MAX:
                store(element(winners, bag, column), winner, count)


@kernel
def spread_bags(work: Work, dy: Matrix, winners: Matrix, width: int, bags: Bags, values: Matrix) -> None:
    """The gradient of each id's row. An item is a bag."""
    for bag in range(work.start, work.stop):
        first, stop = _span(bags, bag)
        weight = _weight(bags, first, stop)
        for index in range(first, stop):
            for column in range(0, width, lanes(dy.data)):
                slope = load(element(dy, bag, column), width - column) * weight
                if bags.mode == MAX:
                    slope = where(load(element(winners, bag, column), width - column) == index - first, slope, 0)
                store(element(values, index, column), slope, width - column)
