"""The matrix product."""

from dataclasses import dataclass
from typing import Any

from containers.graph.graph import Emitter, Gradients, Graph, Node
from containers.graph.values import Array, Spec, Value
from containers.graph.views import Layout, View
from containers.kernels.filters import Filters
from containers.kernels.grid import blocks_of, ceil_div, cut, round_up
from containers.kernels.machine import VECTOR_BYTES
from containers.kernels.matmul import PANEL_VECTORS, SLAB, STRIP, product
from containers.kernels.pointers import Strided
from containers.kernels.windows import Images, Sweep
from containers.ops.convolution_plans import Problem
from containers.ops.finishing import UNFINISHED, Finishing
from containers.ops.normalize import normalizer
from containers.ops.sums import ChannelSum

PANEL_BYTES = PANEL_VECTORS * VECTOR_BYTES
_PACKED_BYTES = 256 << 10  # of the right operand at a time, to stay in the second cache
_ROWS_PER_PACKING = 96  # fewer rows than this spend too much of their time packing


def _strided(view: View, transposed: bool) -> Strided:
    row_step, column_step = (stride if size > 1 else 1 for size, stride in zip(view.shape, view.strides, strict=True))
    return Strided(view.pointer, column_step, row_step) if transposed else Strided(view.pointer, row_step, column_step)


@dataclass(frozen=True)
class Product(Finishing):
    """`a @ b`, either of them transposed first."""

    transpose_a: bool = False
    transpose_b: bool = False

    reads = (Layout.ANY, Layout.ANY, Layout.CHANNELS)
    writes = (Layout.CHANNELS,)

    def infer(self, a: Value, b: Value, *finish: Any) -> list[Spec]:
        return [Spec((a.shape[self.transpose_a], b.shape[not self.transpose_b]), a.dtype)]

    def compute(self, a: Array, b: Array, *finish: Any) -> list[Array]:
        return self.finished((a.T if self.transpose_a else a) @ (b.T if self.transpose_b else b), *finish)

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        a, b, bias = node.inputs[:3]
        flip_a, flip_b = self.transpose_a, self.transpose_b
        d_bias = bias and graph.add(ChannelSum(), dy)
        db = (Product(True, flip_a), dy, a) if flip_b else (Product(not flip_a, False), a, dy)
        da = (Product(flip_b, True), b, dy) if flip_a else (Product(False, not flip_b), dy, b)
        return [graph.add(*da, *UNFINISHED), graph.add(*db, *UNFINISHED), d_bias]

    def flops(self, node: Node) -> int:
        return 2 * node.outputs[0].size * node.operands[0].shape[not self.transpose_a]

    def emit(self, code: Emitter, a: View, b: View, bias: View, addend: View, gate: View, y: View) -> None:
        finish = self.finish(y.dtype, bias, addend, gate)
        if code.is_fixed(b) and not self.transpose_a and a.fits(Layout.CHANNELS, True):
            # As a convolution of one pixel, it packs `b` in a call of its own, which is then made only once.
            point, source = Sweep(1, 1, 0, 1, 1), Images(a.matrix, 1, 1, normalizer(None, False, a.dtype))
            filters = Filters(_strided(b, self.transpose_b), 0, 0, 1, 1)
            Problem(code, source, a, y, point, point, 1).convolve(filters, finish)
            return
        (height, width), depth, itemsize = y.shape, a.shape[not self.transpose_a], y.dtype.itemsize
        panel, slab = PANEL_BYTES // itemsize, min(depth, SLAB)
        # A weight's gradient is shared out by rows, as its update is, so that each thread keeps its part of the weight.
        by_rows = height > 2 * width or self.transpose_a
        row_pieces = min(code.shares, max(1, height // _ROWS_PER_PACKING)) if by_rows else 1
        column_pieces = max(ceil_div(code.shares, row_pieces), ceil_div(width * slab * itemsize, _PACKED_BYTES))
        columns = cut(width, round_up(column_pieces, ceil_div(code.shares, row_pieces)), VECTOR_BYTES // itemsize)
        columns = blocks_of(width, max(columns.block, min(panel, width)))
        rows = cut(height, max(row_pieces, min(ceil_div(code.shares, columns.blocks), ceil_div(height, STRIP))), 2)
        operands = _strided(a, self.transpose_a), _strided(b, self.transpose_b)
        binding = product(*operands, y.matrix, rows, columns, depth, finish)
        code.call(
            binding,
            rows.blocks * columns.blocks,
            scratch=(SLAB * STRIP + slab * round_up(columns.block, panel)) * itemsize,
        )
