"""Running a convolution that has one filter per channel."""

from containers.graph.views import View
from containers.kernels.copy import copy_matrices
from containers.kernels.depthwise import depthwise, depthwise_filter_gradient, depthwise_spread, extent
from containers.kernels.filters import Filters
from containers.kernels.finish import Finish
from containers.kernels.grid import Grid, ceil_div, cut, round_up
from containers.kernels.machine import VECTOR_BYTES
from containers.kernels.pointers import Matrix, Strided
from containers.ops.convolution_plans import Convolution, images_of
from containers.ops.sums import sum_shares

_BAND_BYTES = 128 << 10


class Depthwise(Convolution):
    def __post_init__(self) -> None:
        self.channels = self.own_groups
        self.taps = self.down.size * self.across.size
        self.pitch = round_up(self.channels, VECTOR_BYTES // self.x.dtype.itemsize)

    def convolve(self, filters: Filters, finish: Finish) -> None:
        packed, (rows, scratch) = self._pack(filters), self._bands()
        binding = depthwise(
            self.source, self.down, self.across, packed.pointer, self.y.matrix, rows, self.channels, finish
        )
        self.code.call(binding, self.x.shape[0] * rows.blocks, scratch=scratch)

    def spread(self, filters: Filters, addend: Matrix) -> None:
        packed, dx = self._pack(filters), images_of(self.y)
        binding = depthwise_spread(self.x.matrix, self.down, self.across, packed.pointer, dx, self.channels, addend)
        self.code.call(binding, self.y.shape[0] * dx.height)

    def differentiate(self, gradient: View) -> None:
        rows, scratch = self._bands()
        bands = cut(self.x.shape[0] * rows.blocks, self.code.shares)
        shares, total = (
            self.code.temporary((count, self.taps, self.pitch), self.x.dtype) for count in (bands.blocks, 1)
        )
        sums = Matrix(shares.pointer, self.pitch)
        binding = depthwise_filter_gradient(
            self.source, self.down, self.across, self.y.matrix, rows, bands, self.channels, sums
        )
        self.code.call(binding, bands.blocks, scratch=scratch)
        sum_shares(self.code, shares, Matrix(total.pointer, 0))
        self._copy(Strided(total.pointer, 1, self.pitch), Matrix(gradient.pointer, self.taps), self.channels, self.taps)

    def _bands(self) -> tuple[Grid, int]:
        """The bands of one image, and the bytes that one needs."""
        line = extent(self.across, self.across.positions) * self.pitch * self.x.dtype.itemsize
        pieces = ceil_div(self.down.positions, max(4, _BAND_BYTES // (line * self.down.stride)))
        rows = cut(self.down.positions, max(pieces, ceil_div(self.code.shares, self.x.shape[0])))
        return rows, extent(self.down, rows.block) * line

    def _pack(self, filters: Filters) -> View:
        packed = self.code.temporary((self.taps, self.pitch), self.x.dtype)
        source = Strided(filters.first.data, filters.tap_step, filters.group_step)
        self._copy(source, packed.matrix, self.taps, self.channels)
        return packed

    def _copy(self, source: Strided, to: Matrix, rows: int, columns: int) -> None:
        self.code.call(copy_matrices(source, to, cut(rows, 1), cut(columns, 1), 1, (0, 0), (0, 0)), cost=rows * columns)
