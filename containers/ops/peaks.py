"""The gradients of a convolution under a global max pool, from the pool's small gradient and its winners."""

from dataclasses import dataclass
from typing import Any

from containers.graph.graph import Emitter, Node, Op
from containers.graph.values import Array, Spec, Value
from containers.graph.views import Layout, View, matrix_of
from containers.kernels.grid import cut
from containers.kernels.peaks import peak_filter_gradient, peak_image_gradient
from containers.ops.convolution import FilterGradient, ImageGradient
from containers.ops.convolution_plans import images_of
from containers.ops.finishing import UNFINISHED, Finishing
from containers.ops.pooling import PoolGradient

_FLOPS_PER_WEIGHT = 12  # for each image: two, at the speed of the cache and not of the registers


@dataclass(frozen=True)
class PeakFilterGradient(Op):
    """Its output has the inputs as its last axis."""

    pool: PoolGradient
    dense: FilterGradient

    reads = (Layout.CHANNELS,)
    writes = (Layout.DENSE,)

    def infer(self, x: Value, dy: Value, winners: Value) -> list[Spec]:
        return [Spec((dy.shape[1], *self.dense.geometry.kernel, x.shape[1]), x.dtype)]

    def compute(self, x: Array, dy: Array, winners: Array) -> list[Array]:
        (gradient,) = self.dense.compute(x, None, *self.pool.compute(dy, winners, *UNFINISHED))
        return [gradient.transpose(0, *range(2, x.ndim), 1)]

    def flops(self, node: Node) -> int:
        return _FLOPS_PER_WEIGHT * node.outputs[0].size * node.operands[0].shape[0]

    def emit(self, code: Emitter, x: View, dy: View, winners: View, gradient: View) -> None:
        down, across = self.dense.geometry.sweeps(x.shape[2:])
        (batch, channels), filters = x.shape[:2], cut(dy.shape[1], code.shares)
        binding = peak_filter_gradient(
            images_of(x), batch, channels, down, across, dy.matrix, winners.matrix, gradient.pointer, filters
        )
        code.call(binding, filters.blocks)


@dataclass(frozen=True)
class PeakImageGradient(Finishing):
    pool: PoolGradient
    dense: ImageGradient

    reads = writes = (Layout.CHANNELS,)

    @property
    def only_adds(self) -> bool:
        return True

    def infer(self, dy: Value, winners: Value, weight: Value, *finish: Value | None) -> list[Spec]:
        return self.dense.infer(dy, weight)

    def compute(self, dy: Array, winners: Array, weight: Array, *finish: Any) -> list[Array]:
        return self.dense.compute(self.pool.compute(dy, winners, *UNFINISHED)[0], weight, *finish)

    def flops(self, node: Node) -> int:
        return _FLOPS_PER_WEIGHT * node.operands[2].size * node.operands[0].shape[0]

    def emit(
        self, code: Emitter, dy: View, winners: View, weight: View, bias: None, addend: View, gate: None, dx: View
    ) -> None:
        (down, across), (batch, channels) = self.dense.geometry.sweeps(self.dense.size), dx.shape[:2]
        binding = peak_image_gradient(
            dy.matrix,
            winners.matrix,
            weight.matrix,
            dy.shape[1],
            down,
            across,
            images_of(dx),
            channels,
            matrix_of(addend, dx.dtype),
        )
        code.call(binding, batch)
