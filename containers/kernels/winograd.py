"""Convolutions of stride 1 by Winograd's method, on channels-last images.

Transformed, a tile of inputs needs one product per point, instead of one per output and tap. Tiles go through all
three stages a strip at a time, so that what lies between the stages stays in cache.
"""

from typing import NamedTuple

from containers.kernels.blocks import load
from containers.kernels.compiler import Work, kernel, routine
from containers.kernels.filters import Groups, group_panels
from containers.kernels.finish import VECTOR, Finish, finish_at, instalment, no_finish, store_finished
from containers.kernels.grid import Grid, block_of
from containers.kernels.matmul import as_panels
from containers.kernels.pointers import Matrix, Pointer, at, lanes, padded, pointer_like, transposed, upright
from containers.kernels.staging import Static, helper
from containers.kernels.tiles import STRIP, multiply, panel_width
from containers.kernels.transforms import Scheme, transform
from containers.kernels.windows import Images, Sweep, from_channel, gather_patch

RUN = 4  # the most tiles in a patch, which should stay in the first cache


class Tiling(NamedTuple):
    """A window over a tile's inputs, or its outputs, for each axis."""

    down: Sweep
    across: Sweep


class Stage(NamedTuple):
    """Transformed tiles in scratch memory: for each point, a matrix with one row per tile."""

    data: Pointer
    pitch: int
    step: int


@helper
def _stage(start: Pointer, tiles: int, channels: int) -> Stage:
    pitch = padded(channels, start)
    return Stage(start, pitch, tiles * pitch + lanes(start))  # the extra vector spreads points over the cache sets


@helper
def _point(stage: Stage, point: int) -> Matrix:
    return Matrix(stage.data + point * stage.step, stage.pitch)


@helper
def _tile(stage: Stage, tile: int) -> Matrix:
    return Matrix(stage.data + tile * stage.pitch, stage.step)


@helper
def _transform_tiles(
    matrices: Static, images: Images, tiling: Tiling, first: int, count: int, channels: int, patch: Pointer, to: Stage
) -> None:
    """Tiles side by side overlap, so a run of them is gathered as one patch."""
    (down, across), done = tiling, 0
    while done < count:
        line, column = divmod(first + done, across.positions)
        image, row = divmod(line, down.positions)
        run = min(count - done, across.positions - column, RUN)
        corner = row * down.stride - down.padding, column * across.stride - across.padding
        width = (run - 1) * across.stride + across.size
        gather_patch(images, image, corner, (down.size, width), channels, Matrix(patch, to.pitch))
        for tile in range(run):
            transform(
                matrices, at(Matrix(patch, to.pitch), tile * across.stride, 0), width, _tile(to, done + tile), channels
            )
        done += run


@routine
def _deliver(patch: Matrix, y: Images, tiling: Tiling, tile: int, channels: int, finish: Finish) -> None:
    """Finish and store those of a tile's outputs that lie inside the image."""
    down, across = tiling
    image, position = divmod(tile, down.positions * across.positions)
    top, left = position // across.positions * down.size, position % across.positions * across.size
    for row in range(min(down.size, y.height - top)):
        for column in range(min(across.size, y.width - left)):
            source = patch.data + (row * across.size + column) * patch.pitch
            pixel = (image * y.height + top + row) * y.width + left + column
            for channel in range(0, channels, lanes(source)):
                store_finished(VECTOR, load(source + channel), y.pixels, finish, pixel, channel, channels - channel)


@kernel
def transform_filters(
    work: Work,
    matrices: Static,
    packed: Pointer,
    taps: int,
    line: int,
    groups: Groups,
    transformed: Pointer,
    points: int,
) -> None:
    """From packed filters with one matrix per tap to the same with one per point. An item is an input channel."""
    for item in range(work.start, work.stop):
        group, channel = divmod(item, groups.inputs)
        for column in range(0, groups.outputs, panel_width(packed)):
            source = group_panels(packed, groups, taps, group, 0, column)
            to = group_panels(transformed, groups, points, group, 0, column)
            row, step = channel * to.pitch, groups.inputs * to.pitch
            transform(
                matrices,
                Matrix(source.data + row, step),
                line,
                Matrix(to.data + row, step),
                min(to.pitch, groups.outputs - column),
            )


@kernel
def convolve_tiles(
    work: Work,
    scheme: Scheme,
    x: Images,
    reading: Tiling,
    filters: Pointer,
    groups: Groups,
    y: Images,
    writing: Tiling,
    tiles: Grid,
    columns: Grid,
    finish: Finish,
) -> None:
    """An item is a strip of tiles, a group and a block of its outputs, which go one panel at a time.

    Scratch: a stage of inputs, a stage of one panel, and a patch.
    """
    points, panel = reading.down.size * reading.across.size, panel_width(filters)
    inputs = _stage(pointer_like(filters, work.scratch), tiles.block, groups.inputs)
    products = _stage(_point(inputs, points).data, tiles.block, min(panel, groups.outputs))
    patch = Matrix(_point(products, points).data, products.pitch)
    for item in range(work.start, work.stop):
        left, width = block_of(columns, item)
        group = item // columns.blocks % groups.number
        first, count = block_of(tiles, item // (columns.blocks * groups.number))
        if left == 0 or item == work.start:
            source = from_channel(x, group * groups.inputs)
            _transform_tiles(scheme.data, source, reading, first, count, groups.inputs, patch.data, inputs)
        for column in range(left, left + width, panel):
            channels, channel = min(panel, left + width - column), group * groups.outputs + column
            for point in range(points):
                data, weights = _point(inputs, point), group_panels(filters, groups, points, group, point, column)
                result = _point(products, point)
                multiply(
                    upright(data),
                    weights,
                    result,
                    count,
                    padded(channels, filters),
                    groups.inputs,
                    no_finish(filters),
                )
            for tile in range(count):
                transform(scheme.result, _tile(products, tile), reading.across.size, patch, channels)
                _deliver(
                    patch, from_channel(y, channel), writing, first + tile, channels, finish_at(finish, 0, channel)
                )


@kernel
def filter_gradient_of_tiles(
    work: Work,
    scheme: Scheme,
    x: Images,
    reading: Tiling,
    dy: Images,
    writing: Tiling,
    groups: Groups,
    shares: Matrix,
    tiles: Grid,
    columns: Grid,
    batch: int,
) -> None:
    """The adjoint of `convolve_tiles` in its filters. Items and `shares` are as in `filter_gradient`.

    Scratch: stages of `batch` inputs and gradients, one of sums with a row per input channel, and a patch.
    """
    points = reading.down.size * reading.across.size
    taps = (reading.down.size - writing.down.size + 1) * (reading.across.size - writing.across.size + 1)
    inputs = _stage(pointer_like(shares.data, work.scratch), batch, groups.inputs)
    slopes = _stage(_point(inputs, points).data, batch, columns.block)
    sums = _stage(_point(slopes, points).data, groups.inputs, columns.block)
    patch = _point(sums, points).data
    for item in range(work.start, work.stop):
        column, width = block_of(columns, item)
        group = item // columns.blocks % groups.number
        first, length = block_of(tiles, item // (columns.blocks * groups.number))
        source, upstream = from_channel(x, group * groups.inputs), from_channel(dy, group * groups.outputs + column)
        for done in range(0, length, batch):
            count = min(batch, length - done)
            _transform_tiles(scheme.data, source, reading, first + done, count, groups.inputs, patch, inputs)
            _transform_tiles(scheme.result_gradient, upstream, writing, first + done, count, width, patch, slopes)
            for point in range(points):
                for row in range(0, groups.inputs, STRIP):
                    data, total = transposed(at(_point(inputs, point), 0, row)), at(_point(sums, point), row, 0)
                    ending = instalment(no_finish(patch), total, done == 0, False)
                    multiply(
                        data,
                        as_panels(_point(slopes, point)),
                        total,
                        min(STRIP, groups.inputs - row),
                        padded(width, patch),
                        count,
                        ending,
                    )
        for channel in range(groups.inputs):
            share = at(shares, item // columns.blocks * taps * groups.inputs + channel, column)
            transform(
                scheme.filter_gradient,
                _tile(sums, channel),
                reading.across.size,
                Matrix(share.data, groups.inputs * shares.pitch),
                width,
            )
