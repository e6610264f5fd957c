"""How a kernel's work is cut into items."""

from typing import NamedTuple

from containers.kernels.staging import helper


class Grid(NamedTuple):
    """A size, and the blocks that it is cut into. An empty size has one empty block."""

    size: int
    block: int
    blocks: int


def blocks_of(size: int, block: int) -> Grid:
    block = max(block, 1)
    return Grid(size, block, max(ceil_div(size, block), 1))


def cut(size: int, pieces: int, multiple: int = 1) -> Grid:
    """At most `pieces` even blocks, whose length is a multiple of `multiple`."""
    return blocks_of(size, round_up(ceil_div(size, max(pieces, 1)), multiple))


def ceil_div(size: int, block: int) -> int:
    return -(-size // block)


def round_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


@helper
def block_of(grid: Grid, index: int) -> tuple[int, int]:
    """Where a block starts, and its length. `index` wraps around, as the fastest digit of an item's number."""
    start = index % grid.blocks * grid.block
    return start, min(grid.block, grid.size - start)
