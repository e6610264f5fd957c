"""Convolutions of any stride, dilation and groups, as products on channels-last images.

Windows are gathered a strip at a time, so that they are still in cache when the product reads them.
"""

from containers.kernels.compiler import Work, kernel
from containers.kernels.copy import copy_matrix
from containers.kernels.filters import Groups, group_panels
from containers.kernels.finish import Finish, finish_at, instalment, no_finish
from containers.kernels.grid import Grid, block_of
from containers.kernels.matmul import pack, panels_at
from containers.kernels.pointers import Matrix, Pointer, Strided, at, is_same, pointer_like, transposed, upright
from containers.kernels.staging import helper
from containers.kernels.sums import clear
from containers.kernels.tiles import STRIP, multiply
from containers.kernels.windows import Images, Sweep, from_channel, gather, is_pointwise


@kernel
def convolve(
    work: Work,
    x: Images,
    down: Sweep,
    across: Sweep,
    packed: Pointer,
    groups: Groups,
    y: Matrix,
    pixels: Grid,
    columns: Grid,
    pitch: int,
    finish: Finish,
) -> None:
    """An item is a strip of output pixels, a group and a block of its outputs. Scratch: a strip of that pitch."""
    taps, strip = down.size * across.size, pointer_like(packed, work.scratch)
    in_place = is_pointwise(x, down, across) and not x.normalizer.table.data
    for item in range(work.start, work.stop):
        column, width = block_of(columns, item)
        group = item // columns.blocks % groups.number
        first, count = block_of(pixels, item // (columns.blocks * groups.number))
        source = from_channel(x, group * groups.inputs)
        windows = at(source.pixels, first, 0) if in_place else Matrix(strip, pitch)
        if not in_place and (column == 0 or item == work.start):
            gather(source, down, across, first, count, groups.inputs, windows)
        filters, channel = group_panels(packed, groups, taps, group, 0, column), group * groups.outputs + column
        result, ending = at(y, first, channel), finish_at(finish, first, channel)
        multiply(upright(windows), filters, result, count, width, taps * groups.inputs, ending)


@kernel
def filter_gradient(
    work: Work,
    x: Images,
    down: Sweep,
    across: Sweep,
    dy: Matrix,
    groups: Groups,
    shares: Matrix,
    pixels: Grid,
    columns: Grid,
    batch: int,
    pitch: int,
) -> None:
    """An item is a share of the pixels, a group and a block of its outputs; it sums `batch` pixels at a time.

    `shares` gets one matrix per share and group. Scratch: `batch` windows of that pitch, and their gradients.
    """
    rows, windows = down.size * across.size * groups.inputs, Matrix(pointer_like(dy.data, work.scratch), pitch)
    for item in range(work.start, work.stop):
        column, width = block_of(columns, item)
        group = item // columns.blocks % groups.number
        first, length = block_of(pixels, item // (columns.blocks * groups.number))
        total = at(shares, item // columns.blocks * rows, column)
        for done in range(0, max(length, 1), batch):
            count = min(batch, length - done)
            gather(from_channel(x, group * groups.inputs), down, across, first + done, count, groups.inputs, windows)
            slopes = panels_at(windows.data + batch * pitch, count, width)
            pack(Strided(at(dy, first + done, group * groups.outputs + column).data, dy.pitch, 1), slopes, count, width)
            for row in range(0, rows, STRIP):
                part = at(total, row, 0)
                ending = instalment(no_finish(dy.data), part, done == 0, False)
                multiply(transposed(at(windows, 0, row)), slopes, part, min(STRIP, rows - row), width, count, ending)


@helper
def begin_sum(total: Matrix, addend: Matrix, rows: int, columns: int) -> None:
    """Start `total` at `addend`, which may be absent, or `total` itself."""
    if not addend.data:
        for row in range(rows):
            clear(total.data + row * total.pitch, columns)
    elif not is_same(addend.data, total.data):
        copy_matrix(Strided(addend.data, addend.pitch, 1), total, rows, columns)


@helper
def tap_reach(
    dy: Matrix, down: Sweep, across: Sweep, image: int, y: int, tap: int, line: Matrix, width: int
) -> tuple[Matrix, Matrix, int]:
    """The outputs whose windows have that tap in input row `y`, the pixels of `line` under it, and their number."""
    row, misfit = divmod(y + down.padding - tap // across.size * down.dilation, down.stride)
    left = tap % across.size * across.dilation - across.padding
    first = max(0, -(left // across.stride))
    count = min(across.positions, (width - 1 - left) // across.stride + 1) - first
    source = at(dy, (image * down.positions + row) * across.positions + first, 0)
    reached = Matrix(at(line, left + first * across.stride, 0).data, across.stride * line.pitch)
    return source, reached, 0 if misfit or not 0 <= row < down.positions else count


@kernel
def spread(
    work: Work, dy: Matrix, down: Sweep, across: Sweep, packed: Pointer, groups: Groups, dx: Images, addend: Matrix
) -> None:
    """The input gradient of a strided convolution, from filters packed with inputs and outputs exchanged.

    An item is one row of one image of `dx`. Each tap that reaches it adds a product to every stride-th pixel.
    """
    taps = down.size * across.size
    for item in range(work.start, work.stop):
        image, y = divmod(item, dx.height)
        line = at(dx.pixels, item * dx.width, 0)
        begin_sum(line, at(addend, item * dx.width, 0), dx.width, groups.number * groups.outputs)
        for tap in range(taps):
            source, reached, count = tap_reach(dy, down, across, image, y, tap, line, dx.width)
            for group in range(groups.number if count > 0 else 0):
                slopes, result = upright(at(source, 0, group * groups.inputs)), at(reached, 0, group * groups.outputs)
                filters, ending = (
                    group_panels(packed, groups, taps, group, tap, 0),
                    instalment(no_finish(packed), result, False, False),
                )
                multiply(slopes, filters, result, count, groups.outputs, groups.inputs, ending)
