"""Convolution weights between the user's layout and the panels that products read.

Packed, each group is the right operand of a product: one row per tap and input channel, one column per output
channel. Groups narrower than a vector are bundled into one with a block-diagonal matrix, which fills the lanes.
"""

from typing import NamedTuple

from containers.kernels.compiler import Work, kernel
from containers.kernels.copy import copy_matrix
from containers.kernels.grid import Grid, block_of
from containers.kernels.matmul import pack, panels_at
from containers.kernels.pointers import Matrix, Pointer, Strided, at, corner, element
from containers.kernels.prefetch import prefetch
from containers.kernels.staging import helper
from containers.kernels.sums import clear
from containers.kernels.tiles import Panels, panel_width


class Groups(NamedTuple):
    """The groups of a convolution as kernels see them, after bundling."""

    number: int
    inputs: int
    outputs: int


class Filters(NamedTuple):
    """Weights as they lie: for one group and tap, a matrix of inputs by outputs."""

    first: Strided
    group_step: int
    tap_step: int
    taps: int
    bundle: int


@helper
def group_panels(packed: Pointer, groups: Groups, taps: int, group: int, tap: int, column: int) -> Panels:
    """The packed filters of a group, from that tap and that panel's column on."""
    panels, width = panels_at(packed, taps * groups.inputs, groups.outputs), panel_width(packed)
    panel = group * ((groups.outputs + width - 1) // width) + column // width
    start = packed + (panel * panels.step + tap * groups.inputs * panels.pitch)
    return Panels(start, panels.pitch, panels.step, groups.number * panels.extent)


@kernel
def pack_filters(work: Work, filters: Filters, groups: Groups, chunks: Grid, packed: Pointer) -> None:
    """An item is a chunk of one group's inputs. It goes a panel at a time through all taps, which lie side by side."""
    width = panel_width(packed)
    for item in range(work.start, work.stop):
        group, (first, count) = item // chunks.blocks, block_of(chunks, item)
        for column in range(0, groups.outputs, width):
            for tap in range(filters.taps):
                panel = group_panels(packed, groups, filters.taps, group, tap, column)
                start = filters.first.data + (group * filters.bundle * filters.group_step + tap * filters.tap_step)
                source = corner(Strided(start, filters.first.row_step, filters.first.column_step), first, column)
                rows = Panels(panel.data + first * panel.pitch, panel.pitch, panel.step, panel.extent)
                if filters.bundle == 1:
                    pack(source, rows, count, min(width, groups.outputs - column))
                else:
                    _pack_diagonal(source, filters, groups, Matrix(rows.data, rows.pitch))


@helper
def _pack_diagonal(source: Strided, filters: Filters, groups: Groups, to: Matrix) -> None:
    inputs, outputs = groups.inputs // filters.bundle, groups.outputs // filters.bundle
    clear(to.data, groups.inputs * to.pitch)
    for member in range(filters.bundle):
        own = Strided(source.data + member * filters.group_step, source.row_step, source.column_step)
        copy_matrix(own, at(to, member * inputs, member * outputs), inputs, outputs)


@kernel
def unpack_filters(
    work: Work, matrices: Matrix, groups: Groups, taps: int, bundle: int, chunks: Grid, weights: Pointer
) -> None:
    """The way back, for gradients: from a plain matrix per group to contiguous weights.

    An item is a chunk of the outputs of one of the user's groups.
    """
    inputs = groups.inputs // bundle
    for item in range(work.start, work.stop):
        own_group, (first, count) = item // chunks.blocks, block_of(chunks, item)
        group, member = divmod(own_group, bundle)
        source = element(matrices, group * taps * groups.inputs + member * inputs, member * chunks.size + first)
        to = Matrix(weights + (own_group * chunks.size + first) * inputs * taps, inputs * taps)
        if taps == 1:
            copy_matrix(Strided(source, 1, matrices.pitch), to, count, inputs)
        for channel in range(inputs if taps > 1 else 0):
            own = Strided(source + channel * matrices.pitch, 1, groups.inputs * matrices.pitch)
            for tap in range(taps):
                prefetch(corner(own, 0, tap).data + 4 * matrices.pitch)
            copy_matrix(own, at(to, 0, channel * taps), count, taps)
