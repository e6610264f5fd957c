"""Group normalisation: batch normalisation's passes over one image at a time, with the channels' sums pooled."""

import math

from containers.kernels.compiler import Work, kernel
from containers.kernels.finish import no_finish
from containers.kernels.normalize import (
    INVERSE_DEVIATION,
    TABLE_ROWS,
    Normalizer,
    combine_moments,
    correct_rows,
    normalize_rows,
    sum_gradients,
    sum_moments,
    write_coefficients,
)
from containers.kernels.pointers import Matrix, Pointer, at, element, pointer_like


@kernel
def group_norm(
    work: Work,
    x: Matrix,
    pixels: int,
    channels: int,
    members: int,
    affine: tuple[Pointer, Pointer],
    epsilon: float,
    y: Matrix,
    tables: Matrix,
) -> None:
    """An item is an image, and gets a table. A group has `members` channels. Scratch: one share of moments."""
    share = Matrix(pointer_like(x.data, work.scratch), channels)
    for image in range(work.start, work.stop):
        top, table = image * pixels, at(tables, image * TABLE_ROWS, 0)
        sum_moments(x, top, top + pixels, channels, share)
        for first in range(0, channels, members):
            moments = (0.0, 0.0, 0.0)
            for channel in range(first, first + members):
                moments = combine_moments(moments, at(share, 0, channel), pixels)
            inverse = 1 / math.sqrt(moments[2] / moments[0] + epsilon)
            for channel in range(first, first + members):
                write_coefficients(table, channel, moments[1], inverse, affine)
        normalize_rows(x, Normalizer(table, 0), y, top, top + pixels, channels)


@kernel
def group_norm_gradient(
    work: Work,
    dy: Matrix,
    x: Matrix,
    tables: Matrix,
    weight: Pointer,
    pixels: int,
    channels: int,
    members: int,
    dx: Matrix,
    shares: Matrix,
) -> None:
    """An item is an image, and gets a row of `shares`. Scratch: two rows of channels."""
    corrections = Matrix(pointer_like(x.data, work.scratch), channels)
    for image in range(work.start, work.stop):
        top, normalizer, sums = (
            image * pixels,
            Normalizer(at(tables, image * TABLE_ROWS, 0), 0),
            element(shares, image, 0),
        )
        sum_gradients(dy, x, normalizer, top, top + pixels, channels, sums)
        for first in range(0, channels, members):
            tilt, level, inverse = 0.0, 0.0, element(normalizer.table, INVERSE_DEVIATION, first)[0]
            for channel in range(first, first + members):
                factor = (weight[channel] if weight else 1.0) * inverse / (members * pixels)
                tilt, level = tilt + sums[channel] * factor * inverse, level + sums[channels + channel] * factor
            for channel in range(first, first + members):
                element(corrections, 0, channel)[0], element(corrections, 1, channel)[0] = tilt, level
        correct_rows(dy, x, normalizer, corrections, dx, top, top + pixels, channels, no_finish(x.data))
