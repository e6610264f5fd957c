"""Normalisations that take their statistics within each sample."""

import math
from dataclasses import dataclass

import numpy as np

from containers.graph.graph import Emitter, Gradients, Graph, Node, Op
from containers.graph.values import Array, Spec, Value
from containers.graph.views import Layout, View, pointer_of
from containers.kernels.grid import cut
from containers.kernels.group_norm import group_norm, group_norm_gradient
from containers.kernels.normalize import MOMENT_ROWS, TABLE_ROWS
from containers.kernels.pointers import Matrix
from containers.kernels.rowwise import layer_norm, layer_norm_gradient
from containers.ops.aliasing import Split
from containers.ops.finishing import per_channel
from containers.ops.sums import other_axes, sum_shares


@dataclass(frozen=True)
class GroupNorm(Op):
    """Over each group of channels, with all axes after them. Of a matrix and with one group, it is a layer norm.

    The second output is what the kernels keep of the statistics; the NumPy definitions compute them again.
    """

    groups: int
    epsilon: float

    reads = writes = (Layout.CHANNELS,)
    row_input = 0

    def is_layer_norm(self, x: Value | View | Array) -> bool:
        return self.groups == 1 and len(x.shape) == 2

    def _kept(self, x: Value | Array) -> Spec:
        return Spec((x.shape[0], 2) if self.is_layer_norm(x) else (x.shape[0] * TABLE_ROWS, x.shape[1]), x.dtype)

    def infer(self, x: Value, weight: Value | None, bias: Value | None) -> list[Spec]:
        return [x.spec, self._kept(x)]

    def group_mean(self, x: Array) -> Array:
        """Spread over the elements that it is the mean of."""
        grouped = x.reshape(len(x), self.groups, math.prod(x.shape[1:]) // self.groups)
        return np.broadcast_to(grouped.sum(2, keepdims=True) / max(grouped.shape[2], 1), grouped.shape).reshape(x.shape)

    def standardized(self, x: Array) -> tuple[Array, Array]:
        """With the inverse deviation."""
        offset = x - self.group_mean(x)
        inverse = 1 / np.sqrt(self.group_mean(offset * offset) + self.epsilon)
        return offset * inverse, inverse

    def compute(self, x: Array, weight: Array | None, bias: Array | None) -> list[Array]:
        y = self.standardized(x)[0] * (1 if weight is None else per_channel(weight, x.ndim))
        return [y if bias is None else y + per_channel(bias, x.ndim), np.zeros(*self._kept(x))]

    def gradient(self, graph: Graph, node: Node, dy: Value, _: None) -> Gradients:
        dx, sums = graph.apply(GroupNormGradient(self), dy, node.inputs[0], node.outputs[1], node.inputs[1])
        return [dx, *graph.apply(Split(0, (dy.shape[1],) * 2), sums)]

    def flops(self, node: Node) -> int:
        return 20 * node.outputs[0].size

    def emit(self, code: Emitter, x: View, weight: View | None, bias: View | None, y: View, kept: View) -> None:
        (batch, channels), affine = x.shape[:2], (pointer_of(weight, x.dtype), pointer_of(bias, x.dtype))
        if self.is_layer_norm(x):
            code.call(layer_norm(x.matrix, *affine, channels, self.epsilon, y.matrix, kept.matrix), batch)
        else:
            binding = group_norm(
                x.matrix,
                x.rows // batch,
                channels,
                channels // self.groups,
                affine,
                self.epsilon,
                y.matrix,
                kept.matrix,
            )
            code.call(binding, batch, scratch=MOMENT_ROWS * channels * x.dtype.itemsize)


@dataclass(frozen=True)
class GroupNormGradient(Op):
    """The gradient of the input, and those of the weight and the bias in one."""

    forward: GroupNorm

    reads = writes = (Layout.CHANNELS,)

    def infer(self, dy: Value, *others: Value | None) -> list[Spec]:
        return [dy.spec, Spec((2 * dy.shape[1],), dy.dtype)]

    def compute(self, dy: Array, x: Array, kept: Array, weight: Array | None) -> list[Array]:
        (standard, inverse), mean = self.forward.standardized(x), self.forward.group_mean
        slope = dy if weight is None else dy * per_channel(weight, x.ndim)
        sums = np.concatenate([(dy * standard).sum(other_axes(x)), dy.sum(other_axes(x))])
        return [(slope - mean(slope) - standard * mean(slope * standard)) * inverse, sums]

    def flops(self, node: Node) -> int:
        return 30 * node.outputs[0].size

    def emit(self, code: Emitter, dy: View, x: View, kept: View, weight: View | None, dx: View, sums: View) -> None:
        (batch, channels), operands = x.shape[:2], (dy.matrix, x.matrix, kept.matrix, pointer_of(weight, x.dtype))
        if self.forward.is_layer_norm(x):
            rows = cut(batch, code.shares)
            shares = code.temporary((rows.blocks, sums.size), x.dtype)
            code.call(layer_norm_gradient(*operands, rows, channels, dx.matrix, shares.matrix), rows.blocks)
        else:
            shares, members = code.temporary((batch, sums.size), x.dtype), channels // self.forward.groups
            binding = group_norm_gradient(*operands, x.rows // batch, channels, members, dx.matrix, shares.matrix)
            code.call(binding, batch, scratch=sums.size * x.dtype.itemsize)
        sum_shares(code, shares, Matrix(sums.pointer, 0))
