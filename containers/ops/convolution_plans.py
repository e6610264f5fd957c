"""The ways to run a convolution on the kernels, and the choice between them.

Every way that suits the image is planned, whatever the batch, and the cheapest is taken. Planning compiles, so a
later batch size that changes the choice finds its kernels ready.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from containers.graph.graph import Call, Emitter, traffic_cost
from containers.graph.views import View
from containers.kernels.convolution import convolve, filter_gradient, spread
from containers.kernels.filters import Filters, Groups, pack_filters, unpack_filters
from containers.kernels.finish import Finish
from containers.kernels.grid import Grid, blocks_of, ceil_div, cut, round_up
from containers.kernels.machine import FLOPS_PER_NANOSECOND, VECTOR_BYTES
from containers.kernels.pointers import Matrix, Strided
from containers.kernels.tiles import PANEL_VECTORS, STRIP
from containers.kernels.transforms import TILE_SIZES, Scheme, scheme_for
from containers.kernels.windows import Images, Sweep
from containers.kernels.winograd import RUN, Tiling, convolve_tiles, filter_gradient_of_tiles, transform_filters
from containers.ops.normalize import normalizer
from containers.ops.sums import sum_shares

_CACHE_BYTES = 256 << 10  # what one stage of a kernel may keep in the second cache
_SUM_BYTES = 1 << 20  # of filter gradients that one item accumulates
# What moving one element costs, counted in flops.
_GATHER, _TRANSFORM, _FILTER = 4, 16, 48
_CHUNK = 16  # channels of weights that are packed or unpacked together
_NANOSECONDS_PER_WEIGHT = 0.5  # to pack or unpack


def images_of(x: View, table: View | None = None, rectified: bool = False) -> Images:
    height, width = (1, *x.shape[2:])[-2:]
    return Images(x.matrix, height, width, normalizer(table, rectified, x.dtype))


def filters_of(weight: View, groups: int, exchanged: bool = False) -> Filters:
    """With `exchanged`, inputs and outputs change roles."""
    taps = math.prod(weight.shape[2:])
    steps = (weight.shape[1] * taps, taps) if exchanged else (taps, weight.shape[1] * taps)
    return Filters(Strided(weight.pointer, *steps), weight.size // groups, 1, taps, 1)


class Tiles(NamedTuple):
    scheme: Scheme
    reading: Tiling
    writing: Tiling
    points: int
    per_image: int


@dataclass
class Convolution:
    """A convolution from `x`, read as `source`, to `y`."""

    code: Emitter
    source: Images
    x: View
    y: View
    down: Sweep
    across: Sweep
    own_groups: int

    def __post_init__(self) -> None:
        """Work out the blocking."""


class Problem(Convolution):
    def __post_init__(self) -> None:
        self.itemsize, self.taps = self.x.dtype.itemsize, self.down.size * self.across.size
        self.lanes = VECTOR_BYTES // self.itemsize
        self.panel = PANEL_VECTORS * self.lanes
        inputs, outputs = self.x.shape[1] // self.own_groups, self.y.shape[1] // self.own_groups
        self.bundle = max(n for n in range(1, max(1, self.lanes // outputs) + 1) if self.own_groups % n == 0)
        self.groups = Groups(self.own_groups // self.bundle, inputs * self.bundle, outputs * self.bundle)
        self.inputs, self.outputs = (round_up(count, self.lanes) for count in self.groups[1:])
        self.weights = self.groups.number * self.groups.inputs * self.outputs  # per tap or point

    def convolve(self, filters: Filters, finish: Finish) -> None:
        packed = self._pack(filters)
        plans = [self._by_windows(packed, finish)]
        if self._tiles:
            plans.append(self._by_tiles(self._tiles, packed, finish))
        self._emit(min(plans, key=lambda calls: sum(call.cost for call in calls)))

    def spread(self, filters: Filters, addend: Matrix) -> None:
        """Here `x` is the gradient of a strided convolution's output, and `y` that of its input."""
        packed, dx = self._pack(filters), images_of(self.y)
        binding = spread(self.x.matrix, self.down, self.across, packed.pointer, self.groups, dx, addend)
        self.code.call(binding, self.y.shape[0] * dx.height)

    def differentiate(self, gradient: View) -> None:
        """Here `y` is the gradient of the output."""
        plans = [self._gradient_by_windows()]
        if self._tiles:
            plans.append(self._gradient_by_tiles(self._tiles))
        call, shares = min(plans, key=lambda plan: plan[0].cost)
        self._emit([call])
        total = shares if shares.shape[0] == 1 else self.code.temporary(shares.shape[1:], shares.dtype)
        if total is not shares:
            sum_shares(self.code, shares, Matrix(total.pointer, 0))
        chunks = blocks_of(self.groups.outputs // self.bundle, _CHUNK)
        binding = unpack_filters(
            Matrix(total.pointer, self.outputs), self.groups, self.taps, self.bundle, chunks, gradient.pointer
        )
        self.code.call(binding, self.own_groups * chunks.blocks, cost=gradient.size * _NANOSECONDS_PER_WEIGHT)

    def _emit(self, calls: list[Call]) -> None:
        for call in calls:
            self.code.call(call.binding, call.items, cost=call.cost, scratch=call.scratch)

    def _panels(self, matrices: int) -> View:
        columns = self.outputs if self.outputs < self.panel else round_up(self.outputs, self.panel)
        return self.code.temporary((self.groups.number, matrices, self.groups.inputs, columns), self.x.dtype)

    def _pack(self, filters: Filters) -> View:
        packed = self._panels(self.taps)
        chunks = blocks_of(self.groups.inputs, self.groups.inputs if self.bundle > 1 else _CHUNK)
        binding = pack_filters(filters._replace(bundle=self.bundle), self.groups, chunks, packed.pointer)
        self.code.call(
            binding, self.groups.number * chunks.blocks, cost=self.taps * self.weights * _NANOSECONDS_PER_WEIGHT
        )
        return packed

    def _cost(self, flops: float) -> float:
        moved = (self.x.size + self.y.size + self.taps * self.weights) * self.itemsize
        return flops / FLOPS_PER_NANOSECOND + traffic_cost(moved)

    def _strips(self, count: int, longest: int) -> tuple[Grid, Grid]:
        """Strips of `count` rows, and blocks of columns where the strips alone are too few to share out."""
        wanted = ceil_div(self.code.shares, self.groups.number)
        if count <= 2 * longest and self.groups.outputs >= max(count + 1, 4 * wanted * self.panel):
            # The filters outweigh the rows, so each thread reads only its own, and those once.
            return cut(count, 1, 2), cut(self.groups.outputs, wanted, self.panel)
        strips = ceil_div(count, longest)
        if strips < 8 * wanted:
            strips = min(round_up(strips, wanted), ceil_div(count, 12))
        rows = cut(count, strips, 2)
        return rows, cut(self.groups.outputs, wanted // rows.blocks, self.panel)

    def _shares(self, count: int, shortest: int, matrices: int) -> tuple[Grid, Grid, View]:
        """Shares of `count` rows and blocks of columns for a filter gradient, and room for each share's result."""
        columns = cut(
            self.groups.outputs,
            ceil_div(matrices * self.groups.inputs * self.outputs * self.itemsize, _SUM_BYTES),
            self.panel,
        )
        columns = columns._replace(block=min(columns.block, self.outputs))
        others = columns.blocks * self.groups.number
        wanted = self.code.shares // math.gcd(self.code.shares, others) if others < 8 * self.code.shares else 1
        rows = cut(count, min(wanted, ceil_div(count, shortest)))
        shape = (rows.blocks, self.groups.number * self.taps * self.groups.inputs, self.outputs)
        return rows, columns, self.code.temporary(shape, self.x.dtype)

    # ---- one row per window ----

    def _window_flops(self) -> int:
        return self.taps * (2 * self.weights + _GATHER * self.groups.number * self.inputs)

    @property
    def _window_pitch(self) -> int:
        """An odd number of vectors, to spread rows over the cache sets, with one to spare for `gather`."""
        return (ceil_div(self.taps * self.groups.inputs, self.lanes) + 1 | 1) * self.lanes

    def _by_windows(self, packed: View, finish: Finish) -> list[Call]:
        (pixels, columns), pitch = self._strips(self.y.rows, STRIP), self._window_pitch
        binding = convolve(
            self.source,
            self.down,
            self.across,
            packed.pointer,
            self.groups,
            self.y.matrix,
            pixels,
            columns,
            pitch,
            finish,
        )
        items = pixels.blocks * self.groups.number * columns.blocks
        return [
            Call(binding, items, self._cost(pixels.size * self._window_flops()), pixels.block * pitch * self.itemsize)
        ]

    def _gradient_by_windows(self) -> tuple[Call, View]:
        (pixels, columns, shares), pitch = self._shares(self.y.rows, 64, self.taps), self._window_pitch
        batch = min(max(_CACHE_BYTES // (pitch * self.itemsize), 64), 128)
        totals = Matrix(shares.pointer, self.outputs)
        binding = filter_gradient(
            self.source, self.down, self.across, self.y.matrix, self.groups, totals, pixels, columns, batch, pitch
        )
        items, scratch = (
            pixels.blocks * self.groups.number * columns.blocks,
            batch * (pitch + round_up(columns.block, self.panel)),
        )
        return Call(binding, items, self._cost(pixels.size * self._window_flops()), scratch * self.itemsize), shares

    # ---- Winograd ----

    @cached_property
    def _tiles(self) -> Tiles | None:
        """The best tiling, if it beats windows on a large batch."""
        sweeps = self.down, self.across
        if self.taps == 1 or any(sweep.stride > 1 or sweep.dilation > 1 for sweep in sweeps):
            return None
        longest = max(sweep.size for sweep in sweeps)
        # The largest tile rounds worst, most of all over two axes, so there it is kept for kernels that need it.
        sizes = [size for size in TILE_SIZES if longest < size and (size < 8 or longest > 4 or longest == self.taps)]
        best = min(map(self._tiled, sizes), key=self._tile_flops, default=None)
        pixels = self.down.positions * self.across.positions
        return best if best and self._tile_flops(best) < 0.9 * pixels * self._window_flops() else None

    def _tiled(self, size: int) -> Tiles:
        reading, writing = [], []
        for sweep in (self.down, self.across):
            outputs = size - sweep.size + 1 if sweep.size > 1 else 1
            count = ceil_div(sweep.positions, outputs)
            reading.append(Sweep(outputs + sweep.size - 1, outputs, sweep.padding, 1, count))
            writing.append(Sweep(outputs, outputs, 0, 1, count))
        scheme, (down, across) = scheme_for(self.down.size, self.across.size, size), reading
        return Tiles(
            scheme, Tiling(*reading), Tiling(*writing), down.size * across.size, down.positions * across.positions
        )

    def _tile_flops(self, tiles: Tiles) -> int:
        """For one image."""
        transforms = _TRANSFORM * self.groups.number * (self.inputs + self.outputs)
        return tiles.per_image * tiles.points * (2 * self.weights + transforms)

    def _stage_bytes(self, tiles: Tiles, rows: int, channels: int) -> int:
        return tiles.points * (rows * channels + self.lanes) * self.itemsize

    def _by_tiles(self, tiles: Tiles, packed: View, finish: Finish) -> list[Call]:
        filters, groups, images = self._panels(tiles.points), self.groups, self.x.shape[0]
        prepare = transform_filters(
            tiles.scheme.filters, packed.pointer, self.taps, self.across.size, groups, filters.pointer, tiles.points
        )
        fitting = _CACHE_BYTES // (tiles.points * self.inputs * self.itemsize)
        strips, columns = self._strips(images * tiles.per_image, STRIP if fitting >= STRIP else STRIP // 2)
        binding = convolve_tiles(
            tiles.scheme,
            self.source,
            tiles.reading,
            filters.pointer,
            groups,
            images_of(self.y),
            tiles.writing,
            strips,
            columns,
            finish,
        )
        scratch = self._stage_bytes(tiles, strips.block + RUN, self.inputs) + self._stage_bytes(
            tiles, strips.block + 1, self.panel
        )
        return [
            Call(prepare, groups.number * groups.inputs, _FILTER * tiles.points * self.weights / FLOPS_PER_NANOSECOND),
            Call(
                binding,
                strips.blocks * groups.number * columns.blocks,
                self._cost(images * self._tile_flops(tiles)),
                scratch,
            ),
        ]

    def _gradient_by_tiles(self, tiles: Tiles) -> tuple[Call, View]:
        images, batch = self.x.shape[0], 32
        rows, columns, shares = self._shares(images * tiles.per_image, batch, tiles.points)
        totals = Matrix(shares.pointer, self.outputs)
        binding = filter_gradient_of_tiles(
            tiles.scheme,
            self.source,
            tiles.reading,
            images_of(self.y),
            tiles.writing,
            self.groups,
            totals,
            rows,
            columns,
            batch,
        )
        scratch = self._stage_bytes(tiles, batch + RUN, self.inputs + columns.block) + 2 * self._stage_bytes(
            tiles, 0, 0
        )
        scratch += self._stage_bytes(tiles, self.groups.inputs, columns.block)
        flops = images * self._tile_flops(tiles) + _FILTER * rows.blocks * tiles.points * self.weights
        return Call(binding, rows.blocks * self.groups.number * columns.blocks, self._cost(flops), scratch), shares
