"""The gradients of a convolution whose output goes through a global maximum.

Each filter then has one window per image that matters, so these visit windows one by one and need no product.
Filters lie as (outputs, taps, inputs).
"""

from containers.kernels.blocks import load, store
from containers.kernels.compiler import Work, kernel
from containers.kernels.convolution import begin_sum
from containers.kernels.grid import Grid, block_of
from containers.kernels.pointers import Matrix, Pointer, at, lanes
from containers.kernels.rows import prefetch_row
from containers.kernels.staging import helper
from containers.kernels.sums import clear
from containers.kernels.windows import Images, Sweep


@helper
def _add_window(
    images: Images,
    image: int,
    peak: int,
    down: Sweep,
    across: Sweep,
    taps: Matrix,
    channels: int,
    slope: float,
    into_image: bool,
) -> None:
    """Add `slope` times the window at position `peak` to `taps`, or the other way round."""
    row, column = divmod(peak, across.positions)
    for i in range(down.size):
        y = row * down.stride - down.padding + i * down.dilation
        for j in range(across.size):
            x = column * across.stride - across.padding + j * across.dilation
            if 0 <= y < images.height and 0 <= x < images.width:
                pixel = images.pixels.data + ((image * images.height + y) * images.width + x) * images.pixels.pitch
                tap = taps.data + (i * across.size + j) * taps.pitch
                total, term = (pixel, tap) if into_image else (tap, pixel)
                for channel in range(0, channels, lanes(tap)):
                    count = channels - channel
                    store(total + channel, load(total + channel, count) + load(term + channel, count) * slope, count)


@kernel
def peak_filter_gradient(
    work: Work,
    x: Images,
    batch: int,
    channels: int,
    down: Sweep,
    across: Sweep,
    dy: Matrix,
    peaks: Matrix,
    filters: Pointer,
    outputs: Grid,
) -> None:
    """An item is a block of filters, which goes through the images in order while it fetches the next."""
    size, pixels = down.size * across.size * channels, x.height * x.width
    for item in range(work.start, work.stop):
        first, count = block_of(outputs, item)
        clear(filters + first * size, count * size)
        step = min(pixels // count + 1, 2 * down.size * across.size)
        for image in range(batch):
            for index in range(count):
                for pixel in range(index * step, min(index * step + step, pixels)):
                    prefetch_row(at(x.pixels, (image + 1) * pixels + pixel, 0).data, channels)
                slope, peak = at(dy, image, first + index).data[0], int(at(peaks, image, first + index).data[0])
                if slope != 0:
                    taps = Matrix(filters + (first + index) * size, channels)
                    _add_window(x, image, peak, down, across, taps, channels, slope, False)


@kernel
def peak_image_gradient(
    work: Work,
    dy: Matrix,
    peaks: Matrix,
    filters: Matrix,
    outputs: int,
    down: Sweep,
    across: Sweep,
    dx: Images,
    channels: int,
    addend: Matrix,
) -> None:
    """An item is an image."""
    pixels = dx.height * dx.width
    for image in range(work.start, work.stop):
        begin_sum(at(dx.pixels, image * pixels, 0), at(addend, image * pixels, 0), pixels, channels)
        for output in range(outputs):
            slope, peak = at(dy, image, output).data[0], int(at(peaks, image, output).data[0])
            if slope != 0:
                _add_window(
                    dx,
                    image,
                    peak,
                    down,
                    across,
                    at(filters, output * down.size * across.size, 0),
                    channels,
                    slope,
                    True,
                )
