"""Rows of a table, by id. A negative id in a gradient stands for no row."""

from containers.kernels.blocks import load, store
from containers.kernels.compiler import Work, kernel
from containers.kernels.machine import CACHE_LINE, VECTOR_BYTES
from containers.kernels.pointers import Matrix, Pointer, at, element, lanes
from containers.kernels.prefetch import LEAD, prefetch, stream
from containers.kernels.staging import helper
from containers.kernels.sums import clear

_BURST = 16  # rows; each is a cache miss, so several must be under way
_MOST_ASKED = 128  # elements of a row; the hardware follows it from there


@helper
def _line(like: Pointer) -> int:
    elements: int = lanes(like) * CACHE_LINE // VECTOR_BYTES
    return elements


@helper
def prefetch_row(row: Pointer, width: int) -> None:
    """Harmless at any address."""
    for column in range(0, min(width, _MOST_ASKED), _line(row)):
        prefetch(row + column)


@helper
def expect_rows(table: Matrix, width: int, ids: Pointer, index: int, start: int, stop: int) -> None:
    """Ask for the rows that are coming, in a loop over `ids` from `start` to `stop` that is now at `index`.

    They go in bursts, since the processor searches for several pages at once only if the requests are close together.
    """
    if (index - start) % _BURST == 0:
        for column in range(0, min(width, _MOST_ASKED), _line(table.data)):
            for coming in range(index if index == start else index + _BURST, min(index + 2 * _BURST, stop)):
                prefetch(element(table, ids[coming], column))


@kernel
def look_up(work: Work, table: Pointer, first: int, held: int, rows: int, width: int, ids: Pointer, y: Matrix) -> None:
    """`table` holds some of the `rows`, and the others give zeros. An item is an id. One that is out of range fails."""
    for item in range(work.start, work.stop):
        expect_rows(Matrix(table + -first * width, width), width, ids, item, work.start, work.stop)
        if not 0 <= ids[item] < rows:
            work.failed[0] = 1
            return
        source, to = table + (ids[item] - first) * width, at(y, item, 0).data
        prefetch_row(at(y, item + LEAD, 0).data, width)
        if not first <= ids[item] < first + held:
            clear(to, width)
            continue
        for column in range(0, width, lanes(table)):
            store(to + column, load(source + column, width - column), width - column)


@kernel
def scatter(work: Work, ids: Pointer, count: int, values: Matrix, width: int, table: Pointer) -> None:
    """The dense gradient. An item is a row of `table`; each task scans all ids, and so needs no lock."""
    clear(table + work.start * width, (work.stop - work.start) * width)
    for index in range(count):
        if work.start <= ids[index] < work.stop:
            for column in range(0, width, lanes(table)):
                total, rest = table + (ids[index] * width + column), width - column
                store(total, load(total, rest) + stream(values, index, column, rest), rest)


@kernel
def chain_duplicates(
    work: Work, ids: Pointer, count: int, slots: Pointer, bits: int, unique: Pointer, links: Pointer
) -> None:
    """Link each row of a gradient to the next with its id, or to -1. `unique` keeps the id of the first of each chain,
    and has -1 for the others. `slots` is a hash table of 2 ** bits."""
    for slot in range(1 << bits):
        slots[slot] = -1
    for index in range(count - 1, -1, -1):
        slot = (ids[index] * 0x2545F4914F6CDD1D >> 64 - bits) & (1 << bits) - 1
        while slots[slot] >= 0 and ids[slots[slot]] != ids[index]:
            slot = (slot + 1) & (1 << bits) - 1
        if slots[slot] >= 0:
            unique[slots[slot]] = -1
        links[index], unique[index], slots[slot] = slots[slot], ids[index], index


@kernel
def chain_by_row(work: Work, ids: Pointer, count: int, heads: Pointer, links: Pointer) -> None:
    """The same links, and for each row of the table the first of its chain, or -1. An item is a row of the table."""
    for row in range(work.start, work.stop):
        heads[row] = -1
    for index in range(count - 1, -1, -1):
        if work.start <= ids[index] < work.stop:
            links[index], heads[ids[index]] = heads[ids[index]], index
