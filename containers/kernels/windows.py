"""Windows on channels-last images, and how they are copied into scratch memory with their padding.

Whole vectors are stored there, so up to one vector past the end of a pixel is overwritten.
"""

from typing import NamedTuple

from containers.kernels.blocks import fill, store
from containers.kernels.compiler import routine
from containers.kernels.normalize import Normalizer, coefficients_at, normalized
from containers.kernels.pointers import Matrix, at, lanes
from containers.kernels.prefetch import stream
from containers.kernels.staging import helper
from containers.kernels.sums import BAND


class Images(NamedTuple):
    """A batch as a matrix with one row per pixel. A normalizer is applied as the pixels are read."""

    pixels: Matrix
    height: int
    width: int
    normalizer: Normalizer


class Sweep(NamedTuple):
    """How a window moves along one axis, and how many positions it takes."""

    size: int
    stride: int
    padding: int
    dilation: int
    positions: int


@helper
def from_channel(images: Images, channel: int) -> Images:
    normalizer = Normalizer(at(images.normalizer.table, 0, channel), images.normalizer.relu)
    return Images(at(images.pixels, 0, channel), images.height, images.width, normalizer)


@helper
def is_pointwise(images: Images, down: Sweep, across: Sweep) -> bool:
    """Whether window i is just pixel i."""
    is_same_size = down.positions == images.height and across.positions == images.width
    return is_same_size and down.size * across.size * down.stride * across.stride == 1


@helper
def _copy_run(
    source: Matrix, normalizer: Normalizer, to: Matrix, count: int, inside: tuple[int, int], channels: int
) -> None:
    """`count` pixels, of which those in the range `inside` exist; the others are zero."""
    first = min(max(inside[0], 0), count)
    stop = max(min(inside[1], count), first)
    for channel in range(0, channels, lanes(to.data)):
        rest, written = channels - channel, to.data + channel
        for pixel in range(first):
            store(written + pixel * to.pitch, fill(written, 0))
        if normalizer.table.data:
            coefficients = coefficients_at(normalizer.table, channel, rest)
            for pixel in range(first, stop):
                store(
                    written + pixel * to.pitch,
                    normalized(stream(source, pixel, channel, rest), coefficients, normalizer.relu),
                )
        else:
            for pixel in range(first, stop):
                store(written + pixel * to.pitch, stream(source, pixel, channel, rest))
        for pixel in range(stop, count):
            store(written + pixel * to.pitch, fill(written, 0))


@routine
def gather_patch(
    images: Images, image: int, corner: tuple[int, int], size: tuple[int, int], channels: int, to: Matrix
) -> None:
    """Copy a rectangle, which may overhang the image, to one row of `to` per pixel."""
    (top, left), (height, width) = corner, size
    for y in range(top, top + height):
        source = at(images.pixels, (image * images.height + y) * images.width + left, 0)
        inside = (-left, images.width - left) if 0 <= y < images.height else (0, 0)
        _copy_run(source, images.normalizer, at(to, (y - top) * width, 0), width, inside, channels)


@helper
def _gather_line(
    images: Images,
    line: int,
    is_inside: bool,
    across: Sweep,
    column: int,
    count: int,
    taps: int,
    channels: int,
    to: Matrix,
) -> None:
    """One row of taps, `channels` apart, for `count` windows side by side."""
    for tap in range(taps):
        left = column * across.stride - across.padding + tap * across.dilation
        source = Matrix(images.pixels.data + (line + left) * images.pixels.pitch, across.stride * images.pixels.pitch)
        inside = (-left, images.width - left)
        if across.stride > 1:
            inside = (-(left // across.stride), (images.width - 1 - left) // across.stride + 1)
        _copy_run(
            source, images.normalizer, at(to, 0, tap * channels), count, inside if is_inside else (0, 0), channels
        )


@routine
def gather(images: Images, down: Sweep, across: Sweep, first: int, count: int, channels: int, to: Matrix) -> None:
    """Copy `count` windows, numbered over the batch from `first`, each into a row of `to`, tap after tap."""
    if is_pointwise(images, down, across):
        for done in range(0, count, BAND):
            run = min(BAND, count - done)
            _copy_run(at(images.pixels, first + done, 0), images.normalizer, at(to, done, 0), run, (0, run), channels)
        return
    # Where pixels are narrow and adjacent, a row of taps that is inside the image is copied as one.
    in_one = (
        images.pixels.pitch == channels < lanes(to.data) and across.dilation == 1 and not images.normalizer.table.data
    )
    low = -(-across.padding // across.stride) if in_one else across.positions
    high = max((images.width + across.padding - across.size) // across.stride + 1, low) if in_one else low
    done = 0
    while done < count:
        line, column = divmod(first + done, across.positions)
        image, row = divmod(line, down.positions)
        stop = min(low if column < low else high if column < high else across.positions, across.positions)
        run, is_one = min(count - done, stop - column), low <= column < high
        for i in range(down.size):
            y, written = row * down.stride - down.padding + i * down.dilation, at(to, done, i * across.size * channels)
            taps, length = (1, across.size * channels) if is_one else (across.size, channels)
            start = (image * images.height + y) * images.width
            _gather_line(images, start, 0 <= y < images.height, across, column, run, taps, length, written)
        done += run
