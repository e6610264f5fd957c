"""Matrix products."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from containers.graph.cuts import Cut, RowAxes
from containers.graph.graph import Emitter, Gradients, Graph, Node, Op
from containers.graph.values import Array, Spec, Value
from containers.graph.views import Layout, View
from containers.kernels.filters import Filters
from containers.kernels.finish import Finish
from containers.kernels.grid import blocks_of, ceil_div, cut, round_up
from containers.kernels.machine import VECTOR_BYTES
from containers.kernels.matmul import STRIP_ROOM, Batch, product
from containers.kernels.pointers import Matrix, Strided
from containers.kernels.skipping import NARROW, SPAN, WIDE, scratch_bytes, skipping_product
from containers.kernels.tiles import PANEL_VECTORS, SLAB, STRIP
from containers.kernels.windows import Images, Sweep
from containers.ops.convolution_plans import Problem
from containers.ops.finishing import BIAS, UNFINISHED, Finishing, finish_of
from containers.ops.normalize import normalizer
from containers.ops.sums import ChannelSum

PANEL_BYTES = PANEL_VECTORS * VECTOR_BYTES
_PACKED_BYTES = 256 << 10  # of the right operand at a time, to stay in the second cache
_ROWS_PER_PACKING = 96  # fewer rows than this spend too much of their time packing
_SKIPPING_TIME = 0.7  # as a share of the register tile's, when half are zeros
_SKIPPING_ROWS, _SKIPPING_BYTES = 256, 2048  # a block, whose sums stay in the second cache


def _strided(view: View, transposed: bool) -> Strided:
    steps = [stride if size > 1 else 1 for size, stride in zip(view.shape[-2:], view.strides[-2:], strict=True)]
    return Strided(view.pointer, *(reversed(steps) if transposed else steps))


@dataclass(frozen=True)
class _Product(Op):
    """`a @ b` over the last two axes, either of them transposed first."""

    transpose_a: bool = False
    transpose_b: bool = False

    def infer(self, a: Value, b: Value, *finish: Any) -> list[Spec]:
        return [Spec((*a.shape[:-2], a.shape[self.transpose_a - 2], b.shape[-1 - self.transpose_b]), a.dtype)]

    def multiplied(self, a: Array, b: Array) -> Array:
        return np.asarray((a.mT if self.transpose_a else a) @ (b.mT if self.transpose_b else b))

    def cut(self, node: Node, axes: RowAxes) -> Cut | None:
        (left, right), rank, absent = axes[:2], node.outputs[0].rank, [None] * (len(axes) - 2)
        for axis in (left, right):
            if axis is not None and axis < rank - 2:
                return Cut([axis, axis, *absent], [axis])
        if left == rank - 2 + self.transpose_a:
            return Cut([left, None, *absent], [rank - 2])
        if right == rank - 1 - self.transpose_b and len(node.operands) == 2:
            return Cut([None, right, *absent], [rank - 1])
        return None

    def factor_gradients(self, graph: Graph, node: Node, dy: Value, *finish: None) -> list[Value]:
        (a, b), flip_a, flip_b, kind = node.inputs[:2], self.transpose_a, self.transpose_b, type(self)
        da = (kind(flip_b, True), b, dy) if flip_a else (kind(False, not flip_b), dy, b)
        db = (kind(True, flip_a), dy, a) if flip_b else (kind(not flip_a, False), a, dy)
        return [graph.add(*da, *finish), graph.add(*db, *finish)]

    def flops(self, node: Node) -> int:
        return 2 * node.outputs[0].size * node.operands[0].shape[-1 - self.transpose_a]

    def emit_product(self, code: Emitter, a: View, b: View, y: View, finish: Finish) -> None:
        (height, width), depth, itemsize = y.shape[-2:], a.shape[-1 - self.transpose_a], y.dtype.itemsize
        sizes = (1, 1, *y.shape[:-2])[-2:]
        outer, inner = zip(*((0, 0, *view.strides[:-2])[-2:] for view in (a, b, y)), strict=True)
        panel, shares = PANEL_BYTES // itemsize, ceil_div(code.shares, math.prod(sizes))
        # A weight's gradient is shared out by rows, as its update is, so that each thread keeps its part of the weight.
        by_rows = height > 2 * width or (self.transpose_a and (height >= width or depth < _ROWS_PER_PACKING))
        row_pieces = min(shares, max(1, height // _ROWS_PER_PACKING)) if by_rows else 1
        # A transposed left operand is copied for each block of columns, so those are shallow, large and few.
        slab, packed_bytes = min(depth, SLAB // (1 + self.transpose_a)), _PACKED_BYTES * (1 + self.transpose_a)
        across = ceil_div(shares, row_pieces)
        columns = cut(
            width,
            round_up(max(across, ceil_div(width * slab * itemsize, packed_bytes)), across),
            VECTOR_BYTES // itemsize,
        )
        columns = blocks_of(width, max(columns.block, min(panel, width)))
        rows = cut(height, max(row_pieces, min(ceil_div(shares, columns.blocks), ceil_div(height, STRIP))), 2)
        first = _strided(a, self.transpose_a), _strided(b, self.transpose_b), Matrix(y.pointer, y.strides[-2])
        binding = product(first, Batch(sizes[1], outer, inner), rows, columns, blocks_of(depth, slab), finish)
        scratch = (STRIP_ROOM + slab * round_up(columns.block, panel)) * itemsize
        code.call(binding, math.prod(sizes) * rows.blocks * columns.blocks, scratch=scratch)


@dataclass(frozen=True)
class Product(_Product, Finishing):
    """Of two matrices."""

    skips_zeros: bool = field(default=False, kw_only=True)  # for an `a` that has many

    reads = (Layout.ANY, Layout.ANY, Layout.CHANNELS)
    writes = (Layout.CHANNELS,)

    def compute(self, a: Array, b: Array, *finish: Any) -> list[Array]:
        return self.finished(self.multiplied(a, b), *finish)

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        d_bias = node.inputs[BIAS] and graph.add(ChannelSum(), dy)
        return [*self.factor_gradients(graph, node, dy, *UNFINISHED), d_bias]

    @staticmethod
    def could_skip(node: Node) -> bool:
        """Whether it is deep enough for that, and fills the panels well enough."""
        a, y = node.operands[0], node.outputs[0]
        row_bytes = y.shape[1] * y.dtype.itemsize
        padded = max(NARROW * VECTOR_BYTES, round_up(row_bytes, (WIDE - NARROW) * VECTOR_BYTES))
        return padded <= 1.2 * row_bytes and y.shape[0] >= 16 and a.size >= y.shape[0] * SPAN // 2

    def flops(self, node: Node) -> int:
        return round(super().flops(node) * (_SKIPPING_TIME if self.skips_zeros else 1))

    def emit(self, code: Emitter, a: View, b: View, bias: View, addend: View, gate: View, y: View) -> None:
        finish = self.finish(y.dtype, bias, addend, gate)
        if self.skips_zeros:
            self._emit_skipping(code, a, b, y, finish)
        elif code.is_fixed(b) and not code.is_fixed(a) and not self.transpose_a and a.fits(Layout.CHANNELS, True):
            # As a convolution of one pixel, it packs `b` in a call of its own, which is then made only once.
            point, source = Sweep(1, 1, 0, 1, 1), Images(a.matrix, 1, 1, normalizer(None, False, a.dtype))
            filters = Filters(_strided(b, self.transpose_b), 0, 0, 1, 1)
            Problem(code, source, a, y, point, point, 1).convolve(filters, finish)
        else:
            self.emit_product(code, a, b, y, finish)

    def _emit_skipping(self, code: Emitter, a: View, b: View, y: View, finish: Finish) -> None:
        (height, width), depth, itemsize = y.shape, a.shape[-1 - self.transpose_a], y.dtype.itemsize
        tall, wide = ceil_div(height, _SKIPPING_ROWS), ceil_div(width * itemsize, _SKIPPING_BYTES)
        while tall * wide % code.shares and tall * wide < 4 * code.shares:  # square blocks copy the least
            tall, wide = (tall + 1, wide) if height * wide >= width * tall else (tall, wide + 1)
        columns = cut(width, wide, (WIDE - NARROW) * VECTOR_BYTES // itemsize)
        rows, columns = cut(height, tall, 8), blocks_of(width, max(columns.block, NARROW * VECTOR_BYTES // itemsize))
        factors, c = (_strided(a, self.transpose_a), _strided(b, self.transpose_b)), Matrix(y.pointer, y.strides[0])
        binding = skipping_product(*factors, c, rows, columns, depth, finish)
        code.call(binding, rows.blocks * columns.blocks, scratch=scratch_bytes(rows.block, columns.block, itemsize))


class BatchedProduct(_Product):
    """Of matrices under one or two batch axes."""

    writes = (Layout.ROWS,)

    def compute(self, a: Array, b: Array) -> list[Array]:
        return [self.multiplied(a, b)]

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return self.factor_gradients(graph, node, dy)

    def emit(self, code: Emitter, a: View, b: View, y: View) -> None:
        self.emit_product(code, a, b, y, finish_of(y.dtype))
