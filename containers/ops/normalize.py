"""Batch normalisation over axis 1, in steps that passes can move, share and fuse separately."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from containers.graph.cuts import SUMMED, Cut, RowAxes
from containers.graph.graph import Emitter, Gradients, Graph, Node, Op
from containers.graph.values import Array, DType, Spec, Value
from containers.graph.views import Layout, View, matrix_of, pointer_of
from containers.kernels import normalize as kernels
from containers.kernels.grid import cut
from containers.kernels.normalize import INVERSE_DEVIATION, MOMENT_ROWS, TABLE_ROWS, Normalizer
from containers.kernels.pointers import Matrix
from containers.ops.aliasing import Split
from containers.ops.finishing import ADDEND, UNFINISHED, Finishing, per_channel
from containers.ops.sums import other_axes, sum_shares

_NANOSECONDS_PER_CHANNEL = 4


def normalized(x: Array, table: Array | None, relu: bool) -> Array:
    if table is None:
        return x
    mean, scale, shift, _ = (per_channel(row, x.ndim) for row in table)
    y: Array = (x - mean) * scale + shift
    return np.maximum(y, 0) if relu else y


def normalizer(table: View | None, relu: bool, dtype: DType) -> Normalizer:
    return Normalizer(matrix_of(table, dtype), int(relu))


@dataclass(frozen=True)
class Moments(Op):
    """Each channel's mean and biased variance. Their gradient is part of that of `Normalize`."""

    reads = (Layout.CHANNELS,)
    writes = (Layout.DENSE,)

    def infer(self, x: Value) -> list[Spec]:
        return [Spec(x.shape[1:2], x.dtype)] * 2

    def compute(self, x: Array) -> list[Array]:
        if not x.size:
            return [np.zeros(x.shape[1], x.dtype)] * 2
        return [moment(x, other_axes(x), np.float64).astype(x.dtype) for moment in (np.mean, np.var)]

    def cut(self, node: Node, axes: RowAxes) -> Cut | None:
        """The shards' results are not added but merged."""
        return Cut(axes, [SUMMED] * 2) if axes[0] == 0 else None

    def emit(self, code: Emitter, x: View, mean: View, variance: View) -> None:
        rows, channels = cut(x.rows, code.shares), mean.size
        shares = code.temporary((rows.blocks * MOMENT_ROWS, channels), x.dtype).matrix
        code.call(kernels.moment_shares(x.matrix, shares, rows, channels), rows.blocks)
        merge = kernels.merge_moments(shares, rows, mean.pointer, variance.pointer)
        code.call(merge, channels, cost=channels * rows.blocks * _NANOSECONDS_PER_CHANNEL)


@dataclass(frozen=True)
class MergeMoments(Op):
    """The moments of a batch, from the mean and the variance of each of its shards, joined in that order."""

    rows: tuple[int, ...]

    reads = writes = (Layout.DENSE,)

    def infer(self, moments: Value) -> list[Spec]:
        return [Spec((moments.size // (2 * len(self.rows)),), moments.dtype)] * 2

    def compute(self, moments: Array) -> list[Array]:
        means, variances = moments.reshape(len(self.rows), 2, -1).astype(np.float64).swapaxes(0, 1)
        mean = np.average(means, 0, self.rows)
        return [mean, np.average(variances + (means - mean) ** 2, 0, self.rows)]

    def emit(self, code: Emitter, moments: View, mean: View, variance: View) -> None:
        shards, rows = Matrix(moments.pointer, mean.size), code.constant(np.array(self.rows)).pointer
        code.call(kernels.merge_shards(shards, rows, len(self.rows), mean.pointer, variance.pointer), mean.size)


@dataclass(frozen=True, eq=False)
class WholeBatch:
    """What the shards of one synchronised batch norm have in common."""

    count: int  # values per channel


@dataclass(frozen=True)
class Tabulate(Op):
    """The coefficients that `Normalize` applies, from the statistics, the weight and the bias."""

    epsilon: float

    reads = (Layout.DENSE,)
    writes = (Layout.CHANNELS,)

    def infer(self, mean: Value, *others: Value | None) -> list[Spec]:
        return [Spec((TABLE_ROWS, mean.size), mean.dtype)]

    def compute(self, mean: Array, variance: Array, weight: Array | None, bias: Array | None) -> list[Array]:
        inverse = 1 / np.sqrt(variance + self.epsilon)
        scale, shift = inverse if weight is None else inverse * weight, np.zeros_like(mean) if bias is None else bias
        return [np.stack([mean, scale, shift, inverse])]

    def emit(self, code: Emitter, mean: View, variance: View, weight: View, bias: View, table: View) -> None:
        affine = pointer_of(weight, mean.dtype), pointer_of(bias, mean.dtype)
        code.call(kernels.tabulate(mean.pointer, variance.pointer, affine, self.epsilon, table.matrix), mean.size)


@dataclass(frozen=True)
class Normalize(Op):
    """Apply a table. The weight and bias are inputs only so that their gradients have somewhere to go."""

    own_statistics: bool  # whether the table came from the moments of this very input
    relu: bool = False
    shard_of: WholeBatch | None = None  # if the input is only a part of what the moments are of

    reads = writes = (Layout.CHANNELS,)
    reuses = (0,)
    row_input = 0

    def infer(self, x: Value, *others: Value | None) -> list[Spec]:
        return [x.spec]

    def compute(self, x: Array, table: Array, *affine: Array | None) -> list[Array]:
        return [normalized(x, table, self.relu)]

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        x, table = node.inputs[:2]
        sums = graph.add(NormalizeSums(self.relu), dy, x, table)
        op = NormalizeGradient(self.relu, self.shard_of)
        dx = graph.add(op, dy, x, table, sums if self.own_statistics else None, *UNFINISHED)
        return [dx, None, *graph.apply(Split(0, (dy.shape[1],) * 2), sums)]

    def emit(self, code: Emitter, x: View, table: View, weight: View, bias: View, y: View) -> None:
        code.call(kernels.normalize(x.matrix, normalizer(table, self.relu, x.dtype), y.matrix, x.shape[1]), x.rows)


@dataclass(frozen=True)
class Fold(Op):
    """The weight and bias of a layer that applies a table to its own output."""

    writes = (Layout.DENSE,)

    def infer(self, weight: Value, bias: Value | None, table: Value) -> list[Spec]:
        return [weight.spec, Spec(weight.shape[:1], weight.dtype)]

    def compute(self, weight: Array, bias: Array | None, table: Array) -> list[Array]:
        offset = np.zeros_like(table[:1]) if bias is None else bias[None]
        return [(weight.T * table[kernels.SCALE]).T, normalized(offset, table, False)[0]]


def _slope_and_standard(dy: Array, x: Array, table: Array, relu: bool) -> tuple[Array, Array]:
    standard = (x - per_channel(table[kernels.MEAN], x.ndim)) * per_channel(table[INVERSE_DEVIATION], x.ndim)
    return np.where(normalized(x, table, False) <= 0, 0, dy) if relu else dy, standard


@dataclass(frozen=True)
class NormalizeSums(Op):
    """The gradient of the weight, followed by that of the bias."""

    rectified: bool

    reads = (Layout.CHANNELS,)
    writes = (Layout.DENSE,)

    def infer(self, dy: Value, x: Value, table: Value) -> list[Spec]:
        return [Spec((2 * x.shape[1],), x.dtype)]

    def compute(self, dy: Array, x: Array, table: Array) -> list[Array]:
        slope, standard = _slope_and_standard(dy, x, table, self.rectified)
        return [np.concatenate([(slope * standard).sum(other_axes(x)), slope.sum(other_axes(x))])]

    def emit(self, code: Emitter, dy: View, x: View, table: View, sums: View) -> None:
        rows = cut(x.rows, code.shares)
        shares, applied = code.temporary((rows.blocks, sums.size), x.dtype), normalizer(table, self.rectified, x.dtype)
        code.call(kernels.gradient_shares(dy.matrix, x.matrix, applied, shares.matrix, rows, x.shape[1]), rows.blocks)
        sum_shares(code, shares, Matrix(sums.pointer, 0))


@dataclass(frozen=True)
class NormalizeGradient(Finishing):
    rectified: bool
    shard_of: WholeBatch | None  # then the sums must be those of all shards

    reads = writes = (Layout.CHANNELS,)
    reuses = (ADDEND, 0)

    def infer(self, dy: Value, *others: Value | None) -> list[Spec]:
        return [dy.spec]

    def _count(self, x: Array | View) -> int:
        return self.shard_of.count if self.shard_of else x.size // x.shape[1]

    def compute(self, dy: Array, x: Array, table: Array, sums: Array | None, *finish: Any) -> list[Array]:
        slope, standard = _slope_and_standard(dy, x, table, self.rectified)
        if sums is not None and x.size:
            tilt, level = (per_channel(half, x.ndim) / self._count(x) for half in np.split(sums, 2))
            slope = slope - level - standard * tilt
        return self.finished(slope * per_channel(table[kernels.SCALE], x.ndim), *finish)

    def emit(self, code: Emitter, dy: View, x: View, table: View, sums: View | None, *rest: View) -> None:
        (*finish, dx), applied = rest, normalizer(table, self.rectified, x.dtype)
        totals, ending = pointer_of(sums, x.dtype), self.finish(x.dtype, *finish)
        code.call(
            kernels.input_gradient(dy.matrix, x.matrix, applied, totals, dx.matrix, self._count(x), x.shape[1], ending),
            x.rows,
            scratch=2 * x.shape[1] * x.dtype.itemsize,
        )


@dataclass(frozen=True)
class Track(Op):
    """Update the running statistics from those of `count` values. With no momentum, all batches weigh the same."""

    momentum: float | None
    count: int

    reads = (Layout.DENSE,)
    mutates = (0, 1, 2)

    def infer(self, *inputs: Value) -> list[Spec]:
        return []

    def compute(
        self, means: Array, variances: Array, batches: Array, mean: Array, variance: Array, token: Array
    ) -> list[Array]:
        batches += 1
        rate = 1 / batches if self.momentum is None else self.momentum
        means += rate * (mean - means)
        variances += rate * (variance * self.count / (self.count - 1) - variances)
        return []

    def emit(
        self, code: Emitter, means: View, variances: View, batches: View, mean: View, variance: View, token: View
    ) -> None:
        running, momentum = (means.pointer, variances.pointer, batches.pointer), self.momentum
        rate, correction = -1.0 if momentum is None else float(momentum), self.count / (self.count - 1)
        code.call(kernels.track(running, mean.pointer, variance.pointer, mean.size, rate, correction))
