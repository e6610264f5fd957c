"""Windows on channels-last images, and how they are laid out as rows for a product."""

from typing import NamedTuple

from containers.kernels.blocks import fill, load, store
from containers.kernels.compiler import routine
from containers.kernels.normalize import Normalizer, coefficients_at, normalized
from containers.kernels.pointers import Matrix, at, lanes
from containers.kernels.staging import helper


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


@routine
def gather(
    images: Images, down: Sweep, across: Sweep, first: int, count: int, channels: int, to: Matrix, tap_step: int
) -> None:
    """Copy `count` windows, numbered over the batch from `first`, each into a row of `to`, with zeros for padding.

    Taps lie `tap_step` apart. Whole vectors are stored, so up to one vector past a row's end is overwritten.
    """
    pixels, table, width = images.pixels, images.normalizer.table, lanes(to.data)
    image, position = divmod(first, down.positions * across.positions)
    row, column = divmod(position, across.positions)
    in_runs = pixels.pitch == channels == tap_step and across.dilation == 1 and not table.data
    for index in range(count):
        top, left = row * down.stride - down.padding, column * across.stride - across.padding
        written = to.data + index * to.pitch
        is_run = in_runs and left >= 0 and left + across.size <= images.width
        taps, length = (1, across.size * channels) if is_run else (across.size, channels)
        for y in range(top, top + down.size * down.dilation, down.dilation):
            for tap in range(taps):
                x, tap_start = left + tap * across.dilation, written + tap * tap_step
                source = pixels.data + ((image * images.height + y) * images.width + x) * pixels.pitch
                if not (0 <= y < images.height and 0 <= x < images.width):
                    for channel in range(0, length, width):
                        store(tap_start + channel, fill(source, 0))
                elif table.data:
                    for channel in range(0, length, width):
                        value, rest = load(source + channel, length - channel), length - channel
                        store(
                            tap_start + channel,
                            normalized(value, coefficients_at(table, channel, rest), images.normalizer.relu),
                        )
                else:
                    for channel in range(0, length, width):
                        store(tap_start + channel, load(source + channel, length - channel))
            written = written + across.size * tap_step
        column += 1
        if column == across.positions:
            row, column = row + 1, 0
            if row == down.positions:
                image, row = image + 1, 0
