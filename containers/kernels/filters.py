"""Convolution weights between the user's layout and the panels that products read.

Packed, each group is the right operand of a product: one row per tap and input channel, one column per output
channel. Groups narrower than a vector are bundled into one with a block-diagonal matrix, which fills the lanes.
"""

from typing import NamedTuple

from containers.kernels.compiler import Work, kernel
from containers.kernels.copy import copy_matrix
from containers.kernels.matmul import Panels, pack, panel_width, panels_at
from containers.kernels.pointers import Matrix, Pointer, Strided
from containers.kernels.staging import helper
from containers.kernels.sums import clear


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
    return Panels(packed + (panel * panels.step + tap * groups.inputs * panels.pitch), panels.pitch, panels.step)


@kernel
def pack_filters(work: Work, filters: Filters, groups: Groups, packed: Pointer) -> None:
    """An item is one tap of one group."""
    inputs, outputs = groups.inputs // filters.bundle, groups.outputs // filters.bundle
    for item in range(work.start, work.stop):
        group, tap = divmod(item, filters.taps)
        panels = group_panels(packed, groups, filters.taps, group, tap, 0)
        if filters.bundle > 1:
            clear(panels.data, groups.inputs * panels.pitch)
        for member in range(filters.bundle):
            offset = (group * filters.bundle + member) * filters.group_step + tap * filters.tap_step
            source = Strided(filters.first.data + offset, filters.first.row_step, filters.first.column_step)
            if filters.bundle > 1:
                diagonal = panels.data + member * (inputs * panels.pitch + outputs)
                copy_matrix(source, Matrix(diagonal, panels.pitch), inputs, outputs)
            else:
                pack(source, panels, inputs, outputs)


@kernel
def unpack_filters(work: Work, matrices: Matrix, groups: Groups, taps: int, bundle: int, weights: Pointer) -> None:
    """The way back, for gradients: from a plain matrix per group to contiguous weights. An item is an input channel."""
    inputs, outputs = groups.inputs // bundle, groups.outputs // bundle
    for item in range(work.start, work.stop):
        own_group, channel = divmod(item, inputs)
        group, member = divmod(own_group, bundle)
        row = group * taps * groups.inputs + member * inputs + channel
        source = Strided(matrices.data + (row * matrices.pitch + member * outputs), 1, groups.inputs * matrices.pitch)
        copy_matrix(
            source, Matrix(weights + (own_group * outputs * inputs + channel) * taps, inputs * taps), outputs, taps
        )
