"""Rows of a table, by id. A negative id in a gradient stands for no row."""

from llvmlite import ir

from containers.kernels.blocks import INT, llvm_call, load, store
from containers.kernels.compiler import Work, kernel
from containers.kernels.machine import CACHE_LINE
from containers.kernels.pointers import Matrix, Pointer, at, lanes, padded
from containers.kernels.staging import Builder, Operand, helper, primitive
from containers.kernels.sums import clear

AHEAD = 12  # rows; each is a cache miss, so several must be under way
_LINE_VECTORS = CACHE_LINE // 8  # a line holds at least this many elements


@primitive()
def _prefetch(builder: Builder, pointer: Operand) -> None:
    address = builder.bitcast(pointer.value, ir.IntType(8).as_pointer())
    llvm_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT(0), INT(3), INT(1))


@helper
def prefetch_row(row: Pointer, width: int) -> None:
    """Harmless at any address."""
    for column in range(0, min(padded(width, row), 128), _LINE_VECTORS):
        _prefetch(row + column)


@helper
def add_row(total: Pointer, row: Pointer, width: int) -> None:
    for column in range(0, width, lanes(row)):
        store(total + column, load(total + column, width - column) + load(row + column, width - column), width - column)


@kernel
def look_up(work: Work, table: Pointer, rows: int, width: int, ids: Pointer, y: Matrix) -> None:
    """An item is an id. One that is out of range fails, and is not followed."""
    for item in range(work.start, work.stop):
        prefetch_row(table + ids[min(item + AHEAD, work.stop - 1)] * width, width)
        if not 0 <= ids[item] < rows:
            work.failed[0] = 1
            return
        source, to = table + ids[item] * width, at(y, item, 0).data
        for column in range(0, width, lanes(table)):
            store(to + column, load(source + column, width - column), width - column)


@kernel
def scatter(work: Work, ids: Pointer, count: int, values: Matrix, width: int, table: Pointer) -> None:
    """The dense gradient. An item is a row of `table`; each task scans all ids, and so needs no lock."""
    clear(table + work.start * width, (work.stop - work.start) * width)
    for index in range(count):
        if work.start <= ids[index] < work.stop:
            add_row(table + ids[index] * width, at(values, index, 0).data, width)


@kernel
def merge_duplicates(
    work: Work,
    ids: Pointer,
    count: int,
    values: Matrix,
    width: int,
    slots: Pointer,
    bits: int,
    unique: Pointer,
    sums: Pointer,
) -> None:
    """Add each row to the first with its id, and give the later ones id -1. `slots` is a hash table of 2 ** bits."""
    for slot in range(1 << bits):
        slots[slot] = -1
    for index in range(count):
        slot = (ids[index] * 0x2545F4914F6CDD1D >> 64 - bits) & (1 << bits) - 1
        while slots[slot] >= 0 and ids[slots[slot]] != ids[index]:
            slot = (slot + 1) & (1 << bits) - 1
        unique[index] = -1
        if slots[slot] < 0:
            slots[slot], unique[index] = index, ids[index]
            clear(sums + index * width, width)
        add_row(sums + slots[slot] * width, at(values, index, 0).data, width)
